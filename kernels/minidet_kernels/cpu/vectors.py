"""Numba types that live in vector registers: a Vector of LANES floats, and a Tile of accumulators.

Numba's auto-vectoriser will not keep 24 accumulators in registers across a loop. An LLVM array of vectors, passed by
value, does stay there. Each intrinsic is typed by the call's arguments, and then emits its instructions.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from ..interface import Formula
from ..tracing import trace
from . import instructions
from .compiling import Floats, Integers, helper
from .instructions import INT32, INT64, LANES, VECTOR, Builder, Value

Typed = Any  # a Numba type while an intrinsic is being typed
inline = intrinsic(prefer_literal=True)
RUN = 8


class Vector(types.Type):
    def __init__(self) -> None:
        super().__init__("Vector")


class Tile(types.Type):
    def __init__(self, rows: int, vectors: int) -> None:
        self.rows, self.vectors = rows, vectors
        super().__init__(f"Tile{rows}x{vectors}")


@register_model(Vector)
@register_model(Tile)
class _InRegisters(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Typed) -> None:
        shape = ir.ArrayType(VECTOR, kind.rows * kind.vectors) if isinstance(kind, Tile) else VECTOR
        super().__init__(manager, kind, shape)


def emits(result: Typed, *arguments: Typed) -> Callable[[Callable[..., Value]], Any]:
    """Turns `emit(builder, *values)` into what an intrinsic returns: its signature and its code generator."""

    def wrap(emit: Callable[..., Value]) -> Any:
        def generate(context: Any, builder: Builder, signature: Any, values: list[Value]) -> Value:
            value = emit(builder, *values)
            if isinstance(value, list):
                return context.make_tuple(builder, result, value)
            return context.get_dummy_value() if value is None else value

        return result(*arguments), generate

    return wrap


VECTOR_TYPE, INDEX = Vector(), types.int64


@inline
def as_floats(_: Any, address: Typed) -> Any:
    return emits(Floats, INDEX)(lambda builder, address: builder.inttoptr(address, VECTOR.element.as_pointer()))


@inline
def as_integers(_: Any, address: Typed) -> Any:
    return emits(Integers, INDEX)(lambda builder, address: builder.inttoptr(address, INT64.as_pointer()))


@inline
def address_of(_: Any, pointer: Typed) -> Any:
    return emits(INDEX, pointer)(lambda builder, pointer: builder.ptrtoint(pointer, INT64))


@inline
def opaque(_: Any, index: Typed) -> Any:
    """The same number, hidden from LLVM. It would unroll a short loop 16 times, and be slow to enter and to compile."""
    unchanged = ir.FunctionType(INT64, [INT64])
    return emits(INDEX, INDEX)(lambda builder, index: builder.asm(unchanged, "", "=r,0", [index], side_effect=False))


@inline
def on_stack(_: Any, count: Typed) -> Any:
    """Room for a constant number of integers."""
    return emits(Integers, count)(lambda builder, _: cgutils.alloca_once(builder, INT64, count.literal_value))


@inline
def unpack(_: Any, table: Typed, at: Typed, count: Typed) -> Any:
    """tuple(table[at : at + count]), for a constant count."""

    @emits(types.UniTuple(table.dtype, count.literal_value), table, INDEX, count)
    def emit(builder: Builder, start: Value, at: Value, _: Value) -> list[Value]:
        return [builder.load(_offset(builder, start, at, i)) for i in range(count.literal_value)]

    return emit


@inline
def store_run(_: Any, table: Typed, at: Typed, start: Typed, step: Typed) -> Any:
    """table[at + i] = start + i · step, for i < RUN."""

    @emits(types.void, Integers, INDEX, INDEX, INDEX)
    def emit(builder: Builder, table: Value, at: Value, start: Value, step: Value) -> None:
        steps = builder.mul(instructions.spread(builder, step, RUN), ir.VectorType(INT64, RUN)(list(range(RUN))))
        words = builder.add(instructions.spread(builder, start, RUN), steps)
        instructions.store_whole(builder, [words], [_offset(builder, table, at)])

    return emit


def _offset(builder: Builder, pointer: Value, at: Value, extra: int = 0) -> Value:
    return builder.gep(builder.gep(pointer, [at]), [INT64(extra)])


def _row(builder: Builder, pointer: Value, at: Value, vectors: int) -> list[Value]:
    return [instructions.load(builder, _offset(builder, pointer, at, v * LANES)) for v in range(vectors)]


def _every(builder: Builder, pointer: Value, at: Value, step: Value, count: int) -> list[Value]:
    return [_offset(builder, _offset(builder, pointer, at), builder.mul(step, INT64(i))) for i in range(count)]


@inline
def spread(_: Any, value: Typed) -> Any:
    """One number in every lane."""
    return emits(VECTOR_TYPE, types.float32)(instructions.spread)


@inline
def load(_: Any, pointer: Typed, at: Typed) -> Any:
    return emits(VECTOR_TYPE, Floats, INDEX)(lambda b, pointer, at: instructions.load(b, _offset(b, pointer, at)))


@inline
def transpose(
    _: Any, source: Typed, source_step: Typed, rows: Typed, target: Typed, step: Typed, columns: Typed
) -> Any:
    """target[c · step + r] = source[r · source_step + c] over one square, less its last columns. Spare rows repeat."""

    @emits(types.void, *[INDEX] * 6)
    def emit(builder: Builder, source: Value, source_step: Value, rows: Value, *rest: Value) -> None:
        def line(address: Value, i: Value, step: Value) -> Value:
            return _offset(builder, builder.inttoptr(address, VECTOR.element.as_pointer()), builder.mul(i, step))

        (target, step, columns), last = rest, builder.sub(rows, INT64(1))
        taken = (builder.select(builder.icmp_signed("<", i, rows), i, last) for i in map(INT64, range(LANES)))
        square = [instructions.load(builder, line(source, i, source_step)) for i in taken]
        for i, vector in enumerate(instructions.transpose(builder, square)):
            with builder.if_then(builder.icmp_signed("<", INT64(i), columns), likely=True):
                instructions.store_whole(builder, [vector], [line(target, INT64(i), step)])

    return emit


@inline
def store(_: Any, vector: Typed, pointer: Typed, at: Typed, count: Typed) -> Any:
    @emits(types.void, VECTOR_TYPE, Floats, INDEX, INDEX)
    def emit(builder: Builder, vector: Value, pointer: Value, at: Value, count: Value) -> None:
        instructions.store(builder, [vector], [_offset(builder, pointer, at)], count)

    return emit


@helper
def copy_floats(target: int, source: int, count: int) -> None:
    """In whole vectors, so the target needs room for one more."""
    at = 0
    while at < count:
        store(load(as_floats(source), at), as_floats(target), at, LANES)
        at += LANES


@inline
def prefetch(_: Any, address: Typed) -> Any:
    """Start to fetch a cache line. Any address is safe."""

    @emits(types.void, INDEX)
    def emit(builder: Builder, address: Value) -> None:
        pointer = builder.inttoptr(address, cgutils.voidptr_t)
        instructions.call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, INT32(0), INT32(2), INT32(1))

    return emit


@inline
def any_lane(_: Any, vector: Typed) -> Any:
    @emits(types.boolean, VECTOR_TYPE)
    def emit(builder: Builder, vector: Value) -> Value:
        lanes = builder.bitcast(builder.fcmp_ordered("!=", vector, instructions.ZERO), ir.IntType(LANES))
        return builder.icmp_unsigned("!=", lanes, lanes.type(0))

    return emit


def lanewise(formula: Formula) -> Any:
    """Lets kernels call a formula on Vectors."""

    @type_callable(formula)
    def typer(_: Any) -> Callable[..., Typed]:
        def result(a: Typed, b: Typed = None, c: Typed = None, d: Typed = None) -> Typed:
            arguments = [x for x in (a, b, c, d) if x is not None]
            if all(x == VECTOR_TYPE for x in arguments):
                outputs = len(trace(formula, len(arguments)).outputs)
                return VECTOR_TYPE if outputs == 1 else types.UniTuple(VECTOR_TYPE, outputs)
            return None

        return result

    @lower_builtin(formula, Vector, types.VarArg(Vector))
    def generate(context: Any, builder: Builder, signature: Any, values: list[Value]) -> Value:
        results = instructions.run(builder, trace(formula, len(values)), list(values))
        return results[0] if len(results) == 1 else context.make_tuple(builder, signature.return_type, results)

    return formula


for _operator in (operator.add, operator.sub, operator.mul, operator.gt, operator.eq):
    lanewise(_operator)


@inline
def spaced(_: Any, pointer: Typed, at: Typed, step: Typed, rows: Typed) -> Any:
    """The rows of a tile that lie `step` apart."""

    @emits(types.UniTuple(Floats, rows.literal_value), Floats, INDEX, INDEX, rows)
    def emit(builder: Builder, pointer: Value, at: Value, step: Value, _: Value) -> list[Value]:
        return _every(builder, pointer, at, step, rows.literal_value)

    return emit


@inline
def listed(_: Any, table: Typed, at: Typed, step: Typed, rows: Typed) -> Any:
    """The rows of a tile whose addresses are in a table, `step` apart."""

    @emits(types.UniTuple(Floats, rows.literal_value), table, INDEX, INDEX, rows)
    def emit(builder: Builder, table: Value, at: Value, step: Value, _: Value) -> list[Value]:
        addresses = map(builder.load, _every(builder, table, at, step, rows.literal_value))
        return [builder.inttoptr(address, VECTOR.element.as_pointer()) for address in addresses]

    return emit


@inline
def zero_tile(_: Any, rows: Typed, vectors: Typed) -> Any:
    tile = Tile(rows.literal_value, vectors.literal_value)
    return emits(tile, rows, vectors)(lambda *_: ir.Constant(ir.ArrayType(VECTOR, tile.rows * tile.vectors), None))


@inline
def add_tiles(_: Any, a: Typed, b: Typed) -> Any:
    @emits(a, a, b)
    def emit(builder: Builder, a: Value, b: Value) -> Value:
        pairs = zip(cgutils.unpack_tuple(builder, a), cgutils.unpack_tuple(builder, b))
        return cgutils.pack_array(builder, [builder.fadd(*pair) for pair in pairs])

    return emit


@inline
def load_tile(_: Any, rows: Typed, vectors: Typed) -> Any:
    """tile[r, c] = rows[r][c]"""

    @emits(Tile(rows.count, vectors.literal_value), rows, vectors)
    def emit(builder: Builder, rows: Value, _: Value) -> Value:
        lines = (_row(builder, row, INT64(0), vectors.literal_value) for row in cgutils.unpack_tuple(builder, rows))
        return cgutils.pack_array(builder, [vector for line in lines for vector in line])

    return emit


@inline
def accumulate(_: Any, tile: Typed, rows: Typed, k: Typed, right: Typed, at: Typed, paired: Typed) -> Any:
    """tile[r, c] + rows[r][k] · right[at + c]: the step that every matrix product here is made of."""
    multiply_add = instructions.multiply_add_pairs if paired.literal_value else instructions.multiply_add

    @emits(tile, tile, rows, INDEX, Floats, INDEX, paired)
    def emit(builder: Builder, totals: Value, rows: Value, k: Value, right: Value, at: Value, _: Value) -> Value:
        columns = _row(builder, right, at, tile.vectors)
        for r, row in enumerate(cgutils.unpack_tuple(builder, rows)):
            left = instructions.spread(builder, builder.load(builder.gep(row, [k])))
            for i, column in enumerate(columns, r * tile.vectors):
                total = multiply_add(builder, left, column, builder.extract_value(totals, i))
                totals = builder.insert_value(totals, total, i)
        return totals

    return emit


@inline
def accumulate_lanes(_: Any, tile: Typed, rows: Typed, k: Typed, right: Typed, at: Typed) -> Any:
    """tile[r, c] + rows[r][k + c] · right[at + c]: the step of a depthwise convolution."""

    @emits(tile, tile, rows, INDEX, Floats, INDEX)
    def emit(builder: Builder, totals: Value, rows: Value, k: Value, right: Value, at: Value) -> Value:
        columns = _row(builder, right, at, tile.vectors) * tile.rows
        lefts = [x for row in cgutils.unpack_tuple(builder, rows) for x in _row(builder, row, k, tile.vectors)]
        terms = zip(lefts, columns, cgutils.unpack_tuple(builder, totals))
        return cgutils.pack_array(builder, [instructions.multiply_add(builder, *each) for each in terms])

    return emit


@inline
def add_to_rows(_: Any, tile: Typed, row: Typed, at: Typed) -> Any:
    """tile[r, c] + row[at + c]"""

    @emits(tile, tile, Floats, INDEX)
    def emit(builder: Builder, totals: Value, row: Value, at: Value) -> Value:
        columns = _row(builder, row, at, tile.vectors)
        pairs = zip(cgutils.unpack_tuple(builder, totals), columns * tile.rows)
        return cgutils.pack_array(builder, [builder.fadd(*pair) for pair in pairs])

    return emit


@inline
def store_tile(_: Any, tile: Typed, rows: Typed, at: Typed, count: Typed) -> Any:
    """rows[r][at + c] = tile[r, c] for c < count"""

    @emits(types.void, tile, rows, INDEX, INDEX)
    def emit(builder: Builder, totals: Value, rows: Value, at: Value, count: Value) -> None:
        vectors, lines, across = (
            cgutils.unpack_tuple(builder, totals),
            cgutils.unpack_tuple(builder, rows),
            tile.vectors,
        )
        targets = [_offset(builder, line, at, v * LANES) for line in lines for v in range(across)]
        with builder.if_else(builder.icmp_signed(">=", count, INT64(across * LANES)), likely=True) as (whole, part):
            with whole:
                instructions.store_whole(builder, vectors, targets)
            with part:
                for v in range(across):
                    left = builder.sub(count, INT64(v * LANES))
                    instructions.store(builder, vectors[v::across], targets[v::across], left)

    return emit
