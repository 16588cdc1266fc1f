"""Convolution and its input gradient, as one matrix product: (pixels × taps · channels) times (… × output channels).

A tile's rows are pixels and its columns a panel of output channels. The input gradient is the same product with the
weights transposed, done once for each phase of the stride, so that it never multiplies by inserted zeros. A depthwise
convolution shares all of this, but in it each column reads its own input channel. In bfloat16, a task first
copies the pixels that it will read, with the two halves of their channels in `pairs`.
"""

from functools import cache
from itertools import accumulate as running_totals
from typing import NamedTuple

from ..interface import Array, Moments, Shape, Window
from ..pool import Buffer
from .compiling import Floats, Integers, helper
from .instructions import LANES
from .memory import allocate, borrow
from .moments import block_moments, merge_moments
from .packing import pack_weights, prepared
from .pairs import copy_pairs, pair_halves
from .products import TILE_ROWS, tile_width
from .taps import Table, Tap, locate, window_taps, zero_pixel
from .threads import Kernel, call
from .vectors import (
    accumulate,
    accumulate_lanes,
    add_to_rows,
    as_floats,
    as_integers,
    listed,
    prefetch,
    store_tile,
    unpack,
    zero_tile,
)

PACKED_BYTES = 256 << 10  # the weights that one task uses stay in the L2 cache
TASK_WORK = 1 << 22  # multiplications
DEPTHWISE_BYTES = 128 << 10  # of a block's results, so that they stay in the L2 cache
MAX_BLOCK = 480  # pixels


def is_depthwise(x_shape: Shape, y_shape: Shape, groups: int) -> bool:
    return x_shape[1] == y_shape[1] == groups > 1


@cache
def multiply_kernel(vectors: int, depthwise: bool, paired: bool) -> Kernel:
    rows, width = TILE_ROWS[vectors], vectors * LANES

    @helper
    def fetch_pixels(found: Integers, at: int, channel: int, end: int) -> None:
        while channel < end:
            for r in range(rows):
                prefetch(found[at + r] + 4 * channel)
            channel += 16

    def multiply(
        task: int, scratch: int, x: int, packed: Floats, bias: int, y: int, moments: int, zero: int, spare: int,
        sizes: Integers, phases: Integers, taps: Integers, activation: int,
    ) -> None:  # fmt: skip
        pixels, block, blocks, panels, panels_a_task, groups, inputs, outputs, phase_count = unpack(sizes, 0, 9)
        rest, index = divmod(task, blocks)
        first_panel, group = rest // groups * panels_a_task, rest % groups
        first, all_taps, channels = index * block, phases[phase_count], groups * outputs
        found, count = as_integers(scratch), min(block, pixels - first)
        for phase in range(phase_count):
            # `found` gets a row of addresses for each tap, then one for the targets. Surplus rows go to `spare`.
            first_tap, tap_count = phases[phase], phases[phase + 1] - phases[phase]
            targets = tap_count * block
            for row in range(tap_count + 1):
                tap, array, outside = first_tap + row, x + 4 * group * inputs * (1 + paired), zero
                if row == tap_count:
                    tap, array, outside = all_taps + phase, y + 4 * group * outputs, scratch + spare
                locate(found, row * block, taps, tap, first, count, array, outside)
                for i in range(count, block):
                    found[row * block + i] = outside
            if paired:  # `inputs` counts pairs
                for i in range(targets):
                    copy = scratch + 8 * (targets + block) + 4 * i * inputs
                    copy_pairs(copy, found[i], found[i] + 4 * inputs, inputs)
                    found[i] = copy

            # A depthwise convolution waits for memory, so it reads all of a tile's channels in order.
            last_panel, strip = min(first_panel + panels_a_task, panels), rows if depthwise else max(count, 1)
            for start in range(0, count, strip):
                for panel in range(first_panel, last_panel):
                    left, columns = panel * width, min(width, outputs - panel * width)
                    for pixel in range(start, min(start + strip, count), rows):
                        ahead = targets - block + pixel + 2 * rows  # only the last tap meets pixels that are new
                        if not paired and tap_count and pixel + 3 * rows <= count:
                            if depthwise:
                                fetch_pixels(found, ahead, left, left + 1)
                                fetch_pixels(found, ahead + block, left, left + 1)  # and the targets
                            elif panel == first_panel:
                                fetch_pixels(found, ahead, 0, inputs)
                        tile = zero_tile(rows, vectors)
                        for tap in range(tap_count):
                            sources = listed(found, tap * block + pixel, 1, rows)
                            weights = ((group * panels + panel) * all_taps + first_tap + tap) * inputs * width
                            if depthwise:
                                tile = accumulate_lanes(tile, sources, left, packed, weights)
                            else:
                                for k in range(inputs):
                                    tile = accumulate(tile, sources, k, packed, weights + k * width, paired)
                        if bias:  # last, or every small term would be rounded to the bias's precision
                            tile = add_to_rows(tile, as_floats(bias), group * outputs + left)
                        store_tile(tile, listed(found, targets + pixel, 1, rows), left, columns)
            left = first_panel * width
            columns = min(last_panel * width, outputs) - left
            if moments:
                result = moments + 4 * (2 * index * channels + group * outputs + left)
                block_moments(found[targets] + 4 * left, count, columns, channels, result)
            if activation:
                call(activation, (scratch + 8 * targets, count, left, columns))

    return Kernel(multiply, (vectors, depthwise, paired))


