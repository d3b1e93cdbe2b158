"""Looking inside a network: every unit's values, and the gradients at them, from one backward pass."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..arrays.operands import as_tensor, operand
from ..core.derivative import Pullback
from ..core.node import Array, blank, value_of
from .layout import Layout
from .units import Name

_PRODUCTS_AT_ONCE = 2**23


class UnitState(NamedTuple):
    """Each is a float for one example and a scalar unit, with an axis for examples and one for a layer otherwise."""

    net_input: Any
    output: Any
    delta: Any  # None without a target


class Probe(NamedTuple):
    """Matrices with a row an example and a column a scalar unit, and the network's outputs."""

    net: np.ndarray
    output: np.ndarray
    at_net: np.ndarray
    at_output: np.ndarray
    result: np.ndarray


def probed(layout: Layout, x: np.ndarray, cotangent: Callable[[np.ndarray, slice], Array] | None = None) -> Probe:
    """Run the network, and pull back `cotangent(outputs, which rows)`, the gradient at its outputs."""
    step = max(1, _PRODUCTS_AT_ONCE // (layout.scalars + sum(p.size for p in layout.parameters if p.ndim == 1)))
    parts = [_probed_rows(layout, x, slice(k, k + step), cotangent) for k in range(0, len(x) or 1, step)]
    return Probe(*map(np.concatenate, zip(*parts, strict=True)))


def _probed_rows(layout: Layout, x: np.ndarray, rows: slice, cotangent: Any) -> Probe:
    x = x[rows]
    seen = {kind: np.zeros((len(x), layout.scalars), x.dtype) for kind in ("net", "output")}
    zeros = blank(seen["net"].shape, x.dtype)

    def run(*nudges: Array) -> list[Array]:
        """The gradient at a value is the gradient at a zero that is added to it."""

        def hook(kind: str, numbers: np.ndarray, value: Array) -> Array:
            seen[kind][:, numbers] = value_of(value)
            return value + nudges[kind == "output"][:, numbers]

        return [layout.run(as_tensor(x), tracked=False, hook=hook)]

    pullback = Pullback(run, [zeros, zeros], closed=True)
    result = pullback.outputs[0]
    at_net, at_output = pullback([np.asarray(cotangent(result, rows), x.dtype)]) if cotangent else (zeros, zeros)
    inputs = layout.input_numbers  # an input is its own net input
    at_net = np.array(at_net)
    seen["net"][:, inputs], at_net[:, inputs] = x, at_output[:, inputs]
    return Probe(seen["net"], seen["output"], at_net, at_output, result)


def unit_states(
    layout: Layout, x: np.ndarray, examples: tuple[int, ...], target: Any, loss: Any
) -> dict[Name, UnitState]:
    at_result = None
    if target is not None:
        result = np.asarray(value_of(layout.run(x, tracked=False)))
        wanted = np.asarray(value_of(operand(target)))
        if wanted.shape[: len(examples)] != examples and not len(x) == wanted.size == 1:
            raise ValueError(f"the target has shape {wanted.shape}, but needs a row for each of {len(x)} examples")
        wanted = wanted.reshape((len(x), *wanted.shape[len(examples) :]))
        if loss is not None:
            at_result = Pullback(lambda o: [loss(o, wanted)], [result], closed=True)([np.float64(1)])[0]
        elif wanted.size == result.size:
            at_result = result - wanted.reshape(result.shape)
        else:
            raise ValueError(f"the target has shape {np.shape(target)}, but there are {result.shape[1]} outputs")

    probe = probed(layout, x, None if at_result is None else lambda outputs, rows: at_result[rows])

    def part(matrix: np.ndarray, span: slice) -> Any:
        values = matrix[:, span].reshape(examples + (span.stop - span.start,) * (span.stop - span.start > 1))
        return values if values.ndim else values.item()

    return {
        name: UnitState(
            part(probe.net, span), part(probe.output, span), None if target is None else part(probe.at_net, span)
        )
        for name, span in layout.numbers.items()
    }
