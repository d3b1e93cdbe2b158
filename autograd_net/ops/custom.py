"""Ops that are made at run time: a user's primitive, and a plain function that has no derivative to speak of."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.errors import TrackingError, UnsupportedError, unbury
from ..core.modes import recorded
from ..core.node import Array, Bundle, Handle, flags_of, shape_of, value_of
from ..core.op import Op, Rule


def _fresh(result: Any, name: str) -> Array:
    """A user's result as an array of our own: they may hand out the same buffer again."""
    if recorded(flags_of(result)):
        raise TrackingError(f"{name} used a tracked value that is not one of its inputs; pass it as an input")
    array = np.array(result)
    if array.dtype.kind not in "fiub":
        raise UnsupportedError(f"{name} must return real numbers, but returned {array.dtype} values")
    return array[()]


def _read_only(x: Array) -> Array:
    if type(x) is np.ndarray:
        x = x.view()
        x.flags.writeable = False
    return x


def user_op(name: str, forward: Callable[..., Any], rules: tuple[Rule | None, ...]) -> Op:
    def guarded(*args: Array, **params: Any) -> Array:
        result = forward(*map(_read_only, args), **params)
        return Bundle(_fresh(x, name) for x in result) if isinstance(result, tuple) else _fresh(result, name)

    return Op(name, guarded, [rule and _checked(name, k, rule) for k, rule in enumerate(rules)])


def _checked(name: str, position: int, rule: Rule) -> Rule:
    label = f"the rule of {name} for input {position}"

    def no_derivative(*args: Any, **params: Any) -> Array:
        raise UnsupportedError(
            f"{label} is not written in NumPy calls that we can differentiate, which higher derivatives and "
            "forward mode need; rewrite it, or make what it calls a primitive too"
        )

    def plain(g: Array, out: Array, *args: Array, **params: Any) -> Array:
        share = rule(_read_only(g), _read_only(out), *map(_read_only, args), **params)
        if share is None:
            raise TypeError(f"{label} returned None; it must return that input's share of the gradient")
        return share if isinstance(g, Handle) and isinstance(share, Handle) else _fresh(value_of(share), label)

    opaque = Op(f"{name}'", plain, joint_rule=no_derivative)

    def checked(g: Array, out: Array, *args: Array, **params: Any) -> Array:
        if type(g) is Bundle:
            g = Bundle(np.zeros_like(o) if part is None else part for part, o in zip(g, out, strict=True))
        try:
            share = plain(g, out, *args, **params)
        except (TypeError, ValueError) as error:
            if not isinstance(g, Handle) or not isinstance(unbury(error), (TrackingError, UnsupportedError)):
                raise
            share = opaque(g, out, *args, **params)
        _check_shape(label, shape_of(share), shape_of(args[position]), shape_of(out))
        return share

    return checked


def _check_shape(label: str, share: tuple[int, ...], given: tuple[int, ...], result: tuple[int, ...]) -> None:
    broadcast = len(share) >= len(given) and all(n in (1, m) for n, m in zip(given[::-1], share[::-1], strict=False))
    if share != given and not (share == result and broadcast):
        raise ValueError(
            f"{label} returned shape {share}; it must have the input's shape {given}, "
            f"or the result's {result} where the input was broadcast"
        )


def name_of(function: Callable[..., Any]) -> str:
    name = getattr(inspect.unwrap(function), "__name__", "<lambda>")
    return "primitive" if name == "<lambda>" else name


def _call_flat(*arrays: Array, function: Callable[..., Any], arrange: Callable[..., Any]) -> Array:
    args, kwargs = arrange(arrays)
    result = function(*args, **kwargs)
    return Bundle(map(np.asarray, result)) if isinstance(result, tuple) else np.asarray(result)[()]


#: `function` on the arguments that `arrange` builds from the arrays. Its result is a constant of the derivative.
flat_call = Op("numpy", _call_flat)
