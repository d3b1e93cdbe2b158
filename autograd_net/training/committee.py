"""Several models that answer as one."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..core.node import Array
from .data import predictions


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

    def _mean(self, outputs: list[Array]) -> Array:
        if len({output.shape for output in outputs}) > 1:
            raise ValueError(f"the members' outputs differ in shape: {[output.shape for output in outputs]}")
        return sum(weight * output for weight, output in zip(self.weights.tolist(), outputs, strict=True))

    def __call__(self, X: Any) -> Array:
        return self._mean([model(X) for model in self.models])

    def predict(self, X: Any) -> np.ndarray:
        return self._mean([predictions(model, X) for model in self.models])

    def parameters(self) -> list[Any]:
        return [p for model in self.models for p in model.parameters()]

    def _user_code(self) -> list[Any]:
        return self.models

    def __repr__(self) -> str:
        return f"Committee of {len(self.models)}, with weights {np.round(self.weights, 3).tolist()}"
