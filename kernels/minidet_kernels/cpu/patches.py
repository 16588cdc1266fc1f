"""Applies one of Winograd's transforms down and across square patches, with vectors along the channels."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils

from . import instructions
from .compiling import Integers, helper
from .instructions import LANES, Builder, Value
from .polynomials import SCHEMES, Scheme, transform
from .products import pitch
from .taps import Table, zero_pixel
from .threads import Kernel, call
from .vectors import (
    INDEX,
    Typed,
    address_of,
    as_floats,
    as_integers,
    emits,
    inline,
    listed,
    on_stack,
    opaque,
    spaced,
    unpack,
)

HALF_BYTES = 40 << 10  # room for a half-transformed patch, which should stay in the L1 cache
SIDE_WORDS = 10
TASK_ELEMENTS = 1 << 15


class Side(NamedTuple):
    """Where patches lie. On an image they are `step` apart, and a dilated image is several interleaved ones."""

    patch_bytes: int  # between patches, or between an image's pixels
    point_bytes: int = 0  # between a patch's points; 0 on an image
    height: int = 0
    width: int = 0
    down: int = 0  # patches
    across: int = 0
    step: int = 0
    dilation: int = 0
    top: int = 0
    left: int = 0


@helper
def measure_patch(offsets: Integers, side: Integers, at: int, size: int) -> None:
    """How far each point of a patch lies from its first."""
    patch_bytes, point_bytes, _, width, _, _, _, dilation = unpack(side, at, 8)
    point = 0
    while point < size * size:
        offsets[point] = point * point_bytes or (point // size * width + point % size) * dilation * patch_bytes
        point = opaque(point + 1)


@helper
def locate_patch(
    found: Integers, offsets: Integers, side: Integers, at: int, size: int, first: int, i: int, array: int, off: int
) -> None:
    """The addresses of patch first + i, or `off` beyond the image. Any other array starts at patch `first`."""
    patch_bytes, point_bytes, height, width, down, across, step, dilation, top, left = unpack(side, at, SIDE_WORDS)
    if not point_bytes:
        line, column = divmod(first + i, across)
        image, row = divmod(line, down)
        top, left = top + row * step, left + column * step
        if dilation > 1:
            top, left = top - row % dilation * (step - 1), left - column % dilation * (step - 1)
        i = (image * height + top) * width + left
    for point in range(size * size):
        found[point] = array + i * patch_bytes + offsets[point]
    reach = (size - 1) * dilation
    if not point_bytes and (top < 0 or left < 0 or top + reach >= height or left + reach >= width):
        for k in range(size):
            if not 0 <= top + k * dilation < height:
                for c in range(size):
                    found[k * size + c] = off
            if not 0 <= left + k * dilation < width:
                for r in range(size):
                    found[r * size + k] = off


@cache
def transform_kernel(name: str, scheme: Scheme) -> Kernel:
    program, has_bias = transform(name, scheme), name == "output"
    before, after = program.arity, len(program.outputs)
    source_points, target_points = before * before, after * after
    chunk = 128 if scheme.points < 64 else 32  # channels
    row_pitch = pitch(chunk)

    @inline
    def line(_: Any, sources: Typed, read: Typed, targets: Typed, written: Typed, count: Typed, bias: Typed) -> Any:
        """targets[:][written] = transform(sources[:][read]), plus bias[written] unless that is None."""

        @emits(types.void, sources, INDEX, targets, INDEX, INDEX, bias)
        def emit(builder: Builder, sources: Value, read: Value, targets: Value, at: Value, *rest: Value) -> None:
            inputs = [
                instructions.load(builder, builder.gep(x, [read])) for x in cgutils.unpack_tuple(builder, sources)
            ]
            results = instructions.run(builder, program, inputs)
            if has_bias and bias != types.none:
                added = instructions.load(builder, builder.gep(rest[1], [at]))
                results = [builder.fadd(y, added) for y in results]
            pointers = [builder.gep(target, [at]) for target in cgutils.unpack_tuple(builder, targets)]
            instructions.store(builder, results, pointers, rest[0])

        return emit

    def transform_patches(
        task: int,
        scratch: int,
        table: Integers,
        source: int,
        target: int,
        first: int,
        count: int,
        share: int,
        bias: int,
        activation: int,
    ) -> None:
        (_, channels, zero), half, nowhere = unpack(table, 0, 3), as_floats(scratch), scratch + HALF_BYTES
        sources, targets, added = on_stack(source_points), on_stack(target_points), as_floats(bias or zero)
        source_offsets, target_offsets = on_stack(source_points), on_stack(target_points)
        source_side, target_side = (
            (table, np.int64(3), np.int64(before)),
            (table, np.int64(3 + SIDE_WORDS), np.int64(after)),
        )
        measure_patch(source_offsets, *source_side)
        measure_patch(target_offsets, *target_side)
        for i in range(task * share, min((task + 1) * share, count)):
            locate_patch(sources, source_offsets, *source_side, first, i, source, zero)
            locate_patch(targets, target_offsets, *target_side, first, i, target, nowhere)
            for left in range(0, channels, chunk):
                width = min(chunk, channels - left)
                for column in range(before):
                    read, written = (
                        listed(sources, column, before, before),
                        spaced(half, column * row_pitch, before * row_pitch, after),
                    )
                    c = 0
                    while c < width:
                        line(read, left + c, written, c, LANES, None)
                        c += LANES
                for row in range(after):
                    halves, final = (
                        spaced(half, row * before * row_pitch, row_pitch, before),
                        listed(targets, row * after, 1, after),
                    )
                    c = 0
                    while c + LANES <= width:
                        line(halves, c, final, left + c, LANES, added)
                        c += LANES
                    if c < width:
                        line(halves, c, final, left + c, width - c, added)
                if activation:
                    call(activation, (address_of(targets), np.int64(target_points), left, width))

    return Kernel(transform_patches, (name, scheme))


class Transform:
    """It can be launched, or run by another kernel's task through `run_transform`."""

    def __init__(self, name: str, scheme: Scheme, source: Side, target: Side, channels: int) -> None:
        self.kernel, self.share = transform_kernel(name, scheme), max(1, TASK_ELEMENTS // (channels * scheme.points))
        self.table = Table([(self.kernel.address, channels, zero_pixel(channels)), source, target])
        for other in SCHEMES:  # another image size may want another scheme, and should not have to wait for it
            if other.stride == scheme.stride:
                _ = transform_kernel(name, other).address
        self.scratch = HALF_BYTES + 4 * channels

    def launch(self, source: int, target: int, first: int, count: int, bias: int = 0, activation: int = 0) -> None:
        arguments = self.table.address, source, target, first, count, self.share, bias, activation
        self.kernel.launch(-(-count // self.share), *arguments, scratch=self.scratch)


@helper
def run_transform(
    table: int, scratch: int, source: int, target: int, first: int, count: int, bias: int = 0, activation: int = 0
) -> None:
    task, last = np.int64(0), (np.int64(bias), np.int64(activation))
    call(as_integers(table)[0], (task, scratch, table, source, target, first, count, count) + last)  # noqa: RUF005
