"""Makes an op from a formula and its derivative. Every back end runs or compiles those same two functions.

    @pointwise
    def square(x):
        return x * x

    @square.derivative
    def _(x):
        return 2 * x

A formula uses arithmetic, comparisons and `maths`. With several inputs, the derivative returns one partial for each.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, update_wrapper
from itertools import compress
from numbers import Real
from typing import NamedTuple

import numpy as np

from minidet_kernels import maths
from minidet_kernels.interface import Array, Formula, Shape, Shapes, shapes_of
from minidet_kernels.maths import Value
from minidet_kernels.tracing import Program, as_tuple, trace

from ..autograd import Gradients, Op
from ..errors import InputError
from ..tensor import Operand, Tensor, apply


class NoDerivative(InputError, NotImplementedError):
    """A user's op may lack one, so the command line reports it in one line."""


class Pointwise:
    """A function that is applied to each element of its broadcast inputs."""

    __name__: str

    def __init__(self, formula: Formula) -> None:
        update_wrapper(self, formula)
        self.formula = formula
        self.partials: Formula = self._no_derivative

    def derivative(self, partials: Formula) -> Formula:
        self.partials = partials
        return partials

    def _no_derivative(self, *_: Value) -> Value:
        raise NoDerivative(f"{self.__name__} has no derivative: give it one with @{self.__name__}.derivative")

    def __call__(self, *inputs: Operand) -> Tensor:
        tensors = [x for x in inputs if isinstance(x, Tensor)]
        return apply(Map(self), *(tensors if len(tensors) == len(inputs) else self._beside(tensors, inputs)))

    def _beside(self, tensors: Sequence[Tensor], inputs: Sequence[Operand]) -> list[Tensor | float]:
        """Numbers stay as they are, and arrays become constants on the tensors' device."""
        if not tensors:
            raise TypeError(f"{self.__name__} needs a Tensor among its inputs; inside a formula, use ops.maths")
        return [x if isinstance(x, (Tensor, float, Real)) else tensors[0].new_tensor(x) for x in inputs]

    def __repr__(self) -> str:
        return self.__name__

    def __reduce__(self) -> str:
        return self.__name__  # pickled by name, like any function

    def __deepcopy__(self, _: object) -> "Pointwise":
        return self


pointwise: Callable[[Formula], Pointwise] = Pointwise


def chain(grad: Value, partial: Value) -> Value:
    """dL/dx = dL/dy · dy/dx. A zero wins over NaN and infinity, so a branch not taken cannot spoil the rest."""
    return maths.where((grad == 0) | (partial == 0), 0, grad * partial)


@lru_cache(maxsize=4096)
def chained(partials: Formula, is_saved: tuple[bool, ...], targets: tuple[int, ...]) -> Formula:
    """These inputs' gradients, as a formula of dL/dy and the saved inputs."""

    def formula(grad: Value, *saved: Value) -> Value:
        remaining = iter(saved)
        results = as_tuple(partials(*(next(remaining) if kept else grad for kept in is_saved)))  # grad is a stand-in
        return tuple(chain(grad, results[i]) for i in targets)

    return formula


@lru_cache(maxsize=4096)
def _traced(partials: Formula, arity: int, targets: tuple[int, ...]) -> Program:
    def chosen(*inputs: Value) -> Value:
        results = as_tuple(partials(*inputs))
        if len(results) != arity:
            raise ValueError(f"a derivative of {arity} inputs must return {arity} partials, not {len(results)}")
        return tuple(results[i] for i in targets)

    return trace(chosen, arity)


class Rule(NamedTuple):
    """How some inputs of one shape get their gradients, in one pass."""

    targets: tuple[int, ...]
    formula: Formula | None  # None if dy/dx = 1, so that dL/dy passes through
    axes: Shape | None  # along which the inputs were repeated, if they were


@lru_cache(maxsize=8192)
def rules(name: str, partials: Formula, operands: Shapes, *needs_grad: bool) -> tuple[list[Rule], tuple[bool, ...]]:
    """The rules, and which inputs to save. Tracing the partials shows which they read: `add` saves nothing."""
    shapes = [each or () for each in operands]
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(f"{name}: shapes {' and '.join(map(str, shapes))} do not broadcast") from None
    arity, wanted = len(shapes), tuple(compress(range(len(shapes)), needs_grad))
    is_saved = tuple(bool(wanted) and _traced(partials, arity, wanted).reads(i) for i in range(arity))
    found, together = [], []
    for i in wanted:
        if shapes[i] != shape:
            found.append(Rule((i,), chained(partials, is_saved, (i,)), repeated_axes(shapes[i], shape)))
        elif _traced(partials, arity, (i,)).steps == (("constant", 1.0),):
            found.append(Rule((i,), None, None))
        else:
            together.append(i)
    if targets := tuple(together):
        found.append(Rule(targets, chained(partials, is_saved, targets), None))
    return found, is_saved


class Map(Op):
    """One use of a Pointwise function."""

    name = ""

    def __init__(self, function: Pointwise) -> None:
        self.function, self.name = function, function.__name__

    def forward(self, *inputs: Array | float) -> Array:
        self.shapes = shapes_of(inputs)
        self.rules, is_saved = rules(self.name, self.function.partials, self.shapes, *self.needs_grad)
        self.save(*compress(inputs, is_saved))
        return self.kernels.map(self.function.formula, *inputs)[0]

    def backward(self, grad: Array) -> Gradients:
        saved = self.saved
        grads: list[Array | None] = [None] * len(self.shapes)
        for targets, formula, axes in self.rules:
            if formula is None:
                shares: Sequence[Array] = [grad]
            elif axes is None:
                shares = self.kernels.map(formula, grad, *saved)
            else:  # an element that was used many times gets the sum of their gradients
                (total,) = self.kernels.reduce("sum", formula, grad, *saved, axes=axes)
                shape = self.shapes[targets[0]] or ()
                shares = [total if total.shape == shape else self.kernels.reshape(total, shape)]
            for i, share in zip(targets, shares):
                grads[i] = share
        return grads


def repeated_axes(shape: Shape, broadcast: Shape) -> Shape:
    """The axes of `broadcast` along which an array of this shape was repeated."""
    added = len(broadcast) - len(shape)
    return tuple(axis for axis, size in enumerate(broadcast) if axis < added or shape[axis - added] != size)
