"""Winograd's transforms along one axis, as formulas: m outputs of a filter of r taps for m + r − 1 multiplications.

A convolution is a product of polynomials. Evaluate both at so many points, multiply the values, and interpolate. What a
network calls convolution is that map's transpose:

    y = Aᵀ [(G w) ⊙ (Bᵀ x)]        and so        dL/dw = Gᵀ [(A dL/dy) ⊙ (Bᵀ x)]

A and G evaluate, and B interpolates. The points are 0, some pairs ±p, and infinity. A pair shares most of its sums.

At stride 2, a filter of 3 taps is one of 2 taps over the even inputs, plus its middle tap times each odd input.
"""

import math
import operator
from collections.abc import Iterable, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyfromroots, polyval

from ..interface import Formula
from ..maths import Value
from ..tracing import Program, trace


class Scheme(NamedTuple):
    stride: int
    pairs: tuple[float, ...]  # points near 1 in size keep the rounding low

    @property
    def m(self) -> int:
        """A patch's outputs along one axis."""
        return 2 * len(self.pairs) + self.stride - 1

    @property
    def points(self) -> int:
        """A whole patch's multiplications. It has as many inputs."""
        return (self.stride * (self.m - 1) + 3) ** 2

    @property
    def weights(self) -> list[int]:
        """Which transformed weight each point is multiplied by. At stride 2, all odd inputs share the middle tap."""
        side = 2 * len(self.pairs) + 1 + self.stride
        along = [min(i, side - 1) for i in range(math.isqrt(self.points))]
        return [row * side + column for row in along for column in along]


SCHEMES = [Scheme(stride, pairs) for stride in (1, 2) for pairs in ((1.0,), (0.625, 1.5))]


def _dot(factors: Iterable[float], values: Sequence[Value]) -> Value:
    first, *rest = (x if factor == 1 else float(factor) * x for factor, x in zip(factors, values) if factor)
    return sum(rest, first)


def _powers(p: float, count: int) -> np.ndarray:
    return p ** np.arange(count)


def evaluate(coefficients: Sequence[Value], pairs: Sequence[float], scales: Sequence[float]) -> tuple[Value, ...]:
    values = [_dot(scales[:1], coefficients)]
    for p, scale in zip(pairs, scales[1:]):
        factors = scale * _powers(p, len(coefficients))
        even, odd = _dot(factors[::2], coefficients[::2]), _dot(factors[1::2], coefficients[1::2])
        values += [even + odd, even - odd]
    return *values, coefficients[-1]


def evaluate_transposed(values: Sequence[Value], pairs: Sequence[float], scales: Sequence[float], count: int) -> tuple:
    plus, minus = values[1:-1:2], values[2:-1:2]
    by_parity = [a + b for a, b in zip(plus, minus)], [a - b for a, b in zip(plus, minus)]
    results = []
    for k in range(count):
        factors = [scales[0] * (k == 0), *(scale * p**k for p, scale in zip(pairs, scales[1:])), k == count - 1]
        results.append(_dot(factors, [values[0], *by_parity[k % 2], values[-1]]))
    return tuple(results)


def interpolate_transposed(x: Sequence[Value], pairs: Sequence[float]) -> tuple[Value, ...]:
    """Each point's row is the polynomial that vanishes at all the others. Its scale is left to G."""
    whole = polyfromroots(np.square(pairs))  # in z²
    values = [_dot(whole, x[::2])]
    for p in pairs:
        others = polyfromroots([q * q for q in pairs if q != p])
        even, odd = _dot(others, x[2::2]), _dot([p], [_dot(others, x[1::2])])
        values += [even + odd, even - odd]
    return *values, _dot(whole, x[1::2])


@cache
def transform(name: str, scheme: Scheme) -> Program:
    pairs, m = scheme.pairs, scheme.m
    at_pairs = (2 * p * p * polyval(p * p, polyfromroots([q * q for q in pairs if q != p])) for p in pairs)
    scales, ones = [1 / x for x in (polyfromroots(np.square(pairs))[0], *at_pairs)], [1.0] * (1 + len(pairs))
    b_t, a_t = (
        partial(interpolate_transposed, pairs=pairs),
        partial(evaluate_transposed, pairs=pairs, scales=ones, count=m),
    )
    g, a = partial(evaluate, pairs=pairs, scales=scales), partial(evaluate, pairs=pairs, scales=ones)
    g_t, n = partial(evaluate_transposed, pairs=pairs, scales=scales, count=4 - scheme.stride), 2 * len(pairs) + 2
    formulas: dict[str, tuple[Formula, int]] = {
        "input": (b_t, n),
        "weight": (g, 3),
        "output": (a_t, n),
        "output gradient": (a, m),
        "weight gradient": (g_t, n),
    }
    if scheme.stride == 2:
        formulas = {
            "input": (lambda x: b_t(x[::2]) + x[1::2], n + m),
            "weight": (lambda w: g(w[::2]) + w[1:2], 3),
            "output": (lambda y: tuple(map(operator.add, a_t(y[:n]), y[n:])), n + m),
            "output gradient": (lambda dy: a(dy) + dy, m),
            "weight gradient": (lambda dw: _interleaved(g_t(dw[:n]), [_dot([1] * m, dw[n:])]), n + m),
            # For the input's gradient, with a padding of 1: even inputs met the middle tap, and odd ones the others.
            "backward input": (lambda dy: b_t(dy) + dy[:m], n),
            "backward output": (lambda dx: _interleaved(dx[n:], a_t(dx[:n])), n + m),
        }
    formula, arity = formulas[name]
    return trace(lambda *values: formula(values), arity)


def _interleaved(even: Sequence[Value], odd: Sequence[Value]) -> tuple[Value, ...]:
    return tuple((odd if i % 2 else even)[i // 2] for i in range(len(even) + len(odd)))
