"""The LLVM instructions behind vectors: loads, stores and a formula's primitives. No other file spells them out."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from ..tracing import Program, trace
from .compiling import FEATURES, TRIPLE
from .elementary import COMPOSED, wide_power

LANES = 16 if "+avx512f" in FEATURES else 8 if "+avx" in FEATURES else 4
REGISTERS = 16 if TRIPLE.startswith("x86") and LANES < 16 else 32
HAS_BFLOAT16 = "+avx512bf16" in FEATURES

INT32, INT64, FLOAT = ir.IntType(32), ir.IntType(64), ir.FloatType()
VECTOR = ir.VectorType(FLOAT, LANES)
WORDS = ir.VectorType(INT32, LANES)
ZERO, HALF, UPPER_HALF = ir.Constant(VECTOR, None), WORDS(16), WORDS(-1 << 16)

Builder = Any  # llvmlite's IRBuilder
Value = Any  # the result of an instruction


def call(builder: Builder, name: str, result: ir.Type, *arguments: Value) -> Value:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def spread(builder: Builder, scalar: Value, lanes: int = LANES) -> Value:
    first = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, lanes), None), scalar, INT32(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(INT32, lanes), None))


def _first_lanes(builder: Builder, count: Value, lanes: int = LANES) -> Value:
    places = ir.VectorType(INT32, lanes)(list(range(lanes)))
    return builder.icmp_signed("<", places, spread(builder, builder.trunc(count, INT32), lanes))


def load(builder: Builder, pointer: Value, lanes: int = LANES) -> Value:
    """A whole vector. Buffers have room after their last element, so a load need not be cut short."""
    return builder.load(builder.bitcast(pointer, ir.VectorType(FLOAT, lanes).as_pointer()), align=4)


def gather(builder: Builder, pointer: Value, step: Value, count: Value) -> Value:
    """`count` numbers that lie `step` apart."""
    offsets = builder.mul(spread(builder, step), ir.VectorType(INT64, LANES)(list(range(0, 4 * LANES, 4))))
    addresses = builder.add(spread(builder, builder.ptrtoint(pointer, INT64)), offsets)
    pointers = builder.inttoptr(addresses, ir.VectorType(pointer.type, LANES))
    arguments = pointers, INT32(4), _first_lanes(builder, count), ZERO
    return call(builder, f"llvm.masked.gather.v{LANES}f32.v{LANES}p0", VECTOR, *arguments)


def store(builder: Builder, vectors: Sequence[Value], pointers: Sequence[Value], count: Value) -> None:
    """The first `count` lanes of each: all of them if it is larger, none if it is negative."""
    lanes = vectors[0].type.count
    with builder.if_else(builder.icmp_signed(">=", count, INT64(lanes)), likely=True) as (whole, part):
        with whole:
            store_whole(builder, vectors, pointers)
        with part:
            (_store_masked if LANES == 16 else _store_in_halves)(builder, vectors, pointers, count)


def store_whole(builder: Builder, vectors: Sequence[Value], pointers: Sequence[Value]) -> None:
    for vector, pointer in zip(vectors, pointers):
        builder.store(vector, builder.bitcast(pointer, vector.type.as_pointer()), align=4)


def _store_masked(builder: Builder, vectors: Sequence[Value], pointers: Sequence[Value], count: Value) -> None:
    lanes = vectors[0].type.count
    for vector, pointer in zip(vectors, pointers):
        target, mask = builder.bitcast(pointer, vector.type.as_pointer()), _first_lanes(builder, count, lanes)
        call(builder, f"llvm.masked.store.v{lanes}f32.p0", ir.VoidType(), vector, target, INT32(4), mask)


def _store_in_halves(builder: Builder, vectors: Sequence[Value], pointers: Sequence[Value], count: Value) -> None:
    """A piece for each bit of the count. Before AVX-512, a masked store takes several times as long."""
    half = vectors[0].type.count // 2

    def halves(start: int) -> list[Value]:
        lanes = ir.VectorType(INT32, half)(list(range(start, start + half)))
        return [builder.shuffle_vector(vector, vector, lanes) for vector in vectors]

    fills, low, high = builder.icmp_signed(">=", count, INT64(half)), halves(0), halves(half)
    with builder.if_then(fills):
        store_whole(builder, low, pointers)
    if half > 1:
        done = builder.select(fills, INT64(half), INT64(0))
        rest = [builder.select(fills, *each) for each in zip(high, low)]
        _store_in_halves(builder, rest, [builder.gep(p, [done]) for p in pointers], builder.sub(count, done))


def transpose(builder: Builder, rows: list[Value]) -> list[Value]:
    """Each round swaps one bit of the row's number with that bit of the lane's."""
    for bit in (1 << k for k in range(LANES.bit_length() - 1)):
        masks = [[(j & ~bit | own) + LANES * bool(j & bit) for j in range(LANES)] for own in (0, bit)]
        shuffles = ((rows[i & ~bit], rows[i | bit], masks[bool(i & bit)]) for i in range(LANES))
        rows = [builder.shuffle_vector(a, b, ir.VectorType(INT32, LANES)(mask)) for a, b, mask in shuffles]
    return rows


def multiply_add(builder: Builder, a: Value, b: Value, total: Value) -> Value:
    return call(builder, f"llvm.fmuladd.v{LANES}f32", VECTOR, a, b, total)


def pair(builder: Builder, low: Value, high: Value) -> Value:
    """Both rounded to bfloat16, which is a float's upper half. A tie goes to the even one."""

    def rounded(x: Value) -> Value:
        bits = builder.bitcast(x, WORDS)
        odd = builder.and_(builder.lshr(bits, HALF), WORDS(1))
        nearest = builder.add(bits, builder.add(odd, WORDS(0x7FFF)))
        return builder.select(builder.fcmp_unordered("uno", x, x), UPPER_HALF, nearest)  # a carry could undo a NaN

    halves = builder.lshr(rounded(low), HALF), builder.and_(rounded(high), UPPER_HALF)
    return builder.bitcast(builder.or_(*halves), VECTOR)


