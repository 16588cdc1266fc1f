"""bfloat16, as pairs: two rounded numbers in the 32 bits of one float.

A tile multiplies pairs as it does floats, and adds both products to its float32 sum, so a product of depth k takes
k / 2 steps. Which two numbers share a word does not matter, if both factors agree. So a pair is made from the same lane
of two rows, with no shuffle.
"""

from typing import Any

from . import instructions
from .compiling import helper
from .instructions import LANES
from .threads import Kernel
from .vectors import VECTOR_TYPE, Typed, as_floats, emits, inline, load, store

LEAST_CHANNELS = 16  # with fewer, making the pairs would take about as long as it saves


def pays(inputs: int, outputs: int) -> bool:
    """Whether a convolution with so many channels in and out of a group should be paired."""
    return min(inputs, outputs) >= LEAST_CHANNELS and inputs % 2 == outputs % 2 == 0


@inline
def pair(_: Any, low: Typed, high: Typed) -> Any:
    return emits(VECTOR_TYPE, VECTOR_TYPE, VECTOR_TYPE)(instructions.pair)


@helper
def copy_pairs(target: int, low: int, high: int, count: int) -> None:
    """In whole vectors, so the target needs room for one more."""
    at = 0
    while at < count:
        store(pair(load(as_floats(low), at), load(as_floats(high), at)), as_floats(target), at, LANES)
        at += LANES


@Kernel
def pair_halves(task: int, _: int, target: int, source: int, half: int) -> None:
    """One stretch of 2 · half floats, in whole vectors, becomes `half` pairs."""
    low = source + 8 * task * half
    copy_pairs(target + 4 * task * half, low, low + 4 * half, half)
