"""A tile's products on the tensor cores, with factors rounded to bfloat16 and sums in float32.

In `mma.sync.m16n8k16`, a warp multiplies (16 × 16) by (16 × 8). The PTX manual ("Matrix Fragments for mma.m16n8k16")
shares that out by lane = 4g + t. With k running over 2t, 2t + 1, 2t + 8 and 2t + 9, a lane gives A's rows g and g + 8
at those k, and B's column g. It gets C's rows g and g + 8 at columns 2t and 2t + 1.

Which of the tile's rows and columns those are is our choice. So a warp is seated as 8 × 4 of the tile's threads, and
one instruction adds to a 2 × 2 square of each thread's own totals. All else is as in the plain kernel.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from .dialect import ZERO, Number

CAPABILITY, DEPTH = (8, 0), 16
Four = tuple[Number, Number, Number, Number]
Place = Callable[[int, int], int]  # a seat, and a number among its own rows or columns -> that one of the tile's


def mma(totals: Four, upper: Four, lower: Four, column: Four) -> Four:
    """The instruction, which `compiling` emits. It needs a whole warp, so elsewhere `by_the_manual` stands in."""
    raise NotImplementedError("only a GPU has mma.sync")


def rounded(x: Number) -> Number:
    """`cvt.rn.bf16x2.f32`, for the stand-in: Veltkamp's split keeps the upper 8 of 24 bits."""
    large = x * np.float32(2**16 + 1)
    return large - (large - x)


def fragment(shared: Any, lane: int, at: int) -> Four:
    """A lane's share of one row of A, or one column of B."""
    k = lane % 4 * 2
    return shared[k, at], shared[k + 1, at], shared[k + 8, at], shared[k + 9, at]


def warp_products(across: int, row_of: Place, column_of: Place, own_rows: int, own_columns: int) -> tuple[Any, Any]:
    """For a tile of `across` threads in a row: each thread's seat in it, and the step over one slice."""

    def seat_of(thread: int) -> int:
        warp, g, t = thread // 32, thread % 32 // 4, thread % 4
        return (warp // (across // 4) * 8 + g) * across + warp % (across // 4) * 4 + t

    def fragments(a: Any, b: Any, thread: int, i: int, j: int) -> tuple[Four, Four, Four]:
        """B's column g must be what lanes with t = g / 2 get, as their column j + g % 2."""
        seat, g, t = seat_of(thread), thread % 32 // 4, thread % 4
        column = fragment(b, thread, column_of(seat - t + g // 2, j + g % 2))
        return fragment(a, thread, row_of(seat, i)), fragment(a, thread, row_of(seat, i + 1)), column

    def on_gpu(totals: Four, a: Any, b: Any, thread: int, i: int, j: int) -> Four:
        upper, lower, column = fragments(a, b, thread, i, j)
        return mma(totals, upper, lower, column)

    def by_the_manual(totals: Four, a: Any, b: Any, thread: int, i: int, j: int) -> Four:
        """It works out what the warp's other lanes would give, and so needs no barrier."""
        first, g, t = thread - thread % 32, thread % 32 // 4, thread % 4
        c0 = c1 = c2 = c3 = ZERO
        for other in range(4):
            upper, lower, _ = fragments(a, b, first + 4 * g + other, i, j)
            left = fragments(a, b, first + 4 * (2 * t) + other, i, j)[2]
            right = fragments(a, b, first + 4 * (2 * t + 1) + other, i, j)[2]
            for k in range(4):
                c0, c1 = c0 + rounded(upper[k]) * rounded(left[k]), c1 + rounded(upper[k]) * rounded(right[k])
                c2, c3 = c2 + rounded(lower[k]) * rounded(left[k]), c3 + rounded(lower[k]) * rounded(right[k])
        return totals[0] + c0, totals[1] + c1, totals[2] + c2, totals[3] + c3

    vars(by_the_manual)["on_gpu"] = on_gpu

    def multiply_add(totals: Any, a: Any, b: Any, thread: int) -> None:
        for i in range(0, own_rows, 2):
            for j in range(0, own_columns, 2):
                square = totals[i, j], totals[i, j + 1], totals[i + 1, j], totals[i + 1, j + 1]
                square = by_the_manual(square, a, b, thread, i, j)
                totals[i, j], totals[i, j + 1], totals[i + 1, j], totals[i + 1, j + 1] = square

    return seat_of, multiply_add
