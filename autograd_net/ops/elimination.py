"""Native Gaussian elimination, for matrices so small that calling LAPACK costs more than the work.

A matrix that cannot be factored stops the program, and the eager run then raises NumPy's error.
"""

import math
from typing import Any

import numpy as np

from ..core.graph import Spec
from ..core.native import Lowering, Operand

_LARGEST = 128  # rows, or right-hand sides
_STEP = 8  # rows are worked on in whole steps, so each is padded with zeros


def _subtract_multiple(code: Any, row: Any, factor: Any, other: Any, start: Any, stop: int) -> None:
    with code.when(~factor.equals(0)), code.loop(start, stop, _STEP) as j:
        (row + j).store((row + j).load(_STEP) - factor * (other + j).load(_STEP))


def _emit_solve(code: Any, dtype: Any, count: int, n: int, m: int) -> None:
    """With partial pivoting, on the rows of `a` and `b` side by side."""
    stride = n + m + _STEP
    work = code.pointer(3, float)  # NumPy factors in float64 too
    with code.loop(0, count) as stack:
        a, b, x = (code.pointer(k, dtype) + stack * (n * size) for k, size in enumerate((n, m, m)))
        with code.loop(0, n) as i:
            (work + (i * stride + n + m)).store(code.constant(0, float).widened(_STEP))
            for source, start, size in ((a, 0, n), (b, n, m)):
                with code.loop(0, size) as j:
                    work[i * stride + start + j] = source[i * size + j]
        with code.loop(0, n) as k:
            top, best, largest = work + k * stride, code.variable(k), code.variable(code.constant(0, float))
            with code.loop(k, n) as i, code.when(~((size := abs(work[i * stride + k])) <= largest.value)):
                best.value, largest.value = i, size
            (~largest.value.equals(0)).required()
            with code.when(best.value > k), code.loop(k, n + m, _STEP) as j:
                lower = work + (best.value * stride + j)
                ours, theirs = (top + j).load(_STEP), lower.load(_STEP)
                (top + j).store(theirs)
                lower.store(ours)
            with code.loop(k + 1, n) as i:
                _subtract_multiple(code, work + i * stride, work[i * stride + k] / top[k], top, k + 1, n + m)
        with code.loop(n - 1, -1, -1) as k:
            solved = work + k * stride
            with code.loop(0, m) as j:
                x[k * m + j] = solved[n + j] = solved[n + j] / solved[k]
            with code.loop(0, k) as i:
                _subtract_multiple(code, work + i * stride, work[i * stride + k], solved, n, n + m)


def _emit_cholesky(code: Any, dtype: Any, count: int, n: int) -> None:
    """On the transpose, whose rows are the factor's columns."""
    stride, work = n + _STEP, code.pointer(2, float)
    with code.loop(0, count * n * n, n * n) as start:
        a, factor = code.pointer(0, dtype) + start, code.pointer(1, dtype) + start
        with code.loop(0, n) as i:
            (work + (i * stride + n)).store(code.constant(0, float).widened(_STEP))
            with code.loop(i, n) as j:
                work[i * stride + j], factor[i * n + j] = a[j * n + i], 0
        with code.loop(0, n) as k:
            top = work + k * stride
            (~(top[k] <= 0)).required()
            root = top[k].call("sqrt")
            with code.loop(k, n) as j:
                factor[j * n + k] = top[j] = top[j] / root
            with code.loop(k + 1, n) as i:
                _subtract_multiple(code, work + i * stride, top[i], top, i, n)


def _emit_lower_inverse(code: Any, dtype: Any, count: int, n: int) -> None:
    """Forward substitution, on a strip of columns at a time."""

    def strip(a: Any, x: Any, first: Any, width: int) -> None:
        columns = code.vector([code.constant(k) for k in range(width)]) + first
        with code.loop(0, n) as i:
            row = code.variable(columns.equals(i).astype(dtype))
            with code.loop(first, i) as k:
                row.value = row.value - a[i * n + k] * (x + (k * n + first)).load(width)
            (x + (i * n + first)).store(row.value / a[i * n + i])

    width = min(n, 4 * code.register_width(dtype))
    with code.loop(0, count * n * n, n * n) as start:
        a, x = code.pointer(0, dtype) + start, code.pointer(1, dtype) + start
        with code.loop(0, n - n % width, width) as first:
            strip(a, x, first, width)
        if n % width:
            strip(a, x, n - n % width, n % width)


def native_solve(lowering: Lowering, result: Spec, a: Operand, b: Operand) -> Operand | None:
    *stack, n, m = result.shape
    if max(n, m) > _LARGEST or a.shape[:-1] != b.shape[:-1] or not a.dtype == b.dtype == result.dtype:
        return None
    work = Spec((n, n + m + _STEP), np.dtype(float))
    return lowering.routine(_emit_solve, (result.dtype, math.prod(stack), n, m), [result, work], a, b)[0]


def native_cholesky(lowering: Lowering, result: Spec, a: Operand) -> Operand | None:
    *stack, _, n = result.shape
    if n > _LARGEST:
        return None
    work = Spec((n, n + _STEP), np.dtype(float))
    return lowering.routine(_emit_cholesky, (result.dtype, math.prod(stack), n), [result, work], a)[0]


def native_lower_inverse(lowering: Lowering, result: Spec, a: Operand) -> Operand | None:
    *stack, _, n = result.shape
    settings = (result.dtype, math.prod(stack), n)
    return lowering.routine(_emit_lower_inverse, settings, [result], a)[0] if n <= 2 * _LARGEST else None
