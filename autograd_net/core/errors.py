"""The errors that stand between a user and a silently wrong derivative."""

import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

LIBRARY_FOLDERS = (os.path.dirname(os.path.dirname(__file__)) + os.sep, os.path.dirname(np.__file__) + os.sep)


class TrackingError(TypeError):
    """A tracked value was about to leave the graph, which would lose its derivative."""


class UnsupportedError(TypeError, NotImplementedError):
    """A function, keyword or dtype that the engine does not implement."""


def user_line() -> str:
    """The innermost calling line outside this package and NumPy, as `file:number`."""
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(LIBRARY_FOLDERS):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def call_unburied(function: Callable[..., Any], *args: Any) -> Any:
    try:
        return function(*args)
    except (TypeError, ValueError) as error:
        buried = unbury(error)
        if buried is error:
            raise
        raise buried from None


def unbury(error: Exception) -> Exception:
    """Our error where NumPy raised its own on top of it; otherwise `error`, with a hint if it needs one."""
    if isinstance(error.__cause__, TrackingError):
        return error.__cause__.with_traceback(error.__traceback__)
    text = str(error)
    if any(sign in text for sign in ("dtype('O')", "has no callable", "not supported for the input types")):
        return TrackingError(
            f"{text}. np.array([...]) and np.asarray(...) turn tracked values into an array of objects, which this "
            "function cannot take. Build the array with np.stack([...]), or pass like=x."
        ).with_traceback(error.__traceback__)
    return error
