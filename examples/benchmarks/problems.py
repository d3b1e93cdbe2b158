"""NumPy functions. Each maker takes the module to write in, and gives the function and its argument."""

import numpy


def _normal(*shape, seed=0):
    return numpy.random.default_rng(seed).normal(size=shape)


def _logsumexp(np, x, axis=None):
    peak = np.max(x, axis=axis, keepdims=True)
    return np.sum(np.log(np.sum(np.exp(x - peak), axis=axis, keepdims=True)) + peak, axis=axis)


def gaussian_mixture(np):
    points = _normal(1000, 10)

    def f(p):
        logits, means, log_scales = p
        z = (points[:, None, :] - means) * np.exp(-log_scales)
        parts = logits - _logsumexp(np, logits) - np.sum(log_scales, axis=1) - 0.5 * np.sum(z**2, axis=2)
        return -np.sum(_logsumexp(np, parts, 1))

    return f, (_normal(5, seed=1), _normal(5, 10, seed=2), 0.1 * _normal(5, 10, seed=3))


def rk4(np):
    start, h = _normal(8), 0.04

    def f(coupling):
        def slope(y):
            return np.tanh(coupling @ y) - 0.1 * y

        y = start
        for _ in range(25):
            k1 = slope(y)
            k2 = slope(y + 0.5 * h * k1)
            k3 = slope(y + 0.5 * h * k2)
            k4 = slope(y + h * k3)
            y = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return np.sum(y**2)

    return f, 0.3 * _normal(8, 8, seed=1)


def lstm(np):
    sequence, n = _normal(20, 8, 4), 16

    def sigmoid(x):
        return 1 / (1 + np.exp(-x))

    def f(p):
        weights, bias = p
        h = c = numpy.zeros((8, n))
        for x in sequence:
            z = np.concatenate([x, h], axis=1) @ weights + bias
            c = sigmoid(z[:, :n]) * c + sigmoid(z[:, n : 2 * n]) * np.tanh(z[:, 2 * n : 3 * n])
            h = sigmoid(z[:, 3 * n :]) * np.tanh(c)
        return np.sum(h**2)

    return f, (0.2 * _normal(4 + n, 4 * n, seed=1), 0.1 * _normal(4 * n, seed=2))


def log_sum_exp(np):
    return lambda x: _logsumexp(np, x), _normal(100_000)


def polynomial(np):
    x = numpy.linspace(-1, 1, 4096)
    y = numpy.sin(3 * x)

    def f(coefficients):
        fitted = 0.0
        for k in range(32):
            fitted = fitted * x + coefficients[k]
        return np.sum((fitted - y) ** 2)

    return f, _normal(32)


def n_body(np):
    masses, eye = 1 + _normal(128, seed=1) ** 2, numpy.eye(128)
    pairs = numpy.outer(masses, masses) * (1 - eye)

    def f(positions):
        gaps = positions[:, None, :] - positions[None, :, :]
        return -0.5 * np.sum(pairs / np.sqrt(np.sum(gaps**2, axis=-1) + eye))

    return f, _normal(128, 3)


def rosenbrock(np):
    return lambda x: np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2), _normal(1000)


def gaussian_process(np):
    x = numpy.sort(_normal(100))
    y, squares, eye = numpy.sin(2 * x), (x[:, None] - x) ** 2, numpy.eye(100)

    def f(p):
        scale, length, noise = np.exp(p[0]), np.exp(p[1]), np.exp(p[2])
        factor = np.linalg.cholesky(scale * np.exp(-0.5 * squares / length**2) + noise * eye)
        return 0.5 * np.sum(np.linalg.solve(factor, y) ** 2) + np.sum(np.log(np.diag(factor)))

    return f, numpy.array([0.1, -0.5, -2.0])


PROBLEMS = {
    "Gaussian mixture": gaussian_mixture,
    "RK4 integration": rk4,
    "LSTM": lstm,
    "log-sum-exp": log_sum_exp,
    "Polynomial least squares": polynomial,
    "n-body energy": n_body,
    "Rosenbrock": rosenbrock,
    "Gaussian process": gaussian_process,
}


def logistic_regression(np):
    X, y = _normal(5000, 100), 1.0 * (_normal(5000, seed=1) > 0)
    return lambda w: np.sum(np.logaddexp(0, (z := X @ w)) - y * z), 0.1 * _normal(100, seed=2)


def quadratic_form(np):
    A = _normal(1000, 1000)
    return lambda x: x @ A @ x, _normal(1000, seed=1)


def laplacian(np):
    def f(u):
        return np.sum((u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]) ** 2)

    return f, _normal(200, 200)


def attention(np):
    def f(x):
        scores = np.einsum("bid,bjd->bij", x, x) / 4
        weights = np.exp(scores - np.max(scores, axis=-1, keepdims=True))
        return np.sum(np.einsum("bij,bjd->bid", weights / np.sum(weights, axis=-1, keepdims=True), x) ** 2)

    return f, _normal(8, 64, 16)


def dose_response(np):
    doses, effects = numpy.exp(_normal(20_000)), 0.5 + 0.1 * _normal(20_000, seed=1)
    return lambda p: np.sum((p[0] / (1 + (p[1] / doses) ** p[2]) - effects) ** 2), numpy.array([1.1, 0.9, 1.7])


def volumes(np):
    return lambda corners: np.sum(np.linalg.det(corners) ** 2), _normal(1000, 3, 3)


def random_walk(np):
    return lambda steps: np.sum(np.cumsum(steps) ** 2), _normal(20_000)


def quantile_distance(np):
    quantiles = numpy.sort(_normal(20_000, seed=1))
    return lambda x: np.sum((np.sort(x) - quantiles) ** 2), _normal(20_000)


def gaussian_density(np):
    loadings, y, eye = _normal(300, 300) / 17, _normal(300, seed=1), numpy.eye(300)
    signal = loadings @ loadings.T

    def f(p):
        covariance = np.exp(p[0]) * signal + np.exp(p[1]) * eye
        return y @ np.linalg.solve(covariance, y) + np.linalg.slogdet(covariance)[1]

    return f, numpy.array([0.1, -1.0])


OTHERS = {
    "Laplacian, 200 × 200": laplacian,
    "Attention, 8 × 64 × 16": attention,
    "Dose response, 20,000": dose_response,
    "1,000 determinants of 3 × 3": volumes,
    "Running sum, 20,000": random_walk,
    "Sorting, 20,000": quantile_distance,
    "Logistic regression, 5,000 × 100": logistic_regression,
    "Quadratic form, 1,000": quadratic_form,
    "`solve` and `slogdet`, 300": gaussian_density,
}
