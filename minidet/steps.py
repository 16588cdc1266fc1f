"""What lets a training step stay on its device: its inputs arrive together, and its kernels can be replayed."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np

from minidet_kernels.interface import Array

from .autograd import mode
from .device import backend
from .ops import Selection
from .tensor import Tensor, check_dtype

Inputs = SimpleNamespace  # arrays and Selections by name; or Inputs in turn, or lists of them


def _map_arrays(part: Any, change: Callable[[Any, bool], Any]) -> Any:
    """The same structure, with `change(array, whether it holds indices)` in place of each array."""
    if isinstance(part, Inputs):
        return Inputs(**{name: _map_arrays(each, change) for name, each in vars(part).items()})
    if isinstance(part, list):
        return [_map_arrays(each, change) for each in part]
    if isinstance(part, Selection):
        return Selection(part.shape, change(part.flat, True))
    return change(part, False)


def _take_apart(inputs: Inputs) -> tuple[Inputs, list[tuple[Any, bool]]]:
    """The structure, with None in place of each array; and the arrays, each with whether it holds indices."""
    arrays: list[tuple[Any, bool]] = []
    structure = _map_arrays(inputs, lambda array, indices: arrays.append((array, indices)))
    return structure, arrays


def _put_together(structure: Inputs, arrays: Sequence[Array]) -> Inputs:
    """Indices go back into their Selections, and all other arrays become Tensors."""
    remaining = iter(arrays)
    return _map_arrays(structure, lambda _, indices: next(remaining) if indices else Tensor.wrap(next(remaining)))


def upload(inputs: Inputs, device: str = "cpu", dtype: str = "float32") -> Inputs:
    """NumPy arrays and numbers become Tensors, in one transfer. A GPU receives it while it works on the last step."""
    kernels = backend(device)
    structure, parts = _take_apart(inputs)
    arrays = [np.asarray(x) for x, _ in parts]
    dtypes = ["int64" if indices else dtype for _, indices in parts]
    for values in arrays:
        check_dtype(kernels, values, dtype)
    return _put_together(structure, kernels.upload_together(arrays, dtypes))


@dataclass(frozen=True)
class _Structure:
    """Inputs without their arrays, made hashable by their text: a back end records a step for each."""

    text: str
    precision: str
    inputs: Inputs = field(compare=False)


def replayed(step: Callable[[Inputs], Tensor], device: str) -> Callable[[Inputs], Tensor]:
    """On a GPU, runs `step` once for each set of shapes, and from then on only repeats its kernels, as a CUDA graph.

    So whatever changes from call to call must be a Tensor: one of the inputs, or state that is changed in place.
    """

    def on_arrays(arrays: Sequence[Array], structure: Hashable) -> Array:
        assert isinstance(structure, _Structure)
        return step(_put_together(structure.inputs, arrays)).data

    run = backend(device).replayed(on_arrays)

    def stand_in(inputs: Inputs) -> Tensor:
        structure, parts = _take_apart(inputs)
        arrays = [x.data if isinstance(x, Tensor) else x for x, _ in parts]
        if not all(isinstance(x, Array) and x.backend.name == device for x in arrays):
            raise TypeError(f"a replayed step takes what `upload` gives for device {device!r}")
        return Tensor.wrap(run(arrays, _Structure(repr(structure), mode.precision, structure)))

    return stand_in
