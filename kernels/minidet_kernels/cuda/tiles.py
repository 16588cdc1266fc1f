"""The tiled matrix product under all three passes of convolution.

A block makes one tile of C. It brings a slice of A and of B, 16 deep, into shared memory, and each thread multiplies
from there into a small tile of its own, in registers. Meanwhile the next slices are on their way into other registers.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from . import tensor_cores
from .dialect import ALIGNMENT, LEAST_CAPABILITY, LOAD, SIMULATED, ZERO, Operands, Pointer, narrow, store4
from .launching import Function
from .matrices import Matrix, Product, is_inside, place, plain_place
from .nests import divide, offset

DEPTH = 4 if SIMULATED else 16
PADDING = 4  # after a slice's rows, so that a transposing store spreads over the banks


class Tile(NamedTuple):
    rows: int
    columns: int
    own_rows: int  # a thread's
    own_columns: int
    rounded: bool = False  # it multiplies on the tensor cores

    @property
    def depth(self) -> int:
        return tensor_cores.DEPTH if self.rounded else DEPTH

    @property
    def threads(self) -> int:
        return self.rows // self.own_rows * self.columns // self.own_columns


_NARROW = [Tile(16, 8, 8, 4), Tile(8, 16, 4, 8)] if SIMULATED else [Tile(128, 32, 4, 4), Tile(32, 32, 4, 4)]
TILES = {1: _NARROW, 4: _NARROW + [Tile(128, 128, 8, 8), Tile(128, 64, 8, 4)] * (not SIMULATED)}  # by lanes
# For the tensor cores, a tile's threads must come in whole warps of 8 × 4.
ROUNDED_TILES = [tile._replace(rounded=True) for tile in ([Tile(32, 16, 4, 4)] if SIMULATED else TILES[4])]


def slice_loader(side: int, tile: Tile, lanes: int, along_depth: bool, windowed: bool) -> tuple[Any, ...]:
    """How a block loads (side, depth) of a matrix. Threads follow its memory: `along_depth`, or along the rows.

    Each thread has one place in the depth, so that it has only one to locate for each slice, and `slots` rows.
    """
    in_depth = tile.depth // lanes if along_depth else tile.depth
    in_rows, row_lanes = tile.threads // in_depth, 1 if along_depth else lanes
    slots, load, locate = -(-side // (in_rows * row_lanes)), LOAD[lanes], place if windowed else plain_place

    def depth_of(thread: int) -> int:
        return thread % in_depth * lanes if along_depth else thread // in_rows

    def row_of(thread: int, slot: int) -> int:
        return ((thread // in_depth if along_depth else thread % in_rows) + slot * in_rows) * row_lanes

    def aim(rows: Any, matrix: Matrix, group: int, first: int, thread: int) -> None:
        for slot in range(slots):
            row = row_of(thread, slot)
            at, y, x = locate(matrix.rows, narrow(first + row if row < side else matrix.rows.total))
            rows[slot, 0], rows[slot, 1], rows[slot, 2] = at + group * matrix.group_step, y, x

    def fetch(values: Any, rows: Any, pointer: Pointer, matrix: Matrix, plan: Product, first: int, thread: int) -> None:
        at, y, x = locate(matrix.columns, narrow(first + depth_of(thread)))
        for slot in range(slots):
            for lane in range(lanes):
                values[slot, lane] = ZERO
            if is_inside(plan, rows[slot, 1] + y, rows[slot, 2] + x if windowed else 0):
                loaded = load(pointer, narrow(rows[slot, 0] + at))
                for lane in range(lanes):
                    values[slot, lane] = loaded[lane]

    def put(shared: Any, values: Any, thread: int) -> None:
        for slot in range(slots):
            k, row = depth_of(thread), row_of(thread, slot)
            if row < side:
                for lane in range(lanes):
                    shared[k + lane * along_depth, row + lane * (not along_depth)] = values[slot, lane]

    return slots, aim, fetch, put


@cache
def tile_kernel(tile: Tile, lanes: int, a_along_depth: bool, b_along_depth: bool) -> Function:
    rows, columns, own_rows, own_columns, rounded = tile
    threads, depth, down, across = tile.threads, tile.depth, rows // own_rows, columns // own_columns
    a_slots, aim_a, fetch_a, put_a = slice_loader(rows, tile, lanes, a_along_depth, windowed=True)
    b_slots, aim_b, fetch_b, put_b = slice_loader(columns, tile, lanes, b_along_depth, windowed=False)
    a_pitch, b_pitch, forward = rows + PADDING, columns + PADDING, b_along_depth

    # A thread's rows and columns come in fours, spread over the tile, so that a warp reads from distinct banks.
    def row_of(seat: int, i: int) -> int:
        return (i // 4 * down + seat // across) * 4 + i % 4

    def column_of(seat: int, j: int) -> int:
        return (j // 4 * across + seat % across) * 4 + j % 4

    def in_order(thread: int) -> int:
        return thread

    def one_by_one(totals: Any, a_slice: Any, b_slice: Any, thread: int) -> None:
        d, seat = 0, in_order(thread)
        while d < depth:  # a range would add 16 instructions of 64-bit counting to each pass
            a, b = a_slice[d], b_slice[d]
            for i in range(own_rows):
                for j in range(own_columns):
                    totals[i, j] += a[row_of(seat, i)] * b[column_of(seat, j)]
            d += 1

    seat_of, multiply_add = (
        tensor_cores.warp_products(across, row_of, column_of, own_rows, own_columns)
        if rounded
        else (in_order, one_by_one)
    )

    def write(totals: Any, c: Pointer, plan: Product, start: int, top: int, left: int, seat: int) -> None:
        for i in range(own_rows):
            row = narrow(top + row_of(seat, i))
            line = narrow(start + offset(plan.c.rows, narrow(0), row))
            room = plan.c.columns.total if row < plan.c.rows.total else narrow(0)
            for j in range(0, own_columns, 4):
                column, step = narrow(left + column_of(seat, j)), plan.c.columns.steps[0][0]
                values = totals[i, j], totals[i, j + 1], totals[i, j + 2], totals[i, j + 3]
                store_some(c, narrow(line + column * step), step, values, room - column, plan.in_fours)

    def multiply(inputs: Operands, outputs: Operands, plan: Product) -> None:
        a, b, bias = inputs
        a_slice = cuda.shared.array((depth, a_pitch), np.float32, alignment=ALIGNMENT)
        b_slice = cuda.shared.array((depth, b_pitch), np.float32, alignment=ALIGNMENT)
        sums = cuda.shared.array((down, columns), np.float32)
        means = cuda.shared.array(columns, np.float32)
        totals = cuda.local.array((own_rows, own_columns), np.float32)
        a_rows, a_next = cuda.local.array((a_slots, 3), np.int32), cuda.local.array((a_slots, lanes), np.float32)
        b_rows, b_next = cuda.local.array((b_slots, 3), np.int32), cuda.local.array((b_slots, lanes), np.float32)

        thread = cuda.threadIdx.x & 1023  # so that the compiler knows it is small, and not negative
        seat = seat_of(thread)  # which of the totals are its own
        rest, column_block = divide(cuda.blockIdx.x, plan.column_blocks)
        rest, row_block = divide(rest, plan.row_blocks)
        part, group = divide(rest, plan.groups)
        top, left, k = narrow(row_block * rows), narrow(column_block * columns), narrow(part * plan.part_depth)
        end = narrow(min(k + plan.part_depth, plan.a.columns.total))
        aim_a(a_rows, plan.a, group, top, thread)
        aim_b(b_rows, plan.b, group, left, thread)
        for i in range(own_rows):
            for j in range(own_columns):
                totals[i, j] = ZERO

        fetch_a(a_next, a_rows, a, plan.a, plan, k, thread)
        fetch_b(b_next, b_rows, b, plan.b, plan, k, thread)
        while k < end:
            put_a(a_slice, a_next, thread)
            put_b(b_slice, b_next, thread)
            cuda.syncthreads()
            k = narrow(k + depth)
            if k < end:
                fetch_a(a_next, a_rows, a, plan.a, plan, k, thread)
                fetch_b(b_next, b_rows, b, plan.b, plan, k, thread)
            multiply_add(totals, a_slice, b_slice, thread)
            cuda.syncthreads()

        channels = plan.c.columns.total
        if forward and plan.has_bias and part == 0:  # last, or every small term would be rounded to its precision
            for j in range(own_columns):
                value = bias[group * channels + min(left + column_of(seat, j), channels - 1)]
                for i in range(own_rows):
                    totals[i, j] += value
        write(totals, outputs[0], plan, part * plan.part_size + group * plan.c.group_step, top, left, seat)

        if forward and plan.has_moments:  # outputs 1 to 3 get this block of rows' means, variances and size
            count = narrow(min(rows, plan.c.rows.total - top))
            for stage in range(2):
                for j in range(own_columns):
                    total, mean = ZERO, means[column_of(seat, j)] if stage else ZERO
                    for i in range(own_rows):
                        deviation = totals[i, j] - mean if row_of(seat, i) < count else ZERO
                        total += deviation * deviation if stage else deviation
                    sums[seat // across, column_of(seat, j)] = total
                cuda.syncthreads()
                for column in range(thread, columns, threads):
                    total = ZERO
                    for i in range(down):
                        total += sums[i, column]
                    means[column] = total / np.float32(count)
                    if left + column < channels:
                        at = (row_block * plan.groups.value + group) * channels + left + column
                        outputs[1 + stage][at] = means[column]
                cuda.syncthreads()
            if thread + left + group == 0:
                outputs[3][row_block] = np.float32(count)

    vars(multiply)["capability"] = tensor_cores.CAPABILITY if rounded else LEAST_CAPABILITY
    return multiply


def store_some(pointer: Pointer, at: int, step: int, values: tuple[Any, ...], count: int, in_fours: int) -> None:
    if in_fours:
        if count > 0:
            store4(pointer, at, values)
    else:
        for lane in range(4):
            if lane < count:
                pointer[narrow(at + lane * step)] = values[lane]
