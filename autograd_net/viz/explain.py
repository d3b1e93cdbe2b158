"""`explain`: the sum over one node's children, with the numbers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..core.modes import LEAF
from ..core.node import Array, Handle, Node
from ..core.walk import gradients
from .recording import Recording, local_derivative, term
from .text import in_latex, shortened, summary

_TERMS_SHOWN = 20
_DIGITS = 6


class Term(NamedTuple):
    """`value` is what a child adds: its `gradient` times the `local` derivative, which is None between arrays."""

    child: str
    gradient: Array
    local: Array | None
    value: Array


@dataclass(frozen=True)
class Explanation:
    """The `terms`, which add up to the `gradient` of `result` by `node`. For a unit, also `slope` and `delta`."""

    result: str
    node: str
    terms: list[Term]
    gradient: Array
    slope: Array | None = None
    delta: Array | None = None

    def _rows(self) -> list[tuple[str, str]]:
        rows = []
        for child, g, local, value in self.terms[:_TERMS_SHOWN]:
            factors = (g, local) if self.delta is None else (local, g)
            product = "" if local is None else " × ".join(_bracketed(x) for x in factors) + " = "
            rows.append((child, product + summary(value, _DIGITS)))
        if rest := self.terms[_TERMS_SHOWN:]:
            rows.append((f"{len(rest)} more children", summary(sum(t.value for t in rest), _DIGITS)))
        return rows

    def __str__(self) -> str:
        y, x, total = self.result, self.node, summary(self.gradient, _DIGITS)
        if not self.terms:
            return f"∂{y}/∂{x} = {total}, because {x} is the result itself"
        rows = self._rows()
        body = [f"  {child:{max(len(child) for child, _ in rows)}}   {numbers}" for child, numbers in rows]
        if self.delta is None:
            return "\n".join(
                [f"∂{y}/∂{x} = Σ ∂{y}/∂child × ∂child/∂{x}, over the children of {x}", *body, f"∂{y}/∂{x} = {total}"]
            )
        ending = f"δ({x}) = {_bracketed(self.slope)} × {_bracketed(self.gradient)} = {summary(self.delta, _DIGITS)}"
        return "\n".join([f"δ({x}) = h′(net({x})) × Σ w({x}→s) δ(s), over the children s of {x}", *body, ending])

    __repr__ = __str__

    def _repr_latex_(self) -> str:
        y, x = in_latex(self.result), in_latex(self.node)
        total = summary(self.gradient, _DIGITS)
        rows = [
            f"&{'+' if k else '='} {_numbers(text)} && {in_latex(child)}"
            for k, (child, text) in enumerate(self._rows())
        ]
        rows.append(f"&= {_numbers(total)}")
        if self.delta is None:
            rows.insert(0, rf"{_partial(y, x)} &= \sum_c {_partial(y, 'c')} {_partial('c', x)}")
        else:
            at_output = _partial(y, f"o_{{{x}}}")
            product = f"{_bracketed(self.slope)} × {_bracketed(self.gradient)} = {summary(self.delta, _DIGITS)}"
            rows.insert(0, rf"{at_output} &= \sum_s w_{{{x} \to s}}\, \delta_s")
            rows.append(rf"\delta_{{{x}}} &= h'(a_{{{x}}}) {at_output} = {_numbers(product)}")
        return "$$\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}$$"


def _partial(top: str, bottom: str) -> str:
    return rf"\frac{{\partial {top}}}{{\partial {bottom}}}"


def _numbers(text: str) -> str:
    return " = ".join(r" \times ".join(map(in_latex, side.split(" × "))) for side in text.split(" = "))


def _bracketed(x: Array) -> str:
    text = summary(x, _DIGITS)
    return f"({text})" if text.startswith("-") or " to " in text else text


def explain(result: Any, node: Any) -> Explanation:
    """How the gradient of `result` at `node` is made of one term from each of the node's children.

    `node` is a Tensor or the name of one. For a network's unit, build the result from `net.expand(x)`.
    """
    if not isinstance(result, Handle) or np.size(result.node.outline) != 1:
        raise TypeError("explain needs a scalar Tensor as its result, such as a loss")
    recording = Recording.of(result)
    if isinstance(node, Handle):
        matches = [n for n in recording.nodes if n is node.node] or [n for n in recording.nodes if n.parameter is node]
    else:
        matches = [n for n in recording.nodes if n.name == str(node)]
    if not matches:
        raise ValueError(
            f"the result was not computed from {node!r:.60}; to explain a network's unit, use net.expand(x)"
        )
    if len(matches) > 1:
        raise ValueError(f"{len(matches)} nodes go by {node!r:.60}; pass the Tensor that you mean")
    if not matches[0].flags & LEAF:
        raise ValueError(f"{node!r:.60} is a constant, so no gradient reaches it; make it with ag.parameter")
    return explained(recording, matches[0], recording.gradients_at({matches[0], *recording.children[matches[0]]}))


def explained(recording: Recording, node: Node, known: dict[Node, Array]) -> Explanation:
    """`known` holds the gradients at the node and its children."""
    name = recording.name(node)
    net = next((n for n in recording.nodes if n.name == f"net({node.name})"), None) if node.name and node.op else None
    terms = []
    for child in (child for child in recording.children[node] if child in known):
        label, local = f"{recording.name(child)} = {recording.formula(child)}", local_derivative(child, node)
        if net is not None:
            start = f"w({node.name}→"
            targets = [p.name[len(start) : -1] for p in child.inputs if p and p.name and p.name.startswith(start)]
            label = f"w({name}→{shortened(targets[0])}) δ({shortened(targets[0])})" if targets else "its own error term"
            local = local if targets else None
        terms.append(Term(label, known[child], local, term(child, known[child], node)))
    gradient = known.get(node, np.zeros(np.shape(node.outline)))
    slope = delta = None
    if net is not None:
        slope, delta = (
            np.array(gradients([(node, g)], LEAF, floor=net.rank).get(net, 0.0))
            for g in (np.ones_like(gradient), gradient)
        )
    return Explanation(recording.name(recording.roots[0]), name, terms, gradient, slope, delta)
