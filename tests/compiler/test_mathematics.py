"""Each vectorised function against NumPy's in extended precision."""

import numpy as np
import pytest

import autograd_net as ag

pytestmark = [
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.parametrize("dtype", [np.float32, np.float64]),
]

UNARY = "exp exp2 expm1 log log2 log10 log1p cbrt sinh cosh tanh arcsinh arccosh arctanh"
UNARY += " sin cos tan arcsin arccos arctan"


def special(dtype):
    info = np.finfo(dtype)
    sizes = [0, np.inf, np.nan, 0.5, 1, 2, 3, 1 + info.eps, 1 - info.epsneg, 2.0**info.nmant + 1]
    sizes = np.array([*sizes, info.max, info.tiny, info.smallest_subnormal], dtype)
    return np.concatenate([sizes, -sizes])


def spread(dtype, rng, count=20_000):
    info = np.finfo(dtype)
    wide = 2.0 ** rng.uniform(info.minexp - info.nmant, info.maxexp, count)
    near_one = 1 + rng.normal(size=count) * 2.0 ** -rng.uniform(0, info.nmant, count)
    x = np.concatenate([*(rng.uniform(0, top, count) for top in (1100, 110, 3, 1)), wide, near_one])
    return rng.permutation(np.concatenate([x, -x]).astype(dtype))


def assert_within_four_ulp(function, *operands):
    ours = ag.jit(function)(*operands)
    theirs = function(*(np.asarray(x, np.longdouble) for x in operands)).astype(ours.dtype)
    finite = np.isfinite(theirs)
    np.testing.assert_array_equal(ours[~finite], theirs[~finite])
    np.testing.assert_array_equal(np.signbit(ours[theirs == 0]), np.signbit(theirs[theirs == 0]))
    np.testing.assert_array_max_ulp(ours[finite], theirs[finite], 4)


@pytest.mark.parametrize("function", [*(getattr(np, name) for name in UNARY.split()), ag.sigmoid])
def test_functions_of_one_number(function, dtype, rng):
    right_angles = (np.pi / 2 * np.arange(-3000, 3000)).astype(dtype)
    assert_within_four_ulp(function, np.concatenate([spread(dtype, rng), special(dtype), right_angles]))


@pytest.mark.parametrize("function", [np.power, np.arctan2, np.hypot])
def test_functions_of_two_numbers(function, dtype, rng):
    x, y = spread(dtype, rng), spread(dtype, rng)
    for pair in [
        (x, y),
        (x, np.rint(y)),
        (x, x * y),
        (x[:99, None], special(dtype)),
        (special(dtype)[:, None], y[:99]),
    ]:
        assert_within_four_ulp(function, *pair)
    assert_within_four_ulp(function, *np.meshgrid(special(dtype), special(dtype)))
    assert_within_four_ulp(function, x[:99], dtype(1.7))
    assert_within_four_ulp(function, dtype(1.7), x[:99])


def test_powers_near_the_ends_of_the_range(dtype, rng):
    x, reach = rng.uniform(0.5, 2, 100_000).astype(dtype), np.log(np.finfo(dtype).max)
    assert_within_four_ulp(np.power, x, (rng.uniform(-reach, reach, len(x)) / np.log(x)).astype(dtype))


def test_whole_results_are_exact(dtype):
    """Or `floor` and `==` would tell compiled code from NumPy."""
    info = np.finfo(dtype)
    cases = [(b, k, b**k) for b in range(2, 3000) for k in range(info.nmant) if b**k < 2**info.nmant]
    base, exponent, result = np.array(cases, dtype).T
    np.testing.assert_array_equal(ag.jit(np.power)(base, exponent), result)
    np.testing.assert_array_equal(ag.jit(np.cbrt)(result[exponent == 3]), base[exponent == 3])
    np.testing.assert_array_equal(ag.jit(np.log10)(result[base == 10]), exponent[base == 10])
    np.testing.assert_array_equal(ag.jit(np.hypot)(3 * base, 4 * base), 5 * base)
    k = np.arange(info.minexp - info.nmant, info.maxexp)
    np.testing.assert_array_equal(ag.jit(np.exp2)(k.astype(dtype)), np.ldexp(dtype(1), k))
    np.testing.assert_array_equal(ag.jit(np.log2)(np.ldexp(dtype(1), k)), k)


@pytest.mark.parametrize("exponent", [-3, -1.5, -1, -0.5, 0.5, 1.5, 2.5, 3])
def test_constant_powers_of_zeros_and_infinities(exponent, dtype):
    x = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -1], dtype)
    np.testing.assert_array_equal(ag.jit(lambda x: x**exponent)(x), x**exponent)
