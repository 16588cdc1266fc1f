"""Where an element lies in memory, and the loops that visit them all. The CPU and CUDA back ends agree on both."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from .interface import Array, Backend, Region, Shape


def memory_order(rank: int) -> Shape:
    """The axes from outermost to innermost. Images are stored channels-last, so that vectors run along channels."""
    return (0, 2, 3, 1) if rank == 4 else tuple(range(rank))


def strides(shape: Shape, order: Shape | None = None) -> Shape:
    """The distance in elements between neighbours along each axis."""
    steps, step = [0] * len(shape), 1
    for axis in reversed(order or memory_order(len(shape))):
        steps[axis] = step
        step *= shape[axis]
    return tuple(steps)


def broadcast_steps(shape: Shape, to: Shape) -> Shape:
    """An operand's step along each axis of `to`: 0 where it repeats."""
    return (0,) * (len(to) - len(shape)) + tuple(step * (size > 1) for size, step in zip(shape, strides(shape)))


def reduced_shapes(shape: Shape, axes: Shape) -> tuple[Shape, Shape]:
    """A reduction's shape with `keepdims`, and without."""
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    return kept, tuple(size for axis, size in enumerate(shape) if axis not in axes)


class Loop(NamedTuple):
    extent: int
    steps: tuple[int, ...]  # for each operand, in elements
    reduced: bool = False

    def in_blocks(self, size: int) -> "Loop":
        return Loop(-(-self.extent // size), tuple(step * size for step in self.steps), self.reduced)


def merged_loops(shape: Shape, steps: Sequence[Shape], reduced: Shape = (), order: Shape | None = None) -> list[Loop]:
    """At least two loops, outermost first, with neighbours merged wherever every operand runs straight through."""
    loops: list[Loop] = []
    for axis in order or memory_order(len(shape)):
        inner = Loop(shape[axis], tuple(each[axis] for each in steps), axis in reduced)
        if inner.extent == 1:
            continue
        if loops and loops[-1][1:] == (tuple(step * inner.extent for step in inner.steps), inner.reduced):
            inner = inner._replace(extent=loops.pop().extent * inner.extent)
        loops.append(inner)
    return [Loop(1, (0,) * len(steps))] * (2 - len(loops)) + loops


class Move(NamedTuple):
    """A strided copy. Its steps and starts are the source's, then the target's."""

    loops: tuple[Loop, ...]
    starts: Shape = (0, 0)


class StridedBackend(Backend):
    """A back end with this layout. Slices, permutations and reshapes are all one kind of copy."""

    @abstractmethod
    def move(self, move: Move, source: Array, target: Array) -> None: ...

    def copy(self, source: Array, source_region: Region, target: Array, target_region: Region) -> None:
        self.move(_between((source.shape, source_region), (target.shape, target_region)), source, target)

    def permute(self, x: Array, axes: Shape) -> Array:
        shape, steps = (tuple(each[axis] for axis in axes) for each in (x.shape, strides(x.shape)))
        return self._reorder(x, _reordering(shape, steps, memory_order(len(shape))), shape)

    def reshape(self, x: Array, shape: Shape) -> Array:
        if not is_row_major(x.shape):
            x = self._reorder(x, _reordering(x.shape, strides(x.shape), (0, 1, 2, 3)), shape)
            if is_row_major(shape):
                return x
        row_major = strides(shape, tuple(range(len(shape))))
        return self._reorder(x, _reordering(shape, row_major, memory_order(len(shape))), shape)

    def _reorder(self, x: Array, move: Move, shape: Shape) -> Array:
        self.move(move, x, y := self.empty(shape, x.dtype))
        return y


@lru_cache(maxsize=4096)
def _between(*sides: tuple[Shape, Region]) -> Move:
    steps = [tuple(r.step * stride for r, stride in zip(region, strides(shape))) for shape, region in sides]
    starts = tuple(sum(r.start * stride for r, stride in zip(region, strides(shape))) for shape, region in sides)
    return Move(tuple(merged_loops(tuple(map(len, sides[0][1])), steps)), starts)


@lru_cache(maxsize=4096)
def _reordering(shape: Shape, source_steps: Shape, order: Shape) -> Move:
    """Reads `shape` with these steps, and stores it with its axes in `order`."""
    return Move(tuple(merged_loops(shape, [source_steps, strides(shape, order)], order=order)))


def is_row_major(shape: Shape) -> bool:
    """Channels-last makes no difference to an image of one channel or one pixel."""
    return len(shape) != 4 or shape[1] == 1 or shape[2:] == (1, 1)
