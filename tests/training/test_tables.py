"""Labelled data is paired by name wherever it enters, or refused."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import autograd_net as ag

X = pd.DataFrame(np.random.default_rng(0).normal(size=(24, 3)) * [1, 5, 20] + [0, 3, -9], columns=["a", "b", "c"])
Y = pd.DataFrame({"p": X["a"], "q": -X["b"] / 5})
EDGES = [("a", "p"), ("b", "p"), ("b", "q"), ("c", "q")]
QUICK = {"epochs": 2, "progress": False, "compiled": False}


def named(seed=0, **options):
    return ag.Network.from_edges(EDGES, **{"activation": "identity", "seed": seed, **options})


def wide(seed=0):
    return ag.Network.layered([3, 2], activation="identity", seed=seed)


def flipped(table):
    return table[table.columns[::-1]]


@pytest.mark.parametrize(
    "make",
    [
        lambda: ag.Committee([named(0), named(1)]),
        lambda: ag.Standardized(named(), ag.Standardizer(X)),
        lambda: ag.Standardized(named(), ag.Standardizer(flipped(X))),
        lambda: ag.Standardized(named(), ag.Standardizer(X.to_numpy())),
        lambda: ag.Standardized(ag.Committee([named(0), named(1)]), ag.Standardizer(flipped(X))),
        lambda: ag.Committee([ag.Standardized(named(k), ag.Standardizer(flipped(X))) for k in (0, 1)]),
    ],
)
def test_wrapped_networks_match_columns_by_name(make):
    model = make()
    expected = model.predict(X)
    assert_allclose(model.predict(flipped(X)), expected)
    assert_allclose(model.predict(flipped(X).iloc[0]), expected[0])
    history = ag.fit(model, flipped(X), flipped(Y), optimizer=ag.optim.SGD(0), **QUICK)
    assert_allclose(history.loss[0], np.mean((expected - Y.to_numpy()) ** 2))
    scores = [ag.importance(model, X, method="integrated_gradients", baseline=b, steps=2) for b in (0, X.iloc[0] * 0)]
    assert scores[0].units == pytest.approx(scores[1].units)


def test_a_standardized_model_takes_arrays_in_its_standardizers_order():
    model = ag.Standardized(named(), ag.Standardizer(flipped(X)))
    assert_allclose(model.predict(flipped(X).to_numpy()), model.predict(X))


def test_a_committee_refuses_to_pair_unlike_columns():
    with pytest.raises(ValueError, match="same outputs in different orders"):
        ag.Committee([named(), named(outputs=["q", "p"])])
    committee = ag.Committee([named(), named(inputs=["c", "b", "a"])])
    committee.predict(X)
    with pytest.raises(ValueError, match="pass a DataFrame"):
        committee.predict(X.to_numpy())
    with pytest.raises(ValueError, match="takes logits"):
        ag.fit(ag.Committee([named(activation="sigmoid")]), X, [0] * 24, loss=ag.losses.cross_entropy)


def test_validation_tables_are_matched_with_the_training_tables():
    plain = ag.fit(wide(), X, Y, validation=(X, Y), **QUICK)
    other = ag.fit(wide(), X, Y, validation=(flipped(X).assign(extra=1), flipped(Y)), **QUICK)
    assert_allclose(other.validation_loss, plain.validation_loss)
    with pytest.raises(ValueError, match="validation X lacks the columns 'a'"):
        ag.fit(wide(), X, Y, validation=(flipped(X).rename(columns={"a": "A"}), Y), **QUICK)


def test_scalar_inputs_beside_a_layer_go_by_name():
    net = ag.Network(seed=0)
    net.add("y", [net.input("c"), net.input("layer", 2)], activation="identity")
    assert_allclose(net.predict(X), net.predict(X[["c", "a", "b"]].to_numpy()))
    ag.fit(net, X, Y["p"], **QUICK)
    assert_allclose(net.predict(flipped(X)), net.predict(X[["c", "a", "b"]].to_numpy()))
    assert net.prune(inputs=["a", "b"]) == ["c"]


def test_one_input_takes_one_column():
    assert ag.Network.layered([1, 2]).predict(X[["a"]]).shape == (24, 2)
    assert ag.Network.from_edges([(0, 1)]).predict(X["a"]).shape == (24, 1)


def test_inspect_matches_targets_by_name():
    net = named()
    assert_allclose(net.inspect(X, flipped(Y))["p"].delta, net.inspect(X, Y.to_numpy())["p"].delta)
    assert_allclose(net.inspect(X.iloc[0], flipped(Y).iloc[0])["p"].delta, net.inspect(X, Y)["p"].delta[0])
    with pytest.raises(ValueError, match="a row for each of 24"):
        net.inspect(X, Y.to_numpy().T)


def test_weights_and_groups_in_a_series_keep_their_labels():
    labels, weights = (X["a"] > 0).astype(int), pd.Series(np.arange(24.0))
    options = {"loss": ag.losses.cross_entropy, **QUICK}
    runs = [ag.fit(wide(), X, labels, class_weight=w, **options) for w in ([1, 5], pd.Series({1: 5, 0: 1}))]
    assert runs[0].loss == runs[1].loss
    with pytest.raises(ValueError, match=r"sample_weight\.loc"):
        ag.fit(wide(), X, Y, sample_weight=weights[::-1])
    with pytest.raises(ValueError, match=r"groups\.loc"):
        ag.cross_validate(wide, X, Y, groups=weights[::-1] // 2)
    with pytest.raises(ValueError, match="sample_weight has 48"):
        ag.cross_validate(wide, X, Y, sample_weight=np.ones(48))


def test_columns_are_remembered_when_a_callback_raises():
    net = wide()
    with pytest.raises(ZeroDivisionError):
        ag.fit(net, X, Y, callbacks=[lambda model, history: 1 / 0], **QUICK)
    assert_allclose(net.predict(flipped(X)), net.predict(X))


def test_weighted_errors_of_trials_compare():
    options = {"folds": 2, "loss": ag.losses.squared_error, **QUICK, "epochs": 0}
    errors = [ag.cross_validate(wide, X, Y, sample_weight=w, **options).error for w in (None, np.full(24, 3))]
    assert_allclose(*errors)
    with pytest.raises(ValueError, match="share one class_weight"):
        ag.select_model({"plain": wide, "balanced": (wide, {"class_weight": "balanced"})}, X, Y)


def test_accuracy_refuses_classes_that_do_not_exist():
    with pytest.raises(ValueError, match="below 2"):
        ag.accuracy(np.eye(2), [1, 2])
    with pytest.raises(ValueError, match="below 2"):
        ag.accuracy(np.eye(2), [-1, 1])
    assert np.isnan(ag.accuracy(np.full((2, 2), np.nan), [0, 0]))


def test_a_validation_table_is_standardized_by_name_after_training_on_an_array():
    options = {"count": 1, "standardize": True, **QUICK}
    errors = [ag.restarts(named, X.to_numpy(), Y, validation=(x, Y), **options).error for x in (X, flipped(X))]
    assert_allclose(*errors)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"class_weight": "balanced"}, "use sample_weight"),
        ({"optimizer": ag.optim.SGD(lambda step: -0.1)}, "lr must not be negative"),
        ({"loss": ag.losses.huber}, "call it"),
        ({"callbacks": [ag.EarlyStopping()]}, "stopping="),
        ({"resume": ag.History()}, "leave out resume"),
        ({"groups": ["u", None] * 12}, "is missing"),
    ],
)
def test_bad_options_name_the_mend(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ag.cross_validate(lambda seed: ag.Network.layered([3, 1]), X, Y["p"], folds=2, **options)
