"""What an optimizer is, and how one is used in a loop written by hand."""

from __future__ import annotations

import copy
import numbers
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from ..arrays.parameter import Parameter
from ..core.node import Array, value_of


def check(name: str, value: Any, low: float, high: float = np.inf, *, above: bool = False, below: bool = False) -> None:
    """Refuse a setting that is no finite number in a range, whose ends count unless it must be `above` or `below`."""
    if (
        not isinstance(value, numbers.Real)
        or not (low <= float(value) <= high)
        or value in [low] * above + [high] * below
        or value == np.inf
    ):
        interval = f"{'(' if above else '['}{low:g}, {high:g}{')' if below or high == np.inf else ']'}"
        raise ValueError(f"{name} must be a number in {interval}, but is {value!r}")


class Optimizer(ABC):
    """An immutable rule, bound to no model. Write your own with `init` and `update`, in NumPy calls.

    If it has an attribute `lr`, `History` records that and `AdaptiveRate` can adapt it.
    """

    def init(self, parameters: Sequence[Array]) -> Any:
        """The state before the first step: arrays and numbers, nested in any way."""
        return ()

    @abstractmethod
    def update(self, gradients: Sequence[Array], state: Any) -> tuple[Sequence[Array], Any]:
        """What to add to each parameter, and the new state."""

    def rate(self, state: Any) -> Any:
        """The learning rate that the next step will use."""
        return getattr(self, "lr", np.nan)

    def with_rate(self, lr: Any) -> Self:
        """The same rule with another learning rate."""
        changed = copy.copy(self)
        object.__setattr__(changed, "lr", lr)
        return changed

    def _update_knowing(self, gradients: Sequence[Array], state: Any, loss: Any) -> tuple[Sequence[Array], Any]:
        return self.update(gradients, state)

    def bind(self, parameters: Iterable[Parameter]) -> BoundOptimizer:
        """This rule with its state for these parameters, for a training loop of your own."""
        return BoundOptimizer(self, parameters)


def trainable(parameters: Iterable[Any]) -> list[Parameter]:
    """Each parameter once, without those that are wholly frozen."""
    if isinstance(parameters, Parameter):
        parameters = [parameters]
    given = list({id(p): p for p in (parameters.values() if isinstance(parameters, dict) else parameters)}.values())
    for p in given:
        if not isinstance(p, Parameter):
            raise TypeError(f"only parameters can be trained, not a {type(p).__name__}; make it with ag.parameter")
    chosen = [p for p in given if not np.all(p.frozen)]
    if not chosen:
        raise ValueError("there is nothing to train: " + ("every parameter is frozen" if given else "no parameters"))
    return chosen


def unless_frozen(parameters: Sequence[Parameter], changes: Sequence[Array]) -> list[Array]:
    if len(changes) != len(parameters):
        raise ValueError(
            f"an optimizer must return one step for each of {len(parameters)} parameters, not {len(changes)}"
        )
    for p, change in zip(parameters, changes, strict=True):
        if np.shape(change) not in (p.shape, ()):
            raise ValueError(
                f"an optimizer returned a step of shape {np.shape(change)} for a parameter of shape {p.shape}"
            )
    return [x if p.frozen is False else np.where(p.frozen, 0, x) for p, x in zip(parameters, changes, strict=True)]


class BoundOptimizer:
    """A rule, its `state`, and the `parameters` that it moves."""

    def __init__(self, rule: Optimizer, parameters: Iterable[Parameter]) -> None:
        self.rule, self.parameters = rule, trainable(parameters)
        self.state = rule.init([p.numpy() for p in self.parameters])

    def step(self, loss: Any = None) -> None:
        """Apply the parameters' gradients and clear them. Call `loss.backward()` first; `AdaptiveRate` needs `loss`."""
        if any(p._retired for p in self.parameters):
            raise RuntimeError(
                "the network was edited since this optimizer was bound; bind it to net.parameters() again"
            )
        if all(p.grad is None for p in self.parameters):
            raise RuntimeError(
                "no parameter has a gradient; call loss.backward() before step(), on a loss that depends on them "
                "through more than flat functions such as step"
            )
        gradients = [np.zeros(p.shape, p.dtype) if p.grad is None else p.grad for p in self.parameters]
        loss = None if loss is None else np.asarray(value_of(loss)).item()
        steps, state = self.rule._update_knowing(unless_frozen(self.parameters, gradients), self.state, loss)
        for p, step in zip(self.parameters, unless_frozen(self.parameters, steps), strict=True):
            p._hold(np.asarray(value_of(p) + step, p.dtype))
            p.grad = None
        self.state = state
