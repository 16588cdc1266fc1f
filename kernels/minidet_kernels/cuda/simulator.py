"""Stands in for the driver when NUMBA_ENABLE_CUDASIM=1. Kernels then run as Python, under any debugger."""

import struct
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import cuda

from ..pool import Block
from .driver import Call, Driver, Handle
from .launching import Kernel, refill


class CheckedPointer:
    """A GPU neither checks an index, nor counts a negative one from the end."""

    def __init__(self, memory: np.ndarray, dtype: str) -> None:
        self.values = np.frombuffer(memory, dtype, len(memory) // np.dtype(dtype).itemsize)

    def __getitem__(self, at: int) -> Any:
        value = self.values[at if at >= 0 else len(self.values)]
        return value if isinstance(value, np.floating) else int(value)

    def __setitem__(self, at: int, value: Any) -> None:
        self.values[at if at >= 0 else len(self.values)] = value


class Simulator(Driver):
    """Everything happens at once, so streams and events have nothing to do."""

    name = "Numba's CUDA simulator"
    capability = 9, 0

    def __init__(self) -> None:
        self.memory: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()
        self.lock = threading.Lock()  # it can run only one kernel at a time

    def call(self, *_: Any) -> None:
        pass

    def allocate(self, size: int) -> Block:
        memory = np.full(size, 255, np.uint8)  # NaN, which shows up whatever is read before it is written
        self.memory[memory.ctypes.data] = memory
        return memory.ctypes.data, memory

    def allocate_pinned(self, size: int) -> np.ndarray:
        return np.empty(size, np.uint8)

    def copy_in(self, address: int, values: np.ndarray, stream: Handle) -> None:
        self.memory[address][: values.nbytes] = values.reshape(-1).view(np.uint8)

    def copy_out(self, values: np.ndarray, address: int, stream: Handle) -> None:
        values.reshape(-1).view(np.uint8)[:] = self.memory[address][: values.nbytes]

    def stream(self) -> Handle:
        return None

    event = stream

    def launch(self, kernel: Kernel, blocks: int, threads: int, packed: bytes, stream: Handle) -> None:
        layout, count = kernel.layout(), len(kernel.inputs)
        operands = tuple(
            np.float32(x) if kind == "number" else CheckedPointer(self.memory[x], kind)
            for kind, x in zip(kernel.inputs + kernel.outputs, layout.unpack_from(packed))
        )
        plan = refill(kernel.plan, (word for (word,) in struct.iter_unpack("i", packed[layout.size :])))
        with self.lock:
            cuda.jit(kernel.function)[blocks, threads](operands[:count], operands[count:], plan)

    def graph(self, calls: Sequence[Call]) -> Handle:
        return list(calls)

    def launch_graph(self, graph: Handle, stream: Handle) -> None:
        for kernel, blocks, threads, packed in graph:
            self.launch(kernel, blocks, threads, packed, stream)
