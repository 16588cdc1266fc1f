"""Tensor: an array on a device, and its place on the tape."""

# mypy cannot see that NumPy's operators defer to ours, and calls the reflected ones overlapping.
# mypy: disable-error-code="misc"

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from minidet_kernels.interface import Array, Backend, Shape, identity

from . import autograd
from .autograd import Handle, Node, Op
from .describing import describe
from .device import backend

Axes = int | tuple[int, ...] | None


class Tensor:
    """A copy of `values`, as float32. On the reference device a float64 NumPy array stays float64."""

    data: Array
    node: Node | None
    __array_ufunc__ = None  # so that `array * tensor` comes to __rmul__

    def __init__(
        self, values: ArrayLike, requires_grad: bool = False, device: str = "cpu", dtype: str | None = None
    ) -> None:
        kernels, host = backend(device), np.asarray(values)
        if dtype is None:
            keeps_float64 = getattr(values, "dtype", None) == np.float64 and "float64" in kernels.float_types
            dtype = "float64" if keeps_float64 else "float32"
        dtype = np.dtype(dtype).name
        check_dtype(kernels, host, dtype)
        self.data = kernels.upload(host, dtype)
        self.node = Node(host.shape) if requires_grad else None

    @staticmethod
    def wrap(data: Array, node: Node | None = None) -> Tensor:
        """A Tensor of an array that is on its device already, with no copy."""
        tensor = object.__new__(Tensor)
        tensor.data, tensor.node = data, node
        return tensor

    def new_tensor(self, values: ArrayLike) -> Tensor:
        """A constant of this tensor's device and dtype."""
        return Tensor(values, device=self.device, dtype=self.dtype)

    def new_full(self, shape: Shape, value: float) -> Tensor:
        """The same, filled on the device, with no transfer."""
        return Tensor.wrap(self.data.backend.full(shape, value, self.dtype))

    @property
    def shape(self) -> Shape:
        return self.data.shape

    @property
    def ndim(self) -> int:
        return len(self.data.shape)

    @property
    def size(self) -> int:
        return math.prod(self.data.shape)

    @property
    def dtype(self) -> str:
        return self.data.dtype

    @property
    def device(self) -> str:
        return self.data.backend.name

    def numpy(self) -> np.ndarray:
        return self.data.backend.download(self.data)

    def item(self) -> float:
        if self.size != 1:
            raise ValueError(f"a tensor of shape {self.shape} is not one number")
        return self.numpy().item()

    def copy_(self, values: Tensor | ArrayLike) -> None:
        """Overwrite a parameter or a module's state in place. The tape does not record it."""
        source = values.to(self.device, self.dtype) if isinstance(values, Tensor) else self.new_tensor(values)
        if source.shape != self.shape:
            raise ValueError(f"cannot copy shape {source.shape} into shape {self.shape}")
        if self.node and not self.node.keeps_grad:
            raise RuntimeError("cannot overwrite the result of an op that is on the tape")
        self.data.backend.map(identity, source.data, out=[self.data])

    # The tape.

    @property
    def requires_grad(self) -> bool:
        return self.node is not None

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        self.node = (self.node or Node(self.shape)) if wanted else None

    @property
    def grad(self) -> Tensor | None:
        return Tensor.wrap(self.node.grad) if self.node and self.node.grad else None

    @grad.setter
    def grad(self, value: Tensor | None) -> None:
        if value is not None:
            self._node().grad = self._matching(value)
        elif self.node:
            self.node.grad = None

    def retain_grad(self) -> None:
        """Keep this intermediate result's gradient, as a leaf's is kept."""
        self._node().keeps_grad = True

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> Handle:
        """`backward` calls hook(dL/d(self)). A Tensor that it returns takes that gradient's place."""

        def on_array(grad: Array) -> Array:
            given = Tensor.wrap(grad)
            changed = hook(given)
            return grad if changed is None else given._matching(changed)

        node = self._node()
        node.hooks = node.hooks or []
        return Handle(node.hooks, on_array)

    def detach(self) -> Tensor:
        return Tensor.wrap(self.data)

    def backward(self, grad: Tensor | ArrayLike | None = None, retain_graph: bool = False) -> None:
        """Add dL/d(leaf) to each leaf's `grad`. `grad` is dL/d(self); without it, L is this one number."""
        if grad is None and self.size != 1:
            raise ValueError(f"backward needs one number or a `grad`, and this tensor has shape {self.shape}")
        if grad is None:
            grad = self.new_full(self.shape, 1)  # dL/dL
        elif not isinstance(grad, Tensor):
            grad = self.new_tensor(grad)
        autograd.backward(self._node(), self._matching(grad), retain_graph)

    def _node(self) -> Node:
        if self.node is None:
            raise RuntimeError("this tensor is not on the tape: no input has requires_grad=True, or no_grad was on")
        return self.node

    def _matching(self, grad: Tensor) -> Array:
        if not isinstance(grad, Tensor):
            raise TypeError(f"a gradient must be a Tensor, not {type(grad).__name__}")
        check_compatible("a gradient", self.data, grad.data)
        if grad.data.shape != self.data.shape:
            raise ValueError(f"a gradient of shape {grad.shape} does not fit a tensor of shape {self.shape}")
        return grad.data

    # Python's protocols.

    def __repr__(self) -> str:
        start = f"{type(self).__name__}("
        parts = [describe(self.numpy(), start)]
        if self.device != "cpu":
            parts.append(f"device={self.device!r}")
        if self.dtype != "float32":
            parts.append(f"dtype={self.dtype}")
        if self.node:
            parts.append(f"grad_fn=<{self.node.op.name}>" if self.node.op else "requires_grad=True")
        return f"{start}{', '.join(parts)})"

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-d tensor has no length")
        return self.shape[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.numpy(), self.requires_grad, self.device)

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("a Tensor lives on its device: call .numpy() for a copy")

    # fmt: off
    def __iter__(self) -> Iterator[Tensor]: return (self[i] for i in range(len(self)))
    def __bool__(self) -> bool: return bool(self.item())
    def __float__(self) -> float: return self.item()
    def __hash__(self) -> int: return id(self)

    # Ops as methods. A comparison gives 1 where it holds and 0 elsewhere.

    def __add__(self, other: Operand) -> Tensor: return ops.add(self, other)
    def __radd__(self, other: Operand) -> Tensor: return ops.add(other, self)
    def __sub__(self, other: Operand) -> Tensor: return ops.subtract(self, other)
    def __rsub__(self, other: Operand) -> Tensor: return ops.subtract(other, self)
    def __mul__(self, other: Operand) -> Tensor: return ops.multiply(self, other)
    def __rmul__(self, other: Operand) -> Tensor: return ops.multiply(other, self)
    def __truediv__(self, other: Operand) -> Tensor: return ops.divide(self, other)
    def __rtruediv__(self, other: Operand) -> Tensor: return ops.divide(other, self)
    def __pow__(self, other: Operand) -> Tensor: return ops.pow(self, other)
    def __rpow__(self, other: Operand) -> Tensor: return ops.pow(other, self)
    def __matmul__(self, other: Tensor) -> Tensor: return ops.matmul(self, other)
    def __neg__(self) -> Tensor: return ops.multiply(self, -1)
    def __lt__(self, other: Operand) -> Tensor: return ops.less(self, other)
    def __le__(self, other: Operand) -> Tensor: return ops.less_equal(self, other)
    def __gt__(self, other: Operand) -> Tensor: return ops.less(other, self)
    def __ge__(self, other: Operand) -> Tensor: return ops.less_equal(other, self)
    def __eq__(self, other: Any) -> Any: return ops.equal(self, other) if isinstance(other, Operand) else NotImplemented
    def __ne__(self, other: Any) -> Any: return 1 - (self == other) if isinstance(other, Operand) else NotImplemented
    def __getitem__(self, key: Any) -> Tensor: return ops.index(self, key)
    def __abs__(self) -> Tensor: return ops.abs(self)
    def abs(self) -> Tensor: return ops.abs(self)
    def exp(self) -> Tensor: return ops.exp(self)
    def log(self) -> Tensor: return ops.log(self)
    def sqrt(self) -> Tensor: return ops.sqrt(self)
    def sin(self) -> Tensor: return ops.sin(self)
    def cos(self) -> Tensor: return ops.cos(self)
    def asin(self) -> Tensor: return ops.asin(self)
    def atan(self) -> Tensor: return ops.atan(self)
    def tanh(self) -> Tensor: return ops.tanh(self)
    def sigmoid(self) -> Tensor: return ops.sigmoid(self)
    def relu(self) -> Tensor: return ops.relu(self)
    def clamp(self, min: float = -math.inf, max: float = math.inf) -> Tensor: return ops.clamp(self, min, max)
    def sum(self, axis: Axes = None, keepdims: bool = False) -> Tensor: return ops.sum(self, axis, keepdims)
    def mean(self, axis: Axes = None, keepdims: bool = False) -> Tensor: return ops.mean(self, axis, keepdims)
    def max(self, axis: Axes = None, keepdims: bool = False) -> Tensor: return ops.max(self, axis, keepdims)
    def min(self, axis: Axes = None, keepdims: bool = False) -> Tensor: return ops.min(self, axis, keepdims)
    def reshape(self, *shape: Any) -> Tensor: return ops.reshape(self, shape[0] if len(shape) == 1 else shape)
    def permute(self, *axes: Any) -> Tensor: return ops.permute(self, axes[0] if len(axes) == 1 else axes)
    def to(self, device: str, dtype: str | None = None) -> Tensor: return ops.to(self, device, dtype)
    # fmt: on


