"""Convolution's weight gradient: (output channels × pixels) times (pixels × taps and input channels).

A task makes a slab of the result from one fixed part of the pixels. It copies a chunk of each operand, unless
that lies well enough already, and multiplies those. A second kernel adds the parts in order. In bfloat16, the copies
hold neighbouring pixels in `pairs`.
"""

import math
from functools import cache

from ..interface import Array, Backend, Shape, Window
from ..pool import Buffer
from .compiling import Floats, Integers, helper
from .instructions import LANES
from .memory import allocate, borrow
from .pairs import copy_pairs
from .products import TILE_ROWS, panel_product, pitch, round_up, tile_width
from .taps import Table, locate, window_taps, zero_pixel
from .threads import Kernel
from .vectors import as_floats, as_integers, copy_floats, load, store, unpack

CHUNK = 128  # pixels. With a slab's sides, that keeps both copies and the slab in the L2 cache
SLAB_ROWS, SLAB_COLUMNS = 264, 256
A_ROOM = pitch(SLAB_ROWS + max(TILE_ROWS.values()) + LANES)  # a slab is rounded up to whole tiles
TASKS, LEAST_TASKS = 32, 4
MIN_PART = 384  # pixels: fewer would spend more on adding the parts than they gain


@cache
def correlate_kernel(vectors: int, paired: bool) -> Kernel:
    multiply_panel, width = panel_product(vectors, paired), vectors * LANES

    @helper
    def copy_pixels(target: int, step: int, pixels: Integers, count: int, length: int, zero: int) -> None:
        for i in range((count + paired) >> paired):
            if paired:
                copy_pairs(
                    target + 4 * i * step, pixels[2 * i], pixels[2 * i + 1] if 2 * i + 1 < count else zero, length
                )
            else:
                copy_floats(target + 4 * i * step, pixels[i], length)

    def correlate(
        task: int, scratch: int, x: int, grad: int, sums: int, zero: int, sizes: Integers, taps: Integers
    ) -> None:
        pixels, part_pixels, groups, inputs, outputs, columns, x_bytes, a_in_place, b_in_place = unpack(sizes, 0, 9)
        down, slab_rows, across, slab_columns, a_pitch, b_pitch, c_pitch = unpack(sizes, 9, 7)
        found, a, b = as_integers(scratch), scratch + 8 * CHUNK, scratch + 8 * CHUNK + 4 * CHUNK * A_ROOM
        owner, slab = divmod(task, down * across)
        part, group = divmod(owner, groups)
        top, left = slab // across * slab_rows, slab % across * slab_columns
        height, right = min(slab_rows, outputs - top), min(left + slab_columns, columns)
        c, grad_bytes = sums + 4 * ((owner * down * slab_rows + top) * c_pitch + left), 4 * groups * outputs
        start, end = part * part_pixels, min(pixels, (part + 1) * part_pixels)
        for first in range(start, max(end, start + 1), CHUNK):
            count, furthest = min(CHUNK, end - first), x
            if a_in_place:
                a = grad + first * grad_bytes + 4 * (group * outputs + top)
            else:
                for i in range(count):
                    found[i] = grad + (first + i) * grad_bytes + 4 * (group * outputs + top)
                copy_pixels(a, a_pitch, found, count, height, zero)
            if b_in_place:
                b = x + first * x_bytes + 4 * (group * inputs + left)
                furthest = x + (first + CHUNK) * x_bytes
            for tap in range(left // inputs, 0 if b_in_place else -(-right // inputs)):
                column = max(left, tap * inputs)
                length, skipped = min(right, (tap + 1) * inputs) - column, 4 * (group * inputs + column - tap * inputs)
                locate(found, 0, taps, tap, first, count, x + skipped, zero)
                copy_pixels(b + 4 * (column - left), b_pitch, found, count, length, zero)
                for i in (count // 2 - 1, count - 1):  # one of the two is likely to be on the image
                    furthest = furthest if i < 0 or found[i] == zero else found[i] + (count - i) * x_bytes

            # The panels take turns to fetch the next chunk of the gradient, and of x.
            panels, depth = -(-(right - left) // width), (count + paired) >> paired
            for panel in range(panels):
                turn, turns = panel // 2, (panels + 1 - panel % 2) // 2
                ahead, size = (grad + (first + CHUNK) * grad_bytes, grad_bytes) if panel % 2 else (furthest, x_bytes)
                size = CHUNK * size // turns
                factors = as_floats(a), 1, a_pitch, as_floats(b + 4 * panel * width), b_pitch
                result = as_floats(c + 4 * panel * width), c_pitch
                multiply_panel(*factors, *result, height, depth, first - start, ahead + turn * size, size)

    return Kernel(correlate, (vectors, paired))


@Kernel
def add_parts(task: int, _: int, sums: Floats, result: Floats, layout: Integers) -> None:
    parts, share, groups, outputs, padded_outputs, columns, c_pitch = unpack(layout, 0, 7)
    for row in range(task * share, min((task + 1) * share, groups * outputs)):
        start = (row // outputs * padded_outputs + row % outputs) * c_pitch
        for column in range(0, columns, LANES):
            total = load(sums, start + column)
            for part in range(1, parts):
                total = total + load(sums, start + column + part * groups * padded_outputs * c_pitch)
            store(total, result, row * columns + column, columns - column)


class Parts:
    """Each part's own sums: for each group, (outputs × columns), with room to spare along both."""

    def __init__(self, shape: Shape, parts: int, groups: int, rows: int, row_pitch: int) -> None:
        columns = math.prod(shape[1:])
        self.shape, self.bytes, self.share = (
            shape,
            4 * parts * groups * rows * row_pitch,
            1 + (1 << 15) // (parts * columns),
        )
        self.layout = Table([(parts, self.share, groups, shape[0] // groups, rows, columns, row_pitch)])

    def added(self, backend: Backend, sums: Buffer) -> Array:
        result = allocate(backend, self.shape)
        add_parts.launch(-(-self.shape[0] // self.share), sums.address, result.storage.address, self.layout.address)
        return result


def _spreads_well(channels: int) -> bool:
    """Whether an array's pixels can stay where they are: close together, and not all in a few sets of the cache."""
    return channels <= 256 and channels % 128 != 0


def _slabs(count: int, most: int, multiple: int) -> tuple[int, int]:
    """How many, and their size."""
    size = round_up(-(-count // -(-count // most)), multiple)
    return -(-count // size), size


class Correlation:
    """The plan for one geometry."""

    def __init__(self, x_shape: Shape, grad_shape: Shape, window: Window, groups: int, paired: bool) -> None:
        taps, pixels = window_taps(x_shape, window), x_shape[0] * grad_shape[2] * grad_shape[3]
        inputs, outputs = x_shape[1] // groups, grad_shape[1] // groups
        columns = len(taps) * inputs
        vectors = tile_width(columns)
        for shrink in (1, 2, 4):  # small slabs copy more, so they are only for when there would be too few tasks
            down, slab_rows = _slabs(outputs, SLAB_ROWS // shrink, TILE_ROWS[vectors])
            across, slab_columns = _slabs(columns, SLAB_COLUMNS // shrink, vectors * LANES)
            parts = max(1, min(-(-TASKS // (groups * down * across)), pixels // MIN_PART))
            if parts * groups * down * across >= LEAST_TASKS:
                break
        parts = -(-pixels // (part_pixels := max(1, -(-pixels // parts)))) or 1
        in_place = _spreads_well(grad_shape[1]), _spreads_well(x_shape[1]) and window == Window((1, 1))
        if paired:
            in_place = False, False
        a_pitch = grad_shape[1] if in_place[0] else pitch(slab_rows + LANES)
        b_pitch = x_shape[1] if in_place[1] else pitch(slab_columns + LANES)
        pitches = a_pitch, b_pitch, pitch(across * slab_columns)
        x_bytes, slabs = 4 * x_shape[1] * math.prod(window.stride), (down, slab_rows, across, slab_columns)

        self.kernel, self.tasks = correlate_kernel(vectors, paired), parts * groups * down * across
        self.parts = Parts((grad_shape[1], inputs, *window.size), parts, groups, down * slab_rows, pitches[2])
        self.scratch, self.zero = CHUNK * (8 + 4 * (A_ROOM + b_pitch)), zero_pixel(max(inputs, outputs))
        self.sizes = Table([(pixels, part_pixels, groups, inputs, outputs, columns, x_bytes), in_place, slabs, pitches])
        self.taps = Table(tap.words() for tap in taps)

    def __call__(self, grad: Array, x: Array) -> Array:
        sums = borrow(self.parts.bytes)
        arrays = x.storage.address, grad.storage.address, sums.address, self.zero
        self.kernel.launch(self.tasks, *arrays, self.sizes.address, self.taps.address, scratch=self.scratch)
        return self.parts.added(x.backend, sums)
