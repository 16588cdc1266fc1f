"""Convolution and pooling, one tap of the window at a time.

In the einsums, n is the image, g the group, i and o a group's input and output channels, h and w the output's pixel.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np

from ..interface import Array, Moments, Shape, Window


def pad(x: np.ndarray, window: Window, value: float = 0) -> np.ndarray:
    return np.pad(x, [(0, 0), (0, 0), *((p, p) for p in window.padding)], constant_values=value)


def unpad(padded: np.ndarray, window: Window) -> np.ndarray:
    top, left = window.padding
    return padded[:, :, top : padded.shape[2] - top, left : padded.shape[3] - left]


def taps(padded: np.ndarray, window: Window) -> Iterator[tuple[int, int, np.ndarray]]:
    """Each tap's row and column in the window, with a view of the pixels that it meets: (N, C, out H, out W)."""
    height, width = window._replace(padding=(0, 0)).positions(padded.shape[2:])
    for row, column in product(*map(range, window.size)):
        top, left = row * window.dilation[0], column * window.dilation[1]
        yield row, column, padded[:, :, top :: window.stride[0], left :: window.stride[1]][:, :, :height, :width]


def split(x: np.ndarray, axis: int, groups: int) -> np.ndarray:
    """One axis of channels as two: (groups, channels in a group)."""
    return x.reshape(*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])


def factor(x: Array, rounded: bool) -> np.ndarray:
    """bfloat16 is the upper half of a float32: the same range, with 8 significant bits. A tie goes to the even one."""
    if not rounded:
        return x.storage
    fraction, exponent = np.frexp(x.storage)
    return np.ldexp(np.rint(fraction * 2**8), exponent - 8)


def conv2d(
    x: Array,
    weight: Array,
    bias: Array | None,
    window: Window,
    groups: int,
    moments: bool = False,
    rounded: bool = False,
) -> tuple[Array, Moments | None]:
    filters = split(factor(weight, rounded), 0, groups)
    y = np.zeros((x.shape[0], weight.shape[0], *window.positions(x.shape[2:])), x.dtype)
    for row, column, pixels in taps(pad(factor(x, rounded), window), window):
        term = np.einsum("ngihw,goi->ngohw", split(pixels, 1, groups), filters[..., row, column], optimize=True)
        y += term.reshape(y.shape)
    if bias is not None:
        y += bias.storage[:, None, None]
    result = x.backend.upload(y, x.dtype)
    return result, x.backend.moments(result) if moments and y.size else None


def conv2d_input_grad(
    grad: Array, weight: Array, x_shape: Shape, window: Window, groups: int, rounded: bool = False
) -> Array:
    filters, dy = split(factor(weight, rounded), 0, groups), split(factor(grad, rounded), 1, groups)
    dx = pad(np.zeros(x_shape, grad.dtype), window)
    for row, column, pixels in taps(dx, window):
        pixels += np.einsum("ngohw,goi->ngihw", dy, filters[..., row, column], optimize=True).reshape(pixels.shape)
    return grad.backend.upload(unpad(dx, window), grad.dtype)


def conv2d_weight_grad(grad: Array, x: Array, window: Window, groups: int, rounded: bool = False) -> Array:
    dy = split(factor(grad, rounded), 1, groups)
    dw = np.zeros((grad.shape[1], x.shape[1] // groups, *window.size), x.dtype)
    for row, column, pixels in taps(pad(factor(x, rounded), window), window):
        term = np.einsum("ngohw,ngihw->goi", dy, split(pixels, 1, groups), optimize=True)
        dw[..., row, column] = term.reshape(dw.shape[:2])
    return x.backend.upload(dw, x.dtype)


def max_pool2d(x: Array, window: Window) -> tuple[Array, Array]:
    candidates = np.stack([pixels for _, _, pixels in taps(pad(x.storage, window, -np.inf), window)])
    return x.backend.upload(candidates.max(axis=0), x.dtype), x.backend.upload(candidates.argmax(axis=0), x.dtype)


def max_pool2d_grad(grad: Array, winners: Array, x_shape: Shape, window: Window) -> Array:
    dx = pad(np.zeros(x_shape, grad.dtype), window)
    for tap, (_, _, pixels) in enumerate(taps(dx, window)):
        pixels += np.where(winners.storage == tap, grad.storage, 0)
    return grad.backend.upload(unpad(dx, window), grad.dtype)
