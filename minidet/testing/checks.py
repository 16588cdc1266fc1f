"""The checks that are made from a record."""

import math
import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ..autograd import no_grad
from ..errors import InputError, choose
from ..finite_differences import gradcheck
from ..tensor import Tensor
from .additions import registered
from .records import Case, Record
from .search import Failure, blaming, for_all
from .table import TABLE

STEP, TOLERANCE = 1e-5, 1e-5  # of the finite differences


def check_op(
    record: Record, device: str = "cpu", examples: int = 30, seed: int | None = 0, max_size: int | None = None
) -> None:
    """Raise a Failure, with the smallest input that fails, unless the op passes on this device."""
    if not isinstance(record, Record):
        raise TypeError(f"check_op takes a record, such as activation(f), box_loss(f) or unary(f), not {record!r}")
    if record.differentiable:
        check_gradient(record, examples, seed)
    check_backend(record, device, examples, seed, max_size)


def check_gradient(record: Record, examples: int = 30, seed: int | None = 0) -> None:
    """`backward` against finite differences, on the reference in float64."""

    def check(case: Case) -> None:
        for each in [*_suspects(record, case), case] if record.elementwise else [case]:
            with blaming(each):
                function = partial(record.function, **each.settings)
                gradcheck(function, *each.inputs, step=STEP, tolerance=TOLERANCE, samples=4)

    for_all(record.cases(False), check, examples, seed)


def _suspects(record: Record, case: Case) -> Iterator[Case]:
    """For each input, the element nearest 0 whose gradient looks wrong, as a case of single numbers.

    Elements do not affect each other, so moving them all at once gives every one's finite difference.
    """
    values = [x.astype(np.float64) for x in np.broadcast_arrays(*case.inputs)]
    leaves = [Tensor(x, True, "reference") for x in values]
    result = record.function(*leaves, **case.settings)
    if result.shape != values[0].shape or not result.requires_grad:
        return
    result.sum().backward()
    for i, leaf in enumerate(leaves):
        with no_grad():
            moved = {h: [*leaves[:i], leaf + h, *leaves[i + 1 :]] for h in (-STEP, STEP)}
            slopes = [((record.function(*x, **case.settings) - result) / h).numpy() for h, x in moved.items()]
        grad = 0 if leaf.grad is None else leaf.grad.numpy()
        # Beside a kink the two slopes differ, and either is right.
        fine = np.isclose(grad, np.clip(grad, np.minimum(*slopes), np.maximum(*slopes)), TOLERANCE, TOLERANCE / 100)
        if not fine.all():
            nearest = np.where(fine, np.inf, sum(map(abs, values))).argmin()
            yield Case(*(np.array(x.flat[nearest], np.float32) for x in values), **case.settings)


def check_backend(
    record: Record, device: str = "cpu", examples: int = 30, seed: int | None = 0, max_size: int | None = None
) -> float:
    """The result and every gradient in float32, against the reference's in float64. Returns the worst difference.

    `max_size` leaves out the cases whose inputs have more numbers than that, for a slow device.
    """
    errors = [0.0]

    def check(case: Case) -> None:
        for name, error in differences(record, case, device).items():
            errors.append(error)
            if error > record.tolerance:
                raise AssertionError(f"{name} on {device} differs from the reference's by {error:.1e}")

    try:
        if max_size is None:
            for_all(record.cases(False), check, examples, seed)
            for_all(record.cases(True), check, max(2, examples // 3), seed, shrink=False)
        else:
            small = record.cases(False).filter(lambda case: sum(x.size for x in case.inputs) <= max_size)
            for_all(small, check, examples, seed)
        for case in record.awkward:
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a simulator's, of overflow
                found = evaluate(record, case, device, "float32")
            for name, values in found.items():
                if not np.isfinite(values).all():
                    raise Failure(f"{name} is not finite on {device} (md.detect_anomaly finds the line)", case)
    except Failure as failure:
        failure.error = max(errors)
        raise
    return max(errors)


def differences(record: Record, case: Case, device: str, largest: int = 0) -> dict[str, float]:
    """How far the result and each gradient in float32 are from the reference's in float64."""
    expected, found = evaluate(record, case, "reference", "float64"), evaluate(record, case, device, "float32")
    largest = largest or max(x.size for x in (*case.inputs, expected["the result"]))
    return {name: difference(found[name], expected[name], largest) for name in expected}


def evaluate(record: Record, case: Case, device: str, dtype: str) -> dict[str, np.ndarray]:
    """The result, and each input's gradient for a fixed random dL/d(result)."""
    inputs = [Tensor(x, record.differentiable, device, dtype) for x in case.inputs]
    result = record.function(*inputs, **case.settings)
    if result.requires_grad:
        result.backward(np.random.default_rng(0).standard_normal(result.shape, np.float32))
    arrays = {"the result": result.numpy()}
    for i, x in enumerate(inputs):
        arrays[f"the gradient of input {i}"] = np.zeros(x.shape) if x.grad is None else x.grad.numpy()
    return arrays


def difference(found: np.ndarray, expected: np.ndarray, largest: int) -> float:
    """Relative to the largest expected value, or to √n if that is more and each value sums n terms.

    Terms that happen to cancel leave their rounding behind, and n terms of about 1 typically add up to √n.
    """
    if found.shape != expected.shape:
        return math.inf
    scale = max(np.abs(expected).max(initial=0), math.sqrt(max(largest, 1) / max(expected.size, 1)))
    error = float(np.abs(found - expected).max(initial=0) / scale)
    return math.inf if math.isnan(error) else error


class Outcome(NamedTuple):
    name: str
    gradient: str  # "ok", "FAILED", or "-" where the check does not apply
    backend: str
    error: float  # the worst relative difference from the reference; NaN if the comparison broke off
    problem: str  # one line, or ""


def run_checks(
    device: str = "cpu", examples: int = 10, seed: int = 0, max_size: int | None = None, ops: Sequence[str] = ()
) -> Iterator[Outcome]:
    """Check these ops, or each one in the table and each that is registered. Carry on past any that fail."""
    Tensor(0, device=device)  # a device that cannot be used is one error, not a failure of every op
    if examples < 1:
        raise InputError(f"the number of examples must be at least 1, not {examples}")
    if max_size is not None and max_size < 100:
        raise InputError(f"the largest size must be at least 100, or some ops would have no case, not {max_size}")
    table = TABLE | registered()
    chosen = {name: choose("op", name, table) for name in ops} or table
    return (_outcome(name, record, device, examples, seed, max_size) for name, record in chosen.items())


def _outcome(name: str, record: Record, device: str, examples: int, seed: int, max_size: int | None) -> Outcome:
    gradient, problems = "-", []
    try:
        if record.differentiable:
            check_gradient(record, examples, seed)
            gradient = "ok"
    except Exception as failure:
        gradient = "FAILED"
        problems.append(_problem(failure))
    try:
        error, compared = check_backend(record, device, examples, seed, max_size), "ok"
    except Exception as failure:
        error, compared = failure.error if isinstance(failure, Failure) else math.nan, "FAILED"
        problems.append(_problem(failure))
    return Outcome(name, gradient, compared, error, "; ".join(problems))


def _problem(failure: Exception) -> str:
    text = one_line(failure)
    return text if isinstance(failure, AssertionError) else f"{type(failure).__name__}: {text}"


def one_line(error: BaseException) -> str:
    return " ".join(", ".join([str(error), *getattr(error, "__notes__", [])]).split())
