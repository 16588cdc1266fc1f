"""Compiles a kernel through numba.cuda to machine code for one kind of GPU, once."""

import re
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from types import CellType, FunctionType, SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
from cuda.bindings import nvjitlink
from llvmlite import ir
from numba import cuda
from numba.cuda import cgutils, libdevice, types
from numba.cuda.core.compiler_lock import global_compiler_lock
from numba.cuda.extending import intrinsic

from ..cache import announce, cache_folder, digest, load, save
from . import dialect, tensor_cores
from .launching import Kernel

Capability = tuple[int, int]
FOUR = ir.VectorType(ir.FloatType(), 4)


def _four_at(builder: Any, pointer: Any, at: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [at]), FOUR.as_pointer())


@intrinsic
def _load4(_: Any, pointer: Any, at: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = builder.load(_four_at(builder, *arguments), align=16)
        return cgutils.pack_array(builder, [builder.extract_element(vector, ir.IntType(32)(i)) for i in range(4)])

    return types.UniTuple(types.float32, 4)(pointer, types.int64), emit


@intrinsic
def _store4(_: Any, pointer: Any, at: Any, values: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.Constant(FOUR, None)
        for i, value in enumerate(cgutils.unpack_tuple(builder, arguments[2])):
            vector = builder.insert_element(vector, value, ir.IntType(32)(i))
        builder.store(vector, _four_at(builder, *arguments[:2]), align=16)
        return context.get_dummy_value()

    return types.void(pointer, types.int64, types.UniTuple(types.float32, 4)), emit


@intrinsic
def _mma(_: Any, totals: Any, upper: Any, lower: Any, column: Any) -> Any:
    """A's four registers are its upper and lower rows at k = 2t and 2t + 1, and then both at the other two."""
    word, number = ir.IntType(32), ir.FloatType()

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def pair(first: Any, second: Any) -> Any:  # the instruction puts its last operand in the lower half
            kind = ir.FunctionType(word, [number] * 2)
            return builder.asm(kind, "cvt.rn.bf16x2.f32 $0, $1, $2;", "=r,f,f", [second, first], side_effect=False)

        c, upper, lower, column = (cgutils.unpack_tuple(builder, each) for each in arguments)
        factors = [pair(*each) for each in (upper[:2], lower[:2], upper[2:], lower[2:], column[:2], column[2:])]
        kind = ir.FunctionType(ir.LiteralStructType([number] * 4), [word] * 6 + [number] * 4)
        operands = "{$0, $1, $2, $3}, {$4, $5, $6, $7}, {$8, $9}, {$10, $11, $12, $13}"
        text = f"mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {operands};"
        result = builder.asm(kind, text, "=f,=f,=f,=f,r,r,r,r,r,r,f,f,f,f", [*factors, *c], side_effect=True)
        return cgutils.pack_array(builder, [builder.extract_value(result, i) for i in range(4)])

    four = types.UniTuple(types.float32, 4)
    return four(four, four, four, four), emit


INSTRUCTIONS: dict[Any, Any] = {dialect.narrow: types.int32, dialect.unsigned: types.uint32}
INSTRUCTIONS |= {dialect.load4: _load4, dialect.store4: _store4, tensor_cores.mma: _mma}
INSTRUCTIONS |= {np.arcsin: libdevice.asinf, np.arctan: libdevice.atanf, np.power: libdevice.powf}
for _name in ("sqrt", "fabs", "floor", "exp", "log", "log1p", "tanh", "sin", "cos"):
    INSTRUCTIONS[getattr(np, _name)] = getattr(libdevice, _name + "f")


def translated(function: Any, translate: Callable[[Any], Any]) -> Any:
    """A copy of the function, in which each function that it names, as a global or in its closure, is translated."""

    def convert(value: Any) -> Any:
        return translate(value) if isinstance(value, FunctionType | np.ufunc) else value

    named = {name: convert(value) for name, value in function.__globals__.items() if name in function.__code__.co_names}
    cells = tuple(CellType(convert(cell.cell_contents)) for cell in function.__closure__ or ())
    return FunctionType(function.__code__, {"__name__": function.__module__, **named}, None, None, cells)


@cache
def _on_gpu(helper: Any) -> Any:
    helper = getattr(helper, "on_gpu", helper)
    return INSTRUCTIONS.get(helper) or cuda.jit(translated(helper, _on_gpu), device=True, forceinline=True)


def signature(kernel: Kernel) -> tuple[Any, ...]:
    def of_operands(kinds: tuple[str, ...]) -> Any:
        return types.Tuple([types.float32 if x == "number" else types.CPointer(getattr(types, x)) for x in kinds])

    def of_plan(plan: Any) -> Any:
        if not isinstance(plan, tuple):
            return types.int32
        return types.BaseTuple.from_types(list(map(of_plan, plan)), type(plan))

    return of_operands(kernel.inputs), of_operands(kernel.outputs), of_plan(kernel.plan)


def least_capability(kernel: Kernel) -> Capability:
    return getattr(kernel.function, "capability", dialect.LEAST_CAPABILITY)


def ptx(kernel: Kernel) -> str:
    """The same for every GPU, and for none, so that what the tests inspect is what runs."""
    least = least_capability(kernel)
    device = SimpleNamespace(compute_capability=least)  # or Numba would ask the GPU, before compiling each helper
    with global_compiler_lock, mock.patch("numba.cuda.dispatcher.get_current_device", lambda: device):
        return cuda.compile_ptx(translated(kernel.function, _on_gpu), signature(kernel), cc=least)[0]


def assemble(source: str, capability: Capability, *options: str) -> tuple[bytes, str]:
    """Machine code, and the assembler's log. Unlike PTX, it loads on any driver of the same major version."""
    flags = ["-arch=sm_{}{}".format(*capability), *options]
    linker = nvjitlink.create(len(flags), flags)
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, source.encode(), len(source.encode()), "kernel")
        nvjitlink.complete(linker)
        nvjitlink.get_linked_cubin(linker, code := bytearray(nvjitlink.get_linked_cubin_size(linker)))
        nvjitlink.get_info_log(linker, log := bytearray(nvjitlink.get_info_log_size(linker)))
        return bytes(code), log.decode()
    finally:
        nvjitlink.destroy(linker)


def machine_code(kernel: Kernel, capability: Capability) -> tuple[bytes, bytes]:
    """The name of the kernel's entry, and the module that holds it."""
    folder = cache_folder("cuda", version("numba"), version("numba-cuda"), nvjitlink.version(), capability)
    path = folder / f"{kernel.function.__name__}_{digest(_described(kernel.function), kernel[1:])}"
    if not (saved := load(path)):
        announce("GPU")
        source = ptx(kernel)
        (entry,) = re.findall(r"\.entry (\S+)\(", source)
        save(path, saved := entry.encode() + b"\n" + assemble(source, capability)[0])
    name, _, code = saved.partition(b"\n")
    return name, code


def _described(value: Any) -> Any:
    """What tells a kernel from the others that the same source makes: all that it closes over, and any text."""
    if not isinstance(value, FunctionType):
        return value
    closure = [_described(cell.cell_contents) for cell in value.__closure__ or ()]
    return value.__module__, value.__qualname__, closure, getattr(value, "text", "")
