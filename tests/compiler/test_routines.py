"""The hand-written loops against NumPy, at sizes on either side of their blocks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autograd_net as ag


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n", [1, 2, 3, 4, 9, 16, 25, 43])
def test_elimination(n, dtype, rng):
    def everything(a, b):
        return (
            np.linalg.solve(a, b),
            np.linalg.solve(a, b[0]),
            np.linalg.inv(a),
            np.linalg.det(a),
            *np.linalg.slogdet(a),
        )

    a, b = rng.normal(size=(3, n, n)).astype(dtype), rng.normal(size=(3, n, n + 2)).astype(dtype)
    assert "numpy" not in str(ag.jit(everything).plan(a, b))
    for ours, theirs in zip(ag.jit(everything)(a, b), everything(a, b), strict=True):
        assert ours.dtype == dtype
        assert_allclose(ours, theirs, rtol=1e-6 if dtype == np.float32 else 1e-8)


@pytest.mark.parametrize("n", [2, 3, 5])
def test_a_singular_matrix_met_after_the_trace(n):
    singular = np.diag(np.arange(n, dtype=float))
    det, slogdet, inv = map(ag.jit, (np.linalg.det, np.linalg.slogdet, np.linalg.inv))
    for f in (det, slogdet, inv):
        f(np.eye(n))
    assert det(singular) == 0
    assert tuple(slogdet(singular)) == (0, -np.inf)
    with pytest.raises(np.linalg.LinAlgError):
        inv(singular)


def test_a_determinant_whose_partial_products_overflow():
    det = ag.jit(np.linalg.det)
    det(np.eye(3))
    assert det(np.diag([1e-300, 1e200, 1e200])) == pytest.approx(1e100)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8, np.uint8, bool])
@pytest.mark.parametrize("shape", [(7,), (9, 1, 5), (2, 3, 37)])
def test_running_sums_and_products_are_numpys_to_the_last_digit(shape, dtype, rng):
    def everything(x):
        return [f(x, axis) for f in (np.cumsum, np.cumprod) for axis in range(x.ndim)]

    x = rng.uniform(0.5, 2.5, shape).astype(dtype)
    for ours, theirs in zip(ag.jit(everything)(x), everything(x), strict=True):
        assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("transform", [lambda f: f, ag.jit], ids=["eager", "compiled"])
def test_ties_that_appear_after_the_trace_share_the_gradient(transform):
    gradient = transform(ag.grad(lambda x: np.sum(np.sort(x, 0) * [[1], [2], [4]])))
    assert_array_equal(gradient(np.array([[5.0, 1], [0, 2], [6, 3]])), [[2, 1], [1, 2], [4, 4]])
    assert_array_equal(gradient(np.array([[5.0, 5], [0, 5], [5, 7]])), [[3, 1.5], [1, 1.5], [3, 4]])
