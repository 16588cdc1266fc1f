"""Sums and maxima, in an order that the shapes alone decide: there are no atomics.

A block's threads form a table. Across it they take different results, and down it they share the terms of one, which a
tree in shared memory then joins. Where that would leave too few blocks, the terms are cut into parts, and the parts'
results are reduced in turn.
"""

import math
import operator
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from ..interface import REDUCTIONS, Array, Backend, Formula, Operand, Shape, Shapes, shapes_of
from ..layout import Loop, broadcast_steps, merged_loops, reduced_shapes, strides
from ..maths import maximum
from ..tracing import Program, trace
from .dialect import BLOCKS, THREADS, Operands, narrow
from .formulas import Access, access_of, evaluator, scalar_function
from .launching import Function, Launch
from .nests import Divisor, Nest, divide, divisor, in_fours, nest, offset

LEAST_TERMS, MOST_TERMS = 8, 256  # for a thread: enough to pay for the tree, few enough to add accurately in float32


class Reduction(NamedTuple):
    results: Nest  # its last operand is the output
    terms: Nest
    blocks: Divisor  # in a part
    parts: int
    part_size: int  # the elements of one part's results
    across: int
    down: int
    fastest: Divisor  # neighbouring threads read neighbouring elements: they run across or down, whichever that takes
    runs_across: int


def locate(plan: Reduction, operand: int, place: tuple[int, int]) -> int:
    return narrow(offset(plan.results, operand, place[0]) + offset(plan.terms, operand, place[1]))


@cache
def reduce_kernel(kind: str, program: Program, access: tuple[Access, ...], lanes: int) -> Function:
    evaluate, combine = evaluator(program, access, lanes, locate), scalar_function(trace(COMBINE[kind], 2))
    arity, count, start = program.arity, len(program.outputs), np.float32(REDUCTIONS[kind][1])
    width = count * lanes

    def reduce(inputs: Operands, outputs: Operands, plan: Reduction) -> None:
        table = cuda.shared.array((width, THREADS), np.float32)
        totals = cuda.local.array(width, np.float32)
        thread = cuda.threadIdx.x
        part, block = divide(cuda.blockIdx.x, plan.blocks)
        slow, fast = divide(thread, plan.fastest)
        column, row, gap = (fast, slow, plan.across) if plan.runs_across else (slow, fast, narrow(1))
        result, term = narrow(block * plan.across + column), narrow(part * plan.down + row)

        for k in range(width):
            totals[k] = start
        while (term < plan.terms.total) & (result < plan.results.total):
            values = evaluate(inputs, plan, (result, term))
            for k in range(width):
                totals[k] = combine(totals[k], values[k // lanes][k % lanes])[0]
            term = narrow(term + plan.parts * plan.down)

        half = plan.down >> 1
        while half:
            if half <= row < 2 * half:
                for k in range(width):
                    table[k, thread] = totals[k]
            cuda.syncthreads()
            if row < half:
                for k in range(width):
                    totals[k] = combine(totals[k], table[k, thread + half * gap])[0]
            half >>= 1

        if row == 0 and result < plan.results.total:
            at = part * plan.part_size + offset(plan.results, narrow(arity), result)
            for k in range(width):
                outputs[k // lanes][at + k % lanes] = totals[k]

    return reduce


COMBINE: dict[str, Formula] = {"sum": operator.add, "max": maximum}


def _power_of_two(least: float) -> int:
    """The first that is at least this, up to a block's threads."""
    return min(THREADS, 1 << max(0, math.ceil(least) - 1).bit_length())


@lru_cache(maxsize=8192)
def _prepare(kind: str, formula: Formula, shapes: Shapes, axes: Shape, keepdims: bool) -> tuple[Launch, Shape, int]:
    program, shape = trace(formula, len(shapes)), np.broadcast_shapes(*filter(None, shapes))
    final = reduced_shapes(shape, axes)[not keepdims]
    kept_steps = iter(step for axis, step in enumerate(strides(final)) if not (keepdims and axis in axes))
    output = tuple(0 if axis in axes else next(kept_steps) for axis in range(len(shape)))
    loops = merged_loops(shape, [*(broadcast_steps(each or (), shape) for each in shapes), output], axes)
    fours = in_fours(loops, (), 1)
    lanes, inner, idle = 4 if fours else 1, loops[-1], [Loop(1, (0,) * (len(shapes) + 1))]
    results, terms = (
        nest([x for x in fours or loops if x.reduced == reduced and x.extent != 1] or idle, depth=2 if fours else 3)
        for reduced in (False, True)
    )

    down = _power_of_two(terms.total / LEAST_TERMS)
    if not inner.reduced:  # a warp should read a whole line of 128 bytes
        down = min(down, THREADS // _power_of_two(min(results.total, 32 // lanes)))
    across = THREADS // down
    blocks, each = -(-results.total // across), -(-terms.total // down)
    parts = max(min(BLOCKS // max(blocks, 1), each // LEAST_TERMS), -(-each // MOST_TERMS), 1)
    parts = parts if each > 4 * LEAST_TERMS else 1  # a second launch would cost more
    fastest = divisor(down if inner.reduced else across)
    plan = Reduction(results, terms, divisor(blocks), parts, math.prod(final), across, down, fastest, not inner.reduced)
    kernel = reduce_kernel(kind, program, access_of(tuple(x is None for x in shapes), inner.steps, lanes), lanes)
    return Launch(kernel, plan, blocks * parts), final, len(program.outputs)


def reduce_formula(
    backend: Backend, kind: Any, formula: Formula, operands: Sequence[Operand], axes: Shape, keepdims: bool
) -> Sequence[Array]:
    launch, shape, outputs = _prepare(kind, formula, shapes_of(operands), axes, keepdims)
    results = [in_parts(backend, shape, launch.plan.parts) for _ in range(outputs)]
    launch(operands, results)
    return joined(kind, results, shape) if launch.plan.parts > 1 else results


def in_parts(backend: Backend, shape: Shape, parts: int) -> Array:
    """Room for each part's own array of this shape, one after another."""
    return backend.empty(shape if parts == 1 else (parts, math.prod(shape)), "float32")


def joined(kind: Any, partial: Sequence[Array], shape: Shape) -> list[Array]:
    backend = partial[0].backend
    return [Array(backend, shape, x.dtype, x.storage) for x in backend.reduce(kind, _unchanged, *partial, axes=(0,))]


def _unchanged(*values: Any) -> tuple[Any, ...]:
    return values
