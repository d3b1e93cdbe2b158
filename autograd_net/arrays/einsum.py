"""`einsum`, brought to `matmul` or to broadcasting. The steps are planned once for each subscripts and shapes."""

import math
import string
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..core.node import Array, Shape, blank
from ..core.op import Rule
from ..ops import arithmetic, products, reductions, shapes
from .dispatch import implements
from .operands import as_tensor, converted
from .subscripts import read
from .tensor import View

Label = str | int  # a letter, or a negative number for an axis under an ellipsis


@implements(np.einsum, arrays=0, aliases=True)
def einsum(*operands: Any, optimize: Any = False, dtype: Any = None, order: str = "K", casting: str = "safe") -> Array:
    subscripts, operands = (operands[0], operands[1:]) if isinstance(operands[0], str) else _from_sublists(operands)
    values = [converted(as_tensor(x), dtype) for x in operands]
    plan = _plan(subscripts, tuple([x.shape for x in values]))
    if plan.only_rearranges:  # NumPy then gives a view that takes writes
        x, labels = values[0], plan.inputs[0]
        if len(labels) == len(plan.output):
            return x.transpose([labels.index(label) for label in plan.output])
        return View(x, read, {"index": plan.steps_along(plan.output, labels)})
    for step, slots, params in plan.steps:
        values.append(step(*[values[slot] for slot in slots], **params))
    return values[-1]


def _from_sublists(operands: tuple[Any, ...]) -> tuple[str, tuple[Any, ...]]:
    def text(sublist: Any) -> str:
        return "".join("..." if k is ... else (string.ascii_uppercase + string.ascii_lowercase)[k] for k in sublist)

    output = f"->{text(operands[-1])}" if len(operands) % 2 else ""
    return ",".join(map(text, operands[1::2])) + output, operands[0:-1:2]


def _labels(text: str, rank: int) -> list[Label]:
    before, dots, after = text.partition("...")
    return [*before, *(range(len(before + after) - rank, 0) if dots else ()), *after]


class _Term(NamedTuple):
    slot: int  # the operands come first, then the result of each step
    labels: list[Label]


class _Plan:
    def __init__(self, subscripts: str, given: tuple[Shape, ...]) -> None:
        np.einsum(subscripts, *(blank((1,) * len(shape), float) for shape in given))  # for NumPy's errors
        texts, arrow, wanted = subscripts.replace(" ", "").partition("->")
        self.inputs = [_labels(text, len(shape)) for shape, text in zip(given, texts.split(","), strict=True)]
        counts = Counter(label for labels in self.inputs for label in labels)
        dots: list[Label] = [*sorted(label for label in counts if isinstance(label, int))]
        lone = sorted(label for label, count in counts.items() if count == 1 and isinstance(label, str))
        self.output = _labels(wanted, len(wanted.replace("...", "")) + len(dots)) if arrow else dots + lone
        sizes = [pair for both in zip(self.inputs, given, strict=True) for pair in zip(*both, strict=True)]
        self._lengths = {label: np.broadcast_shapes(*[n for k, n in sizes if k == label])[0] for label in counts}
        self._shapes = list(given)
        self.steps: list[tuple[Rule, tuple[int, ...], dict[str, Any]]] = []
        self.only_rearranges = len(given) == 1 and len(self.output) == len(counts)
        if self.only_rearranges:
            np.einsum(subscripts, blank(given[0], bool))  # for NumPy's error, if a diagonal is not square
        else:
            self._contract([self._whole(_Term(*term)) for term in enumerate(self.inputs)])

    def steps_along(self, distinct: Sequence[Label], labels: Sequence[Label]) -> tuple[np.ndarray, ...]:
        """The index of the diagonals of an array with `labels`, which leaves it with the `distinct` ones."""
        steps = np.indices(self._shape(distinct), sparse=True)
        return tuple(steps[distinct.index(label)] for label in labels)

    def _shape(self, labels: Sequence[Label]) -> Shape:
        return tuple(self._lengths[label] for label in labels)

    def _step(self, op: Rule, result: Shape, *slots: int, **params: Any) -> int:
        self.steps.append((op, slots, params))
        self._shapes.append(result)
        return len(self._shapes) - 1

    def _reshaped(self, slot: int, shape: Shape, op: Rule = shapes.reshape) -> int:
        return slot if shape == self._shapes[slot] else self._step(op, shape, slot, shape=shape)

    def _ordered(self, term: _Term, labels: list[Label]) -> int:
        axes = tuple(map(term.labels.index, labels))
        return (
            term.slot
            if labels == term.labels
            else self._step(shapes.transpose, self._shape(labels), term.slot, axes=axes)
        )

    def _whole(self, term: _Term) -> _Term:
        """With every axis at its full length, and no label twice."""
        slot, distinct = (
            self._reshaped(term.slot, self._shape(term.labels), shapes.broadcast),
            [*dict.fromkeys(term.labels)],
        )
        if len(distinct) < len(term.labels):
            slot = self._step(read, self._shape(distinct), slot, index=self.steps_along(distinct, term.labels))
        return _Term(slot, distinct)

    def _contract(self, terms: list[_Term]) -> None:
        def needed(*without: int) -> set[Label]:
            return set(self.output).union(*(term.labels for k, term in enumerate(terms) if k not in without))

        def result_size(pair: tuple[int, int]) -> int:
            return math.prod(self._shape([*{*terms[pair[0]].labels, *terms[pair[1]].labels} & needed(*pair)]))

        terms = [self._summed(term, needed(k)) for k, term in enumerate(terms)]
        while len(terms) > 1:
            i, j = min(((i, j) for j in range(len(terms)) for i in range(j)), key=result_size)
            terms[i] = self._product(terms[i], terms[j], needed(i, j))
            del terms[j]
        self._ordered(terms[0], self.output)

    def _summed(self, term: _Term, needed: set[Label]) -> _Term:
        kept = [label for label in term.labels if label in needed]
        if axes := tuple(k for k, label in enumerate(term.labels) if label not in needed):
            return _Term(self._step(reductions.total, self._shape(kept), term.slot, axes=axes, keepdims=False), kept)
        return term

    def _product(self, left: _Term, right: _Term, needed: set[Label]) -> _Term:
        stacked = [label for label in left.labels if label in right.labels and label in needed]
        summed = [label for label in left.labels if label in right.labels and label not in needed]
        rows, columns = ([label for label in term.labels if label not in stacked + summed] for term in (left, right))

        def as_matrices(first: list[Label], second: list[Label]) -> Shape:
            return (*self._shape(stacked), math.prod(self._shape(first)), math.prod(self._shape(second)))

        a = self._reshaped(self._ordered(left, stacked + rows + summed), as_matrices(rows, summed))
        b = self._reshaped(self._ordered(right, stacked + summed + columns), as_matrices(summed, columns))
        result = self._step(products.matmul if summed else arithmetic.multiply, as_matrices(rows, columns), a, b)
        return _Term(self._reshaped(result, self._shape(stacked + rows + columns)), stacked + rows + columns)


_plan = lru_cache(256)(_Plan)
