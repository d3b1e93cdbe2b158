import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose
from sklearn import metrics

import autograd_net as ag
from autograd_net import losses

RNG = np.random.default_rng(0)
OUT, TARGET, WEIGHTS, CLASSES = RNG.normal(size=(6, 3)), RNG.random((6, 3)), RNG.random(6), np.arange(6) % 3


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_values(weights):
    w, mse = np.ones(6) if weights is None else weights, metrics.mean_squared_error(TARGET, OUT, sample_weight=weights)
    entropy = metrics.log_loss(CLASSES, scipy.special.softmax(OUT, 1), sample_weight=weights)
    for loss, output, target, expected in [
        (losses.half_squared_error, OUT, TARGET, 1.5 * w.sum() * mse),
        (losses.squared_error, OUT, TARGET, 3 * w.sum() * mse),
        (losses.mean_squared_error, OUT, TARGET, mse),
        (losses.absolute_error, OUT, TARGET, metrics.mean_absolute_error(TARGET, OUT, sample_weight=weights)),
        (losses.huber(0.7), OUT, TARGET, np.average(scipy.special.huber(0.7, OUT - TARGET).mean(1), weights=w)),
        (losses.cross_entropy, OUT, CLASSES, entropy),
        (losses.cross_entropy, OUT, np.eye(3, dtype=int)[CLASSES], entropy),
        (
            losses.binary_cross_entropy,
            OUT[:, :1],
            CLASSES > 0,
            metrics.log_loss(CLASSES > 0, scipy.special.expit(OUT[:, 0]), sample_weight=weights),
        ),
    ]:
        assert loss(output, target, weights=weights) == pytest.approx(expected)
        ag.testing.check_gradients(lambda o, loss=loss, t=target: loss(o, t, weights=weights), output)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("loss", "target", "value", "gradient"),
    [
        (losses.cross_entropy, [1], 2e30, [1, -1]),
        (losses.cross_entropy, [[1.0, 0]], 0, [0, 0]),
        (losses.binary_cross_entropy, [[0, 0]], 5e29, [0.5, 0]),
        (losses.huber(), [[0, 0]], 1e30, [0.5, -0.5]),
    ],
)
def test_extreme_inputs(loss, target, value, gradient, dtype):
    ours = ag.value_and_grad(loss)(np.array([[1e30, -1e30]], dtype), target)
    assert_allclose(np.append(*ours), [value, *gradient], rtol=1e-6)
    assert ours[0].dtype == dtype


def test_a_vector_of_targets_goes_with_a_column_and_nothing_is_broadcast():
    assert losses.squared_error(np.ones((3, 1)), np.zeros(3)) == 3
    with pytest.raises(ValueError, match=r"\(3,\).*\(3, 3\)"):
        losses.squared_error(np.ones((3, 3)), np.zeros(3))


@pytest.mark.parametrize("classes", [[0, 3], [-1, 0], [0.5, 1]])
def test_bad_class_indices_are_refused(classes):
    with pytest.raises(ValueError, match="from 0 to 2"):
        losses.cross_entropy(OUT[:2], classes)
