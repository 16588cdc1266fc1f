"""Where each tap of a sliding window reads, so that no padded or unfolded copy of an image is ever made.

A kernel walks a grid of positions, image by image and row by row. A tap takes position (y, x) to the pixel
(y · step + top, x · step + left) of some array, and `locate` lists those pixels' addresses.
"""

from collections.abc import Iterable
from itertools import product
from typing import NamedTuple

import numpy as np

from ..interface import Pair, Shape, Window
from .compiling import Integers, helper
from .vectors import RUN, opaque, store_run, unpack

TAP_WORDS = 9


class Tap(NamedTuple):
    grid: Pair
    shape: Shape  # the array's (N, C, H, W)
    step: Pair = (1, 1)
    offset: Pair = (0, 0)

    def words(self) -> tuple[int, ...]:
        _, channels, height, width = self.shape
        if self[2:] == ((1, 1), (0, 0)) and self.grid == (height, width):  # pixel for pixel: one long row is quicker
            return 1, 1 << 60, 1, 1 << 60, 4 * channels, 1, 1, 0, 0
        return *self.grid, height, width, 4 * channels, *self.step, *self.offset


def window_taps(shape: Shape, window: Window) -> list[Tap]:
    """The window's taps over an input of this shape, row by row."""
    offsets = [range(-p, size * d - p, d) for size, p, d in zip(window.size, window.padding, window.dilation)]
    return [Tap(window.positions(shape[2:]), shape, window.stride, (y, x)) for y, x in product(*offsets)]


class Table:
    """Integers that kernels can read."""

    def __init__(self, rows: Iterable[Iterable[int]]) -> None:
        self.words = np.array([word for row in rows for word in row], np.int64)
        self.address = self.words.ctypes.data


_zeros: dict[int, Table] = {}  # not functools.cache, which would free a table that a racing thread has the address of


def zero_pixel(channels: int) -> int:
    """The address of what a tap reads off the image."""
    size = 1 << (channels + 64).bit_length()
    return (_zeros.get(size) or _zeros.setdefault(size, Table([[0] * size]))).address


@helper
def count_up(found: Integers, at: int, count: int, start: int, step: int) -> None:
    """found[at + i] = start + i · step"""
    i = 0
    while count >= RUN and i < count:
        i = min(i, count - RUN)  # the last run overlaps the one before
        store_run(found, at + i, start + i * step, step)
        i += RUN
    while i < count:
        found[at + i], i = start + i * step, opaque(i + 1)


@helper
def locate(
    found: Integers, at: int, taps: Integers, tap: int, first: int, count: int, array: int, outside: int
) -> None:
    """found[at + i] = the address of the tap's pixel for position first + i, or `outside` if it is off the image."""
    grid_height, grid_width, height, width, pixel_bytes, down, across, top, left = unpack(
        taps, tap * TAP_WORDS, TAP_WORDS
    )
    line, x = divmod(first, grid_width)
    image, y = divmod(line, grid_height)
    while count > 0:
        run, row = min(count, grid_width - x), y * down + top
        column, inside = x * across + left, 0 <= row < height
        start = array + ((image * height + row) * width + column) * pixel_bytes
        count_up(found, at, run, start if inside else outside, across * pixel_bytes if inside else 0)
        i, last = 0, run - 1
        while i < run and column + i * across < 0:
            found[at + i], i = outside, i + 1
        while last >= 0 and column + last * across >= width:
            found[at + last], last = outside, last - 1
        at, count, x, y = at + run, count - run, 0, y + 1
        if y == grid_height:
            image, y = image + 1, 0
