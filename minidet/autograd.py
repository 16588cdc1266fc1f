"""The tape, and the loop that runs it backward.

Each op that is applied leaves a Node, which points to the nodes of its inputs. `backward` visits them from the newest
to the oldest, so that a node's gradient is complete before it is passed on.
"""

import heapq
import itertools
import operator
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from typing import Any

from minidet_kernels.interface import Array, Backend, identity

Gradients = Sequence[Array | None]


class Op:
    """One use of a differentiable function: its settings, and the arrays that its derivative needs."""

    kernels: Backend  # the inputs' back end
    needs_grad: Sequence[bool]  # for each input
    _saved: Sequence[Any] = ()
    _changes = 0

    def forward(self, *inputs: Any, **_: Any) -> Array:
        raise NotImplementedError

    def backward(self, grad: Array) -> Gradients:
        """dL/d(each input), given dL/d(output). It may be None where `needs_grad` is false."""
        raise NotImplementedError

    @property
    def name(self) -> str:
        return type(self).__name__

    def flops(self, result: Array) -> int:
        """The arithmetic behind its result or one of its gradients, where that is worth counting."""
        return 0

    def save(self, *values: Any) -> None:
        """Keep these for `backward`."""
        self._saved, self._changes = values, _count_changes(values)

    @property
    def saved(self) -> Sequence[Any]:
        if _count_changes(self._saved) != self._changes:
            raise RuntimeError(f"an input of {self.name} was changed in place after use: run the forward pass again")
        return self._saved


def _count_changes(values: Sequence[Any]) -> int:
    """An array's version counts the times that it has been overwritten."""
    total = 0
    for x in values:
        total += x.version if isinstance(x, Array) else 0
    return total


class Freed(Op):
    """What `backward` leaves in an op's place: the name, without the arrays."""

    name = ""

    def __init__(self, name: str) -> None:
        self.name = name

    def backward(self, grad: Array) -> Gradients:
        raise RuntimeError("this graph was freed by an earlier backward: pass retain_graph=True to the first one")


_freed = cache(Freed)  # one for each name


class Node:
    """A value's place on the tape. A leaf has no op, and keeps its gradient."""

    __slots__ = ("age", "grad", "hooks", "keeps_grad", "op", "parents", "shape")
    _clock = itertools.count()

    def __init__(self, shape: tuple[int, ...], op: Op | None = None, parents: Sequence["Node | None"] = ()) -> None:
        self.shape, self.op, self.parents = shape, op, parents
        self.age = next(self._clock)
        self.keeps_grad = op is None
        self.grad: Array | None = None
        self.hooks: list[Callable[[Array], Array]] | None = None

    def __lt__(self, other: "Node") -> bool:
        return self.age > other.age  # the heap pops the newest


def gradients(root: Node, seed: Array, retain_graph: bool) -> Iterator[tuple[Node, Array]]:
    """Each node behind the root, with dL/d(its value). `seed` is the root's own."""
    grads, waiting = {root: seed}, [root]
    while waiting:
        node = heapq.heappop(waiting)
        grad = grads.pop(node)
        for hook in tuple(node.hooks) if node.hooks else ():  # a copy, since a hook may remove itself
            grad = hook(grad)
        yield node, grad
        if (op := node.op) is None:
            continue
        for parent, share in zip(node.parents, op.backward(grad), strict=True):  # the chain rule
            if parent is None or share is None:
                continue
            if share.shape != parent.shape:
                raise ValueError(f"{op.name} gave a gradient of shape {share.shape} for an input of {parent.shape}")
            inspect(op, "backward", share)
            if parent in grads:
                grads[parent] = _add(grads[parent], share)
            else:
                grads[parent] = share
                heapq.heappush(waiting, parent)
        if not retain_graph:
            node.op = _freed(op.name)


def backward(root: Node, seed: Array, retain_graph: bool = False) -> None:
    """Add its gradient to each node that keeps one."""
    owned = {seed}
    for node, grad in gradients(root, seed, retain_graph):
        if node.keeps_grad:
            if grad in owned:  # `add` hands one array to both its inputs, but each .grad must be an array of its own
                (grad,) = grad.backend.map(identity, grad)
            node.grad = _add(node.grad, grad) if node.grad else grad
            owned.add(grad)


class AddGradients(Op):
    """A value that was used twice gets the sum of both gradients."""


def _add(total: Array, grad: Array) -> Array:
    (total,) = grad.backend.map(operator.add, total, grad)
    inspect(AddGradients(), "backward", total)
    return total


class Handle(ExitStack):
    """Puts a hook in a list, until `remove()` or the end of a `with` block."""

    remove = ExitStack.close

    def __init__(self, hooks: list[Any], hook: Callable[..., Any]) -> None:
        super().__init__()
        hooks.append(hook)
        self.callback(hooks.remove, hook)


# It is given an op, and then "forward" with the result and the inputs, or "backward" with a gradient and nothing.
Watcher = Callable[[Op, str, Array, Sequence[Any]], None]


class _Mode(threading.local):
    recording = True
    precision = "float32"  # of convolutions' factors
    watchers: tuple[Watcher, ...] = ()


mode = _Mode()


@contextmanager
def _setting(name: str, value: object) -> Iterator[None]:
    before = getattr(mode, name)
    setattr(mode, name, value)
    try:
        yield
    finally:
        setattr(mode, name, before)


def no_grad() -> AbstractContextManager[None]:
    """Record nothing on the tape, in this thread."""
    return _setting("recording", False)


def autocast(precision: str = "bfloat16") -> AbstractContextManager[None]:
    """In this thread, let convolutions round their factors to "bfloat16", and so their gradients later on.

    Sums and every array stay float32. "float32" turns it off again.
    """
    if precision not in ("bfloat16", "float32"):
        raise ValueError(f"autocast takes 'bfloat16' or 'float32', not {precision!r}")
    return _setting("precision", precision)


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """Show `watcher` every result and gradient in this thread. Profiling, export and anomaly checks attach here."""
    with _setting("watchers", (*mode.watchers, watcher)):
        yield


def inspect(op: Op, direction: str, result: Array, inputs: Sequence[Any] = ()) -> None:
    """Every result and every gradient passes through here."""
    for watcher in mode.watchers:
        watcher(op, direction, result, inputs)
