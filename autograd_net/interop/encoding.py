"""Objects as a JSON description and named tensors."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..network.activations import label_of
from ..network.network import Network
from ..training.committee import Committee
from ..training.history import History
from ..training.preprocessing import OneOfN, Standardized, Standardizer


def _labels(labels: Any) -> Any:
    plain = labels and [x.item() if isinstance(x, np.generic) else x for x in labels]
    if odd := [x for x in plain or () if not isinstance(x, (str, int, float))]:
        raise TypeError(f"only strings and numbers can be saved as labels or column names, not {odd[0]!r}")
    return plain


class Encoder:
    def __init__(self, activations: Mapping[str, Callable[..., Any]]) -> None:
        self.tensors: dict[str, np.ndarray] = {}
        self._given = {id(function): name for name, function in activations.items()}
        self._named = dict(activations)

    def _tensor(self, array: Any) -> str:
        name = str(len(self.tensors))
        self.tensors[name] = np.array(array, order="C")
        return name

    def encoded(self, x: Any) -> dict[str, Any]:
        match x:
            case Network():
                return {"kind": "network", **self._network(x)}
            case Committee():
                return {
                    "kind": "committee",
                    "models": list(map(self.encoded, x.models)),
                    "weights": self._tensor(x.weights),
                }
            case Standardizer():
                return {
                    "kind": "standardizer",
                    "mean": self._tensor(x.mean),
                    "scale": self._tensor(x.scale),
                    "columns": _labels(x.columns),
                }
            case Standardized():
                return {
                    "kind": "standardized",
                    "model": self.encoded(x.model),
                    "standardizer": self.encoded(x.standardizer),
                }
            case OneOfN():
                return {"kind": "one_of_n", "classes": _labels(x.classes)}
            case History():
                return {"kind": "history", **self._history(x)}
            case dict():
                return {"kind": "dict", "keys": _labels(list(x)), "items": list(map(self.encoded, x.values()))}
            case tuple() | list():
                return {"kind": "tuple" if isinstance(x, tuple) else "list", "items": list(map(self.encoded, x))}
        raise TypeError(
            f"cannot save a {type(x).__name__}; call ag.save(what, path) with a Network, Committee, Standardizer, "
            "Standardized, OneOfN or History, or a tuple, list or dict of them"
        )

    def _activation(self, name: Any, activation: Any) -> Any:
        if not callable(activation):
            return activation
        label = self._given.get(id(activation), label_of(activation))
        if label in ("<lambda>", "partial") or self._named.setdefault(label, activation) is not activation:
            raise ValueError(
                f"the activation of {name!r} has no name of its own; pass activations={{'a_name': function}}"
            )
        return {"custom": label}

    def _network(self, net: Network) -> dict[str, Any]:
        units = net._current_units()
        position = {name: k for k, name in enumerate(units)}
        numbers, frozen = [np.zeros(0, net.dtype)], [np.zeros(0, bool)]
        for unit in units.values():
            for values, mask in ((unit.weights, unit.frozen), (unit.bias, unit.frozen_bias)):
                if values is not None:
                    numbers.append(values.ravel())
                    frozen.append(np.zeros(values.size, bool) if mask is None else mask.ravel())
        if not np.isfinite(weights := np.concatenate(numbers)).all():
            raise ValueError("this network's weights hold NaN or inf, so it is not saved")
        return {
            "units": [
                [
                    name,
                    u.size,
                    self._activation(name, u.activation),
                    len(u.parents),
                    u.bias is not None,
                    float(u.dropout),
                ]
                for name, u in units.items()
            ],
            "parents": self._tensor(
                np.array([position[parent] for unit in units.values() for parent in unit.parents], np.int32)
            ),
            "weights": self._tensor(weights),
            "frozen": self._tensor(np.flatnonzero(np.concatenate(frozen)).astype(np.int64)),
            "outputs": net._chosen_outputs,
            "init": net._init if isinstance(net._init, str) else "fan_in",
            "features": _labels(net._feature_names),
            "targets": _labels(net._target_names),
        }

    def _history(self, history: History) -> dict[str, Any]:
        def curve(values: list[float]) -> str:
            return self._tensor(np.array(values, float))

        state = dict(history._state)
        if state:
            state["key"], state["entropy"] = int(state["key"]), np.asarray(state["entropy"]).tolist()
            state |= {
                part: state[part] and [self._tensor(x) for x in state[part]]
                for part in ("weights", "optimizer", "best")
            }
        return {
            **{name: curve(getattr(history, name)) for name in ("loss", "validation_loss", "lr")},
            "metrics": {name: curve(values) for name, values in history.metrics.items()},
            "best_epoch": history.best_epoch,
            "stop_reason": history.stop_reason,
            "state": state,
        }
