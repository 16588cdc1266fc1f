"""The default back end: Numba kernels in float32, on vector registers and all cores."""

import numpy as np

from ..interface import Array, Shape
from ..layout import StridedBackend
from . import convolution, pointwise, pooling, reducing, suppression
from .instructions import HAS_BFLOAT16
from .memory import allocate, view


class Cpu(StridedBackend):
    name = "cpu"
    float_types = ("float32",)
    has_bfloat16 = HAS_BFLOAT16

    map = staticmethod(pointwise.map_formula)
    reduce = staticmethod(reducing.reduce_formula)
    move = staticmethod(pointwise.strided_copy)
    conv2d = staticmethod(convolution.conv2d)
    activated_conv2d = staticmethod(convolution.activated_conv2d)
    conv2d_input_grad = staticmethod(convolution.conv2d_input_grad)
    conv2d_weight_grad = staticmethod(convolution.conv2d_weight_grad)
    max_pool2d = staticmethod(pooling.max_pool2d)
    max_pool2d_grad = staticmethod(pooling.max_pool2d_grad)
    suppress = staticmethod(suppression.suppress)

    def empty(self, shape: Shape, dtype: str) -> Array:
        return allocate(self, shape, dtype)

    def upload(self, values: np.ndarray, dtype: str) -> Array:
        x = allocate(self, values.shape, dtype)
        view(x)[...] = values
        return x

    def download(self, x: Array) -> np.ndarray:
        return view(x).copy()

    def gather(self, x: Array, indices: Array) -> Array:
        stored, places = _as_stored(x, indices)
        return self.upload(stored[places], x.dtype)

    def sort(self, x: Array) -> Array:
        return self.upload(np.sort(view(x)), x.dtype)

    def scatter_add(self, values: Array, indices: Array, shape: Shape) -> Array:
        total = self.full(shape, 0, values.dtype)
        stored, places = _as_stored(total, indices)
        with np.errstate(all="ignore"):
            np.add.at(stored, places, view(values))
        return total


def _as_stored(x: Array, indices: Array) -> tuple[np.ndarray, np.ndarray]:
    """x's memory as one row, and where in it the elements with these row-major indices are."""
    if len(x.shape) != 4:
        return view(x).reshape(-1), view(indices)
    _, channels, height, width = x.shape
    plane, pixel = np.divmod(view(indices), height * width)
    image, channel = np.divmod(plane, channels)
    return view(x).transpose(0, 2, 3, 1).reshape(-1), (image * height * width + pixel) * channels + channel
