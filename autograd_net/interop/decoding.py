"""Objects from their description and tensors. Everything is checked, because native code will trust it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..arrays.dropout import check_rate
from ..network.activations import checked
from ..network.network import Network
from ..network.units import Unit
from ..training.committee import Committee
from ..training.history import History
from ..training.preprocessing import OneOfN, Standardized, Standardizer

_WIDEST = 2**31 - 1


class MissingActivation(ValueError):
    """The file is sound, but names a function that the caller did not supply."""


def _require(condition: Any, complaint: str) -> None:
    if not condition:
        raise ValueError(complaint)


class Decoder:
    def __init__(self, tensors: Mapping[str, np.ndarray], activations: Mapping[str, Callable[..., Any]]) -> None:
        self._tensors, self._activations = tensors, activations

    def _vector(self, name: str, kind: str) -> np.ndarray:
        tensor = self._tensors[name]
        _require(tensor.ndim == 1 and tensor.dtype.kind == kind, f"tensor {name} has the wrong shape or dtype")
        return tensor

    def decoded(self, x: dict[str, Any]) -> Any:
        match x["kind"]:
            case "network":
                return self._network(x)
            case "committee":
                committee = Committee(map(self._model, x["models"]), weights=self._vector(x["weights"], "f"))
                _require(
                    np.allclose(committee.weights, self._tensors[x["weights"]]),
                    "a committee's weights do not sum to one",
                )
                committee.weights = self._tensors[x["weights"]]
                return committee
            case "standardizer":
                return self._standardizer(x)
            case "standardized":
                return Standardized(self._model(x["model"]), self._standardizer(x["standardizer"]))
            case "one_of_n":
                return OneOfN(x["classes"])
            case "history":
                return self._history(x)
            case "dict":
                return dict(zip(x["keys"], map(self.decoded, x["items"]), strict=True))
            case "tuple" | "list" as kind:
                return (tuple if kind == "tuple" else list)(map(self.decoded, x["items"]))
        raise ValueError(f"it holds an unknown kind of object, {x['kind']!r}")

    def _model(self, x: dict[str, Any]) -> Any:
        _require(x["kind"] in ("network", "committee", "standardized"), f"a {x['kind']} stands where a model should")
        return self.decoded(x)

    def _standardizer(self, x: dict[str, Any]) -> Standardizer:
        mean, scale, columns = self._tensors[x["mean"]], self._tensors[x["scale"]], x["columns"]
        fits = mean.shape == scale.shape and (columns is None or mean.shape == (len(columns),))
        _require(
            fits and np.isfinite([mean, scale]).all() and (scale > 0).all(),
            "a standardizer's mean and scale are not valid",
        )
        standardizer = Standardizer.__new__(Standardizer)
        standardizer.mean, standardizer.scale, standardizer.columns = mean, scale, columns
        return standardizer

    def _activation(self, stored: Any) -> Any:
        if not isinstance(stored, dict):
            return stored if stored is None else checked(stored)
        if not callable(self._activations.get(name := stored["custom"])):
            raise MissingActivation(
                f"the file uses the custom activation {name!r}; pass activations={{{name!r}: function}}"
            )
        return self._activations[name]

    def _network(self, x: dict[str, Any]) -> Network:
        weights, parents, marks = (
            self._vector(x["weights"], "f"),
            self._vector(x["parents"], "i").tolist(),
            self._vector(x["frozen"], "i"),
        )
        _require(np.isfinite(weights).all(), "a weight is NaN or inf")
        _require(((marks >= 0) & (marks < len(weights))).all(), "a frozen weight does not exist")
        net, frozen = Network(seed=0, dtype=weights.dtype, init=x["init"]), np.zeros(len(weights), bool)
        frozen[marks] = True
        names: list[Any] = []
        edges = numbers = 0

        def block(*shape: int) -> tuple[np.ndarray, np.ndarray | None]:
            nonlocal numbers
            span = slice(numbers, numbers := numbers + shape[0] * (shape[1] if len(shape) > 1 else 1))
            _require(numbers <= len(weights), "it has fewer weights than its edges need")
            return weights[span].reshape(shape).copy(), frozen[span].reshape(shape).copy() if frozen[
                span
            ].any() else None

        for name, size, activation, count, has_bias, dropout in x["units"]:
            _require(
                type(size) is int and 0 < size <= _WIDEST and type(count) is int and count >= 0,
                f"unit {name!r} has no valid size",
            )
            own, edges = parents[edges : edges + count], edges + count
            _require(
                len(set(own)) == count and all(0 <= k < len(names) for k in own),
                f"the parents of {name!r} are not distinct earlier units",
            )
            _require(activation is not None or not (count or has_bias), f"the input {name!r} has parents or a bias")
            if dropout:
                check_rate(dropout)
            sizes = {names[k]: net._units[names[k]].size for k in own}
            (matrix, mask), (bias, bias_mask) = (
                block(sum(sizes.values()), size),
                block(size) if has_bias else (None, None),
            )
            names.append(net._new_name(name))
            net._units[name] = Unit(
                size, self._activation(activation), sizes, matrix, bias, float(dropout or 0), mask, bias_mask
            )
        _require((edges, numbers) == (len(parents), len(weights)), "it has more parents or weights than its units need")
        _require(sum(unit.size for unit in net._units.values()) <= _WIDEST, "its units are too wide")
        if x["outputs"] is not None:
            net.outputs = x["outputs"]
        width = sum(net._units[name].size for name in net.inputs)
        _require(x["features"] is None or len(x["features"]) == width, "its feature names do not match its inputs")
        net._feature_names, net._target_names = x["features"], x["targets"]
        return net

    def _history(self, x: dict[str, Any]) -> History:
        loss, validation_loss, lr = (self._vector(x[name], "f").tolist() for name in ("loss", "validation_loss", "lr"))
        metrics = {name: self._vector(tensor, "f").tolist() for name, tensor in x["metrics"].items()}
        _require(len(lr) == len(loss) >= len(validation_loss), "a history's curves differ in length")
        _require(
            x["best_epoch"] is None or x["best_epoch"] in range(1, len(loss) + 1),
            "a history's best epoch is not one of its epochs",
        )
        state = dict(x["state"])
        if state:
            np.random.default_rng([state["entropy"], 0]).bit_generator.state = state["rng"]  # NumPy checks both
            state |= {
                part: state[part] and [self._tensors[name] for name in state[part]]
                for part in ("weights", "optimizer", "best")
            }
            state["key"] = np.int64(state["key"])
        return History(loss, validation_loss, lr, metrics, x["best_epoch"], x["stop_reason"], state)
