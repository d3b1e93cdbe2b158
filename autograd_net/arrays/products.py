"""`einsum` and the other products, each brought to `matmul` or to broadcasting."""

import math
import string
from collections import Counter
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..core.node import Array, blank
from ..ops.products import convolve as full_convolution
from .dispatch import implements
from .operands import as_tensor, converted
from .subscripts import read
from .tensor import View
from .ufuncs import matmul, vecdot


@implements(np.tensordot, np.linalg.tensordot, arrays=2)
def tensordot(a: Array, b: Array, axes: Any = 2) -> Array:
    left, right = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    left, right = normalize_axis_tuple(left, a.ndim), normalize_axis_tuple(right, b.ndim)
    shared = [a.shape[k] for k in left]
    if shared != [b.shape[k] for k in right]:
        raise ValueError(f"shapes {a.shape} and {b.shape} do not match along axes {left} and {right}")
    a, b = np.moveaxis(a, left, range(-len(left), 0)), np.moveaxis(b, right, range(len(right)))
    rows, columns, depth = a.shape[: a.ndim - len(left)], b.shape[len(right) :], math.prod(shared)
    return (a.reshape(math.prod(rows), depth) @ b.reshape(depth, math.prod(columns))).reshape(rows + columns)


@implements(np.dot, arrays=2)
def dot(a: Array, b: Array) -> Array:
    if not a.ndim or not b.ndim:
        return a * b
    return matmul(a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2))


implements(np.inner, arrays=2)(lambda a, b: tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b)
implements(np.vdot, arrays=2)(lambda a, b: a.ravel() @ b.ravel())
implements(np.outer, np.linalg.outer, arrays=2)(lambda a, b: a.reshape(-1, 1) * b.ravel())
implements(np.linalg.matmul, arrays=2)(lambda x1, x2: matmul(x1, x2))
implements(np.linalg.vecdot, arrays=2)(vecdot)
implements(np.linalg.trace)(lambda x, *, offset=0, dtype=None: np.trace(x, offset, -2, -1, dtype))


