import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import autograd_net as ag
from autograd_net.sklearn import NetworkClassifier, NetworkRegressor


@pytest.mark.parametrize("estimator", [NetworkClassifier(), NetworkRegressor()], ids=repr)
def test_scikit_learns_own_checks(estimator):
    assert {result["status"] for result in check_estimator(estimator)} <= {"passed", "skipped"}


def test_in_a_pipeline_and_a_grid_search():
    pipeline = make_pipeline(StandardScaler(), NetworkClassifier(hidden=(8,), random_state=0))
    search = GridSearchCV(pipeline, {"networkclassifier__epochs": [0, 60]}, cv=3).fit(*load_iris(return_X_y=True))
    assert search.best_params_ == {"networkclassifier__epochs": 60}
    assert search.best_score_ > 0.93


@pytest.mark.parametrize("activation", ["identity", "sigmoid"])
def test_with_a_given_network(activation, rng):
    net = ag.Network.from_edges([("a", "h"), ("b", "h"), ("h", "o"), ("a", "o")], output_activation=activation, seed=0)
    before, X = net.to_edges(), pd.DataFrame(rng.normal(size=(200, 2)), columns=["b", "a"])
    y = (X["a"] > 0).map({True: "yes", False: "no"})
    assert NetworkClassifier(net, random_state=0).fit(X, y).score(X[["a", "b"]], y) > 0.95
    assert net.to_edges() == before


def test_outputs_are_matched_with_classes_and_columns_by_name():
    X = pd.DataFrame({"x": [-1.0, 1.0] * 16})
    net = ag.Network.from_edges([("x", "dog"), ("x", "cat")], activation="identity", seed=0)
    labels = ["cat", "dog"] * 16
    classifier = NetworkClassifier(net, random_state=0).fit(X, labels)
    assert classifier.score(X, labels) == 1
    assert classifier.network_.weights["x", "dog"] > classifier.network_.weights["x", "cat"]
    y = pd.DataFrame({"cat": -X["x"], "dog": X["x"]})
    regressor = NetworkRegressor(net, optimizer=ag.optim.SGD(0.3), random_state=0).fit(X, y)
    assert regressor.score(X, y) > 0.99
    assert regressor.network_.weights["x", "dog"] == pytest.approx(1)


def test_a_linear_output_on_a_squared_error_divides_at_one_half():
    X, y = [[0.0], [1.0], [2.0], [3.0], [4.0], [5.0]], [0, 0, 0, 1, 1, 1]
    net = ag.Network.layered([1, 1], activation="identity", seed=0)
    assert NetworkClassifier(net, loss=ag.losses.squared_error, epochs=500).fit(X, y).score(X, y) == 1
