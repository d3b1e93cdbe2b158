"""`NetworkClassifier` beside scikit-learn's `MLPClassifier`, on the digits, with the same layers and optimizer."""

import warnings

from sklearn.datasets import load_digits
from sklearn.model_selection import StratifiedKFold, cross_validate
from sklearn.neural_network import MLPClassifier
from timing import table

import autograd_net as ag
from autograd_net.sklearn import NetworkClassifier


def rows():
    X, y = load_digits(return_X_y=True)
    for name, model in {
        "`MLPClassifier()`": MLPClassifier(random_state=0),
        "`NetworkClassifier()`": NetworkClassifier(random_state=0),
        "`MLPClassifier`, batch 32, 100 epochs": MLPClassifier(
            batch_size=32, max_iter=100, n_iter_no_change=100, random_state=0
        ),
        "`NetworkClassifier`, the same": NetworkClassifier(optimizer=ag.optim.Adam(0.001), random_state=0),
    }.items():
        with warnings.catch_warnings(action="ignore"):
            scores = cross_validate(model, X / 16, y, cv=StratifiedKFold(shuffle=True, random_state=0))
        yield name, scores["fit_time"].mean(), f"{scores['test_score'].mean():.1%}"


def estimators(folder):
    return table("Five folds of the digits", ["Estimator", "Seconds a fit", "Accuracy"], rows())
