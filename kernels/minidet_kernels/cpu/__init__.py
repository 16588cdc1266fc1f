"""The default back end: Numba kernels in float32, on vector registers and all cores."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..interface import Array, Shape
from ..layout import StridedBackend
from . import convolution, indexing, pointwise, pooling, reducing, suppression
from .instructions import HAS_BFLOAT16
from .memory import allocate, view
from .moments import moments_of
from .threads import caller, team_size

FEW_CORES = 4


class Cpu(StridedBackend):
    name = "cpu"
    float_types = ("float32",)
    has_bfloat16 = HAS_BFLOAT16

    empty = allocate
    map = pointwise.map_formula
    reduce = reducing.reduce_formula
    move = staticmethod(pointwise.strided_copy)
    moments = staticmethod(moments_of)
    gather = staticmethod(indexing.gather)
    scatter_add = staticmethod(indexing.scatter_add)
    conv2d = staticmethod(convolution.conv2d)
    activated_conv2d = staticmethod(convolution.activated_conv2d)
    conv2d_input_grad = staticmethod(convolution.conv2d_input_grad)
    conv2d_weight_grad = staticmethod(convolution.conv2d_weight_grad)
    max_pool2d = staticmethod(pooling.max_pool2d)
    max_pool2d_grad = staticmethod(pooling.max_pool2d_grad)
    suppress = staticmethod(suppression.suppress)

    def upload(self, values: np.ndarray, dtype: str) -> Array:
        x = allocate(self, values.shape, dtype)
        view(x)[...] = values
        return x

    def download(self, x: Array) -> np.ndarray:
        return view(x).copy()

    def sort(self, x: Array) -> Array:
        return self.upload(np.sort(view(x)), x.dtype)

    def callers(self) -> tuple[int, Callable[[], None] | None]:
        """With few cores, each gets a caller: shared, every kernel would wait for the core that a codec has taken."""
        return (team_size(), partial(setattr, caller, "alone", True)) if team_size() <= FEW_CORES else (1, None)
