"""Runs the CUDA back end without a GPU, fast enough for whole training steps: `python emulator.py SCRIPT [ARGS]`.

It replaces only the driver's API. Each kernel's own source is compiled for the CPU, with its barriers as `yield`s, and
reads its arguments from the launch's packed bytes. Like a GPU, a stream does its work late: only when something waits.
"""

import ast
import contextlib
import ctypes
import inspect
import itertools
import runpy
import sys
import textwrap
import threading
from collections import Counter, deque
from functools import cache, partial
from types import FunctionType
from unittest import mock

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils

import minidet_kernels.cuda  # noqa: F401 (before numba.cuda, which it mends)
from minidet import device
from minidet_kernels.cuda import compiling, dialect, driver

api, jit = driver.api, partial(numba.njit, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
ARRAYS, ARRAY_BYTES, LOCAL_BYTES = 12, 1 << 18, 256  # each local array has a slot for every thread
BUILT_IN = {
    "cuda.threadIdx.x": "thread_",
    "cuda.blockIdx.x": "block_",
    "cuda.grid(1)": "block_ * threads_ + thread_",
    "cuda.gridsize(1)": "blocks_ * threads_",
    "cuda.syncthreads()": "(yield 0)",
}


class OneThread(ast.NodeTransformer):
    def __init__(self):
        self.arrays = itertools.count()

    def visit(self, node):
        text = BUILT_IN.get(ast.unparse(node)) if isinstance(node, ast.Attribute | ast.Call) else None
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(".array"):
            shape, dtype = map(ast.unparse, node.args)
            own = "local" in ast.unparse(node.func)
            address = f"memory_ + {next(self.arrays) * ARRAY_BYTES} + thread_ * {LOCAL_BYTES * own}"
            text = f"carray_(pointer_({address}), {shape}, {dtype})"
        return ast.parse(text, mode="eval").body if text else super().visit(node)


@numba.extending.intrinsic
def pointer(_, address):
    return numba.types.voidptr(address), lambda _, builder, __, values: builder.inttoptr(*values, cgutils.voidptr_t)


@cache
def on_cpu(helper):
    if isinstance(helper, np.ufunc):
        return helper
    casts = {dialect.narrow: numba.int32, dialect.unsigned: numba.uint32}
    return casts.get(helper) or jit(compiling.translated(helper, on_cpu), forceinline=True)


@cache
def body(function):
    """The kernel as a function of its place in the grid, or as a generator if it has barriers."""
    tree = OneThread().visit(ast.parse(textwrap.dedent(inspect.getsource(function))))
    names = ["inputs", "outputs", "plan", "thread_", "block_", "threads_", "blocks_", "memory_"]
    tree.body[0].args.args = list(map(ast.arg, names))
    own = compiling.translated(function, on_cpu)
    cells = zip(own.__code__.co_freevars, own.__closure__ or ())
    scope = {**own.__globals__, **{name: cell.cell_contents for name, cell in cells}, "carray_": numba.carray}
    scope["pointer_"] = pointer
    exec(compile(ast.fix_missing_locations(tree), inspect.getfile(function), "exec"), scope)
    return scope[function.__name__]


@cache
def runner(kernel):
    types, source = compiling.signature(kernel), body(kernel.function)
    run = jit(FunctionType(source.__code__, source.__globals__))

    @numba.extending.intrinsic
    def arguments_at(_, address):
        def emit(context, builder, signature, values):
            packer = context.get_arg_packer(types)
            words = builder.load(builder.inttoptr(values[0], ir.LiteralStructType(packer.argument_types).as_pointer()))
            found = packer.from_arguments(builder, cgutils.unpack_tuple(builder, words))
            return context.make_tuple(builder, signature.return_type, found)

        return numba.types.Tuple(types)(address), emit

    def without_barriers(address, blocks, threads, memory):
        inputs, outputs, plan = arguments_at(address)
        for block in range(blocks):
            for thread in range(threads):
                run(inputs, outputs, plan, thread, block, threads, blocks, memory)
        return 0

    def with_barriers(address, blocks, threads, memory):
        inputs, outputs, plan = arguments_at(address)
        for block in range(blocks):
            running = [run(inputs, outputs, plan, thread, block, threads, blocks, memory) for thread in range(threads)]
            waiting = threads
            while waiting:
                waiting = 0
                for turn in range(threads):
                    thread = threads - 1 - turn if block % 2 else turn  # both orders, so that a missing barrier shows
                    state = running[thread]  # a copy
                    for _ in state:
                        waiting += 1
                        break
                    running[thread] = state
                if 0 < waiting < threads:
                    return 1
        return 0

    loop = with_barriers if inspect.isgeneratorfunction(source) else without_barriers
    return numba.cfunc("int64(int64, int64, int64, int64)")(loop)


MEMORY = np.empty(ARRAYS * ARRAY_BYTES, np.uint8)


def execute(kernel, blocks, threads, packed):
    words = np.frombuffer(packed, np.uint8).copy()
    MEMORY.fill(255)  # NaN
    diverged = runner(kernel).ctypes(words.ctypes.data, blocks, threads, MEMORY.ctypes.data)
    assert not diverged, "not all threads met at a barrier"


class Stream(deque):
    captured = None

    def finish(self):
        while self:
            self.popleft()()


DRY_ADDRESSES = itertools.count(2**40, 2**40)


class Gpu:
    """The driver's functions, by their own names. `calls` counts them. With `dry`, kernels and copies do nothing."""

    def __init__(self, dry=False, memory=2**40, capability=(8, 0)):
        self.capability = capability
        self.dry, self.room, self.calls, self.kernels = dry, memory, Counter(), []
        self.blocks, self.pinned, self.streams = {}, {}, []
        self.lock, self.thread = threading.RLock(), threading.local()

    def __getattr__(self, name):
        if not name.startswith("cu"):
            return getattr(api, name)

        def call(*arguments):
            with self.lock:
                self.calls[name] += 1
                assert name.startswith(("cuInit", "cuD", "cuCtx")) or self.thread.context
                result = getattr(type(self), name[2:])(self, *arguments)
            return (result,) if isinstance(result, api.CUresult) else (api.CUresult.CUDA_SUCCESS, result)

        return call

    Init = DeviceGet = GraphDestroy = GraphExecDestroy = StreamDestroy = lambda *_: 0

    def DriverGetVersion(self):
        return 13000

    def DeviceGetCount(self):
        return 1

    def DeviceGetName(self, *_):
        return b"an emulated GPU\0   "

    def DeviceGetAttribute(self, attribute, _):
        return self.capability[attribute.name.endswith("MINOR")]

    def DevicePrimaryCtxRetain(self, _):
        return "context"

    def CtxSetCurrent(self, context):
        self.thread.context = context

    def MemAlloc(self, size):
        if size > self.room:
            return api.CUresult.CUDA_ERROR_OUT_OF_MEMORY
        memory = None if self.dry else np.full(size, 255, np.uint8)  # NaN
        address = next(DRY_ADDRESSES) if self.dry else memory.ctypes.data
        self.blocks[address], self.room = (memory, size), self.room - size
        return address

    def MemFree(self, address):
        """The driver would wait for earlier kernels. Here the garbage collector may call, in the middle of one."""
        memory, size = self.blocks.pop(address)
        self.room += size
        self.streams[0].append(lambda: memory)

    def MemHostAlloc(self, size, _):
        memory = np.empty(size, np.uint8)
        self.pinned[memory.ctypes.data] = memory
        return memory.ctypes.data

    def MemFreeHost(self, address):
        del self.pinned[address]

    def MemcpyHtoDAsync(self, target, source, size, stream):
        if not self.dry:
            source = source if source in self.pinned else ctypes.string_at(source, size)  # pinned memory is read late
            stream.append(partial(ctypes.memmove, target, source, size))

    def MemcpyDtoHAsync(self, target, source, size, stream):
        stream.append(
            partial(ctypes.memset, target, 0, size) if self.dry else partial(ctypes.memmove, target, source, size)
        )

    def StreamCreate(self, _):
        self.streams.append(Stream())
        return self.streams[-1]

    def StreamSynchronize(self, stream):
        stream.finish()

    def EventCreate(self, _):
        return [(None, [True])]

    def EventRecord(self, event, stream):
        event[0] = stream, (happened := [])
        stream.append(partial(happened.append, True))

    def EventSynchronize(self, event):
        stream, happened = event[0]
        self.calls["waits for an event"] += not happened
        while not happened:
            stream.popleft()()

    def StreamWaitEvent(self, stream, event, _):
        def wait(other, happened):
            while not happened:
                other.popleft()()

        stream.append(partial(wait, *event[0]))

    def ModuleLoadData(self, kernel):
        self.kernels.append(kernel)
        return kernel

    def ModuleGetFunction(self, kernel, _):
        return kernel

    def LaunchKernel(self, kernel, blocks, _y, _z, threads, _ty, _tz, _shared, stream, _parameters, extra):
        assert 0 < blocks < 2**31 and 0 < threads <= 1024
        _, buffer, _, size, _ = (ctypes.c_uint64 * 5).from_address(extra)
        packed = ctypes.string_at(buffer, ctypes.c_size_t.from_address(size).value)
        if not self.dry:
            (stream if stream.captured is None else stream.captured).append(
                partial(execute, kernel, blocks, threads, packed)
            )

    def StreamBeginCapture(self, stream, _):
        stream.captured = []

    def StreamEndCapture(self, stream):
        return stream.captured

    def GraphInstantiate(self, graph, _):
        return graph

    def GraphLaunch(self, graph, stream):
        stream.extend(graph)


@contextlib.contextmanager
def emulated(**options):
    """Device "cuda" is a fresh back end on a fresh Gpu."""
    gpu = Gpu(**options)
    with (
        mock.patch.object(driver, "api", gpu),
        mock.patch.object(compiling, "machine_code", lambda kernel, _: (b"", kernel)),
        mock.patch.dict(device._loaded),
    ):
        device._loaded.pop("cuda", None)
        yield gpu


if __name__ == "__main__":
    del sys.argv[0]
    with emulated():
        runpy.run_path(sys.argv[0], run_name="__main__")
