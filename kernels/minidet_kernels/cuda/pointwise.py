"""The pointwise kernel, compiled once for each formula. The strided copies run on it too."""

from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np
from numba import cuda

from ..interface import Array, Backend, Formula, Operand, Shape, Shapes, identity, shapes_of
from ..layout import Loop, Move, broadcast_steps, merged_loops, strides
from ..tracing import Program, trace
from .dialect import STORE, Operands, narrow
from .formulas import Access, access_of, evaluator
from .launching import Function, Launch, blocks_for
from .nests import Nest, in_fours, nest, offset


@cache
def pointwise_kernel(program: Program, access: tuple[Access, ...], lanes: int) -> Function:
    evaluate, store, arity = evaluator(program, access, lanes, offset), STORE[lanes], program.arity

    def pointwise(inputs: Operands, outputs: Operands, plan: Nest) -> None:
        i = narrow(cuda.grid(1))
        while i < plan.total:
            results, at = evaluate(inputs, plan, i), offset(plan, narrow(arity), i)
            for k in range(len(outputs)):
                store(outputs[k], at, results[k])
            i = narrow(i + cuda.gridsize(1))

    return pointwise


def _plan(program: Program, numbers: tuple[bool, ...], loops: Sequence[Loop], starts: Shape = ()) -> Launch:
    """The loops' last operand stands for all the outputs."""
    fours = in_fours(loops, starts, 1)
    lanes, plan = (4, nest(fours, starts, depth=2)) if fours else (1, nest(loops, starts, depth=4))
    kernel = pointwise_kernel(program, access_of(numbers, loops[-1].steps, lanes), lanes)
    return Launch(kernel, plan, blocks_for(plan.total))


@lru_cache(maxsize=8192)
def _prepare_map(formula: Formula, shapes: Shapes, out: Shape) -> tuple[Launch, Shape, int]:
    program, shape = trace(formula, len(shapes)), np.broadcast_shapes(*filter(None, shapes), out)
    loops = merged_loops(shape, [*(broadcast_steps(each or (), shape) for each in shapes), strides(shape)])
    return _plan(program, tuple(each is None for each in shapes), loops), shape, len(program.outputs)


def map_formula(
    backend: Backend, formula: Formula, operands: Sequence[Operand], out: Sequence[Array]
) -> Sequence[Array]:
    launch, shape, outputs = _prepare_map(formula, shapes_of(operands), out[0].shape if out else ())
    results = backend.results(shape, outputs, out)
    launch(operands, results)
    return results


@lru_cache(maxsize=8192)
def _prepare_move(move: Move) -> Launch:
    return _plan(trace(identity, 1), (False,), *move)


def strided_copy(move: Move, source: Array, target: Array) -> None:
    _prepare_move(move)([source], [target])
