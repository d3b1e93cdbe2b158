"""Functions made from the op records' test cases, and the same functions with a fault planted in a rule."""

from typing import NamedTuple

import numpy as np

import autograd_net as ag
from autograd_net.core.derivative import rule_from
from autograd_net.core.node import Bundle
from autograd_net.core.op import PRIMITIVES, Floats, Op


class Sample(NamedTuple):
    """One test case of one op, as a function of its float operands."""

    op: Op
    case: object

    @property
    def domains(self):
        return [x for x in self.case.operands if isinstance(x, Floats)]

    def point(self, rng):
        return [rng.uniform(x.low, x.high, x.shape) for x in self.domains]

    def strategies(self):
        return [ag.testing.arrays(x.shape, low=x.low, high=x.high) for x in self.domains]

    def operands(self, arrays):
        given = iter(arrays)
        operands = [next(given) if isinstance(x, Floats) else x for x in self.case.operands]
        return self.case.prepare(*operands) if self.case.prepare else operands

    def __call__(self, *arrays):
        result = self.op(*self.operands(arrays), **self.case.params)
        return tuple(result) if type(result) is Bundle else result


SAMPLES = {f"{name}-{k}": Sample(op, case) for name, op in PRIMITIVES.items() for k, case in enumerate(op.cases)}
DIFFERENTIABLE = {name: s for name, s in SAMPLES.items() if s.domains and (s.op.rules or s.op.joint_rule)}


def _swapped(shares, k, args):
    other = next((s for j, s in enumerate(shares) if j != k and s is not None and s.shape == shares[k].shape), None)
    return shares[k] if other is None else other


def _in_one_region(shares, k, args, threshold):
    return np.where(args[k] > threshold, 1.1 * shares[k], shares[k])


def _under_broadcasting(shares, k, args):
    """The mean over the copies, where their sum is right."""
    copies = max(np.size(x) for x in args) // np.size(args[k])
    return shares[k] / copies


#: Each gives a wrong share for input k.
FAULTS = {
    "sign": lambda shares, k, args: -shares[k],
    "factor of 1.001": lambda shares, k, args: 1.001 * shares[k],
    "swapped operands": _swapped,
    "transposed": lambda shares, k, args: shares[k].T.reshape(shares[k].shape),
    "dropped term": lambda shares, k, args: 0 * shares[k],
    "one region only": _in_one_region,
    "second order only": lambda shares, k, args: ag.stop_gradient(shares[k]),
    "broadcasting only": _under_broadcasting,
}


def planted(sample, position, kind):
    right = rule_from(sample.op)
    fault = FAULTS[kind]
    # The region is the top quarter of what the operand can be.
    rng = np.random.default_rng(0)
    threshold = np.quantile([sample.operands(sample.point(rng))[position] for _ in range(40)], 0.75)

    def rule(wanted, g, out, *args, **params):
        shares = right([isinstance(x, Floats) for x in sample.case.operands], g, out, *args, **params)
        extra = [threshold] if fault is _in_one_region else []
        return [fault(shares, position, args, *extra) if k == position else x for k, x in enumerate(shares)]

    return Sample(Op(sample.op.name, sample.op.forward, joint_rule=rule), sample.case)


def changes_a_derivative(sample, faulty, order):
    """By comparison with the right rule at 30 random points, with no numerical derivative."""
    rng = np.random.default_rng(1)

    def derivative(f, point):
        def mixed(*arrays):
            results = f(*arrays)
            return sum(
                np.sum(np.sin(y + np.arange(y.size).reshape(y.shape)))
                for y in (results if type(results) is tuple else [results])
            )

        def slopes(*arrays):
            return np.concatenate(ag.grad(mixed, tuple(range(len(point))))(*arrays), axis=None)

        return (
            slopes(*point)
            if order == 1
            else np.concatenate(ag.vjp(slopes, *point)[1](np.cos(slopes(*point))), axis=None)
        )

    points = (sample.point(rng) for _ in range(30))
    return any(not np.allclose(derivative(faulty, x), derivative(sample, x), rtol=1e-7, atol=1e-12) for x in points)


def mutants(names=DIFFERENTIABLE):
    """(name, kind, faulty function, order) for each fault that changes a derivative."""
    for name in names:
        sample = DIFFERENTIABLE[name]
        for position in (k for k, x in enumerate(sample.case.operands) if isinstance(x, Floats)):
            for kind in FAULTS:
                faulty, order = planted(sample, position, kind), 2 if kind == "second order only" else 1
                if changes_a_derivative(sample, faulty, order):
                    yield f"{name}, input {position}", kind, faulty, order
