"""3×3 convolutions by Winograd's method: up to 4 times fewer multiplications, or 1.9 at stride 2. See `polynomials`.

The image is cut into patches, which are transformed, multiplied point by point as matrices of (patches × channels), and
transformed back. That happens a wave of patches at a time, so that the matrices stay in a cache. With few channels a
wave is small and belongs to one task. With many, each of its three stages is a launch that all threads share.
"""

import math
from itertools import accumulate

import numpy as np

from ..interface import Array, Moments, Shape, Window
from ..pool import Buffer
from .compiling import Integers, helper
from .instructions import LANES
from .memory import allocate, borrow
from .moments import moments_of
from .packing import pack_weights, prepared
from .patches import HALF_BYTES, Side, Transform, run_transform
from .polynomials import SCHEMES, Scheme
from .products import TILE_ROWS, Steps, pitch, products_kernel, round_up, tile_width
from .taps import Table
from .threads import Kernel, call
from .vectors import unpack
from .weight_grad import Parts

OWN_WEIGHT_BYTES = 5 << 20  # up to so many transformed weights, a wave can belong to one task
OWN_BYTES, LEAST_OWN = 200 << 10, 24  # of such a wave, and its patches
SHARED_BYTES, LEAST_SHARED = 4 << 20, 192
PARTS = 16  # of a weight gradient's own waves
# In the time of a multiplication: to transform a number of an image, in an own wave and in a shared one;
# to read a transformed weight, and to make it too; and the extra launches.
IMAGE_COSTS, WEIGHT_COSTS, LAUNCH_COST = (7, 20), (12, 32), 1e6
PAIRED_COST = 0.55  # half, and a little for making the pairs


