"""Several models that answer as one."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..core.node import Array
from ..network.network import arranged, is_series
from .data import networks_in, predictions


def _check_order(lists: Iterable[list[Any] | None], what: str, mend: str) -> None:
    """Columns are paired by position, so the same names must not come in two orders."""
    seen: dict[frozenset[Any], list[Any]] = {}
    for names in filter(None, lists):
        if seen.setdefault(frozenset(names), names) != names:
            raise ValueError(f"the members have the same {what} in different orders; {mend}")


class Committee:
    """The mean of the outputs of `models`, weighted by `weights` if given, which are scaled to sum to one."""

    def __init__(self, models: Iterable[Any], *, weights: Any = None) -> None:
        self.models = list(models)
        shares = np.ones(len(self.models)) if weights is None else np.array(weights, float)
        if not self.models or shares.shape != (len(self.models),):
            raise ValueError(
                f"a committee needs models and a weight for each; got {len(self.models)} and shape {shares.shape}"
            )
        if not (np.isfinite(shares).all() and (shares >= 0).all() and shares.any()):
            raise ValueError(f"weights must be finite, not negative, and not all zero; got {shares}")
        self.weights = shares / shares.sum()
        outputs = (net._target_names or net.outputs for net in networks_in(self))
        _check_order(outputs, "outputs", "set each one's net.outputs alike, and train them on the same table")

    def _check_inputs(self, X: Any) -> None:
        if not hasattr(X, "columns") and not is_series(X):
            names = (model._input_names() for model in self.models if hasattr(model, "_arranged"))
            _check_order(names, "inputs", "pass a DataFrame, or build them with the same inputs=")

    def _input_names(self) -> list[Any] | None:
        return next(filter(None, (m._input_names() for m in self.models if hasattr(m, "_arranged"))), None)

    def _arranged(self, given: list[Any]) -> list[Any]:
        first, *others = [m._arranged(given) if hasattr(m, "_arranged") else given for m in self.models]
        if any(other != first for other in others):
            raise ValueError(
                "the members take different columns, or in different orders; build them with the same inputs="
            )
        return first

    def _columns_of(self, X: Any) -> Any:
        return arranged(X, self._arranged) if hasattr(X, "columns") else X

    def _remember_columns(self, X: Any, Y: Any) -> None:
        for model in self.models:
            if hasattr(model, "_arranged"):
                model._remember_columns(X, Y)

    def _mean(self, outputs: list[Array]) -> Array:
        if len({output.shape for output in outputs}) > 1:
            raise ValueError(f"the members' outputs differ in shape: {[output.shape for output in outputs]}")
        return sum(weight * output for weight, output in zip(self.weights.tolist(), outputs, strict=True))

    def __call__(self, X: Any) -> Array:
        self._check_inputs(X)
        return self._mean([model(X) for model in self.models])

    def predict(self, X: Any) -> np.ndarray:
        self._check_inputs(X)
        return self._mean([predictions(model, X) for model in self.models])

    def parameters(self) -> list[Any]:
        return [p for model in self.models for p in model.parameters()]

    def _user_code(self) -> list[Any]:
        return self.models

    def __repr__(self) -> str:
        return f"Committee of {len(self.models)}, with weights {np.round(self.weights, 3).tolist()}"
