import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from hypothesis import given
from numpy.testing import assert_allclose
from oracles import ACTIVATIONS

import autograd_net as ag

CUSTOM = [lambda a: np.cos(np.pi * a), lambda a: a * (a > 0.1) + a**3 / 9]


def exported(model, path):
    ag.to_onnx(model, path)
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    return lambda x: session.run(["output"], {"input": x})[0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_onnx_runtime_gives_our_predictions(dtype, tmp_path, rng):
    @given(
        ag.testing.networks(activations=[*ACTIVATIONS, *CUSTOM], dtype=dtype)
        | ag.testing.networks(max_units=45, max_size=20, dtype=dtype)
    )
    def compare(net):
        run, width = (
            exported(net, tmp_path / "net.onnx"),
            sum(size for _, size in net.to_networkx().subgraph(net.inputs).nodes(data="size")),
        )
        for rows in (1, 13):
            x = rng.uniform(-1, 1, (rows, width)).astype(dtype)
            assert_allclose(run(x), net.predict(x), rtol=2000 * np.finfo(dtype).eps, atol=2000 * np.finfo(dtype).eps)

    compare()


def test_a_standardized_committee(tmp_path, rng):
    table = pd.DataFrame(rng.normal(3, 9, (20, 2)), columns=["b", "a"])
    nets = [ag.Network.from_edges([("a", "h"), ("b", "h"), ("h", "o"), ("a", "o")], seed=seed) for seed in (0, 1)]
    model = ag.Standardized(ag.Committee(nets, weights=[1, 3]), ag.Standardizer(table))
    assert_allclose(exported(model, tmp_path / "net.onnx")(table.to_numpy()), model.predict(table))


def test_an_activation_that_cannot_be_exported_is_named(tmp_path):
    with pytest.raises(ag.UnsupportedError, match="cbrt"):
        ag.to_onnx(ag.Network.layered([2, 2], activation=np.cbrt), tmp_path / "net.onnx")


def test_members_behind_standardizers_of_wider_tables(tmp_path, rng):
    table = pd.DataFrame(rng.normal(size=(9, 3)) * [1, 4, 9], columns=["b", "unused", "a"])
    nets = [ag.Network.from_edges([("a", "y"), ("b", "y")], seed=seed) for seed in (0, 1)]
    committee = ag.Committee(ag.Standardized(net, ag.Standardizer(table)) for net in nets)
    assert_allclose(exported(committee, tmp_path / "net.onnx")(table.to_numpy()), committee.predict(table))
    committee.models[0].standardizer = ag.Standardizer(table[["a", "unused", "b"]])
    with pytest.raises(ValueError, match="same order"):
        ag.to_onnx(committee, tmp_path / "net.onnx")