def patch_grid(y_shape: Shape, dilation: int, m: int) -> Shape:
    return tuple(-(-side // (dilation * m)) * dilation for side in y_shape[2:])


def best_scheme(
    x_shape: Shape, y_shape: Shape, window: Window, groups: int, paired: bool, constant: bool = False
) -> Scheme | None:
    """None if the direct method is quicker. Only that can be `paired`: bfloat16 is too coarse for the transforms."""
    (_, inputs, *_), outputs, dilation = x_shape, y_shape[1], window.dilation[0]
    plain = window.stride == (1, 1) and window.dilation == (dilation, dilation)
    if window.size != (3, 3) or groups > 1 or not (plain or window == Window((3, 3), (2, 2), (1, 1))):
        return None

    def cost(scheme: Scheme | None) -> float:
        if scheme is None:
            return 9 * math.prod(y_shape) * inputs * (PAIRED_COST if paired else 1)
        patches = x_shape[0] * math.prod(patch_grid(y_shape, dilation, scheme.m))
        weights = (len(set(scheme.weights)) if constant else scheme.points) * inputs * outputs
        shared = 4 * weights > OWN_WEIGHT_BYTES
        images = IMAGE_COSTS[shared] * patches * (round_up(inputs, 16) + round_up(outputs, 16))
        return (
            scheme.points * (images + patches * inputs * outputs) + WEIGHT_COSTS[not constant] * weights + LAUNCH_COST
        )

    return min([None, *(scheme for scheme in SCHEMES if scheme.stride == window.stride[0])], key=cost)


class Matrices:
    """A (rows × channels) matrix for each point."""

    def __init__(self, points: int, rows: int, channels: int) -> None:
        self.row = pitch(channels)
        self.point = pitch(rows * self.row)
        self.bytes, self.side = 4 * points * self.point, Side(4 * self.row, 4 * self.point)


@helper
def multiply_wave(plan: Integers, a: int, b: int, c: int, height: int, depth: int, adds: int, x: int, y: int) -> None:
    """Meanwhile the points take turns to fetch the next wave's share of two images, from `x` and `y` on."""
    kernel, steps, points, panels, x_bytes, y_bytes = unpack(plan, 0, 6)
    for point in range(points):
        ahead, size = (y, y_bytes) if point % 2 else (x, x_bytes)
        size = size // (points // 2 * panels)
        call(
            kernel, (point, np.int64(0), steps, a, b, c, height, depth, adds, ahead + point // 2 * panels * size, size)
        )


@Kernel
def convolve_own(
    task: int, scratch: int, plan: Integers, x: int, weights: int, bias: int, y: int, activation: int
) -> None:
    patches, wave, span, a, c, of_inputs, of_outputs, inputs = unpack(plan, 6, 8)
    for first in range(task * span, min((task + 1) * span, patches), max(wave, 1)):
        count = min(wave, patches - first)
        run_transform(of_inputs, scratch, x, scratch + a, first, count)
        ahead = x + (first + wave) * plan[4] // wave, y + first * plan[5] // wave
        multiply_wave(plan, scratch + a, weights, scratch + c, count, inputs, np.int64(0), *ahead)
        run_transform(of_outputs, scratch, scratch + c, y, first, count, bias, activation)


@Kernel
def correlate_own(task: int, scratch: int, plan: Integers, x: int, grad: int, sums: int) -> None:
    patches, wave, span, a, b, c, of_inputs, of_grads, of_sums, outputs, part_bytes = unpack(plan, 6, 11)
    for first in range(task * span, min((task + 1) * span, patches), max(wave, 1)):
        count = min(wave, patches - first)
        run_transform(of_grads, scratch, grad, scratch + a, first, count)
        run_transform(of_inputs, scratch, x, scratch + b, first, count)
        ahead = x + (first + wave) * plan[4] // wave, grad + (first + wave) * plan[5] // wave
        multiply_wave(plan, scratch + a, scratch + b, scratch + c, outputs, count, first - task * span, *ahead)
    run_transform(of_sums, scratch, scratch + c, sums + task * part_bytes, np.int64(0), outputs)


class Plan:
    """What both products share. `columns` is the number of channels that vectors run along, and `weights` that of
    the transformed weight matrices."""

    def __init__(
        self,
        x_shape: Shape,
        y_shape: Shape,
        window: Window,
        scheme: Scheme,
        columns: int,
        weights: int,
        backward: bool = False,
    ) -> None:
        """With `backward`, x is the output's gradient and y the input's: their patches swap their spacing."""
        dilation, order = window.dilation[0], -1 if backward else 1
        x_step, y_step = (scheme.m * scheme.stride, scheme.m)[::order]
        grid, self.points = patch_grid(y_shape, dilation, y_step), scheme.points
        corner = [
            (padding - 2 * dilation) * (scheme.stride == 1) if backward else -padding for padding in window.padding
        ]
        self.x = Side._make([4 * x_shape[1], 0, *x_shape[2:], *grid, x_step, dilation, *corner])
        self.y = Side._make([4 * y_shape[1], 0, *y_shape[2:], *grid, y_step, dilation, 0, 0])
        self.patches, vectors = x_shape[0] * grid[0] * grid[1], tile_width(columns)
        self.prefix = "backward " * (backward and scheme.stride == 2)
        self.rows, self.width = TILE_ROWS[vectors], vectors * LANES
        self.kernel, self.panels = products_kernel(vectors), -(-columns // self.width)

        weight_bytes = 4 * weights * x_shape[1] * y_shape[1]
        least_own = LEAST_OWN * (1 + (weight_bytes > 2 << 20))  # each wave reads all the weights
        self.own = weight_bytes <= OWN_WEIGHT_BYTES and self.patches >= 4 * least_own
        size, least = (OWN_BYTES, least_own) if self.own else (SHARED_BYTES, LEAST_SHARED)
        most = max(least, size // (4 * self.points * (x_shape[1] + y_shape[1])))
        self.wave = round_up(-(-self.patches // -(-self.patches // most)), self.rows)
        self.waves = [(first, min(self.wave, self.patches - first)) for first in range(0, self.patches, self.wave)]
        self.panels_a_task = self.panels if self.own else min(self.panels, max(1, 256 // self.width))
        self.tasks = self.points * -(-self.panels // self.panels_a_task)
        self.inputs = Matrices(self.points, self.wave, round_up(x_shape[1], self.width))
        self.of_inputs = Transform(self.prefix + "input", scheme, self.x, self.inputs.side, x_shape[1])
        self.first_free = round_up(HALF_BYTES + 4 * max(x_shape[1], y_shape[1]), 64)  # in a task's scratch
        self.ahead = [4 * self.wave * math.prod(shape) // self.patches for shape in (x_shape, y_shape)]

    def own_table(self, steps: Table, *rest: int) -> Table:
        return Table(
            [(self.kernel.address, steps.address, self.points, self.panels, *self.ahead, self.patches, self.wave), rest]
        )


class Convolution(Plan):
    """With `backward`, the input gradient: the same weights, transposed and turned half a circle."""

    def __init__(self, x_shape: Shape, y_shape: Shape, window: Window, scheme: Scheme, backward: bool) -> None:
        weights = len(set(scheme.weights))
        super().__init__(x_shape, y_shape, window, scheme, y_shape[1], weights, backward)
        self.shape, inputs, outputs = y_shape, x_shape[1], y_shape[1]
        self.form, self.depth, size = (scheme, backward), inputs, inputs * self.width
        steps, taps = ((9 * outputs, 1, outputs), range(8, -1, -1)) if backward else ((1, 9 * inputs, inputs), range(9))
        self.layout = Table([(self.panels, self.width, inputs, outputs, 9, 0, *steps), taps])
        point = pitch(self.panels * size)
        self.packed_bytes, self.weight_bytes = 4 * 9 * self.panels * size, 4 * weights * point
        self.of_weights = Transform("weight", scheme, Side(4 * 9 * size, 4 * size), Side(4 * size, 4 * point), size)
        a, c = self.inputs, Matrices(self.points, self.wave, self.panels * self.width)
        self.outputs, self.of_outputs = c, Transform(self.prefix + "output", scheme, c.side, self.y, outputs)
        self.steps = Table(
            [
                Steps(self.panels, self.panels_a_task, a.point, a.row, 1, point, size, self.width, c.point, c.row),
                scheme.weights,
            ]
        )
        self.span = self.wave * -(-len(self.waves) // 64)
        transforms = self.of_inputs.table.address, self.of_outputs.table.address
        self.table = self.own_table(
            self.steps, self.span, self.first_free, self.first_free + a.bytes, *transforms, inputs
        )

    def transformed(self, weight: Array) -> Buffer:
        packed, b = borrow(self.packed_bytes), borrow(self.weight_bytes)
        pack_weights.launch(self.panels, packed.address, weight.storage.address, self.layout.address)
        self.of_weights.launch(packed.address, b.address, 0, self.panels)
        return b

    def __call__(self, x: Array, weight: Array, bias: Array | None = None, activation: int = 0) -> Array:
        b, y = prepared(weight, self.form, self.transformed), allocate(x.backend, self.shape)
        added = bias.storage.address if bias else 0
        if self.own:
            arguments = self.table.address, x.storage.address, b.address, added, y.storage.address, activation
            scratch = self.first_free + self.inputs.bytes + self.outputs.bytes
            convolve_own.launch(-(-self.patches // self.span), *arguments, scratch=scratch)
            return y
        a, c = borrow(self.inputs.bytes), borrow(self.outputs.bytes)
        for first, count in self.waves:
            self.of_inputs.launch(x.storage.address, a.address, first, count)
            self.kernel.launch(
                self.tasks, self.steps.address, a.address, b.address, c.address, count, self.depth, 0, 0, 0
            )
            self.of_outputs.launch(c.address, y.storage.address, first, count, added, activation)
        return y

    def with_moments(self, x: Array, weight: Array, bias: Array | None) -> tuple[Array, Moments]:
        return (y := self(x, weight, bias)), moments_of(y)


class WeightGradient(Plan):
    """At each point, (output channels × patches) times (patches × input channels)."""

    def __init__(self, x_shape: Shape, y_shape: Shape, window: Window, scheme: Scheme) -> None:
        super().__init__(x_shape, y_shape, window, scheme, x_shape[1], scheme.points)
        inputs, outputs = x_shape[1], y_shape[1]
        self.shape, padded = (outputs, inputs, 3, 3), round_up(outputs, self.rows)
        a, b = Matrices(self.points, self.wave, padded), self.inputs
        c = Matrices(self.points, padded, self.panels * self.width)
        self.matrices, self.of_grads = (a, b, c), Transform("output gradient", scheme, self.y, a.side, outputs)
        self.of_sums = Transform("weight gradient", scheme, c.side, Side(4 * 9 * inputs, 4 * inputs), inputs)
        self.steps = Table(
            [
                Steps(self.panels, self.panels_a_task, a.point, 1, a.row, b.point, self.width, b.row, c.point, c.row),
                range(self.points),
            ]
        )
        span = self.wave * max(-(-len(self.waves) // PARTS), min(4, len(self.waves) // 2), 1)
        self.part_count = -(-self.patches // span)
        self.parts = Parts(self.shape, self.part_count, 1, outputs, 9 * inputs)
        *places, self.scratch = accumulate((a.bytes, b.bytes, c.bytes), initial=self.first_free)
        transforms = (each.table.address for each in (self.of_inputs, self.of_grads, self.of_sums))
        self.table = self.own_table(self.steps, span, *places, *transforms, outputs, 4 * math.prod(self.shape))

    def __call__(self, grad: Array, x: Array) -> Array:
        if self.own:
            sums = borrow(self.parts.bytes)
            arguments = self.table.address, x.storage.address, grad.storage.address, sums.address
            correlate_own.launch(self.part_count, *arguments, scratch=self.scratch)
            return self.parts.added(x.backend, sums)
        a, b, c = (borrow(each.bytes) for each in self.matrices)
        for first, count in self.waves:
            self.of_grads.launch(grad.storage.address, a.address, first, count)
            self.of_inputs.launch(x.storage.address, b.address, first, count)
            self.kernel.launch(
                self.tasks, self.steps.address, a.address, b.address, c.address, self.shape[0], count, first, 0, 0
            )
        result = allocate(x.backend, self.shape)
        self.of_sums.launch(c.address, result.storage.address, 0, self.shape[0])
        return result
