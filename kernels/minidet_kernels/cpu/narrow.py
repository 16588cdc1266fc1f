"""Convolutions with too few channels to fill a vector: one axis of the window moves into the channels.

With few inputs, each pixel is first put beside the ones that the window's row covers, and the window becomes a column.
With few outputs, each row of the window makes channels of its own, which are shifted and added afterwards. The weights
lie as (outputs, rows, columns, inputs), so neither moves a weight.
"""

import math
from itertools import product

from ..interface import Array, Shape, Window
from .compiling import Floats, Integers
from .instructions import LANES
from .memory import allocate
from .products import padded_cost
from .taps import Table, Tap, locate, window_taps, zero_pixel
from .threads import Kernel
from .vectors import as_floats, load, opaque, store, unpack

BLOCK = 128  # pixels that are located at once
TASK_PIXELS = 1024
POINT = 1, 1, 0, 1  # a window's size, stride, padding and dilation along an axis that it does not span
# In the time of a multiplication: to find a tap, for each output; to unfold a run, and to fold a number; and a launch.
TAP_COST, MOVE_COSTS, LAUNCH_COST = 3, (15 * LANES, 10 * LANES), 1e6


@Kernel
def spread_taps(
    task: int, found: Integers, wide: Floats, narrow: int, zero: int, sizes: Integers, taps: Integers, back: int
) -> None:
    """wide[pixel, run, tap, i] = narrow[the tap's pixel, run, i]; or, going `back`, the latter gains the former."""
    pixels, span, channels, run, tap_count = unpack(sizes, 0, 5)
    end, width = min(pixels, (task + 1) * span), tap_count * channels
    for first in range(task * span, end, BLOCK):
        count = min(BLOCK, end - first)
        for tap in range(tap_count):
            locate(found, 0, taps, tap, first, count, narrow, zero)
            for c in range(0, channels, 1 if back else max(run, 1)):
                at, i = first * width + (c // run * tap_count + tap) * run + c % run, 0
                while back and i < count:  # not in vectors: one that overlaps the last store would wait for it
                    if found[i] != zero:
                        as_floats(found[i])[c] += wide[at + i * width]
                    i = opaque(i + 1)
                while i < count:
                    store(load(as_floats(found[i]), c), wide, at + i * width, run)
                    i = opaque(i + 1)


class Unfolding:
    """A linear map from an image to one with `taps` times its channels, and that map's transpose."""

    def __init__(self, taps: list[Tap], run: int, apart: int) -> None:
        """`run` channels, at most a vector, stay together. Stretches of `apart` wide pixels share no narrow one."""
        self.narrow, (height, width), self.run = taps[0].shape, taps[0].grid, run
        images, channels = self.narrow[:2]
        self.wide, span = (images, len(taps) * channels, height, width), -(-TASK_PIXELS // apart) * apart
        self.tasks = -(-images * height * width // span)
        self.sizes = Table([(images * height * width, span, channels, run, len(taps))])
        self.taps = Table(tap.words() for tap in taps)

    def _launch(self, wide: Array, narrow: Array, back: bool) -> None:
        arrays = wide.storage.address, narrow.storage.address, zero_pixel(self.narrow[1])
        spread_taps.launch(self.tasks, *arrays, self.sizes.address, self.taps.address, back, scratch=8 * BLOCK)

    def unfold(self, x: Array) -> Array:
        self._launch(wide := allocate(x.backend, self.wide), x, back=False)
        return wide

    def fold(self, wide: Array) -> Array:
        self._launch(wide, x := wide.backend.full(self.narrow, 0, wide.dtype), back=True)
        return x


class Narrow:
    """y = fold(conv(unfold(x))), where `conv` has the shapes and the window of `inner`. Either end may be left out."""

    def __init__(
        self, x_shape: Shape, weight_shape: Shape, window: Window, few_inputs: bool, few_outputs: bool
    ) -> None:
        (outputs, inputs, rows, columns), grid = weight_shape, window.positions(x_shape[2:])
        down, across = zip(*window)
        self.inputs: Unfolding | None = None
        self.outputs: Unfolding | None = None
        if few_inputs:
            self.inputs = Unfolding(window_taps(x_shape, Window(*zip(POINT, across))), inputs, apart=grid[1])
            x_shape, inputs, columns, across = self.inputs.wide, inputs * columns, 1, POINT
        if few_outputs:
            wide, (_, _, padding, dilation) = (x_shape[2], grid[1]), down
            taps = [Tap(wide, (x_shape[0], outputs, *grid), offset=(padding - r * dilation, 0)) for r in range(rows)]
            self.outputs = Unfolding(taps, 1, apart=math.prod(wide))
            outputs, rows, down = outputs * rows, 1, POINT
        self.inner = x_shape, (outputs, inputs, rows, columns), Window(*zip(down, across))

    def cost(self, groups: int, backward: bool) -> float:
        """Of the convolution or, going `backward`, of its input gradient."""
        x_shape, (outputs, inputs, *size), window = self.inner
        depth, columns = (inputs, outputs // groups)[:: -1 if backward else 1]
        steps = x_shape[0] * math.prod(window.positions(x_shape[2:])) * math.prod(size) * groups
        ends = (self.inputs, self.outputs)[:: -1 if backward else 1]
        moves = [
            MOVE_COSTS[folds] * math.prod(end.wide) / (1 if folds else end.run) for folds, end in enumerate(ends) if end
        ]
        return steps * (depth + TAP_COST) * padded_cost(columns) + sum(moves) + LAUNCH_COST * len(moves)


def best_narrow(
    x_shape: Shape, weight_shape: Shape, window: Window, groups: int, backward: bool, gain: float
) -> Narrow | None:
    """None unless one is `gain` times as quick as the direct method."""
    outputs, inputs, rows, columns = weight_shape
    few_inputs = inputs <= LANES and columns > 1
    few_outputs = outputs // groups < 1.5 * LANES and rows > 1 and window.stride[0] == 1
    ways = product(sorted({False, few_inputs}), sorted({False, few_outputs}))
    direct, *others = (Narrow(x_shape, weight_shape, window, *way) for way in ways)
    quicker = [each for each in others if gain * each.cost(groups, backward) < direct.cost(groups, backward)]
    return min(quicker, key=lambda each: each.cost(groups, backward), default=None)
