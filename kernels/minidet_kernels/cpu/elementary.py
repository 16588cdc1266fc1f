"""exp, log and their relatives as series. They run on whole vectors, which the C library's cannot."""

import math

from ..interface import Formula
from ..maths import Value, exp, floor, log, where
from ..tracing import Symbol
from .compiling import FEATURES, TRIPLE

FUSES = "+fma" in FEATURES or not TRIPLE.startswith("x86")  # a product is not rounded before it is subtracted
LN2_HIGH = 355 / 512  # elsewhere, few enough bits that n · LN2_HIGH is exact
# (eʳ − 1) / r for |r| ≤ ln 2 / 2, interpolated at Chebyshev's points: a term shorter than Taylor's series would be
EXP_SERIES = (1.0, 0.50000000135, 0.16666505, 0.041666465, 0.0083691485, 0.0013933641)
ROUNDER = 1.5 * 2**23 + 126  # adding it rounds to a whole n, and leaves the biased exponent of 2ⁿ⁻¹ in the low bits
WIDE_ROUNDER = 1.5 * 2**52 + 1023  # the same in float64, for 2ⁿ


def polynomial(x: Value, coefficients: list[float]) -> Value:
    first, *rest = coefficients
    return first + x * polynomial(x, rest) if rest else first


def vector_exp(x: Value) -> Value:
    """eˣ = 2ⁿ⁻¹ · 2eʳ with |r| ≤ ln 2 / 2. Results under 1e-38 become 0."""
    x = where(x > 89, 89, x)
    x = where(x < -87.5, -87.5, x)
    rounded = x * (1 / math.log(2)) + ROUNDER
    n = rounded - ROUNDER
    r = x - n * math.log(2) if FUSES else x - n * LN2_HIGH - n * (math.log(2) - LN2_HIGH)
    a, b, c, d, e, f = (2 * term for term in EXP_SERIES)
    square = r * r  # in pairs of terms, which need not wait for each other
    series = (2 + a * r) + square * ((b + c * r) + square * ((d + e * r) + square * f))
    return Symbol("low_bits_as_exponent", rounded) * series


def _split(x: Value) -> tuple[Value, Value]:
    """x = m · 2ⁿ with m near 1, for a positive x."""
    subnormal = x < 2**-126
    scaled = where(subnormal, x * 2**24, x)
    mantissa = Symbol("mantissa", scaled)
    halved = mantissa > math.sqrt(2)
    return where(halved, mantissa / 2, mantissa), Symbol("exponent", scaled) + halved - 24 * subnormal


def _log_of_split(m: Value, n: Value, terms: int) -> Value:
    """ln m = 2(s + s³/3 + s⁵/5 + …) with s = (m − 1) / (m + 1)."""
    s = (m - 1) / (m + 1)
    return n * math.log(2) + s * polynomial(s * s, [2 / (2 * k + 1) for k in range(terms)])


def vector_log(x: Value) -> Value:
    series = _log_of_split(*_split(x), terms=5)
    return where(x > 0, where(x == math.inf, x, series), where(x == 0, -math.inf, math.nan))


def wide_power(m: Value, n: Value, b: Value) -> Value:
    """(m · 2ⁿ)ᵇ, in float64: exp magnifies the logarithm's rounding, and 3³ should be exactly 27."""
    x = b * _log_of_split(m, n, terms=6)
    x = where(x < -200, -200, where(x > 200, 200, x))
    rounded = x * (1 / math.log(2)) + WIDE_ROUNDER
    r = x - (rounded - WIDE_ROUNDER) * math.log(2)
    return Symbol("low_bits_as_exponent", rounded) * polynomial(r, [1 / math.factorial(k) for k in range(9)])


def vector_pow(a: Value, b: Value) -> Value:
    """With the C library's answers for zeros, infinities and negative bases."""
    size = abs(a)
    m, n = _split(size)
    n = where(size == 0, -math.inf, where(size < math.inf, n, size))
    y = where((b == 0) | (size == 1), 1, Symbol("wide_power", m, n, b))
    negated = (a + 1 / a < 0) & (b - 2 * floor(b / 2) == 1)  # 1 / a shows the sign of a zero
    return where((a < 0) & (size < math.inf) & (floor(b) != b), math.nan, where(negated, -y, y))


def vector_log1p(x: Value) -> Value:
    """The factor x / (u − 1) undoes the rounding of u = 1 + x."""
    u = 1 + x
    return where((u == 1) | (x == math.inf), x, log(u) * (x / (u - 1)))


def vector_tanh(x: Value) -> Value:
    """1 − 2 / (e²ˣ + 1), which cancels near 0: there, the Taylor series."""
    series = x * polynomial(x * x, [1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835, -1382 / 155925])
    return where(abs(x) < 0.4, series, 1 - 2 / (exp(2 * x) + 1))


def vector_atan(x: Value) -> Value:
    """Taylor's series, after turning the angle by π/4 or π/2 until its tangent is under tan(π/8)."""
    size = abs(x)
    steep, middling = size > 1 + math.sqrt(2), size > math.sqrt(2) - 1
    t = where(steep, -1, where(middling, size - 1, size)) / where(steep, size, where(middling, size + 1, 1))
    turned = where(steep, math.pi / 2, where(middling, math.pi / 4, 0))
    angle = turned + t * polynomial(t * t, [(-1) ** k / (2 * k + 1) for k in range(9)])
    return where(x < 0, -angle, angle)


COMPOSED: dict[str, Formula] = {  # the primitives that are made of others
    "exp": vector_exp,
    "log": vector_log,
    "log1p": vector_log1p,
    "pow": vector_pow,
    "tanh": vector_tanh,
    "atan": vector_atan,
    "maximum": lambda a, b: where((a > b) | (a != a), a, b),
    "minimum": lambda a, b: where((a < b) | (a != a), a, b),
}
