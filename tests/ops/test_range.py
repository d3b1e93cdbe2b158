"""Each elementwise rule against mpmath over the whole float range."""

import mpmath as mp
import numpy as np
import pytest
import scipy.special as sp

import autograd_net as ag

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SIZES = np.concatenate([10.0 ** np.arange(-320, 308, 7.3), np.linspace(0.1, 40, 31), [300, 700, 1 - 1e-15, 1 + 1e-15]])
EVERYWHERE = np.concatenate([SIZES, -SIZES])


def logistic(x):
    return 1 / (1 + mp.exp(-x))


def capped(derivative, limit=1e4):
    return lambda x: derivative(x) if abs(x) < limit else None


SLOPES = {
    np.exp: capped(mp.exp),
    np.exp2: capped(lambda x: 2**x * mp.log(2)),
    np.expm1: capped(mp.exp),
    np.log: lambda x: 1 / x,
    np.log2: lambda x: 1 / (x * mp.log(2)),
    np.log10: lambda x: 1 / (x * mp.log(10)),
    np.log1p: lambda x: 1 / (1 + x),
    np.sqrt: lambda x: 1 / (2 * mp.sqrt(x)),
    np.cbrt: lambda x: 1 / (3 * mp.cbrt(x * x)),
    np.square: lambda x: 2 * x,
    np.reciprocal: lambda x: -1 / x**2,
    np.sin: mp.cos,
    np.cos: lambda x: -mp.sin(x),
    np.tan: lambda x: mp.sec(x) ** 2,
    np.arcsin: lambda x: 1 / mp.sqrt(1 - x * x),
    np.arccos: lambda x: -1 / mp.sqrt(1 - x * x),
    np.arctan: lambda x: 1 / (1 + x * x),
    np.sinh: capped(mp.cosh),
    np.cosh: capped(mp.sinh),
    np.tanh: capped(lambda x: mp.sech(x) ** 2),
    np.arcsinh: lambda x: 1 / mp.sqrt(1 + x * x),
    np.arccosh: lambda x: 1 / mp.sqrt(x * x - 1),
    np.arctanh: lambda x: 1 / (1 - x * x),
    np.abs: mp.sign,
    np.sinc: capped(lambda x: (mp.cospi(x) - mp.sincpi(x)) / x, 50),
    np.i0: capped(lambda x: mp.besseli(1, x), 701),
    ag.sigmoid: capped(lambda x: logistic(x) * logistic(-x)),
    ag.softplus: capped(logistic),
    sp.erf: capped(lambda x: 2 / mp.sqrt(mp.pi) * mp.exp(-x * x)),
    sp.erfc: capped(lambda x: -2 / mp.sqrt(mp.pi) * mp.exp(-x * x)),
    sp.erfcx: capped(lambda x: 2 * x * mp.exp(x * x) * mp.erfc(x) - 2 / mp.sqrt(mp.pi)),
    sp.log_ndtr: capped(lambda x: mp.npdf(x) / mp.ncdf(x)),
    sp.ndtr: capped(mp.npdf),
    sp.logit: lambda x: 1 / (x * (1 - x)),
    sp.log_expit: capped(lambda x: logistic(-x)),
    sp.gammaln: lambda x: mp.digamma(x) if x > 0 else None,
    sp.entr: lambda x: -1 - mp.log(x) if x > 0 else None,
}
PARTIALS = {
    np.multiply: lambda x, y: (y, x),
    np.divide: lambda x, y: (1 / y, -x / y**2),
    np.hypot: lambda x, y: (x / mp.hypot(x, y), y / mp.hypot(x, y)),
    np.arctan2: lambda y, x: (x / (x * x + y * y), -y / (x * x + y * y)),
    np.logaddexp: lambda x, y: (logistic(x - y), logistic(y - x)) if abs(x - y) < 1e4 else None,
    np.power: lambda x, y: (y * x ** (y - 1), x**y * mp.log(x)) if x > 0 and abs(y) < 1e3 else None,
}


def assert_close_where_representable(ours, exact, values):
    usable = [
        (k, e) for k, e in enumerate(exact) if e is not None and 1e-300 < abs(e) < 1e300 and np.isfinite(values[k])
    ]
    assert len(usable) > 20
    assert [(k, ours[k], float(e)) for k, e in usable if not abs(ours[k] - e) <= 2e-10 * abs(e)] == []


@pytest.mark.parametrize("transform", [lambda f: f, ag.jit], ids=["eager", "compiled"])
@pytest.mark.parametrize("function", SLOPES, ids=lambda f: f.__name__)
def test_slopes(function, transform):
    values = function(EVERYWHERE)
    with mp.workprec(2400 if function is np.sinc else 200):
        exact = [
            SLOPES[function](mp.mpf(x)) if np.isfinite(y) else None for x, y in zip(EVERYWHERE, values, strict=True)
        ]
    assert_close_where_representable(transform(ag.grad(lambda x: function(x).sum()))(EVERYWHERE), exact, values)


@pytest.mark.parametrize("transform", [lambda f: f, ag.jit], ids=["eager", "compiled"])
@pytest.mark.parametrize("function", PARTIALS, ids=lambda f: f.__name__)
def test_partial_derivatives(function, transform):
    x, y = (grid.ravel() for grid in np.meshgrid(EVERYWHERE[3::7], EVERYWHERE[2::7]))
    values = function(x, y)
    values[abs(values) < 1e-300] = np.nan  # a result that has underflowed has lost the digits that its rule needs
    with mp.workprec(200):
        exact = [PARTIALS[function](mp.mpf(a), mp.mpf(b)) or (None, None) for a, b in zip(x, y, strict=True)]
    for k, ours in enumerate(transform(ag.grad(lambda x, y: function(x, y).sum(), (0, 1)))(x, y)):
        assert_close_where_representable(ours, [pair[k] for pair in exact], values)
