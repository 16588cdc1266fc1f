"""Gather and scatter, by row-major indices into channels-last memory."""

import math

from ..interface import Array, Shape
from .compiling import Floats, Integers, helper
from .loops import TASK_ELEMENTS
from .memory import allocate
from .threads import Kernel


@helper
def stored_at(index: int, channels: int, pixels: int) -> int:
    plane, pixel = divmod(index, pixels)
    image, channel = divmod(plane, channels)
    return (image * pixels + pixel) * channels + channel


@Kernel
def take(task: int, _: int, x: Floats, indices: Integers, y: Floats, count: int, channels: int, pixels: int) -> None:
    for i in range(task * TASK_ELEMENTS, min(count, (task + 1) * TASK_ELEMENTS)):
        y[i] = x[stored_at(indices[i], channels, pixels)]


@Kernel
def add_at(_: int, __: int, y: Floats, indices: Integers, x: Floats, count: int, channels: int, pixels: int) -> None:
    """One task, since indices may repeat."""
    for i in range(count):
        x[stored_at(indices[i], channels, pixels)] += y[i]


def _layout(shape: Shape) -> tuple[int, int]:
    """Channels and pixels. Any other rank is row-major, as if it had one of each."""
    return (shape[1], shape[2] * shape[3]) if len(shape) == 4 else (1, 1)


def gather(x: Array, indices: Array) -> Array:
    y, count = allocate(x.backend, indices.shape), math.prod(indices.shape)
    addresses = x.storage.address, indices.storage.address, y.storage.address
    take.launch(-(-count // TASK_ELEMENTS), *addresses, count, *_layout(x.shape))
    return y


def scatter_add(values: Array, indices: Array, shape: Shape) -> Array:
    total = values.backend.full(shape, 0, values.dtype)
    addresses = values.storage.address, indices.storage.address, total.storage.address
    add_at.launch(1, *addresses, math.prod(indices.shape), *_layout(shape))
    return total