Operand = Tensor | np.ndarray | np.number | float | int


def check_dtype(kernels: Backend, values: np.ndarray, dtype: str) -> None:
    if values.dtype.kind not in "biuf":
        raise TypeError(f"a Tensor holds real numbers, not {values.dtype}")
    if dtype not in kernels.float_types:
        raise TypeError(f"device {kernels.name!r} computes in {' or '.join(kernels.float_types)}, not {dtype}")


def check_compatible(name: str, a: Array, b: Array) -> None:
    if a.backend is not b.backend:
        raise ValueError(f"{name}: the tensors are on different devices, {a.backend.name!r} and {b.backend.name!r}")
    if a.dtype != b.dtype:
        raise TypeError(f"{name}: the tensors have different dtypes, {a.dtype} and {b.dtype}")


def apply(op: Op, *inputs: Tensor | float | None) -> Tensor:
    """Run an op and put it on the tape. `forward` gets each Tensor's array, and any other input as it is."""
    first, recording = None, autograd.mode.recording
    value: Array | float | None
    values, parents, needs_grad = [], [], []
    for x in inputs:
        if isinstance(x, Tensor):
            value, parent = x.data, x.node if recording else None
            if first:
                check_compatible(op.name, first, value)
            first = first or value
        elif hasattr(x, "shape") and not isinstance(x, np.number):  # a bare array
            first = None
            break
        else:
            value, parent = x, None
        values.append(value)
        parents.append(parent)
        needs_grad.append(parent is not None)
    if first is None:
        raise TypeError(f"{op.name} takes Tensors, and got {', '.join(type(x).__name__ for x in inputs)}")
    op.kernels, op.needs_grad = first.backend, needs_grad

    result = op.forward(*values)
    autograd.inspect(op, "forward", result, inputs)
    return Tensor.wrap(result, Node(result.shape, op, parents) if True in needs_grad else None)


from . import ops  # noqa: E402  (ops are built on Tensor, so they come last)