class Phase(NamedTuple):
    """Output pixels that share a set of taps."""

    target: Tap
    sources: dict[int, Tap]  # by the tap's place in the weights


class Product:
    """The plan for one geometry. `steps` are the weights' between groups, inputs, outputs and taps."""

    def __init__(self, phases: list[Phase], x_shape: Shape, groups: int, steps: Shape, paired: bool) -> None:
        target = phases[0].target
        self.shape, self.pixels = target.shape, x_shape[0] * target.grid[0] * target.grid[1]
        inputs, outputs = x_shape[1] // groups, target.shape[1] // groups
        order = [place for phase in phases for place in phase.sources]
        depthwise = is_depthwise(x_shape, target.shape, groups)
        if depthwise:  # one group, whose outputs each have a filter of one channel
            groups, outputs, steps = 1, groups, (0, 0, steps[0], 1)
        vectors = 1 + (min(outputs, 16) > LANES) if depthwise else tile_width(outputs)
        rows, width = TILE_ROWS[vectors], vectors * LANES
        panels, panel_size = -(-outputs // width), max(1, len(order)) * inputs * width
        panels_a_task = max(1, min(panels, PACKED_BYTES // ((2 if paired else 4) * panel_size)))
        wanted = min(MAX_BLOCK, TASK_WORK // (panel_size * panels_a_task), self.pixels // 8)
        if depthwise:
            wanted = min(wanted, DEPTHWISE_BYTES // (4 * outputs))
        self.block = max(wanted // rows, 4) * rows
        self.blocks = -(-self.pixels // self.block)

        self.kernel = multiply_kernel(vectors, depthwise, paired)
        self.tasks = groups * -(-panels // panels_a_task) * self.blocks
        self.panels, self.packed_bytes = groups * panels, 4 * groups * panels * panel_size
        reads = self.block * max(len(phase.sources) for phase in phases)
        self.spare = 8 * (reads + self.block) + paired * (2 * reads * inputs + 4 * LANES)
        self.scratch = self.spare + 4 * outputs
        depth = inputs // 2 if paired else inputs
        self.halves = (self.panels * len(order), depth * width) if paired else None  # of the packed weights
        self.zero = zero_pixel(max(x_shape[1], target.shape[1]))
        self.layout = Table([(panels, width, inputs, outputs, len(order), *steps), order])
        self.form = self.layout.words.tobytes(), paired
        self.sizes = Table(
            [(self.pixels, self.block, self.blocks, panels, panels_a_task, groups, depth, outputs, len(phases))]
        )
        self.phases = Table([running_totals((len(phase.sources) for phase in phases), initial=0)])
        taps = [tap for phase in phases for tap in phase.sources.values()] + [phase.target for phase in phases]
        self.taps = Table(tap.words() for tap in taps)

    def pack(self, weight: Array) -> Buffer:
        packed = borrow(self.packed_bytes)
        pack_weights.launch(self.panels, packed.address, weight.storage.address, self.layout.address)
        if not self.halves:
            return packed
        (count, half), pairs = self.halves, borrow(self.packed_bytes // 2)
        pair_halves.launch(count, pairs.address, packed.address, half)
        return pairs

    def __call__(
        self, x: Array, weight: Array, bias: Array | None = None, activation: int = 0, moments: Buffer | None = None
    ) -> Array:
        y, packed = allocate(x.backend, self.shape), prepared(weight, self.form, self.pack)
        arrays = x.storage.address, packed.address, bias.storage.address if bias else 0, y.storage.address
        extras = moments.address if moments else 0, self.zero, self.spare
        tables = self.sizes.address, self.phases.address, self.taps.address
        self.kernel.launch(self.tasks, *arrays, *extras, *tables, activation, scratch=self.scratch)
        return y

    def with_moments(self, x: Array, weight: Array, bias: Array | None) -> tuple[Array, Moments]:
        by_block = borrow(4 * 2 * self.blocks * self.shape[1])
        y = self(x, weight, bias, moments=by_block)
        return y, merge_moments(y, by_block, self.block)


def plan_forward(x_shape: Shape, weight_shape: Shape, window: Window, groups: int, paired: bool) -> Product:
    channels, inputs, height, width = weight_shape
    grid, filter_size = window.positions(x_shape[2:]), height * width * inputs
    phase = Phase(Tap(grid, (x_shape[0], channels, *grid)), dict(enumerate(window_taps(x_shape, window))))
    return Product([phase], x_shape, groups, (channels // groups * filter_size, 1, filter_size, inputs), paired)


def plan_input_grad(x_shape: Shape, weight_shape: Shape, window: Window, groups: int, paired: bool) -> Product:
    """Input pixel p · stride + phase was read by output pixel p + (phase − offset) / stride, where that is whole."""
    channels, inputs, height, width = weight_shape
    grad_shape, filter_size = (x_shape[0], channels, *window.positions(x_shape[2:])), height * width * inputs
    down, across = window.stride
    grid = -(-x_shape[2] // down), -(-x_shape[3] // across)
    phases = {(y, x): Phase(Tap(grid, x_shape, window.stride, (y, x)), {}) for y in range(down) for x in range(across)}
    for place, (*_, (top, left)) in enumerate(window_taps(x_shape, window)):
        phases[top % down, left % across].sources[place] = Tap(
            grid, grad_shape, offset=(-(top // down), -(left // across))
        )
    return Product(
        list(phases.values()), grad_shape, groups, (channels // groups * filter_size, filter_size, 1, inputs), paired
    )
