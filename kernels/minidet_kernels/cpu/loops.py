"""Plans the loops of a pointwise kernel: which axes merge, and how the work is cut into tasks.

A task is a block of rows and columns. Vectors run along the columns, and the other axes pick the task.
"""

import ctypes
import math
import struct
from collections.abc import Sequence
from typing import Literal

import numpy as np

from ..interface import Shape
from ..layout import Loop, merged_loops, strides
from .instructions import LANES

TASK_ELEMENTS = 16384  # large enough to hide a task's set-up, small enough that float32 running sums stay accurate
FOLD = 64  # a reduction along the columns keeps this many running results, so that additions overlap

Access = Literal["contiguous", "repeated", "strided"]  # how an operand lies along the columns
ACCESS: dict[int, Access] = {0: "repeated", 1: "contiguous"}


class Plan:
    """The table that a kernel reads: six numbers, the operands' row and column steps, then the loops over tasks."""

    def __init__(self, loops: Sequence[Loop], block: tuple[int, int], outputs: Sequence[Shape] = ()) -> None:
        """`outputs` appends operands, each with its steps along the outer loops, block loops, rows and columns."""
        *outer, rows, columns = loops
        nest = [*outer, rows.in_blocks(block[0]), columns.in_blocks(block[1]), rows, columns]
        steps = [(*loop.steps, *(output[i] for output in outputs)) for i, loop in enumerate(nest)]
        wrap = FOLD - 1 if columns.reduced else -1
        words = [len(nest) - 2, rows.extent, block[0], columns.extent, block[1], wrap, *steps[-2], *steps[-1]]
        for loop, loop_steps in reversed(list(zip(nest[:-2], steps))):
            words += [loop.extent, *loop_steps]
        self.access = tuple(ACCESS.get(step, "strided") for step in columns.steps)
        self.columns = columns.extent
        self.is_flat = columns.reduced if outputs else rows.extent == 1  # long rows, whose tails cost little
        self.tasks = math.prod(loop.extent for loop in nest[:-2])
        self.table = np.array(words, np.int64)
        self.address, self.pointer = self.table.ctypes.data, self.table.ctypes.data_as(ctypes.c_void_p)
        self.pack = struct.Struct(f"{len(steps[0])}q").pack  # the operands' addresses


def plan_map(loops: Sequence[Loop]) -> Plan:
    """The last operand is an output."""
    if loops[-1].steps[-1] not in (0, 1):  # stores are contiguous, so such an output is written a number at a time
        loops = [*loops, Loop(1, (0,) * len(loops[0].steps))]
    columns = max(1, min(loops[-1].extent, TASK_ELEMENTS))
    return Plan(loops, (TASK_ELEMENTS // columns, columns))


def plan_reduce(
    shape: Shape, steps: Sequence[Shape], axes: Shape, outputs: int, exact: bool
) -> tuple[Plan, Shape, Shape]:
    """A plan in which each task has partial results of its own; their shape; and the axes of it still to reduce.

    Where running results are `exact`, large arrays get longer tasks, which leave fewer results to join.
    """
    elements = TASK_ELEMENTS * (min(max(math.prod(shape) // (32 * TASK_ELEMENTS), 1), 8) if exact else 1)
    loops = merged_loops(shape, steps, axes)
    *outer, rows, columns = loops
    widest = TASK_ELEMENTS // 16 if rows.reduced else elements
    if columns.reduced and not rows.reduced and columns.extent <= FOLD:  # too short to fold: run vectors across it
        rows, columns, widest = columns, rows, 256
        loops = [*outer, rows, columns]
    width = max(1, min(columns.extent, widest))
    height = max(elements // width, 128 if rows.reduced else 1)
    row_axis = rows.in_blocks(height).extent if rows.reduced else rows.extent
    padded = -(-columns.extent // LANES) * LANES  # a load that follows a part-vector store would stall
    column_axes = (columns.in_blocks(width).extent, min(width, FOLD)) if columns.reduced else (1, padded)
    partial = (*(loop.extent for loop in outer), row_axis, *column_axes)

    *outer_steps, row_step, fold_step, _ = strides(partial, tuple(range(len(partial))))
    block_steps = (row_step if rows.reduced else row_step * height, fold_step if columns.reduced else width)
    output = (*outer_steps, *block_steps, 0 if rows.reduced else row_step, 1)
    remaining = [*(loop.reduced for loop in loops), columns.reduced]
    plan = Plan(loops, (height, width), [output] * 2 * outputs)  # running results are both read and written
    return plan, partial, tuple(np.flatnonzero(remaining).tolist())
