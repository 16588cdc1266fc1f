"""Plain matrix products, C = A · B, a register tile at a time. B and C are contiguous along their columns."""

from functools import cache, partial
from typing import Any, NamedTuple

from .compiling import Floats, Integers, helper
from .instructions import LANES, REGISTERS
from .threads import Kernel
from .vectors import accumulate, add_tiles, as_floats, load_tile, prefetch, spaced, store_tile, unpack, zero_tile

# A tile's rows, by its width in vectors. It must fit the registers beside one row of B and one broadcast.
TILE_ROWS = {1: 10, 2: 10, 3: 8, 4: 6} if REGISTERS == 32 else {1: 8, 2: 6, 3: 4}
TILE_COSTS = {1: 1.3, 2: 1.02, 3: 1.04, 4: 1}  # of a column: a narrow tile waits for its loads


def _cost(columns: int, vectors: int) -> float:
    return round_up(columns, vectors * LANES) * TILE_COSTS[vectors]


def tile_width(columns: int) -> int:
    """In vectors: the quickest, counting the columns that it wastes."""
    return min(TILE_ROWS, key=partial(_cost, columns))


def padded_cost(columns: int) -> float:
    """Of one step of a product's row, in the time of a multiplication."""
    return _cost(columns, tile_width(columns))


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def pitch(count: int) -> int:
    """Room for a row, as an odd number of cache lines, or all rows would fall into the same few sets of the cache."""
    return (-(-count // 16) | 1) * 16


@cache
def panel_product(vectors: int, paired: bool = False) -> Any:
    rows, width = TILE_ROWS[vectors], vectors * LANES

    @helper
    def multiply_panel(
        a: Floats, a_row: int, a_depth: int, b: Floats, b_depth: int, c: Floats, c_row: int,
        height: int, depth: int, adds: int, ahead: int, ahead_bytes: int,
    ) -> None:  # fmt: skip
        """One tile's width of C, in whole tiles. Meanwhile it fetches the bytes from `ahead` on, which come next."""
        row, stride = 0, min(1 << 14, (ahead_bytes << 8) // max(1, depth * -(-height // rows)) + 1)  # in 1/256 bytes
        fetched = 0
        while row < height:
            sources, tile, k = spaced(a, row * a_row, a_row, rows), zero_tile(rows, vectors), 0
            while k < depth:
                prefetch(ahead + (fetched >> 8))
                tile = accumulate(tile, sources, k * a_depth, b, k * b_depth, paired)
                k, fetched = k + 1, fetched + stride
            lines = spaced(c, row * c_row, c_row, rows)
            if adds:  # last, or every small term would be rounded to the total's precision
                tile = add_tiles(tile, load_tile(lines, vectors))
            store_tile(tile, lines, 0, width)
            row += rows

    return multiply_panel


class Steps(NamedTuple):
    """For a product at each point of a Winograd patch, in elements. Then comes which B each point takes."""

    panels: int
    panels_a_task: int
    a_point: int
    a_row: int
    a_depth: int
    b_point: int
    b_panel: int
    b_depth: int
    c_point: int
    c_row: int


@cache
def products_kernel(vectors: int) -> Kernel:
    multiply_panel, width = panel_product(vectors), vectors * LANES

    def products(
        task: int,
        _: int,
        steps: Integers,
        a: int,
        b: int,
        c: int,
        height: int,
        depth: int,
        adds: int,
        ahead: int,
        size: int,
    ) -> None:
        """Each panel fetches the next panel of B or, if `ahead` is given, its own `size` bytes from there on."""
        panels, panels_a_task, a_point, a_row, a_depth, b_point, b_panel, b_depth, c_point, c_row = unpack(steps, 0, 10)
        point, first = divmod(task, -(-panels // panels_a_task))
        for panel in range(first * panels_a_task, min((first + 1) * panels_a_task, panels)):
            left, right = a + 4 * point * a_point, b + 4 * (steps[10 + point] * b_point + panel * b_panel)
            result = as_floats(c + 4 * (point * c_point + panel * width))
            operands = as_floats(left), a_row, a_depth, as_floats(right), b_depth, result, c_row
            fetched = (ahead + panel * size, size) if ahead else (right + 4 * b_panel, 4 * b_panel)
            multiply_panel(*operands, height, depth, adds, *fetched)

    return Kernel(products, vectors)