@implements(np.trace)
def trace(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Array:
    return np.diagonal(a, offset, axis1, axis2).sum(-1, dtype)


@implements(np.kron, arrays=2)
def kron(a: Array, b: Array) -> Array:
    rank = max(a.ndim, b.ndim)
    left, right = (1,) * (rank - a.ndim) + a.shape, (1,) * (rank - b.ndim) + b.shape
    blocks = a.reshape([k for n in left for k in (n, 1)]) * b.reshape([k for n in right for k in (1, n)])
    return blocks.reshape([m * n for m, n in zip(left, right, strict=True)])


@implements(np.cross, np.linalg.cross, arrays=2)
def cross(a: Array, b: Array, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Array:
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    u, v = list(np.moveaxis(a, axisa, 0)), list(np.moveaxis(b, axisb, 0))
    if not {len(u), len(v)} <= {2, 3}:
        raise ValueError("a cross product needs vectors of two or three entries")
    z = u[0] * v[1] - u[1] * v[0]
    if len(u) == len(v) == 2:
        return z
    if len(u) == 2:  # a missing entry is left out, not multiplied as 0, which would turn inf into NaN
        return np.stack([u[1] * v[2], -u[0] * v[2], z], axisc)
    if len(v) == 2:
        return np.stack([-u[2] * v[1], u[2] * v[0], z], axisc)
    return np.stack([u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], z], axisc)


@implements(np.linalg.multi_dot, arrays=0)
def multi_dot(arrays: Any) -> Array:
    factors = [as_tensor(x) for x in arrays]
    while len(factors) > 1:
        k = min(
            range(len(factors) - 1), key=lambda k: factors[k].size * factors[k + 1].size / (len(factors[k + 1]) or 1)
        )
        factors[k : k + 2] = [factors[k] @ factors[k + 1]]
    return factors[0]


@implements(np.convolve, arrays=2)
def convolve(a: Array, v: Array, mode: str = "full") -> Array:
    a, v = np.atleast_1d(a, v)
    short, long = sorted((len(a), len(v)))
    start, count = {
        "full": (0, short + long - 1),
        "same": ((short - 1) // 2, long),
        "valid": (short - 1, long - short + 1),
    }[mode]
    return full_convolution(a, v)[start : start + count]


@implements(np.correlate, arrays=2)
def correlate(a: Array, v: Array, mode: str = "valid") -> Array:
    return convolve(a, v[::-1], mode) if len(a) >= len(v) else convolve(v, a[::-1], mode)[::-1]


_Term = tuple[Array, list[Any]]  # an operand and the label of each of its axes


@implements(np.einsum, arrays=0, aliases=True)
def einsum(*operands: Any, optimize: Any = False, dtype: Any = None, order: str = "K", casting: str = "safe") -> Array:
    subscripts, operands = (operands[0], operands[1:]) if isinstance(operands[0], str) else _from_sublists(operands)
    arrays = [converted(as_tensor(x), dtype) for x in operands]
    np.einsum(subscripts, *(blank((1,) * x.ndim, float) for x in arrays))  # for NumPy's errors
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    terms = [(x, _labels(text, x.ndim)) for x, text in zip(arrays, given.split(","), strict=True)]
    counts = Counter(label for _, labels in terms for label in labels)
    dots = sorted(label for label in counts if isinstance(label, int))
    if arrow:
        output = _labels(wanted, len(wanted.replace("...", "")) + len(dots))
    else:
        output = dots + sorted(label for label, count in counts.items() if count == 1 and isinstance(label, str))
    sizes = [(label, n) for x, labels in terms for label, n in zip(labels, x.shape, strict=True)]
    lengths = {label: np.broadcast_shapes(*[n for other, n in sizes if other == label])[0] for label in counts}
    if len(terms) == 1 and len(output) == len(counts):  # with nothing to sum, NumPy gives a view that takes writes
        x, labels = terms[0]
        if len(labels) == len(output):
            return x.transpose([labels.index(label) for label in output])
        steps = np.indices([lengths[label] for label in output], sparse=True)
        np.einsum(subscripts, blank(x.shape, bool))  # for NumPy's error, if a diagonal is not square
        return View(x, lambda whole: read(whole, tuple(steps[output.index(label)] for label in labels)))
    terms = [_diagonals(_stretched(term, lengths)) for term in terms]

    def needed(*without: int) -> set[Any]:
        return set(output).union(*(labels for k, (_, labels) in enumerate(terms) if k not in without))

    def result_size(pair: tuple[int, int]) -> int:
        return math.prod(lengths[label] for label in {*terms[pair[0]][1], *terms[pair[1]][1]} & needed(*pair))

    terms = [_summed(term, needed(k)) for k, term in enumerate(terms)]
    while len(terms) > 1:
        i, j = min(((i, j) for j in range(len(terms)) for i in range(j)), key=result_size)
        terms[i] = _contracted(terms[i], terms[j], needed(i, j), lengths)
        del terms[j]
    result, labels = terms[0]
    return result.transpose([labels.index(label) for label in output]).copy("K")


def _from_sublists(operands: tuple[Any, ...]) -> tuple[str, tuple[Any, ...]]:
    def text(sublist: Any) -> str:
        return "".join("..." if k is ... else (string.ascii_uppercase + string.ascii_lowercase)[k] for k in sublist)

    output = f"->{text(operands[-1])}" if len(operands) % 2 else ""
    return ",".join(map(text, operands[1::2])) + output, operands[0:-1:2]


def _labels(text: str, rank: int) -> list[Any]:
    """Letters for named axes, and negative numbers for those under an ellipsis."""
    before, dots, after = text.partition("...")
    return [*before, *(range(len(before + after) - rank, 0) if dots else ()), *after]


def _stretched(term: _Term, lengths: dict[Any, int]) -> _Term:
    shape = tuple(lengths[label] for label in term[1])
    return term if shape == term[0].shape else (np.broadcast_to(term[0], shape), term[1])


def _diagonals(term: _Term) -> _Term:
    x, labels = term
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            i, j = [k for k, other in enumerate(labels) if other == label][:2]
            x, labels = np.diagonal(x, 0, i, j), [other for k, other in enumerate(labels) if k not in (i, j)] + [label]
    return x, labels


def _summed(term: _Term, needed: set[Any]) -> _Term:
    x, labels = term
    axes = tuple(k for k, label in enumerate(labels) if label not in needed)
    return (x.sum(axes), [label for label in labels if label in needed]) if axes else term


def _contracted(left: _Term, right: _Term, needed: set[Any], lengths: dict[Any, int]) -> _Term:
    stacked = [label for label in left[1] if label in right[1] and label in needed]
    summed = [label for label in left[1] if label in right[1] and label not in needed]
    rows, columns = ([label for label in term[1] if label not in stacked + summed] for term in (left, right))

    def as_matrices(term: _Term, first: list[Any], second: list[Any]) -> Array:
        x = term[0].transpose([term[1].index(label) for label in stacked + first + second])
        sizes = (math.prod(lengths[label] for label in group) for group in (first, second))
        return x.reshape((*x.shape[: len(stacked)], *sizes))

    a, b = as_matrices(left, rows, summed), as_matrices(right, summed, columns)
    labels = stacked + rows + columns
    return (a @ b if summed else a * b).reshape([lengths[label] for label in labels]), labels
