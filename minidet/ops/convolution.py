"""Convolution, pooling, and the matrix product as a 1×1 convolution."""

import math
import operator
from collections.abc import Sequence
from functools import lru_cache

from minidet_kernels.interface import Array, Pair, Shape, Window, identity

from ..autograd import Gradients, Op, autocast, mode
from ..tensor import Tensor, apply
from .movement import check_image

Sides = int | Sequence[int]  # one number for both, or (along the height, along the width)


class Conv2d(Op):
    """y[n, o, p] = bias[o] + Σᵢ Σₜ weight[o, i, t] · x[n, i, p · stride + t · dilation − padding]

    over the taps t and the channels i of o's group. y is linear in each input, so dL/dx spreads dL/dy back through the
    same weights, dL/dweight correlates dL/dy with x, and dL/dbias sums it.
    """

    def __init__(self, window: Window, groups: int, wants_moments: bool = False) -> None:
        self.window, self.groups = window, groups
        self.wants_moments = wants_moments  # each channel's mean and variance, for a batch norm that follows
        self.rounded = mode.precision == "bfloat16"

    def forward(self, x: Array, weight: Array, bias: Array | None) -> Array:
        self.x_shape = x.shape
        self.save(x if self.needs_grad[1] else None, weight)  # only dL/dweight reads x
        y, self.moments = self.kernels.conv2d(
            x, weight, bias, self.window, self.groups, self.wants_moments, self.rounded
        )
        self.products = math.prod(y.shape) * math.prod(weight.shape[1:])
        return y

    def backward(self, grad: Array) -> Gradients:
        x, weight = self.saved
        for_x, for_weight, for_bias = self.needs_grad
        settings = self.window, self.groups, self.rounded
        dweight = self.kernels.conv2d_weight_grad(grad, x, *settings) if for_weight else None
        dx = self.kernels.conv2d_input_grad(grad, weight, self.x_shape, *settings) if for_x else None
        dbias = self.kernels.reduce("sum", identity, grad, axes=(0, 2, 3))[0] if for_bias else None
        return dx, dweight, dbias

    def flops(self, result: Array) -> int:
        return 2 * self.products if len(result.shape) == 4 else 0  # dL/dbias is only a sum


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sides = 1,
    padding: Sides = 0,
    dilation: Sides = 1,
    groups: int = 1,
) -> Tensor:
    """x is (N, C, H, W), weight (out, C / groups, kH, kW) and bias (out,)."""
    window = conv_window(x, weight, bias, stride, padding, dilation, groups)
    return apply(Conv2d(window, int(groups)), x, weight, bias)


def conv_window(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: Sides, padding: Sides, dilation: Sides, groups: int
) -> Window:
    """How the weight slides over x. Raises unless the shapes and the settings fit each other."""
    check_image("conv2d", x)
    groups, shape = operator.index(groups), weight.shape
    if len(shape) != 4 or 0 in shape or groups < 1 or shape[0] % groups or shape[1] * groups != x.shape[1]:
        raise ValueError(f"conv2d: a weight of shape {shape} does not fit an input of {x.shape} in {groups} group(s)")
    if bias is not None and bias.shape != shape[:1]:
        raise ValueError(f"conv2d: a bias of shape {bias.shape} does not fit a weight of shape {shape}")
    return _window("conv2d", x.shape, shape[2:], pair(stride), pair(padding), pair(dilation))


def pair(sides: Sides) -> Pair:
    height, width = sides if isinstance(sides, (tuple, list)) else (sides, sides)
    return operator.index(height), operator.index(width)


@lru_cache(maxsize=4096)
def _window(name: str, shape: Shape, *settings: Pair) -> Window:
    window = Window(*settings)
    if min(*window.size, *window.stride, *window.dilation) < 1 or min(window.padding) < 0:
        raise ValueError(f"{name}: size, stride and dilation must be positive, and padding not negative, in {window}")
    if min(*window.positions(shape[2:]), *shape[1:]) < 1:
        raise ValueError(f"{name}: an input of shape {shape} is too small for {window}")
    return window


class MaxPool2d(Op):
    """Each window's gradient goes to the pixel that won it: the first, in a tie."""

    def __init__(self, window: Window) -> None:
        self.window = window

    def forward(self, x: Array) -> Array:
        y, winners = self.kernels.max_pool2d(x, self.window)
        self.x_shape = x.shape
        self.save(winners)
        return y

    def backward(self, grad: Array) -> Gradients:
        return [self.kernels.max_pool2d_grad(grad, self.saved[0], self.x_shape, self.window)]


def max_pool2d(x: Tensor, kernel_size: Sides, stride: Sides | None = None, padding: Sides = 0) -> Tensor:
    check_image("max_pool2d", x)
    stride = kernel_size if stride is None else stride
    window = _window("max_pool2d", x.shape, pair(kernel_size), pair(stride), pair(padding))
    if any(2 * padding > size for padding, size in zip(window.padding, window.size)):
        raise ValueError(f"max_pool2d: padding {window.padding} is more than half of the window {window.size}")
    return apply(MaxPool2d(window), x)


def avg_pool2d(x: Tensor, kernel_size: Sides, stride: Sides | None = None, padding: Sides = 0) -> Tensor:
    """A convolution of each channel with equal weights. Padding counts as zeros."""
    check_image("avg_pool2d", x)
    channels, (height, width) = x.shape[1], pair(kernel_size)
    weight = x.new_full((channels, 1, height, width), 1 / max(height * width, 1))
    with autocast("float32"):  # rounded, the weights would not add up to 1
        return conv2d(x, weight, stride=kernel_size if stride is None else stride, padding=padding, groups=channels)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x @ weightᵀ + bias, for x (n, in) and weight (out, in)."""
    if x.ndim != 2 or weight.ndim != 2 or x.shape[1] != weight.shape[1]:
        raise ValueError(f"linear: an input of shape {x.shape} does not fit a weight of shape {weight.shape}")
    return conv2d(x.reshape(*x.shape, 1, 1), weight.reshape(*weight.shape, 1, 1), bias).reshape(len(x), len(weight))


def matmul(a: Tensor, b: Tensor) -> Tensor:
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[0]:
        raise ValueError(f"matmul takes (n, k) and (k, m), not shapes {a.shape} and {b.shape}")
    return linear(a, b.permute(1, 0))
