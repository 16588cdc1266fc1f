"""The definition of each kernel in plain NumPy, and the oracle that the other back ends are tested against."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from ..interface import REDUCTIONS, Array, Backend, Formula, Operand, Region, Shape, as_slices
from ..tracing import as_tuple
from . import sliding


class Reference(Backend):
    name = "reference"
    float_types = ("float32", "float64")

    conv2d = staticmethod(sliding.conv2d)
    conv2d_input_grad = staticmethod(sliding.conv2d_input_grad)
    conv2d_weight_grad = staticmethod(sliding.conv2d_weight_grad)
    max_pool2d = staticmethod(sliding.max_pool2d)
    max_pool2d_grad = staticmethod(sliding.max_pool2d_grad)

    def empty(self, shape: Shape, dtype: str) -> Array:
        return self.upload(np.full(shape, np.nan), dtype)  # NaN shows up any element that is left unfilled

    def upload(self, values: np.ndarray, dtype: str) -> Array:
        return Array(self, np.shape(values), dtype, np.array(values, dtype, order="C"))

    def download(self, x: Array) -> np.ndarray:
        return x.storage.copy()

    def map(self, formula: Formula, *operands: Operand, out: Sequence[Array] = ()) -> Sequence[Array]:
        arrays = [x for x in (*operands, *out) if isinstance(x, Array)]
        shape, dtype = np.broadcast_shapes(*(x.shape for x in arrays)), arrays[0].dtype
        values = [x.storage.reshape(x.shape) if isinstance(x, Array) else np.array(x, dtype) for x in operands]
        with np.errstate(all="ignore"):
            found = [np.array(y, dtype) for y in as_tuple(formula(*values))]  # copies, since an operand may be in `out`
        results = self.results(shape, len(found), out, dtype)
        for target, y in zip(results, found):
            target.storage[...] = y
        return results

    def reduce(
        self, kind: Literal["sum", "max"], formula: Formula, *operands: Operand, axes: Shape, keepdims: bool = False
    ) -> Sequence[Array]:
        combine, start = REDUCTIONS[kind]
        with np.errstate(all="ignore"):
            return [
                self.upload(combine.reduce(y.storage, axes, np.float64, keepdims=keepdims, initial=start), y.dtype)
                for y in self.map(formula, *operands)
            ]

    def copy(self, source: Array, source_region: Region, target: Array, target_region: Region) -> None:
        target.storage[as_slices(target_region)] = source.storage[as_slices(source_region)]

    def permute(self, x: Array, axes: Shape) -> Array:
        return self.upload(x.storage.transpose(axes), x.dtype)

    def reshape(self, x: Array, shape: Shape) -> Array:
        return self.upload(x.storage.reshape(shape), x.dtype)

    def gather(self, x: Array, indices: Array) -> Array:
        return self.upload(x.storage.ravel()[indices.storage], x.dtype)

    def scatter_add(self, values: Array, indices: Array, shape: Shape) -> Array:
        total = np.zeros(shape, values.dtype)
        np.add.at(total.reshape(-1), indices.storage, values.storage)
        return self.upload(total, values.dtype)

    def sort(self, x: Array) -> Array:
        return self.upload(np.sort(x.storage), x.dtype)

    def suppress(self, boxes: Array, threshold: float) -> Array:
        low, high = boxes.storage[:, :2], boxes.storage[:, 2:]
        areas = (high - low).prod(axis=1)
        kept = np.ones(len(areas), bool)
        for i in range(len(areas)):
            if kept[i]:
                overlaps = (np.minimum(high[i], high) - np.maximum(low[i], low)).clip(min=0).prod(axis=1)
                kept[i + 1 :] &= ~(overlaps > threshold * (areas[i] + areas - overlaps))[i + 1 :]
        return self.upload(kept, boxes.dtype)
