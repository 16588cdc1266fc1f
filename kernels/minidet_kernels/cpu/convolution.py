"""Chooses how each pass of a convolution is computed. The choice depends on the shapes alone."""

from collections.abc import Callable
from functools import lru_cache, partial

from ..interface import Array, Constant, Formula, Moments, Shape, Window
from . import direct, pairs, winograd
from .depthwise_grad import depthwise_weight_grad
from .epilogue import activation_address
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


def conv2d(
    x: Array,
    weight: Array,
    bias: Array | None,
    window: Window,
    groups: int,
    moments: bool = False,
    rounded: bool = False,
) -> tuple[Array, Moments | None]:
    plan = _plan_forward(x.shape, weight.shape, window, groups, rounded, isinstance(weight, Constant))
    return plan.with_moments(x, weight, bias) if moments and x.shape[0] else (plan(x, weight, bias), None)


def activated_conv2d(
    activation: Formula, x: Array, weight: Array, bias: Array | None, window: Window, groups: int, rounded: bool = False
) -> Array:
    plan = _plan_forward(x.shape, weight.shape, window, groups, rounded, isinstance(weight, Constant))
    return plan(x, weight, bias, activation_address(activation))


def conv2d_input_grad(
    grad: Array, weight: Array, x_shape: Shape, window: Window, groups: int, rounded: bool = False
) -> Array:
    return _plan_input_grad(x_shape, weight.shape, window, groups, rounded)(grad, weight)


def conv2d_weight_grad(grad: Array, x: Array, window: Window, groups: int, rounded: bool = False) -> Array:
    return _plan_weight_grad(x.shape, grad.shape, window, groups, rounded)(grad, x)
