"""Convolution, joined with a part of what follows it. Each equals its parts, with fewer passes over the result."""

import math

from minidet_kernels.interface import Array, Moments, Window

from ..autograd import mode
from ..tensor import Tensor, apply
from .convolution import Conv2d, Sides, conv_window
from .elementwise import Pointwise


def conv2d_with_moments(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sides = 1,
    padding: Sides = 0,
    dilation: Sides = 1,
    groups: int = 1,
) -> tuple[Tensor, Moments | None]:
    """`conv2d`, and its result's moments. Giving them to `batch_norm` saves it two passes over the result."""
    op = Conv2d(conv_window(x, weight, bias, stride, padding, dilation, groups), int(groups), wants_moments=True)
    return apply(op, x, weight, bias), op.moments


class ActivatedConv2d(Conv2d):
    """activation(conv2d(…)) in one array. It is for detection alone: what a derivative would need is never stored."""

    def __init__(self, window: Window, groups: int, activation: Pointwise) -> None:
        super().__init__(window, groups)
        self.activation = activation

    def forward(self, x: Array, weight: Array, bias: Array | None) -> Array:
        y = self.kernels.activated_conv2d(
            self.activation.formula, x, weight, bias, self.window, self.groups, self.rounded
        )
        self.products = math.prod(y.shape) * math.prod(weight.shape[1:])
        return y


def activated_conv2d(
    activation: Pointwise,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sides = 1,
    padding: Sides = 0,
    dilation: Sides = 1,
    groups: int = 1,
) -> Tensor:
    """activation(conv2d(…)), as one op where no gradient is wanted."""
    window = conv_window(x, weight, bias, stride, padding, dilation, groups)
    if mode.recording and any(each is not None and each.requires_grad for each in (x, weight, bias)):
        return activation(apply(Conv2d(window, int(groups)), x, weight, bias))
    return apply(ActivatedConv2d(window, int(groups), activation), x, weight, bias)
