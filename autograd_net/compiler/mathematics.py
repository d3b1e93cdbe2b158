"""Elementary functions that vectorise, within a few ulp of NumPy's and right at inf, NaN and subnormals."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from .lanes import Lanes

_LN2 = Fraction("0.6931471805599453094172321214581765680755001343602552541206800094933936")
_HALF_PI = Fraction("1.5707963267948966192313216916397514420985846996875529104874722961539082")


class _Format:
    """The facts of a floating-point format, and how many terms of each series it needs."""

    def __init__(self, dtype: Any, exp_terms: int, log_terms: int, sine_terms: int, reducible: float) -> None:
        info = np.finfo(dtype)
        self.integer = np.dtype(f"i{info.bits // 8}")
        self.mantissa, self.bias, self.tiny = info.nmant, info.maxexp - 1, float(info.tiny)
        self.rounder = 1.5 * 2.0**info.nmant  # adding it rounds to an integer, which then stands in the low bits
        self.exp_range = math.log(float(info.smallest_subnormal)) - 1, math.log(float(info.max)) + 1
        self.root_half_bits = int(np.array(math.sqrt(0.5), dtype).view(self.integer))
        high = Fraction(round(_LN2 * 2 ** (info.nmant - info.nexp)), 2 ** (info.nmant - info.nexp))
        self.ln2 = float(high), float(_LN2 - high)  # the first part is short enough to multiply exactly
        self.half_pi: list[float] = []
        for _ in range(3):
            self.half_pi.append(float(dtype(_HALF_PI - sum(map(Fraction, self.half_pi)))))
        self.exp_series = [1 / math.factorial(k + 2) for k in range(exp_terms)]
        self.log_series = [2 / (2 * k + 3) for k in range(log_terms)]
        self.sin_series = [(-1) ** (k + 1) / math.factorial(2 * k + 3) for k in range(sine_terms)]
        self.cos_series = [(-1) ** (k + 1) / math.factorial(2 * k + 2) for k in range(sine_terms + 1)]
        self.reducible = reducible  # past this, three parts of pi / 2 are too few


_FORMATS = {4: _Format(np.float32, 6, 4, 4, 1e4), 8: _Format(np.float64, 12, 10, 8, 1e8)}


def _polynomial(x: Lanes, coefficients: Sequence[Any]) -> Lanes:
    """By Estrin's scheme, whose multiply-adds do not wait for each other."""
    terms = list(coefficients)
    while len(terms) > 1:
        terms = [x * terms[k + 1] + terms[k] if k + 1 < len(terms) else terms[k] for k in range(0, len(terms), 2)]
        x = x * x
    return terms[0]


def _reduced(x: Lanes, form: _Format, bias: int = 0) -> tuple[Lanes, Lanes, Lanes]:
    """`p` and `n` with exp(x) = (1 + p) 2**n; and a number whose low bits hold n + bias."""
    x = (x < form.exp_range[0]).select(form.exp_range[0], x)
    rounded = x * (1 / math.log(2)) + (form.rounder + bias)
    n = rounded - (form.rounder + bias)
    r = (x - n * form.ln2[0]) - n * form.ln2[1]
    return r * r * _polynomial(r, form.exp_series) + r, n, rounded


def _power_of_two(biased: Lanes, form: _Format) -> Lanes:
    return (biased.reinterpreted(form.integer) << form.mantissa).reinterpreted(biased.dtype)


def exp_of_negative(x: Lanes) -> Lanes:
    """exp(x) where x is known not to be positive, which needs only one power of two."""
    form = _FORMATS[x.dtype.itemsize]
    p, _, biased = _reduced(x, form, form.bias + 64)
    return (p * 2.0**-64 + 2.0**-64) * _power_of_two(biased, form)


