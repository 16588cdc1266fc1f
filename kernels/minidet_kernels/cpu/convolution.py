"""Chooses how each pass of a convolution is computed. The choice depends on the shapes alone."""

import operator
from collections.abc import Callable
from functools import lru_cache, partial

from ..interface import Array, Constant, Formula, Moments, PerChannel, Shape, Window, identity
from . import direct, pairs, winograd
from .depthwise_grad import depthwise_weight_grad
from .epilogue import activation_address
from .narrow import Narrow, Unfolding, best_narrow
from .weight_grad import Correlation


def _output_shape(x_shape: Shape, channels: int, window: Window) -> Shape:
    return x_shape[0], channels, *window.positions(x_shape[2:])


def _paired(x_shape: Shape, y_shape: Shape, groups: int, rounded: bool) -> bool:
    return rounded and pairs.pays(x_shape[1] // groups, y_shape[1] // groups)


@lru_cache(maxsize=2048)
def _plan_forward(
    x_shape: Shape, weight_shape: Shape, window: Window, groups: int, rounded: bool, constant: bool
) -> direct.Product | winograd.Convolution:
    y_shape = _output_shape(x_shape, weight_shape[0], window)
    paired = _paired(x_shape, y_shape, groups, rounded)
    if scheme := winograd.best_scheme(x_shape, y_shape, window, groups, paired, constant):
        return winograd.Convolution(x_shape, y_shape, window, scheme, backward=False)
    return direct.plan_forward(x_shape, weight_shape, window, groups, paired)


@lru_cache(maxsize=2048)
def _plan_input_grad(
    x_shape: Shape, weight_shape: Shape, window: Window, groups: int, rounded: bool
) -> Callable[..., Array]:
    y_shape = _output_shape(x_shape, weight_shape[0], window)
    paired = _paired(x_shape, y_shape, groups, rounded)
    if scheme := winograd.best_scheme(x_shape, y_shape, window, groups, paired):
        return winograd.Convolution(y_shape, x_shape, window, scheme, backward=True)
    return direct.plan_input_grad(x_shape, weight_shape, window, groups, paired)


@lru_cache(maxsize=2048)
def _plan_weight_grad(
    x_shape: Shape, y_shape: Shape, window: Window, groups: int, rounded: bool
) -> Callable[..., Array]:
    if direct.is_depthwise(x_shape, y_shape, groups):
        return partial(depthwise_weight_grad, window=window)
    paired = _paired(x_shape, y_shape, groups, rounded)
    if scheme := winograd.best_scheme(x_shape, y_shape, window, groups, paired):
        return winograd.WeightGradient(x_shape, y_shape, window, scheme)
    return Correlation(x_shape, y_shape, window, groups, paired)


@lru_cache(maxsize=4096)
def _narrowed(x_shape: Shape, weight_shape: Shape, window: Window, groups: int, backward: bool) -> Narrow | None:
    y_shape = _output_shape(x_shape, weight_shape[0], window)
    if direct.is_depthwise(x_shape, y_shape, groups) or pairs.pays(weight_shape[1], weight_shape[0] // groups):
        return None
    gain = 1.8 if winograd.best_scheme(x_shape, y_shape, window, groups, False) else 1.1
    return best_narrow(x_shape, weight_shape, window, groups, backward, gain)


def activated_conv2d(
    activation: Formula, x: Array, weight: Array, bias: Array | None, window: Window, groups: int, rounded: bool = False
) -> Array:
    constant = isinstance(weight, Constant)
    if not (narrow := _narrowed(x.shape, weight.shape, window, groups, False)):
        plan = _plan_forward(x.shape, weight.shape, window, groups, rounded, constant)
        return plan(x, weight, bias, activation_address(activation))
    plan, x = _plan_forward(*narrow.inner, groups, False, constant), _unfolded(narrow.inputs, x)
    if not narrow.outputs:
        return plan(x, weight, bias, activation_address(activation))
    y = narrow.outputs.fold(plan(x, weight))
    if bias:
        y.backend.map(operator.add, y, PerChannel(bias), out=[y])
    return y if activation is identity else y.backend.map(activation, y, out=[y])[0]


def _unfolded(unfolding: Unfolding | None, x: Array) -> Array:
    return unfolding.unfold(x) if unfolding else x


def conv2d(
    x: Array,
    weight: Array,
    bias: Array | None,
    window: Window,
    groups: int,
    moments: bool = False,
    rounded: bool = False,
) -> tuple[Array, Moments | None]:
    if moments and x.shape[0] and not _narrowed(x.shape, weight.shape, window, groups, False):
        plan = _plan_forward(x.shape, weight.shape, window, groups, rounded, isinstance(weight, Constant))
        return plan.with_moments(x, weight, bias)
    return activated_conv2d(identity, x, weight, bias, window, groups, rounded), None


def conv2d_input_grad(
    grad: Array, weight: Array, x_shape: Shape, window: Window, groups: int, rounded: bool = False
) -> Array:
    if not (narrow := _narrowed(x_shape, weight.shape, window, groups, True)):
        return _plan_input_grad(x_shape, weight.shape, window, groups, rounded)(grad, weight)
    dx = _plan_input_grad(*narrow.inner, groups, False)(_unfolded(narrow.outputs, grad), weight)
    return narrow.inputs.fold(dx) if narrow.inputs else dx


def conv2d_weight_grad(grad: Array, x: Array, window: Window, groups: int, rounded: bool = False) -> Array:
    shape = grad.shape[1], x.shape[1] // groups, *window.size
    if not (narrow := _narrowed(x.shape, shape, window, groups, False)):
        return _plan_weight_grad(x.shape, grad.shape, window, groups, rounded)(grad, x)
    grad, x = _unfolded(narrow.outputs, grad), _unfolded(narrow.inputs, x)
    dweight = _plan_weight_grad(x.shape, grad.shape, narrow.inner[2], groups, False)(grad, x)
    return Array(x.backend, shape, x.dtype, dweight.storage)
