"""x[key], with NumPy's meaning. Indices are Python or NumPy values, so that they are checked before a kernel runs."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from minidet_kernels.interface import Array, Backend, Region, Shape, whole

from ..autograd import Gradients, Op
from ..tensor import Tensor, apply
from .movement import Move, Rearrange, reshape


@dataclass(frozen=True)
class Selection:
    """Some elements of an array of `shape`, by their row-major indices. It is a key that can be sent to a device."""

    shape: Shape
    flat: np.ndarray | Array

    def __post_init__(self) -> None:
        flat, size = self.flat, math.prod(self.shape)
        if isinstance(flat, np.ndarray) and flat.size and not 0 <= flat.min() <= flat.max() < size:
            raise IndexError(f"a selection from shape {self.shape} needs indices from 0 to {size - 1}")

    @staticmethod
    def of(shape: Shape, key: Any) -> "Selection":
        """np.arange(size).reshape(shape)[key], without making the whole range."""
        if isinstance(key, Selection):
            if key.shape != tuple(shape):
                raise ValueError(f"a selection from shape {key.shape} does not fit shape {shape}")
            return key
        # An index is the sum of a share from the outer axes and one from the inner, and each of those ranges is short.
        middle = min(range(len(shape) + 1), key=lambda axis: math.prod(shape[:axis]) + math.prod(shape[axis:]))
        inner = np.arange(math.prod(shape[middle:])).reshape(shape[middle:])
        outer = inner.size * np.arange(math.prod(shape[:middle])).reshape((*shape[:middle], *[1] * inner.ndim))
        flat = np.broadcast_to(outer, shape)[key] + np.broadcast_to(inner, shape)[key]
        return Selection(tuple(shape), np.asarray(flat))

    def on(self, kernels: Backend) -> Array:
        if not isinstance(self.flat, Array):
            return kernels.upload(self.flat, "int64")
        if self.flat.backend is not kernels:
            raise ValueError(f"a selection on device {self.flat.backend.name!r} cannot be used on {kernels.name!r}")
        return self.flat


class Gather(Op):
    """y = x.flat[indices]. An element that is taken twice gets the sum of both gradients."""

    def __init__(self, selection: Selection) -> None:
        self.selection = selection

    def forward(self, x: Array) -> Array:
        self.save(self.selection.on(self.kernels))
        return self.kernels.gather(x, self.saved[0])

    def backward(self, grad: Array) -> Gradients:
        return [self.kernels.scatter_add(grad, self.saved[0], self.selection.shape)]


class ScatterAdd(Op):
    """Gather's mirror image: each is the other's derivative."""

    def __init__(self, selection: Selection) -> None:
        self.selection = selection

    def forward(self, values: Array) -> Array:
        self.save(self.selection.on(self.kernels))
        return self.kernels.scatter_add(values, self.saved[0], self.selection.shape)

    def backward(self, grad: Array) -> Gradients:
        return [self.kernels.gather(grad, self.saved[0])]


def index(x: Tensor, key: Any) -> Tensor:
    """Integers and slices copy a region. Any other key gathers its elements one by one."""
    parts = key if isinstance(key, tuple) else (key,)
    if any(isinstance(part, Tensor) for part in parts):
        raise TypeError("index with integers, slices or NumPy arrays, not with a Tensor: as in x[mask.numpy() > 0]")
    if not all(part is None or part is ... or type(part) in (int, slice) for part in parts):
        return apply(Gather(Selection.of(x.shape, key)), x)

    shape = np.broadcast_to(0, x.shape)[parts].shape  # NumPy checks the bounds
    region = _region(x.shape, parts)
    sides = tuple(map(len, region))
    y = apply(Rearrange("Slice", sides, [Move(0, region, whole(sides))]), x)
    return y if sides == shape else reshape(y, shape)  # an integer drops an axis, and None adds one


def _region(shape: Shape, parts: tuple[Any, ...]) -> Region:
    """The range that a key of integers and slices takes along each axis."""
    cuts = [part for part in parts if part is not None]
    if ... not in cuts:
        cuts.append(...)
    gap = cuts.index(...)
    cuts[gap : gap + 1] = [slice(None)] * (len(shape) - len(cuts) + 1)  # `...` stands for all the axes not named
    taken = [range(size)[cut] for size, cut in zip(shape, cuts)]
    return tuple(range(each, each + 1) if isinstance(each, int) else each for each in taken)


def scatter_add(values: Tensor, key: Any, shape: Shape) -> Tensor:
    """Zeros of this shape, with the values added at [key]."""
    selection = Selection.of(shape, key)
    if (picked := selection.flat.shape) != values.shape:
        raise ValueError(f"scatter_add: the key picks shape {picked}, but the values have shape {values.shape}")
    return apply(ScatterAdd(selection), values)
