"""A fused loop nest: its order, its vector axis, and its code."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..core.node import Shape
from .code import Code, Pointer, Variable
from .lanes import Lanes
from .machine import Kernel, vector_bytes

_WORK_WORTH_A_TASK = 100_000  # vector instructions: some tens of microseconds
_MOST_TASKS = 8
_MOST_SHARED = 4096  # results of sums that every task has a part in


class Load(NamedTuple):
    address: int  # which argument of the kernel
    dtype: np.dtype[Any]
    strides: Shape
    shift: int | None  # the operation whose value is added to the position


class Operation(NamedTuple):
    formula: Any
    args: tuple[int, ...]
    dtypes: tuple[np.dtype[Any], ...]
    dtype: np.dtype[Any]


class Save(NamedTuple):
    address: int
    dtype: np.dtype[Any]
    strides: Shape
    shift: int | None
    value: int
    combine: Any
    start: Any


class _Tally:
    """Stands in for lanes, to count the instructions that a formula would emit."""

    def __init__(self) -> None:
        self.count = 0

    def _one(self, *args: Any) -> _Tally:
        self.count += 1
        return self

    def call(self, function: str, *others: Any) -> _Tally:
        self.count += 4 if function == "sqrt" else 20
        return self

    def __getattr__(self, name: str) -> Any:
        return self._one


for _name in [
    "add",
    "radd",
    "sub",
    "rsub",
    "mul",
    "rmul",
    "truediv",
    "rtruediv",
    "neg",
    "abs",
    "lt",
    "le",
    "gt",
    "ge",
    "and",
    "or",
    "xor",
    "invert",
    "rshift",
]:
    setattr(_Tally, f"__{_name}__", _Tally._one)


@lru_cache(1024)
def _cost(formula: Callable[..., Any], arity: int) -> int:
    tally = _Tally()
    formula(*[tally] * arity)
    return tally.count


@lru_cache(4096)
def vector_axis(domain: Shape, strides: tuple[Shape, ...], cost: int, itemsize: int) -> int:
    """The axis along which vectors are fullest and their elements most often adjacent in memory."""
    lanes = max(1, vector_bytes() // itemsize)

    def time(axis: int) -> float:
        n = domain[axis]
        each = 2 + cost + sum(1 if s[axis] in (0, 1) else 1.5 * lanes for s in strides)
        return (math.ceil(n / lanes) * each + 3) / n

    return min(reversed(range(len(domain))), key=time)


class _Nest(NamedTuple):
    lengths: Shape  # outermost first
    vectorised: int
    width: int
    tasks: int


@lru_cache(8192)
def loop_kernel(domain: Shape, operations: tuple[Any, ...]) -> tuple[Kernel, int, dict[int, int]]:
    """The kernel that does `operations` at each position of `domain`, and its number of tasks.

    Third, by address, the sizes of the results that take a row for each task.
    """
    if not domain:
        return Kernel(_emit, (_Nest((), 0, 1, 1), operations)), 1, {}
    memory = [x for x in operations if type(x) is not Operation]
    sums = [x for x in memory if type(x) is Save and x.start is not None]
    scatters = any(type(x) is Save and x.shift is not None and 0 in x.strides for x in memory)

    # An index that changes along an axis makes that axis as bad as a strided one.
    moves: list[Shape] = []
    for x in operations:
        parts = (
            [moves[k] for k in x.args]
            if type(x) is Operation
            else [x.strides] + [moves[x.shift]] * 2
            if x.shift is not None
            else [x.strides]
        )
        moves.append(tuple(sum(abs(part[k]) for part in parts) for k in range(len(domain))))
    varying = [x for x, move in zip(operations, moves, strict=True) if any(move)]  # the rest is done before the loop
    cost = sum(_cost(x.formula, len(x.args)) for x in varying if type(x) is Operation)
    itemsize = max((x.dtype.itemsize for x in varying if x.dtype.kind == "f"), default=8)
    patterns = tuple(
        move if x.shift is not None else x.strides
        for x, move in zip(operations, moves, strict=True)
        if type(x) is not Operation
    )
    axis = len(domain) - 1 if scatters else vector_axis(domain, patterns, cost, itemsize)  # repeats keep their order
    order = [k for k in range(len(domain)) if k != axis] + [axis]
    if sums and not scatters:
        folded = {k for k in order if all(x.strides[k] == 0 for x in sums)}
        if axis in folded or math.prod(domain) <= 2**16:  # innermost, so that the sums stay in registers
            order.sort(key=lambda k: k in folded)

    # Neighbouring axes that every access walks through evenly are one axis.
    lengths: list[int] = []
    axes: list[int] = []
    for k in order:
        if axes and axes[-1] != axis and all(x.strides[axes[-1]] == x.strides[k] * domain[k] for x in memory):
            lengths[-1], axes[-1] = lengths[-1] * domain[k], k
        else:
            lengths.append(domain[k])
            axes.append(k)
    operations = tuple(
        x if type(x) is Operation else x._replace(strides=tuple(x.strides[k] for k in axes)) for x in operations
    )

    register = max(1, vector_bytes() // itemsize)
    smooth = all(pattern[axis] in (0, 1) for pattern in patterns)
    unroll = 1 if not smooth or cost > 100 else 4 if cost <= 4 else 2
    vectorised = axes.index(axis)
    width = min(register * unroll, lengths[vectorised])
    # A sum over the outermost loop is done by each task in a row of its own, which the caller then adds up.
    shared = {x.address: _extent(x.strides, domain) for x in sums if not x.strides[axes[0]]}
    tasks = 1
    if not scatters and sum(shared.values()) <= _MOST_SHARED:
        work = math.prod(domain) // register * (cost + 3 * len(memory))
        tasks = max(1, min(_MOST_TASKS, lengths[0] // (1 if vectorised else width), work // _WORK_WORTH_A_TASK * 2))
    nest = _Nest(tuple(lengths), vectorised, width, tasks)
    return Kernel(_emit, (nest, operations)), tasks, shared if tasks > 1 else {}


def _extent(strides: Shape, lengths: Shape) -> int:
    return 1 + sum(stride * (n - 1) for stride, n in zip(strides, lengths, strict=True))


def _emit(code: Code, nest: _Nest, operations: Sequence[Any]) -> None:
    _Emitter(code, nest, operations).run()


class _Emitter:
    def __init__(self, code: Code, nest: _Nest, operations: Sequence[Any]) -> None:
        self.code, self.nest, self.operations = code, nest, operations
        self.hoisted: dict[int, Lanes] = {}
        self.sums: dict[int, Variable] = {}
        # For each reduction, the depth from which on all loops fold into one register.
        self.depths = {
            k: max((d + 1 for d, stride in enumerate(x.strides) if stride), default=0)
            for k, x in enumerate(operations)
            if type(x) is Save and x.start is not None
        }

    def run(self) -> None:
        memory = {k: x for k, x in enumerate(self.operations) if type(x) is not Operation}
        pointers = {k: self.code.pointer(x.address, x.dtype) for k, x in memory.items()}
        for k, depth in self.depths.items():
            if self.nest.tasks > 1 and not memory[k].strides[0]:
                pointers[k] += self.code.task * _extent(memory[k].strides, self.nest.lengths)
            if 0 in memory[k].strides[:depth]:
                self._clear(pointers[k], memory[k])
        for k, x in enumerate(self.operations if self.nest.lengths else ()):
            needs = x.args if type(x) is Operation else () if x.shift is None else (x.shift,)
            if type(x) is not Save and not any(getattr(x, "strides", ())) and all(n in self.hoisted for n in needs):
                self.hoisted[k] = self._value(x, self.hoisted, pointers.get(k), 1)
        self._level(0, pointers, self.nest.width)

    def _clear(self, pointer: Pointer, save: Save) -> None:
        """Set the results of this task to the reduction's start."""
        loops = [
            (depth, n, stride)
            for depth, (n, stride) in enumerate(zip(self.nest.lengths, save.strides, strict=True))
            if stride
        ]

        def fill(at: Pointer, rest: Sequence[tuple[int, int, int]]) -> None:
            if not rest:
                at[0] = save.start
                return
            depth, length, stride = rest[0]
            with self.code.loop(*self._share(depth, length, 1 if self.nest.vectorised else self.nest.width)) as k:
                fill(at + k * stride, rest[1:])

        fill(pointer, loops)

    def _share(self, depth: int, length: int, step: int) -> tuple[Any, Any]:
        """The part of a loop that this task runs. It begins at a multiple of `step`."""
        tasks, task = self.nest.tasks, self.code.task
        if depth or tasks == 1:
            return 0, length
        start, stop = (k * (length // step) / tasks * step for k in (task, task + 1))
        return start, task.equals(tasks - 1).select(length, stop)

    def _level(self, depth: int, pointers: dict[int, Pointer], width: int) -> None:
        opened = [k for k, start in self.depths.items() if start == depth]
        for k in opened:
            save = self.operations[k]
            long = save.dtype == np.float32 and math.prod(self.nest.lengths[depth:]) > 512 * width
            self.sums[k] = Variable(self.code.constant(save.start, float if long else save.dtype).widened(width))
        if depth == len(self.nest.lengths):
            self._body(pointers, width)
        else:
            self._loop(depth, pointers, width)
        for k in opened:
            save, total = self.operations[k], self.sums[k].value
            total = (total.folded(save.combine) if depth <= self.nest.vectorised else total).astype(save.dtype)
            stride = save.strides[self.nest.vectorised]
            if 0 in save.strides[:depth]:
                total = save.combine(pointers[k].load(total.width, stride), total)
            pointers[k].store(total, stride)

    def _loop(self, depth: int, pointers: dict[int, Pointer], width: int) -> None:
        def moved(position: Any) -> dict[int, Pointer]:
            strides = {k: self.operations[k].strides[depth] for k in pointers}
            offsets = {stride: position * stride if stride else 0 for stride in set(strides.values())}
            return {k: pointer + offsets[strides[k]] for k, pointer in pointers.items()}

        length, step = self.nest.lengths[depth], width if depth == self.nest.vectorised else 1
        rest = length % step
        with self.code.loop(*self._share(depth, length - rest, step), step) as position:
            self._level(depth + 1, moved(position), width)
        if rest:
            with self.code.when(self.code.task.equals(self.nest.tasks - 1) | bool(depth)):
                self._level(depth + 1, moved(length - rest), rest)

    def _body(self, pointers: dict[int, Pointer], width: int) -> None:
        values = dict(self.hoisted)
        for k, x in enumerate(self.operations):
            if k in self.depths:
                self._accumulate(self.sums[k], x, values[x.value].widened(width))
            elif type(x) is Save:
                self._save(x, values, pointers[k], width)
            elif k not in values:
                values[k] = self._value(x, values, pointers.get(k), width)

    def _stride(self, x: Load | Save) -> int:
        return x.strides[self.nest.vectorised] if x.strides else 0

    def _value(self, x: Any, values: dict[int, Lanes], pointer: Any, width: int) -> Lanes:
        if type(x) is Operation:
            return x.formula(*(values[k].astype(dtype) for k, dtype in zip(x.args, x.dtypes, strict=True)))
        if x.shift is None or values[x.shift].width == 1:
            return (pointer if x.shift is None else pointer + values[x.shift]).load(width, self._stride(x))
        return self.code.vector([(pointer + k * self._stride(x))[values[x.shift].lane(k)] for k in range(width)])

    def _save(self, x: Save, values: dict[int, Lanes], pointer: Pointer, width: int) -> None:
        value, stride = values[x.value].astype(x.dtype).widened(width), self._stride(x)
        parts = [(pointer, value)]
        if x.shift is not None and values[x.shift].width == 1 and stride:
            parts = [(pointer + values[x.shift], value)]
        elif x.shift is not None:
            parts = [(pointer + k * stride + values[x.shift].lane(k), value.lane(k)) for k in range(width)]
        for at, part in parts:
            at.store(x.combine(at.load(part.width, stride), part) if x.combine else part, stride)

    def _accumulate(self, total: Variable, save: Any, value: Lanes) -> None:
        so_far = total.value
        value = value.astype(save.dtype).astype(so_far.dtype)
        if 1 == value.width < so_far.width:
            value = self.code.vector([value, value.constant(save.start)])
        if value.width < so_far.width:  # the end of a row: the missing lanes count for nothing
            padding = value.constant(save.start).widened(value.width)
            value = value.shuffled([min(k, value.width) for k in range(so_far.width)], padding)
        total.value = save.combine(so_far, value)