def _exp_parts(x: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """`p`, `a` and `b` with exp(x) = (1 + p) a b. The power of two is split so that each half is a normal number."""
    form = _FORMATS[x.dtype.itemsize]
    p, n, _ = _reduced((x > form.exp_range[1]).select(form.exp_range[1], x), form)
    biased = form.rounder + form.bias
    half = n * 0.5 + biased
    return p, _power_of_two(half, form), _power_of_two(n - (half - biased) + biased, form)


def exp(x: Lanes) -> Lanes:
    p, a, b = _exp_parts(x)
    return (p * a + a) * b


def expm1(x: Lanes) -> Lanes:
    p, a, b = _exp_parts(x)
    return (x > 40).select((p * a + a) * b, p * (a * b) + (a * b - 1)).intrinsic("copysign", x)


def tanh(x: Lanes) -> Lanes:
    form, size = _FORMATS[x.dtype.itemsize], abs(x)
    p, _, biased = _reduced((size > 20).select(20, size) * 2, form, form.bias)
    scale = _power_of_two(biased, form)
    e = p * scale + (scale - 1)
    return (e / (e + 2)).intrinsic("copysign", x)


def cosh(x: Lanes) -> Lanes:
    p, a, b = _exp_parts(abs(x))
    half = (p * a + a) * (b * 0.5)
    return half + 0.25 / half


def sinh(x: Lanes) -> Lanes:
    p, a, b = _exp_parts(abs(x))
    e = p * (a * b) + (a * b - 1)
    return (abs(x) > 40).select((p * a + a) * (b * 0.5), (e + e / (e + 1)) * 0.5).intrinsic("copysign", x)


def log(x: Lanes) -> Lanes:
    form = _FORMATS[x.dtype.itemsize]
    subnormal = x < form.tiny
    # x = 2**k (1 + f), with 1 + f between the square roots of a half and of two.
    bits = subnormal.select(x * 2.0**form.mantissa, x).reinterpreted(form.integer) - form.root_half_bits
    k = (bits >> form.mantissa).astype(np.int32).astype(x.dtype) - subnormal.select(x.constant(form.mantissa), 0)
    f = ((bits & ((1 << form.mantissa) - 1)) + form.root_half_bits).reinterpreted(x.dtype) - 1
    s = f / (f + 2)
    z = s * s
    result = k * form.ln2[0] + (f - (s * (f - z * _polynomial(z, form.log_series)) - k * form.ln2[1]))
    return ((x > 0) & (x < np.inf)).select(result, x.equals(0).select(-np.inf, (x < 0).select(np.nan, x)))


def log1p(x: Lanes) -> Lanes:
    u = x + 1
    return (log(u) + ((u > 0) & (u < np.inf)).select((x - (u - 1)) / u, 0)).intrinsic("copysign", x)


def _circular(name: str, quarter_turns: int) -> Callable[[Lanes], Lanes]:
    def function(x: Lanes) -> Lanes:
        form = _FORMATS[x.dtype.itemsize]
        rounded = x * (2 / math.pi) + form.rounder
        n, quadrant, r = rounded - form.rounder, rounded.reinterpreted(form.integer) + quarter_turns, x
        for part in form.half_pi:
            r = n.intrinsic("fma", -part, r)
        z = r * r
        sine, cosine = r * z * _polynomial(z, form.sin_series) + r, z * _polynomial(z, form.cos_series) + 1
        value = (quadrant & 1).equals(0).select(sine, cosine)
        value = (quadrant & 2).equals(0).select(value, -value)
        cell = x.code.scratch(x.dtype, x.width)
        cell.store(value if quarter_turns else x.equals(0).select(x, value))
        with x.code.when((abs(x) > form.reducible).any(), likely=False):
            cell.store(x.code.libm(name, x))
        return cell.load(x.width)

    return function


VECTORISED: dict[str, Callable[..., Lanes]] = {
    **{function.__name__: function for function in (exp, exp_of_negative, expm1, tanh, cosh, sinh, log, log1p)},
    "sin": _circular("sin", 0),
    "cos": _circular("cos", 1),
}
