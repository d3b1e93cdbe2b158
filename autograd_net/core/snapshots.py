"""Frozen copies of users' arrays, so that changing one later cannot change a gradient."""

import weakref
from typing import Any

import numpy as np

_WORTH_SHARING = 4096  # bytes; below this a copy is cheaper than a look-up

_recent: "weakref.WeakValueDictionary[Any, np.ndarray]" = weakref.WeakValueDictionary()


def snapshot(array: np.ndarray) -> np.ndarray:
    """A copy that nobody can change. A large array that is used again unchanged gets the same copy."""
    if array.nbytes < _WORTH_SHARING:
        return array.copy("K")
    if _is_frozen(array):
        return array
    if 0 in array.strides:
        distinct = array[tuple(slice(None) if stride else slice(1) for stride in array.strides)]
        if distinct.size < array.size:
            return np.broadcast_to(snapshot(distinct), array.shape)
    transposed = array.flags.f_contiguous and not array.flags.c_contiguous
    rows = array.T if transposed else array
    # Looked up by a sample of the content, so that a temporary rebuilt on every turn of a loop is shared too.
    key = (rows.shape, rows.dtype, rows.flat[:: rows.size // 16 + 1].tobytes())
    kept = _recent.get(key)
    if kept is None or not has_content(rows, kept.base):  # type: ignore[arg-type]
        kept = _recent[key] = np.ndarray(rows.shape, rows.dtype, rows.tobytes())
    return kept.T if transposed else kept


def has_content(array: np.ndarray, content: bytes) -> bool:
    """Whether `array.tobytes() == content`, without the copy where the array is contiguous."""
    return array.nbytes == len(content) and content.startswith(np.ascontiguousarray(array))  # type: ignore[arg-type]


def _is_frozen(array: Any) -> bool:
    while isinstance(array, np.ndarray):
        array = array.base
    return type(array) is bytes
