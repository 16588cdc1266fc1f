"""What a back end provides. Everything else in minidet is composed from these kernels.

Shapes, axes and indices are always logical: (N, C, H, W) for images, whatever order a back end stores them in.
Callers check shapes and bounds; kernels do not. A kernel writes only to `out`, to `target`, or to arrays that it makes.
"""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

Shape = tuple[int, ...]
Shapes = tuple[Shape | None, ...]  # of operands: None for a number, which is not a 0-d array
Pair = tuple[int, int]  # along the height, along the width
Region = tuple[range, ...]  # the indices taken along each axis
Formula = Callable[..., Any]  # arithmetic and `maths` on single numbers; returns one value or a tuple of them
REDUCTIONS: dict[str, tuple[np.ufunc, float]] = {"sum": (np.add, 0), "max": (np.maximum, -np.inf)}  # and their starts


class Array:
    """A device's array. It has no indexing, operators or `__array__`: only its back end can read `storage`."""

    __slots__ = ("__weakref__", "backend", "dtype", "shape", "storage", "version")

    def __init__(self, backend: "Backend", shape: Shape, dtype: str, storage: Any) -> None:
        self.backend = backend
        self.shape = shape
        self.dtype = dtype
        self.storage = storage
        self.version = 0  # counts changes in place, so that a stale backward can be refused

    def __repr__(self) -> str:
        return f"Array(shape={self.shape}, dtype={self.dtype}, device={self.backend.name})"


class PerChannel(Array):
    """A (C,) array as an operand of `map` or `reduce`, where it broadcasts as (C, 1, 1)."""

    __slots__ = ()

    def __init__(self, array: Array) -> None:
        super().__init__(array.backend, (*array.shape, 1, 1), array.dtype, array.storage)


class Constant(Array):
    """Weights that will be used many times. A back end may keep its own form of them in `prepared`."""

    __slots__ = ("prepared",)

    def __init__(self, array: Array) -> None:
        super().__init__(array.backend, array.shape, array.dtype, array.storage)
        self.prepared: tuple[Hashable, Any] = None, None  # what that form is, and the form


Operand = Array | float
Step = Callable[[Sequence[Array], Hashable], Array]  # of arrays, and of whatever else decides which kernels it runs


class Window(NamedTuple):
    """How a convolution or a pool slides over an image."""

    size: Pair
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    dilation: Pair = (1, 1)

    def positions(self, sides: Sequence[int]) -> Pair:
        """The output's height and width, for an input of these sides."""
        height, width = (
            (side + 2 * padding - dilation * (size - 1) - 1) // stride + 1
            for side, size, stride, padding, dilation in zip(sides, *self)
        )
        return height, width


class Moments(NamedTuple):
    """Each channel's mean and biased variance over the batch and the image, both (C,)."""

    mean: Array
    variance: Array


def identity(x: Any) -> Any:
    """The formula that changes nothing."""
    return x


def _deviation(x: Any, mean: Any, share: Any) -> Any:
    return (x - mean) ** 2 * share


def shapes_of(operands: Sequence[Operand]) -> Shapes:
    return tuple([x.shape if isinstance(x, Array) else None for x in operands])


def whole(shape: Shape) -> Region:
    return tuple(map(range, shape))


def as_slices(region: Region) -> tuple[slice, ...]:
    return tuple(slice(r.start, r.stop if r.stop >= 0 else None, r.step) if r else slice(0) for r in region)


