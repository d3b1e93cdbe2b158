"""Training mode, and the one thing that it switches on."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from ..core.node import Array, Shape, dtype_of, shape_of
from ..ops.piecewise import random_bits
from .operands import converted, floating, operand


class _Stream:
    """Random numbers that are a function of the key and of their order, so compiled and eager runs draw the same."""

    def __init__(self, key: Array) -> None:
        self._key, self._draws = key, 0

    def integers(self, shape: Shape) -> Array:
        self._draws += 1
        return random_bits(random_bits(self._key, np.int64(self._draws)), np.arange(math.prod(shape)).reshape(shape))


_STREAM: ContextVar[_Stream | None] = ContextVar("autograd_net.training", default=None)


@contextmanager
def training_mode(seed: Any) -> Iterator[None]:
    """Switch dropout on, with masks that the integer `seed` determines. `fit` does this for every step."""
    token = _STREAM.set(_Stream(converted(operand(seed), np.int64)))
    try:
        yield
    finally:
        _STREAM.reset(token)


def is_training() -> bool:
    return _STREAM.get() is not None


def check_rate(rate: Any) -> None:
    if not np.all((np.asarray(rate) >= 0) & (np.asarray(rate) < 1)):
        raise ValueError(f"a dropout rate must lie in [0, 1), but is {rate}")


def dropout_factors(shape: Shape, rate: Any, dtype: Any) -> Array:
    """Zero with probability `rate`, and otherwise what keeps the mean at one. Only in training mode."""
    stream, rate = _STREAM.get(), np.asarray(rate, float)
    assert stream is not None
    kept = stream.integers(shape) >= (rate * 2**53).astype(np.int64)
    return kept * (1 / (1 - rate)).astype(dtype)


def dropout(x: Any, rate: float) -> Array:
    """In training mode, zero each entry with probability `rate` and scale the rest by 1 / (1 - rate). Otherwise `x`."""
    check_rate(rate)
    x = floating(operand(x))
    return x * dropout_factors(shape_of(x), rate, dtype_of(x)) if rate and is_training() else x
