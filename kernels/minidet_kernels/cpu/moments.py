"""Each channel's mean and variance, gathered a block of pixels at a time while the block is still in cache.

Σx² − (Σx)²/n cancels when the mean is large, so each block is measured from a typical pixel of its own, and the blocks
are merged in float64.
"""

from ..interface import Array, Moments
from ..maths import Value, maximum, minimum
from ..pool import Buffer
from .compiling import Doubles, Floats, helper
from .instructions import LANES
from .memory import allocate, borrow
from .threads import Kernel
from .vectors import as_floats, lanewise, load, opaque, spread, store


@lanewise
def median(a: Value, b: Value, c: Value) -> Value:
    return maximum(minimum(a, b), minimum(maximum(a, b), c))


@helper
def block_moments(address: int, pixels: int, columns: int, channels: int, result: int) -> None:
    """The means of some columns, and `channels` further on, their sums of squared deviations."""
    values, out = as_floats(address), as_floats(result)
    quarter = pixels // 4 * channels
    for column in range(0, columns, LANES):
        at = column + quarter
        origin = median(load(values, at), load(values, at + quarter), load(values, at + 2 * quarter))
        total = squares = other_total = other_squares = spread(0)  # two of each, so that additions overlap
        at, end = column, pixels * channels
        while at + channels < end:
            first, second = load(values, at) - origin, load(values, at + channels) - origin
            total, squares = total + first, squares + first * first
            other_total, other_squares = other_total + second, other_squares + second * second
            at = opaque(at + 2 * channels)
        last = load(values, at) - origin if at < end else spread(0)
        total, squares = total + other_total + last, squares + other_squares + last * last
        mean = total * spread(1 / pixels)
        store(origin + mean, out, column, columns - column)
        store(squares - total * mean, out, channels + column, columns - column)


@Kernel
def merge(
    _: int, sums: Doubles, by_block: Floats, mean: Floats, variance: Floats, pixels: int, block: int, channels: int
) -> None:
    for c in range(2 * channels):
        sums[c] = 0
    for first in range(0, pixels, max(block, 1)):
        at, share = 2 * (first // block) * channels, min(block, pixels - first) / pixels
        for c in range(channels):
            offset = float(by_block[at + c]) - by_block[c]
            sums[c] += share * offset
            sums[channels + c] += share * offset * offset + by_block[at + channels + c] * (1 / pixels)
    for c in range(channels):
        mean[c], variance[c] = by_block[c] + sums[c], sums[channels + c] - sums[c] ** 2


@Kernel
def measure_blocks(task: int, _: int, y: int, by_block: int, pixels: int, block: int, channels: int) -> None:
    first = task * block
    block_moments(
        y + 4 * first * channels, min(block, pixels - first), channels, channels, by_block + 8 * task * channels
    )


def moments_of(x: Array) -> Moments:
    """In a pass of its own."""
    (n, channels, height, width), block = x.shape, max(16, 8192 // x.shape[1])
    blocks = -(-n * height * width // block)
    by_block = borrow(8 * blocks * channels)
    measure_blocks.launch(blocks, x.storage.address, by_block.address, n * height * width, block, channels)
    return merge_moments(x, by_block, block)


def merge_moments(y: Array, by_block: Buffer, block: int) -> Moments:
    n, channels, height, width = y.shape
    mean, variance = allocate(y.backend, (channels,)), allocate(y.backend, (channels,))
    addresses = by_block.address, mean.storage.address, variance.storage.address
    merge.launch(1, *addresses, n * height * width, block, channels, scratch=16 * channels)
    return Moments(mean, variance)
