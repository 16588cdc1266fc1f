"""The pointwise kernel, compiled once for each formula. Map, reduce and the copies all run on it."""

import math
from array import array
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from ..interface import Array, Backend, Formula, Operand, Shape, Shapes, identity, shapes_of
from ..layout import Move, broadcast_steps, merged_loops, strides
from ..tracing import Program, trace
from . import instructions
from .compiling import Integers, helper
from .instructions import FLOAT, INT64, LANES, Builder, Value
from .loops import Access, Plan, plan_map
from .threads import Kernel
from .vectors import INDEX, Typed, emits, inline, on_stack, unpack

SERIES = ("exp", "log", "log1p", "tanh", "atan")


@helper
def find_block(task: int, plan: Integers, addresses: Integers, count: int, starts: Integers) -> tuple[int, int]:
    """Fill `starts` with each operand's address at the task's corner, and return the block's height and width."""
    depth, rows, height, columns, width = unpack(plan, 0, 5)
    for k in range(count):
        starts[k] = addresses[k]
    for level in range(depth):
        loop = 6 + 2 * count + level * (count + 1)
        task, index = divmod(task, plan[loop])
        for k in range(count):
            starts[k] += 4 * index * plan[loop + 1 + k]
        if level == 0:
            width = min(width, columns - index * width)
        elif level == 1:
            height = min(height, rows - index * height)
    return height, width


@cache
def compile_program(program: Program, access: tuple[Access, ...], running: int, step: int) -> Kernel:
    """The kernel for a program whose last `running` inputs are a reduction's results so far, in vectors of `step`."""
    count = program.arity + len(program.outputs)
    first_result, step_count = program.arity - running, 2 * count

    @inline
    def evaluate(_: Any, operands: Typed, row: Typed, column: Typed, wrap: Typed, lanes: Typed) -> Any:
        @emits(types.void, operands, INDEX, INDEX, INDEX, INDEX)
        def emit(builder: Builder, operands: Value, row: Value, column: Value, wrap: Value, lanes: Value) -> None:
            words = cgutils.unpack_tuple(builder, operands)
            starts, row_steps, steps = words[:count], words[count:], words[step_count:]
            lines = [
                builder.gep(builder.inttoptr(start, FLOAT.as_pointer()), [builder.mul(row, row_step)])
                for start, row_step in zip(starts, row_steps)
            ]
            results = [
                builder.gep(line, [builder.and_(column, wrap) if running else column])
                for line in lines[program.arity :]
            ]
            inputs = [_read(builder, *each, column, lanes, step) for each in zip(access[:first_result], lines, steps)]
            inputs += [instructions.load(builder, pointer, step) for pointer in results[:running]]
            # Where each column has a running result of its own, those are padded to whole vectors.
            stored = builder.select(builder.icmp_signed("<", wrap, INT64(0)), INT64(step), lanes) if running else lanes
            instructions.store(builder, instructions.run(builder, program, inputs), results, stored)

        return emit

    def pointwise(task: int, _: int, plan: Integers, addresses: Integers) -> None:
        starts = on_stack(count)
        height, width = find_block(task, plan, addresses, np.int64(count), starts)
        operands, wrap = unpack(starts, 0, count) + unpack(plan, 6, step_count), plan[5]
        row = 0
        while row < height:  # Numba's ranges cost more than a short row does
            column = 0
            while column < width:
                evaluate(operands, row, column, wrap, width - column)
                column += step
            row += 1

    return Kernel(pointwise, (program, access, running, step))


def _read(builder: Builder, access: Access, line: Value, step: Value, column: Value, lanes: Value, size: int) -> Value:
    match access:
        case "contiguous":
            return instructions.load(builder, builder.gep(line, [column]), size)
        case "repeated":
            return instructions.spread(builder, builder.load(line), size)
        case "strided":
            return instructions.gather(builder, builder.gep(line, [builder.mul(column, step)]), step, lanes)


def kernel_for(program: Program, plan: Plan, running: int = 0, is_image: bool = False) -> Kernel:
    """A series is a long chain of dependent steps, and so is a running result.

    On narrow vectors, several side by side hide each other's waits. An image's channels may choose how many, but no
    other extent: a new size should compile nothing.
    """
    access, step = plan.access[: program.arity - running], LANES
    if LANES < 16 and "strided" not in access and (running or any(name in SERIES for name, *_ in program.steps)):
        if plan.is_flat:
            step = 4 * LANES
        elif is_image:
            step = max(LANES, math.gcd(plan.columns, 4 * LANES))
    return compile_program(program, access, running, step)


def run(kernel: Kernel, plan: Plan, operands: Sequence[Operand], more_addresses: Sequence[int] = ()) -> None:
    addresses, numbers = [], []
    for x in operands:
        if isinstance(x, Array):
            addresses.append(x.storage.address)
        else:
            numbers.append(number := array("f", (x,)))
            addresses.append(number.buffer_info()[0])
    table = plan.pack(*addresses, *more_addresses)
    if plan.tasks == 1:  # a small op would spend longer on a launch than on its work
        kernel.only_task(None, None, plan.pointer, table)
    else:
        words = array("q", table)
        kernel.launch(plan.tasks, plan.address, words.buffer_info()[0])


@lru_cache(maxsize=8192)
def _prepare_map(formula: Formula, operands: Shapes, out: Shape) -> tuple[Kernel, Plan, Shape, int]:
    shapes = [each or () for each in operands]
    program, shape = trace(formula, len(shapes)), np.broadcast_shapes(*shapes, out)
    steps = [broadcast_steps(each, shape) for each in shapes] + [strides(shape)] * len(program.outputs)
    plan = plan_map(merged_loops(shape, steps))
    return kernel_for(program, plan, is_image=len(shape) == 4), plan, shape, len(program.outputs)


def map_formula(backend: Backend, formula: Formula, *operands: Operand, out: Sequence[Array] = ()) -> Sequence[Array]:
    kernel, plan, shape, outputs = _prepare_map(formula, shapes_of(operands), out[0].shape if out else ())
    results = backend.results(shape, outputs, out)
    run(kernel, plan, (*operands, *results))
    return results


@lru_cache(maxsize=8192)
def _prepare_move(move: Move) -> tuple[Kernel, Plan]:
    plan = plan_map(move.loops)
    return kernel_for(trace(identity, 1), plan), plan


def strided_copy(move: Move, source: Array, target: Array) -> None:
    kernel, plan = _prepare_move(move)
    run(kernel, plan, (), (source.storage.address + 4 * move.starts[0], target.storage.address + 4 * move.starts[1]))
