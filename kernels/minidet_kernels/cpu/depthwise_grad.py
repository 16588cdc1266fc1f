"""A depthwise convolution's weight gradient. A tile's rows are taps, and its columns a vector of channels."""

from functools import lru_cache

import numpy as np

from ..interface import Array, Shape, Window
from .compiling import Floats, Integers
from .instructions import LANES
from .memory import allocate, view
from .taps import Table, locate, window_taps, zero_pixel
from .threads import Kernel
from .vectors import accumulate_lanes, listed, load_tile, prefetch, spaced, store_tile, unpack

ROWS = 9
CHUNK = 128  # the most pixels that are located at once
CHUNK_BYTES = 16 << 10  # every vector of channels passes over them, so they should stay in the L1 cache
PARTS = 32
MIN_PART = 256  # pixels


@Kernel
def correlate_lanes(
    task: int, found: Integers, x: int, grad: Floats, sums: Floats, zero: int, sizes: Integers, taps: Integers
) -> None:
    pixels, part_pixels, chunk, tap_count, channels, padded_taps, padded_channels = unpack(sizes, 0, 7)
    for i in range(tap_count * CHUNK, padded_taps * CHUNK):
        found[i] = zero
    end = min(pixels, (task + 1) * part_pixels)
    for first in range(task * part_pixels, end, max(chunk, 1)):
        count = min(chunk, end - first)
        for tap in range(tap_count):
            locate(found, tap * CHUNK, taps, tap, first, count, x, zero)
        for c in range(0, channels, LANES):
            for tap in range(0, tap_count, ROWS):
                lines = spaced(sums, (task * padded_taps + tap) * padded_channels + c, padded_channels, ROWS)
                tile = load_tile(lines, 1)
                for i in range(count):
                    prefetch(found[(tap_count - 1) * CHUNK + i] + 4 * (chunk * channels + c))
                    sources = listed(found, tap * CHUNK + i, CHUNK, ROWS)
                    tile = accumulate_lanes(tile, sources, c, grad, (first + i) * channels + c)
                store_tile(tile, lines, 0, LANES)


@lru_cache(maxsize=2048)
def _plan(x_shape: Shape, window: Window) -> tuple[Shape, Table, Table]:
    """The shape of the parts' sums, and the kernel's two tables."""
    taps, channels = window_taps(x_shape, window), x_shape[1]
    pixels = x_shape[0] * taps[0].grid[0] * taps[0].grid[1]
    parts, chunk = max(1, min(PARTS, pixels // MIN_PART)), max(16, min(CHUNK, CHUNK_BYTES // (4 * channels)))
    padded = -(-len(taps) // ROWS) * ROWS, -(-channels // LANES) * LANES
    sizes = Table([(pixels, -(-pixels // parts), chunk, len(taps), channels, *padded)])
    return (parts, *padded), sizes, Table(tap.words() for tap in taps)


def depthwise_weight_grad(grad: Array, x: Array, window: Window) -> Array:
    (shape, sizes, taps), channels = _plan(x.shape, window), x.shape[1]
    sums = allocate(x.backend, shape)
    view(sums).fill(0)
    arrays = x.storage.address, grad.storage.address, sums.storage.address, zero_pixel(channels)
    correlate_lanes.launch(shape[0], *arrays, sizes.address, taps.address, scratch=8 * CHUNK * shape[1])
    with np.errstate(all="ignore"):
        total = view(sums)[:, : window.size[0] * window.size[1], :channels].sum(axis=0)
    return x.backend.upload(total.T.reshape(channels, 1, *window.size), x.dtype)
