"""An activation that a convolution calls on the pixels that it has just written, while they are in the nearest cache.

It is called by its address, so a new activation compiles this small function, and no convolution again.
"""

from functools import cache, lru_cache
from typing import Any

from numba import types
from numba.core import cgutils

from ..interface import Formula, identity
from ..tracing import Program, trace
from . import instructions
from .compiling import Integers, machine_code
from .instructions import LANES, Builder, Value
from .vectors import INDEX, Typed, as_floats, emits, inline


@lru_cache(maxsize=256)
def activation_address(formula: Formula) -> int:
    """Of `activate(pixels, count, left, columns)`, or 0 if there is nothing to do."""
    return _compiled(trace(formula, 1))


@cache
def _compiled(program: Program) -> int:
    if program == trace(identity, 1):
        return 0

    @inline
    def activate_lanes(_: Any, pixels: Typed, at: Typed, count: Typed) -> Any:
        @emits(types.void, pixels, INDEX, INDEX)
        def emit(builder: Builder, pixels: Value, at: Value, count: Value) -> None:
            places = [builder.gep(pixel, [at]) for pixel in cgutils.unpack_tuple(builder, pixels)]
            results = [instructions.run(builder, program, [instructions.load(builder, place)])[0] for place in places]
            instructions.store(builder, results, places, count)

        return emit

    def activate(pixels: Integers, count: int, left: int, columns: int) -> None:
        """`pixels` holds addresses. Four side by side hide each other's waits; at the end, the last one repeats."""
        i, last = 0, count - 1
        while i < count:
            a, b, c, d = pixels[i], pixels[min(i + 1, last)], pixels[min(i + 2, last)], pixels[min(i + 3, last)]
            four, at = (as_floats(a), as_floats(b), as_floats(c), as_floats(d)), 0
            while at < columns:
                activate_lanes(four, left + at, columns - at)
                at += LANES
            i += 4

    return machine_code(activate, program)