class Backend(ABC):
    name: str
    float_types: tuple[str, ...]  # indices are always int64
    has_bfloat16 = False  # whether the hardware multiplies it

    @abstractmethod
    def empty(self, shape: Shape, dtype: str) -> Array:
        """An array that the caller must fill."""

    def full(self, shape: Shape, value: float, dtype: str) -> Array:
        return self.map(identity, value, out=[self.empty(shape, dtype)])[0]

    @abstractmethod
    def upload(self, values: np.ndarray, dtype: str) -> Array:
        """A copy of host values on the device."""

    def upload_together(self, values: Sequence[np.ndarray], dtypes: Sequence[str]) -> list[Array]:
        """Several arrays in one transfer, which does not wait for the kernels that are running."""
        return list(map(self.upload, values, dtypes))

    def replayed(self, step: Step) -> Step:
        """The step, or a stand-in that records its kernels once for each set of shapes, and then repeats them."""
        return step

    def callers(self) -> tuple[int, Callable[[], None] | None]:
        """How many threads, each with a picture of its own, keep the device busiest; and what each must call first."""
        return 1, None

    def synchronize(self) -> None:  # noqa: B027
        """Wait until every kernel has run. Only a timer needs this."""

    @abstractmethod
    def download(self, x: Array) -> np.ndarray:
        """A copy on the host."""

    @abstractmethod
    def map(self, formula: Formula, *operands: Operand, out: Sequence[Array] = ()) -> Sequence[Array]:
        """The formula at each element of the broadcast operands: an array for each value that it returns.

        `out` receives the results, and takes part in broadcasting. An operand may be one of `out`.
        """

    def results(self, shape: Shape, count: int, out: Sequence[Array], dtype: str = "float32") -> Sequence[Array]:
        """Where `map` writes: `out` if it is given, which now counts as changed; and otherwise new arrays."""
        if not out:
            return [self.empty(shape, dtype)] if count == 1 else [self.empty(shape, dtype) for _ in range(count)]
        if [target.shape for target in out] != [shape] * count:
            raise ValueError(f"{count} results of shape {shape} do not fit arrays of shapes {[x.shape for x in out]}")
        for target in out:
            target.version += 1
        return out

    @abstractmethod
    def reduce(
        self, kind: Literal["sum", "max"], formula: Formula, *operands: Operand, axes: Shape, keepdims: bool = False
    ) -> Sequence[Array]:
        """The sum or maximum over `axes` (not negative) of what `map` would return."""

    def moments(self, x: Array) -> Moments:
        """Of images that are not empty."""
        axes, share = (0, 2, 3), x.shape[1] / math.prod(x.shape)
        (mean,) = self.reduce("sum", operator.mul, x, share, axes=axes)
        return Moments(mean, *self.reduce("sum", _deviation, x, PerChannel(mean), share, axes=axes))

    @abstractmethod
    def copy(self, source: Array, source_region: Region, target: Array, target_region: Region) -> None:
        """target[target_region] = source[source_region]"""

    @abstractmethod
    def permute(self, x: Array, axes: Shape) -> Array:
        """A copy whose axis i is x's axes[i]."""

    @abstractmethod
    def reshape(self, x: Array, shape: Shape) -> Array:
        """A copy with the same elements in row-major order."""

    @abstractmethod
    def gather(self, x: Array, indices: Array) -> Array:
        """x.flat[indices]"""

    @abstractmethod
    def scatter_add(self, values: Array, indices: Array, shape: Shape) -> Array:
        """Zeros of this shape, with each value added at its flat index."""

    @abstractmethod
    def sort(self, x: Array) -> Array:
        """Each row of an (n, m) array in ascending order, with NaN last."""

    @abstractmethod
    def conv2d(
        self,
        x: Array,
        weight: Array,
        bias: Array | None,
        window: Window,
        groups: int,
        moments: bool = False,
        rounded: bool = False,
    ) -> tuple[Array, Moments | None]:
        """The convolution and, if asked, its moments where they cost little because the output is still at hand.

        With `rounded`, any of the three passes may round both of its factors to bfloat16. Its sums stay float32.
        """

    def activated_conv2d(
        self,
        activation: Formula,
        x: Array,
        weight: Array,
        bias: Array | None,
        window: Window,
        groups: int,
        rounded: bool = False,
    ) -> Array:
        y, _ = self.conv2d(x, weight, bias, window, groups, rounded=rounded)
        return self.map(activation, y, out=[y])[0]

    @abstractmethod
    def conv2d_input_grad(
        self, grad: Array, weight: Array, x_shape: Shape, window: Window, groups: int, rounded: bool = False
    ) -> Array: ...

    @abstractmethod
    def conv2d_weight_grad(
        self, grad: Array, x: Array, window: Window, groups: int, rounded: bool = False
    ) -> Array: ...

    @abstractmethod
    def max_pool2d(self, x: Array, window: Window) -> tuple[Array, Array]:
        """Each window's maximum, and which of its taps won (the first, in a tie), counted row by row."""

    @abstractmethod
    def max_pool2d_grad(self, grad: Array, winners: Array, x_shape: Shape, window: Window) -> Array: ...

    @abstractmethod
    def suppress(self, boxes: Array, threshold: float) -> Array:
        """For (n, 4) corners, best first: 0 where a box overlaps an earlier kept one by IoU > threshold, else 1."""
