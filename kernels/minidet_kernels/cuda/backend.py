"""Joins the kernels into a back end. They all run in order, on one stream, while Python goes on ahead."""

import math
import threading
from collections.abc import Sequence
from typing import Literal

import numpy as np

from .. import DeviceError
from ..interface import Array, Formula, Operand, Shape, Step
from ..layout import StridedBackend
from ..pool import ITEM_SIZE, SMALL, Buffer, Pool
from . import convolution, indexing, pointwise, pooling, reducing, sorting, suppression, tensor_cores
from .dialect import SIMULATED
from .driver import Driver
from .launching import TOO_LARGE
from .replay import Recording, Replayed
from .simulator import Simulator
from .transfers import Transfers

MAX_ELEMENTS = 2**31 - 2**24  # kernels count in 32 bits, and may count a little past the end


class ThreadState(threading.local):
    recording: Recording | None = None


class Cuda(StridedBackend):
    name = "cuda"
    float_types = ("float32",)

    move = staticmethod(pointwise.strided_copy)
    gather = staticmethod(indexing.gather)
    scatter_add = staticmethod(indexing.scatter_add)
    sort = staticmethod(sorting.sort)
    conv2d = staticmethod(convolution.conv2d)
    conv2d_input_grad = staticmethod(convolution.conv2d_input_grad)
    conv2d_weight_grad = staticmethod(convolution.conv2d_weight_grad)
    max_pool2d = staticmethod(pooling.max_pool2d)
    max_pool2d_grad = staticmethod(pooling.max_pool2d_grad)
    suppress = staticmethod(suppression.suppress)

    def __init__(self) -> None:
        self.driver = Simulator() if SIMULATED else Driver()
        self.has_bfloat16 = self.driver.capability >= tensor_cores.CAPABILITY
        self.stream, self.thread = self.driver.stream(), ThreadState()
        self.pool, self.transfers = self.new_pool(), Transfers(self)

    def new_pool(self, spare: Pool | None = None) -> Pool:
        """In the simulator each buffer is a block, so that its indices can be checked."""
        return Pool(self.driver.allocate, 0.125, math.inf if SIMULATED else SMALL, spare)

    def empty(self, shape: Shape, dtype: str) -> Array:
        if (size := math.prod(shape)) > MAX_ELEMENTS:
            raise DeviceError(TOO_LARGE)
        return Array(self, shape, dtype, Buffer((self.thread.recording or self).pool, size * ITEM_SIZE[dtype]))

    def upload(self, values: np.ndarray, dtype: str) -> Array:
        return self.transfers.upload(values, dtype)

    def upload_together(self, values: Sequence[np.ndarray], dtypes: Sequence[str]) -> list[Array]:
        return self.transfers.upload_together(values, dtypes)

    def download(self, x: Array) -> np.ndarray:
        return self.transfers.download(x)

    def replayed(self, step: Step) -> Step:
        return Replayed(self, step)

    def synchronize(self) -> None:
        self.driver.finish(self.stream)

    def map(self, formula: Formula, *operands: Operand, out: Sequence[Array] = ()) -> Sequence[Array]:
        return pointwise.map_formula(self, formula, operands, out)

    def reduce(
        self, kind: Literal["sum", "max"], formula: Formula, *operands: Operand, axes: Shape, keepdims: bool = False
    ) -> Sequence[Array]:
        return reducing.reduce_formula(self, kind, formula, operands, axes, keepdims)
