import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal

import autograd_net as ag

FIXTURE = Path(__file__).parents[1] / "fixtures/version1.safetensors"
X = np.linspace(-1, 1, 24).reshape(8, 3)


def swish(a):
    return a * ag.sigmoid(a)


def contents():
    """What the fixture holds: this, saved by the first release."""
    net = ag.Network(seed=0)
    net.input("wide", 2), net.input(7)
    net.add("δ", ["wide", 7], activation=swish, size=16, dropout=0.1)
    for k in range(33):
        net.add(f"u{k}", [net.units[-1], 7], activation=["tanh", "relu"][k % 2], bias=k % 3 > 0)
    net.outputs = ["u32", "u1"]
    net.freeze(7, "u0")
    history = ag.fit(net, X, X[:, :2] ** 2, epochs=2, batch_size=3, progress=False)
    committee = ag.Committee(
        [ag.Standardized(ag.Network.layered([3, 2], seed=1), ag.Standardizer(X)), net], weights=[1, 3]
    )
    return {"net": net, "history": history, "committee": committee, "code": ag.OneOfN(["b", "a"])}


def test_the_version_1_fixture_opens_and_resumes():
    loaded, expected = (
        ag.load(FIXTURE, activations={"swish": swish}),
        json.loads(FIXTURE.with_suffix(".json").read_text()),
    )
    assert_allclose(loaded["committee"].predict(X), expected["committee"])
    assert loaded["code"].classes == ["a", "b"]
    ag.fit(loaded["net"], X, X[:, :2] ** 2, epochs=2, batch_size=3, resume=loaded["history"], progress=False)
    assert_allclose(loaded["net"].predict(X), expected["resumed"], atol=1e-9)


@given(ag.testing.networks() | ag.testing.networks(dtype=np.float32))
def test_a_network_comes_back_exactly(tmp_path, net):
    ag.save(net, tmp_path / "net")
    twin = ag.load(tmp_path / "net")
    assert (twin.units, twin.outputs, twin.dtype) == (net.units, net.outputs, net.dtype)
    for ours, theirs in zip(twin.parameters(), net.parameters(), strict=True):
        assert_array_equal(ours.numpy(), theirs.numpy())


def test_custom_activations_go_by_name(tmp_path):
    with pytest.raises(ValueError, match="activations={'swish'"):
        ag.load(FIXTURE)
    net = ag.Network.layered([3, 1], activation=(double := lambda a: 2 * a))
    with pytest.raises(ValueError, match="no name of its own"):
        ag.save(net, tmp_path / "net")
    ag.save(net, tmp_path / "net", activations={"double": double})
    assert_array_equal(ag.load(tmp_path / "net", activations={"double": double}).predict(X), net.predict(X))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda tensors, metadata: metadata.update(version="2"), "newer"),
        (lambda tensors, metadata: metadata.pop("format"), "not written by ag.save"),
        (lambda tensors, metadata: metadata.update(contents=metadata["contents"][:-9]), "inconsistent"),
        (lambda tensors, metadata: tensors["0"].fill(10**6), "earlier units"),
        (lambda tensors, metadata: tensors["0"].fill(-1), "earlier units"),
        (lambda tensors, metadata: tensors.update({"1": tensors["1"][:-1]}), "fewer weights"),
        (lambda tensors, metadata: tensors["1"].fill(np.nan), "NaN"),
        (lambda tensors, metadata: tensors.pop("2"), "lacks"),
    ],
)
def test_a_damaged_file_gets_a_clear_error(damage, message, tmp_path):
    ag.save(ag.Network.layered([3, 2, 1]), path := tmp_path / "net")
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata()
    tensors = safetensors.numpy.load(path.read_bytes())
    damage(tensors, metadata)
    safetensors.numpy.save_file(tensors, path, metadata)
    with pytest.raises(ValueError, match=message):
        ag.load(path)


@pytest.mark.parametrize("length", [0, 5, 100, -1])
def test_a_truncated_file_gets_a_clear_error(length, tmp_path):
    (tmp_path / "net").write_bytes(FIXTURE.read_bytes()[:length])
    with pytest.raises(ValueError, match="truncated"):
        ag.load(tmp_path / "net")


@pytest.mark.parametrize(
    ("accident", "status"),
    [
        ("resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999))", 1),
        ("os.fsync = lambda _: os.kill(os.getpid(), 9)", -signal.SIGKILL),
    ],
    ids=["out of room", "killed"],
)
def test_a_failed_save_leaves_the_old_file_whole(accident, status, tmp_path):
    (path := tmp_path / "net").write_bytes(b"old")
    code = f"import os, resource, autograd_net as ag; save = ag.save; {accident}; "
    code += f"save(ag.Network.layered([99, 99]), {str(path)!r})"
    assert subprocess.run([sys.executable, "-B", "-c", code], capture_output=True).returncode == status
    assert path.read_bytes() == b"old"
    assert status < 0 or os.listdir(tmp_path) == ["net"]


def test_a_history_with_a_numpy_seed(tmp_path):
    history = ag.fit(ag.Network.layered([2, 1]), np.eye(2), [0, 1], epochs=1, seed=np.int64(3), progress=False)
    ag.save(history, tmp_path / "history")
    assert ag.load(tmp_path / "history").loss == history.loss
