"""Ops that move elements without changing them. Each gradient moves the same elements back. All of them copy."""

import math
import operator
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, product
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from minidet_kernels.interface import Array, Region, Shape, Window, whole

from ..autograd import Gradients, Op
from ..device import backend
from ..tensor import Tensor, apply


class Reshape(Op):
    def __init__(self, shape: Shape) -> None:
        self.shape = shape

    def forward(self, x: Array) -> Array:
        self.x_shape = x.shape
        return self.kernels.reshape(x, self.shape)

    def backward(self, grad: Array) -> Gradients:
        return [self.kernels.reshape(grad, self.x_shape)]


def reshape(x: Tensor, shape: int | Sequence[int]) -> Tensor:
    """One side may be −1, for whatever is left."""
    try:
        resolved = np.broadcast_to(0, x.size).reshape(shape).shape  # NumPy's rules, on an array that takes no memory
    except ValueError:
        raise ValueError(f"cannot reshape {x.shape} into {shape}") from None
    return apply(Reshape(resolved), x)


class Permute(Op):
    def __init__(self, axes: Shape) -> None:
        self.axes = axes

    def forward(self, x: Array) -> Array:
        return self.kernels.permute(x, self.axes)

    def backward(self, grad: Array) -> Gradients:
        inverse = tuple(self.axes.index(axis) for axis in range(len(self.axes)))
        return [self.kernels.permute(grad, inverse)]


def permute(x: Tensor, axes: int | Sequence[int]) -> Tensor:
    order = normalize_axis_tuple(axes, x.ndim)
    if len(order) != x.ndim:
        raise ValueError(f"axes {axes} are not an order of the axes of shape {x.shape}")
    return apply(Permute(order), x)


class Move(NamedTuple):
    """output[target] = inputs[which][source]"""

    which: int
    source: Region
    target: Region


class Rearrange(Op):
    """An output that is tiled with parts of the inputs, none of which is used twice."""

    name = ""  # of the function that it serves

    def __init__(self, name: str, shape: Shape, moves: list[Move]) -> None:
        self.name, self.shape, self.moves = name, shape, moves

    def forward(self, *inputs: Array) -> Array:
        self.shapes = [x.shape for x in inputs]
        y = self.kernels.empty(self.shape, inputs[0].dtype)
        for which, source, target in self.moves:
            self.kernels.copy(inputs[which], source, y, target)
        return y

    def backward(self, grad: Array) -> Gradients:
        all_used = sum(map(math.prod, self.shapes)) == math.prod(self.shape)  # an element left out has a gradient of 0
        grads = [
            self.kernels.empty(shape, grad.dtype) if all_used else self.kernels.full(shape, 0, grad.dtype)
            for shape in self.shapes
        ]
        for which, source, target in self.moves:
            self.kernels.copy(grad, target, grads[which], source)
        return grads


def concat(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    if not tensors:
        raise ValueError("concat needs at least one tensor")
    return apply(Rearrange("Concat", *_joined(operator.index(axis), *[x.shape for x in tensors])), *tensors)


@lru_cache(maxsize=4096)
def _joined(axis: int, *shapes: Shape) -> tuple[Shape, list[Move]]:
    first = shapes[0]
    axis = normalize_axis_index(axis, len(first))
    before, after = first[:axis], first[axis + 1 :]
    for shape in shapes:
        if len(shape) != len(first) or (shape[:axis], shape[axis + 1 :]) != (before, after):
            raise ValueError(f"concat: shapes {first} and {shape} differ off axis {axis}")
    edges = list(accumulate((shape[axis] for shape in shapes), initial=0))
    moves = [
        Move(i, whole(shape), (*whole(before), range(edges[i], edges[i + 1]), *whole(after)))
        for i, shape in enumerate(shapes)
    ]
    return (*before, edges[-1], *after), moves


def check_image(name: str, x: Tensor) -> None:
    if len(x.shape) != 4:
        raise ValueError(f"{name} takes (N, C, H, W), not shape {x.shape}")


def _check_factor(factor: int) -> None:
    if not isinstance(factor, int) or factor < 1:
        raise ValueError(f"the factor must be a positive whole number, not {factor!r}")


def _interleaved(shape: Shape, factor: int) -> list[Region]:
    """The factor² grids of every factor-th pixel that make up an image."""
    _check_factor(factor)
    corners = product(range(factor), repeat=2)
    return [(*whole(shape[:2]), range(top, shape[2], factor), range(left, shape[3], factor)) for top, left in corners]


def space_to_depth(x: Tensor, factor: int = 2) -> Tensor:
    """(N, C, H, W) → (N, factor² · C, H / factor, W / factor): each grid of pixels becomes C channels."""
    check_image("space_to_depth", x)
    grids, (n, c, h, w) = _interleaved(x.shape, factor), x.shape
    if h % factor or w % factor:
        raise ValueError(f"space_to_depth: {factor} does not divide the sides of shape {x.shape}")
    sides = h // factor, w // factor
    moves = [Move(0, grid, (range(n), range(i * c, (i + 1) * c), *whole(sides))) for i, grid in enumerate(grids)]
    return apply(Rearrange("SpaceToDepth", (n, len(grids) * c, *sides), moves), x)


class Upsample(Op):
    """Each pixel is copied to a square of pixels, so it gets the sum of their gradients.

    That sum is a convolution of each channel with ones, and the copying is the same convolution's transpose.
    """

    def __init__(self, factor: int) -> None:
        self.window = Window(size=(factor, factor), stride=(factor, factor))

    def forward(self, x: Array) -> Array:
        (n, c, h, w), (factor, _) = x.shape, self.window.size
        self.ones = self.kernels.full((c, 1, factor, factor), 1, x.dtype)
        return self.kernels.conv2d_input_grad(x, self.ones, (n, c, h * factor, w * factor), self.window, groups=c)

    def backward(self, grad: Array) -> Gradients:
        return [self.kernels.conv2d(grad, self.ones, None, self.window, groups=grad.shape[1])[0]]


def upsample(x: Tensor, factor: int = 2) -> Tensor:
    """Nearest neighbour."""
    check_image("upsample", x)
    _check_factor(factor)
    if 0 in x.shape[1:]:
        raise ValueError(f"upsample: shape {x.shape} has no pixels or no channels")
    return apply(Upsample(factor), x)


class Transfer(Op):
    def __init__(self, device: str, dtype: str | None) -> None:
        self.device, self.dtype = device, dtype

    def forward(self, x: Array) -> Array:
        self.x_dtype = x.dtype
        return Tensor(self.kernels.download(x), device=self.device, dtype=self.dtype).data

    def backward(self, grad: Array) -> Gradients:
        return [self.kernels.upload(backend(self.device).download(grad), self.x_dtype)]


def to(x: Tensor, device: str, dtype: str | None = None) -> Tensor:
    return x if (device, dtype or x.dtype) == (x.device, x.dtype) else apply(Transfer(device, dtype), x)