class _BFloat16(ir.Type):
    """llvmlite has no name for it."""

    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BFloat16)

    def __hash__(self) -> int:
        return hash("bfloat")


HALVES = ir.VectorType(_BFloat16(), 2 * LANES)


def multiply_add_pairs(builder: Builder, a: Value, b: Value, total: Value) -> Value:
    """total + high · high + low · low: one instruction, or else the same arithmetic at less than float32's speed."""
    if HAS_BFLOAT16:
        halves = builder.bitcast(a, HALVES), builder.bitcast(b, HALVES)
        return call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", VECTOR, total, *halves)
    for take, operand in ((builder.and_, UPPER_HALF), (builder.shl, HALF)):
        left, right = (builder.bitcast(take(builder.bitcast(x, WORDS), operand), VECTOR) for x in (a, b))
        total = multiply_add(builder, left, right, total)
    return total


def run(builder: Builder, program: Program, inputs: list[Value]) -> list[Value]:
    return program.run(inputs, partial(_primitive, builder, inputs[0].type))


def _primitive(builder: Builder, floats: Any, name: str, *arguments: Value) -> Value:
    lanes, is_wide = floats.count, floats.element != FLOAT
    integers, zero = ir.VectorType(INT64 if is_wide else INT32, lanes), ir.Constant(floats, None)

    def truth(value: Value) -> Value:
        return builder.fcmp_unordered("!=", value, zero)

    def number(condition: Value) -> Value:  # LLVM cancels this against a `truth` that follows
        return builder.select(condition, floats([1.0] * lanes), zero)

    def bits(value: int) -> Value:
        return integers([value] * lanes)

    a = arguments[0]
    match name:
        case "constant":
            return floats([float(a if is_wide else np.float32(a))] * lanes)
        case "add" | "subtract" | "multiply" | "divide":
            return getattr(builder, "f" + name[:3])(*arguments, flags=["contract"])
        case "negate":
            return builder.fneg(a)
        case "<" | "<=" | ">" | ">=" | "==":
            return number(builder.fcmp_ordered(name, *arguments))
        case "!=":
            return number(builder.fcmp_unordered(name, *arguments))
        case "and" | "or":
            return number(getattr(builder, name + "_")(*map(truth, arguments)))
        case "where":
            return builder.select(truth(a), *arguments[1:])
        case "low_bits_as_exponent":
            return builder.bitcast(builder.shl(builder.bitcast(a, integers), bits(52 if is_wide else 23)), floats)
        case "exponent":
            return builder.sitofp(builder.sub(builder.lshr(builder.bitcast(a, integers), bits(23)), bits(127)), floats)
        case "mantissa":
            fraction = builder.and_(builder.bitcast(a, integers), bits(2**23 - 1))
            return builder.bitcast(builder.or_(fraction, bits(127 << 23)), floats)
        case "wide_power":
            doubles = [builder.fpext(x, ir.VectorType(ir.DoubleType(), lanes)) for x in arguments]
            return builder.fptrunc(run(builder, trace(wide_power, 3), doubles)[0], floats)
        case _ if name in COMPOSED:
            return run(builder, trace(COMPOSED[name], len(arguments)), list(arguments))[0]
        case _:  # sqrt, fabs, floor, sin, cos and asin are LLVM's own
            return call(builder, f"llvm.{name}.v{lanes}f32", floats, *arguments)
