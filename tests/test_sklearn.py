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
