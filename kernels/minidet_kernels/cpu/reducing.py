"""Sums and maxima. Each task folds a formula into running results of its own, and `join` merges those in float64."""

import math
from functools import lru_cache
from typing import Literal

import numpy as np

from ..interface import REDUCTIONS, Array, Backend, Formula, Operand, Shape, Shapes, shapes_of
from ..layout import broadcast_steps, is_row_major, reduced_shapes, strides
from ..maths import Value, maximum
from ..tracing import as_tuple, trace
from .compiling import Floats, Integers, helper
from .loops import plan_reduce
from .memory import allocate, view
from .pointwise import kernel_for, run
from .taps import Table
from .threads import Kernel
from .vectors import as_integers


def add(x: Value, total: Value) -> tuple[Value, ...]:
    return (total + x,)


def add_carefully(x: Value, total: Value, lost: Value) -> tuple[Value, ...]:
    """Keeps what each addition rounds away. Many equal terms all round the same way, and that adds up."""
    rounded = total + x
    return rounded, lost + (x - (rounded - total))


def take_larger(x: Value, best: Value) -> tuple[Value, ...]:
    return (maximum(best, x),)


@helper
def list_offsets(offsets: Integers, loops: Integers) -> int:
    """Every offset that the loops of a `_loop_table` reach, and how many that is."""
    offsets[0], count = 0, 1
    for level in range(loops[0]):
        extent, step = loops[1 + 2 * level], loops[2 + 2 * level]
        for i in range(count, count * extent):
            offsets[i] = offsets[i - count] + step
        count *= extent
    return count


@Kernel
def join(
    _: int, scratch: int, partials: Floats, result: Floats, kept: Integers, joined: Integers, is_max: int, size: int
) -> None:
    """What a careful sum lost lies from `size` on. It means nothing once that sum is infinite."""
    places = as_integers(scratch)
    count = list_offsets(places, kept)
    parts = as_integers(scratch + 8 * count)
    part_count = list_offsets(parts, joined)
    for i in range(count):
        total = -math.inf if is_max else 0.0
        for k in range(part_count):
            x = partials[places[i] + parts[k]]
            if parts[k] < size or abs(x) < math.inf:
                total = (x if x > total or x != x else total) if is_max else total + x
        result[i] = total


def _loop_table(loops: list[tuple[int, int]]) -> Table:
    """Their number, and then each one's extent and step, from the innermost."""
    return Table([[len(loops)], *reversed(loops)])


class Reduction:
    """The plan for one formula and set of shapes."""

    def __init__(self, kind: str, formula: Formula, operands: Shapes, axes: Shape) -> None:
        shapes = [each or () for each in operands]
        arity, shape = len(shapes), np.broadcast_shapes(*shapes)
        self.outputs = outputs = len(trace(formula, arity).outputs)
        # A lone sum waits on memory, so its care is free. Several at once, as in batch norm's gradient, are not.
        combine: Formula = take_larger if kind == "max" else add_carefully if outputs == 1 else add
        self.each = each = combine.__code__.co_argcount - 1  # running results for one output

        def fold(*values: Value) -> tuple[Value, ...]:
            terms, running = as_tuple(formula(*values[:arity])), values[arity:]
            return tuple(y for k, x in enumerate(terms) for y in combine(x, *running[k * each : (k + 1) * each]))

        steps = [broadcast_steps(operand, shape) for operand in shapes]
        self.plan, partial, remaining = plan_reduce(shape, steps, axes, outputs * each, combine is not add)
        self.kernel = kernel_for(trace(fold, arity + outputs * each), self.plan, outputs * each, len(shape) == 4)
        self.size, (self.kept, self.dropped) = math.prod(partial), reduced_shapes(shape, axes)

        # One output's running results. Their last axis may be padded to whole vectors.
        room, joined = (each, *partial), [0, *(axis + 1 for axis in remaining)]
        loops = list(zip((*room[:-1], min(room[-1], self.plan.columns)), strides(room, tuple(range(len(room))))))
        groups = [loop for axis, loop in enumerate(loops) if axis not in joined], [loops[axis] for axis in joined]
        self.kept_loops, self.joined_loops = map(_loop_table, groups)
        self.scratch = sum(8 * math.prod(extent or 1 for extent, _ in group) for group in groups)


_reduction = lru_cache(maxsize=8192)(Reduction)


def reduce_formula(
    backend: Backend,
    kind: Literal["sum", "max"],
    formula: Formula,
    *operands: Operand,
    axes: Shape,
    keepdims: bool = False,
) -> list[Array]:
    how = _reduction(kind, formula, shapes_of(operands), axes)
    partials = allocate(backend, (how.outputs * how.each * how.size,))
    view(partials).fill(REDUCTIONS[kind][1])
    starts = [partials.storage.address + 4 * how.size * k for k in range(how.outputs * how.each)]
    run(how.kernel, how.plan, operands, starts * 2)

    shape, results = how.kept if keepdims else how.dropped, []
    for start in starts[:: how.each]:
        y = allocate(backend, shape if is_row_major(how.kept) and is_row_major(shape) else how.kept)
        loops = how.kept_loops.address, how.joined_loops.address
        join.launch(1, start, y.storage.address, *loops, kind == "max", how.size, scratch=how.scratch)
        results.append(y if y.shape == shape else backend.reshape(y, shape))
    return results
