"""A model for detection alone: batch norm is folded into constant weights, and activations join their convolutions."""

import copy
from typing import TypeVar

from minidet_kernels.interface import Constant

from ..autograd import no_grad
from ..ops import Pointwise
from ..ops.fused import activated_conv2d
from ..tensor import Tensor
from .blocks import ConvBlock
from .layers import BatchNorm2d, Conv2d, Sequential
from .module import Module, replace_layers

M = TypeVar("M", bound=Module)


class ActivatedConv(Module):
    """A convolution and its activation, as one op."""

    def __init__(self, conv: Conv2d, activation: Pointwise) -> None:
        self.conv, self.activation = conv, activation

    def forward(self, x: Tensor) -> Tensor:
        conv = self.conv
        settings = conv.stride, conv.padding, conv.dilation, conv.groups
        return activated_conv2d(self.activation, x, conv.weight, conv.bias, *settings)


def _absorb(conv: Conv2d, norm: BatchNorm2d) -> Conv2d:
    """γ (w ∗ x − μ) / √(σ² + ε) + β is one convolution: its weights are scaled, and the rest is its bias."""
    with no_grad():
        scale = norm.weight / (norm.running_var + norm.eps).sqrt()
        offset = -norm.running_mean if conv.bias is None else conv.bias - norm.running_mean
        weight, bias = conv.weight * scale.reshape(-1, 1, 1, 1), norm.bias + offset * scale
    conv = copy.copy(conv)  # since another layer may share it
    vars(conv).update(weight=weight, bias=bias)  # plain Tensors, and no longer Parameters
    return conv


def _joined(layer: Module) -> Module:
    if type(layer) is ConvBlock:
        return ActivatedConv(_absorb(layer.conv, layer.norm), layer.norm.activation)
    match layer.layers if type(layer) is Sequential else None:
        case [conv, Pointwise() as activation] if type(conv) is Conv2d and not (layer.hooks or conv.hooks):
            return ActivatedConv(conv, activation)
    return layer


def fold(model: M) -> M:
    """Changes the model in place, for good: it can no longer be trained or saved. Move it to its device first."""
    replace_layers(model.eval(), _joined)
    for _, module in model.named_modules():
        if isinstance(module, Conv2d):
            module.weight.data = Constant(module.weight.data)
    for parameter in model.parameters():
        parameter.requires_grad = False
    model.folded = True
    return model
