"""Drawing a network: units by depth, weights as width and colour."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..network.activations import label_of
from ..network.network import Network
from ..network.units import Name
from .drawing import BLUE, FILLS, GRADIENT, GREY, ORANGE, Drawing, Step, key, label, line, swatch
from .text import number, shape_text, shortened, summary

_MOST_COLUMNS = 9  # of a folded picture
_LABELLED_EDGES = 16

Edges = dict[tuple[Name, Name], Any]


def _strength(weight: Any) -> float:
    return abs(weight) if isinstance(weight, float) else float(np.sqrt(np.mean(np.square(weight))))


def _selected(
    net: Network, upstream: Any, downstream: Any, strongest: int | None
) -> tuple[list[Name], Edges, list[str]]:
    edges, units, notes = {(p, c): w for p, c, w in net.to_edges()}, net.units, []
    if upstream is not None or downstream is not None:
        kept: set[Name] = set()
        for start, way, links in (
            (upstream, "upstream", [e[::-1] for e in reversed(edges)]),
            (downstream, "downstream", list(edges)),
        ):
            if start is not None and net._unit(start):
                reached = {start}
                for near, far in links:
                    reached.update([far] if near in reached else ())
                kept |= reached
                notes.append(f"What lies {way} of {shortened(start)}.")
        units, edges = [u for u in units if u in kept], {e: w for e, w in edges.items() if kept.issuperset(e)}
    if strongest is not None:
        if not isinstance(strongest, (int, np.integer)) or strongest < 1:
            raise ValueError(f"strongest must be a positive number of edges, not {strongest!r}")
        chosen = set(sorted(edges, key=lambda edge: -_strength(edges[edge]))[:strongest])
        notes.append(f"The {len(chosen):,} strongest of {len(edges):,} edges.")
        edges, ends = {e: w for e, w in edges.items() if e in chosen}, {end for edge in chosen for end in edge}
        units = [unit for unit in units if unit in ends] or units
    return units, edges, notes


def _on_strongest_paths(units: list[Name], edges: Edges, column: dict[Name, int], each: int) -> set[Name]:
    """From the last column back: the few units of each that feed those already chosen most strongly."""
    parents, by_column = defaultdict(list), defaultdict(list)
    for (parent, child), weight in edges.items():
        parents[child].append((_strength(weight), parent))
    for unit in units:
        by_column[column[unit]].append(unit)
    with_children = {parent for parent, _ in edges}
    pull, kept = {unit: 0.0 if unit in with_children else 1.0 for unit in units}, set()
    for _, members in sorted(by_column.items(), reverse=True):
        for unit in sorted(members, key=lambda unit: -pull[unit])[:each]:
            kept.add(unit)
            for rank, (_, parent) in enumerate(sorted(parents[unit], key=lambda pair: -pair[0]), 1):
                pull[parent] = max(pull[parent], 1 / rank)
    return kept


def draw_network(
    net: Network,
    example: Any,
    target: Any,
    loss: Any,
    upstream: Any,
    downstream: Any,
    strongest: int | None,
    max_nodes: int,
) -> Drawing:
    if example is None and target is not None:
        raise ValueError("target= needs an example=")
    if example is not None and len(net._rows_of(example)[0]) != 1:
        raise ValueError("example= must be one row of data")
    states = (
        {}
        if example is None
        else net.inspect(net._rows_of(example)[0][0], None if target is None else np.squeeze(target), loss=loss)
    )
    units, edges, notes = _selected(net, upstream, downstream, strongest)
    column, outputs = dict.fromkeys(units, 0), set(net.outputs)
    for parent, child in edges:
        column[child] = max(column[child], column[parent] + 1)
    kept, depth = set(units), max(column.values(), default=0)
    if len(units) > max_nodes:
        if depth >= _MOST_COLUMNS:  # the inputs and the last units keep columns of their own
            column = {
                u: 0 if not d else _MOST_COLUMNS - 1 if d == depth else 1 + (d - 1) * (_MOST_COLUMNS - 2) // (depth - 1)
                for u, d in column.items()
            }
        kept = _on_strongest_paths(units, edges, column, max(1, min(6, max_nodes // (max(column.values()) + 1) - 1)))
        notes.append(
            f"{len(units):,} units in {depth + 1:,} levels, {len(edges):,} edges. "
            f"The {len(kept)} units on the strongest paths are drawn; the rest are folded by depth."
        )

    drawing, ids = Drawing.styled(), {u: f"n{k}" if u in kept else f"more{column[u]}" for k, u in enumerate(units)}
    drawing.graph_attr.update(ranksep="0.7", nodesep="0.15")
    counts, kinds = Counter(ids.values()), set()
    for name, unit in {ids[unit]: unit for unit in units}.items():
        facts = net._units[unit]
        kinds.add(
            kind := "folded"
            if unit not in kept
            else "result"
            if unit in outputs
            else "input"
            if facts.is_input
            else "operation"
        )
        rows = [line(f"{counts[name]:,} more unit{'s' * (counts[name] > 1)}")]
        if unit in kept:
            rows = [line(shortened(unit) + f" [{facts.size}]" * (facts.size > 1), bold=True)]
            if facts.activation is not None:
                bias = (
                    f", bias {number(net.biases[unit], 3)}"
                    if facts.bias is not None and facts.size == 1 and len(edges) <= _LABELLED_EDGES
                    else ""
                )
                rows.append(line(shortened(label_of(facts.activation)) + bias, color=GREY, size=9))
            if states:
                rows.append(line(f"o {summary(states[unit].output)}"))
                rows += [line(f"δ {summary(states[unit].delta)}", color=GRADIENT)] * (
                    target is not None and not facts.is_input
                )
        drawing.node(name, label(*rows), id=name, fillcolor=FILLS[kind], peripheries=None if unit in kept else "2")

    shown = sorted((edge for edge in edges if kept.issuperset(edge)), key=lambda edge: -_strength(edges[edge]))
    if len(shown) > 4 * max_nodes:
        notes.append(f"Only the {4 * max_nodes} strongest of their {len(shown):,} edges are drawn.")
        del shown[4 * max_nodes :]
    top = max((_strength(edges[edge]) for edge in shown), default=0)
    for parent, child in shown:
        weight = edges[parent, child]
        scalar = isinstance(weight, float)
        text = number(weight, 3) if scalar else f"{shape_text(weight.shape)} rms {number(_strength(weight), 2)}"
        drawing.edge(
            ids[parent],
            ids[child],
            label=f" {text} " if len(shown) <= _LABELLED_EDGES else None,
            tooltip=text,
            color=GREY if not scalar else BLUE if weight >= 0 else ORANGE,
            penwidth=f"{0.4 + 3 * _strength(weight) / (top or 1):.2f}",
            minlen=str(column[child] - column[parent]),
        )
    for (source, sink), length in _folded_links(edges, shown, ids, column, kept).items():
        drawing.edge(source, sink, style="dashed", color="#aaaaaa", minlen=str(length))
    legend = [swatch(kind, {"operation": "hidden", "result": "output"}.get(kind)) for kind in FILLS if kind in kinds]
    if any(isinstance(edges[edge], float) for edge in shown):
        legend += [key("━ positive", BLUE), key("━ negative", ORANGE)]
    legend += [key("━ matrix", GREY)] * any(not isinstance(edges[edge], float) for edge in shown)
    drawing.caption([*legend, key(f"widest: {number(top, 3)}")], notes)
    drawing.steps = tuple(_steps(net, [unit for unit in units if unit in kept], ids, states))
    return drawing


def _folded_links(
    edges: Edges, shown: list[Any], ids: dict[Name, str], column: dict[Name, int], kept: set[Name]
) -> dict[tuple[str, str], int]:
    """Enough links to the folded boxes to show where each box gets most of its input, and sends most of its output."""
    links = Counter(
        (ids[p], ids[c], column[c] - column[p])
        for p, c in edges
        if column[p] != column[c] and not kept.issuperset((p, c))
    )
    fed, feeding = {ids[child] for _, child in shown}, {ids[parent] for parent, _ in shown}
    chosen: dict[tuple[str, str], int] = {}
    for (source, sink, length), _ in links.most_common():
        if sink not in fed or source not in feeding:
            chosen[source, sink] = length
            fed.add(sink)
            feeding.add(source)
    return chosen


def _steps(net: Network, units: list[Name], ids: dict[Name, str], states: dict[Name, Any]) -> Iterator[Step]:
    if not states:
        return
    for unit in units:
        name, state, activation = shortened(unit), states[unit], net._units[unit].activation
        lines = [f"o({name}) = {summary(state.output, 6)}, an input"]
        if activation is not None:
            lines = [
                f"net({name}) = Σ w o + bias = {summary(state.net_input, 6)}",
                f"o({name}) = {shortened(label_of(activation))}(net({name})) = {summary(state.output, 6)}",
            ]
        yield Step(ids[unit], False, "\n".join(lines))
    for unit in (unit for unit in reversed(units) if states[unit].delta is not None and not net._units[unit].is_input):
        name, children = shortened(unit), [child for child, facts in net._units.items() if unit in facts.parents][:12]
        terms = [
            f"  w({name}→{shortened(s)}) = {summary(net.weights[unit, s], 6)}, "
            f"δ({shortened(s)}) = {summary(states[s].delta, 6)}"
            for s in children
        ]
        rule = f"δ({name}) = h′(net({name})) × (Σ w({name}→s) δ(s){' + its own error term' * (unit in net.outputs)})"
        yield Step(ids[unit], True, "\n".join([rule, *terms, f"δ({name}) = {summary(states[unit].delta, 6)}"]))
