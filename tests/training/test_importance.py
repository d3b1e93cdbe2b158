import numpy as np
import pytest

import autograd_net as ag


def test_a_linear_network_has_known_scores():
    net = ag.Network.from_edges([("a", "h", 2), ("b", "h", -1), ("h", "o", 3), ("a", "o", 1)], activation="identity")
    for options in ({}, {"method": "integrated_gradients", "baseline": 0}):
        scores = ag.importance(net, [[1, 5]], **options)
        assert scores.units == pytest.approx({"a": 7, "b": 15, "h": 9, "o": 8})
        assert scores.edges == pytest.approx({("a", "h"): 6, ("b", "h"): 15, ("h", "o"): 9, ("a", "o"): 1})
    assert ag.importance(net, [[1, 5]], correct_degree=True).units["h"] == pytest.approx(9 / 3**0.5)


def test_integrated_gradients_account_for_the_whole_change():
    net = ag.Network.layered([3, 4, 2], activation="tanh", seed=0)
    x = np.array([2.0, -1, 3])
    scores = ag.importance(net, x, method="integrated_gradients", baseline=np.zeros(3), output=1, steps=200)
    assert list(scores.units.values()) == pytest.approx([abs(net.predict(x)[1] - net.predict(0 * x)[1])] * 3, rel=1e-3)


@pytest.mark.parametrize("method", ["gradient_activation", "integrated_gradients"])
def test_it_finds_the_subgraph_that_made_the_data(method, rng):
    edges = [(f"x{3 * p + k}", f"p{p}") for p in range(8) for k in range(3)] + [(f"p{p}", "y") for p in range(8)]
    X = rng.normal(size=(600, 24))
    y = np.tanh(X[:, 6:9].sum(1)) - np.tanh(X[:, 15:18] @ [1, -1, 1]) + 0.1 * rng.normal(size=600)
    trials = ag.restarts(
        lambda seed: ag.Network.from_edges(edges, activation="tanh", output_activation="identity", seed=seed),
        X,
        y,
        count=3,
    )
    scores = ag.importance(ag.Committee(trials.models), X, method=method, steps=8, correct_degree=True)
    assert set(list(scores.edges)[:8]) == {edge for edge in edges if {"p2", "p5"} & set(edge)}
    members = [
        ag.importance(model, X, method=method, steps=8, correct_degree=True).units["p2"] for model in trials.models
    ]
    assert (scores.units["p2"], scores.unit_spread["p2"]) == pytest.approx((np.mean(members), np.std(members)))
