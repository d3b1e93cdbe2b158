import gc
import math
import subprocess
import sys
import threading
import tracemalloc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autograd_net as ag


def test_a_shared_node_sums_over_its_children():
    x = ag.parameter(2.0, name="x")
    h = np.sin(x).named("h")
    y = h * x + h
    y.backward()
    assert y.item() == pytest.approx(3 * math.sin(2))
    assert x.grad == pytest.approx(3 * math.cos(2) + math.sin(2))
    assert (type(x.grad), x.grad.shape) == (np.ndarray, ())


def test_leaves_accumulate_and_a_graph_can_be_walked_twice():
    x = ag.parameter(3.0)
    y = (x * x) * 2
    y.backward()
    y.backward()
    assert x.grad == 24
    assert type(x.grad) is np.ndarray


def test_gradients_own_their_memory_and_have_their_leafs_dtype():
    a, b = ag.parameter(np.ones(3, np.float32)), ag.parameter([1, 2, 3])
    (a + b).sum().backward()
    a.grad[0] = 7
    assert_array_equal(b.grad, [1, 1, 1])
    assert (a.grad.dtype, b.grad.dtype) == (np.float32, np.float64)
    first, second = ag.grad(lambda x, y: np.sum((x + y) ** 2), (0, 1))(np.ones(2), np.ones(2))
    assert not np.shares_memory(first, second)


def test_a_million_operations_differentiate_and_are_freed_without_the_collector():
    x = y = ag.parameter(1.0)
    gc.disable()
    try:
        held = x * np.ones(1)
        witness, y = weakref.ref(held.node.value), held[0]
        for _ in range(1_000_000):
            y = y + 1.0
        y.backward()
        del y, held
        assert witness() is None
    finally:
        gc.enable()
    assert x.grad == 1


def test_no_grad_and_stop_gradient_make_constants():
    x = ag.parameter(3.0)
    with ag.no_grad():
        square = x * x
        assert ag.grad(np.sin)(0.0) == 1
    (square * x + ag.stop_gradient(x) * x).backward()
    assert x.grad == 12


def test_a_parameter_changes_only_under_no_grad_and_old_graphs_keep_their_value():
    p = ag.parameter([1.0, 2.0])
    y = np.sum(p * p)
    with pytest.raises(ag.TrackingError, match="no_grad"):
        p -= 1
    with ag.no_grad():
        p -= 1
        p[0] = 5
    y.backward()
    assert_array_equal(p.grad, [2, 4])
    assert_array_equal(p.numpy(), [5, 1])


def test_backward_refuses_what_has_no_gradient():
    with pytest.raises(ValueError, match="needs a scalar"):
        ag.parameter([1.0, 2.0]).backward()
    with pytest.raises(ValueError, match="no parameter"):
        ag.tensor(1.0).backward()


@pytest.mark.parametrize("size", [3, 5000])
def test_changing_an_array_after_use_changes_no_gradient(size):
    def f(x):
        scratch, total = np.zeros(size), 0
        for k in (1, 2, 4):
            scratch[1] = k
            total = total + x @ scratch
        return total

    assert ag.grad(f)(np.ones(size))[1] == 7


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_large_constant_in_a_loop_is_kept_once(rng):
    matrix = rng.normal(size=(300, 300)) / 20

    def f(x):
        for _ in range(100):
            x = np.tanh(matrix @ x) + matrix.T @ x / 9
        return x.sum()

    assert peak_bytes(lambda: ag.grad(f)(np.ones(300))) < 6 * matrix.nbytes


def fill(x):
    out = np.zeros_like(x)
    for i in range(1, len(x)):
        out[i] = 0.5 * out[i - 1] + x[i]
    return out.sum()


def fill_by_rows(x):
    rows, out = x.reshape(2, -1), np.zeros((2, len(x) // 2), like=x)
    for j in range(len(x) // 2):
        out[1][j] += rows[0][j] * rows.T[j, 1]
    return out.sum()


@pytest.mark.parametrize("f", [fill, fill_by_rows])
def test_element_loops_take_linear_memory(f):
    small, large = (peak_bytes(lambda n=n: ag.grad(f)(np.ones(n))) for n in (1000, 5000))
    assert large < 6.5 * small


def test_checkpoint_saves_memory():
    def block(x):
        for _ in range(10):
            x = np.sin(x)
        return x

    def through(step):
        return ag.grad(lambda x: step(step(step(step(step(step(x)))))).sum())

    x = np.linspace(0, 1, 50_000)
    assert_allclose(through(ag.checkpoint(block))(x), through(block)(x))
    assert peak_bytes(lambda: through(ag.checkpoint(block))(x)) < 0.6 * peak_bytes(lambda: through(block)(x))


def test_threads_do_not_disturb_each_other():
    inside, leave, results = threading.Event(), threading.Event(), []

    def paused(x):
        with ag.no_grad():
            inside.set()
            leave.wait(20)
        return x * x

    thread = threading.Thread(target=lambda: results.append(ag.grad(paused)(3.0)))
    thread.start()
    inside.wait(20)
    assert ag.grad(ag.grad(lambda x: x**3))(2.0) == 12
    leave.set()
    thread.join()
    assert results == [6]


def test_an_exception_leaves_no_state_behind():
    for transform in (ag.grad, ag.jit, ag.vmap):
        with pytest.raises(KeyError):
            transform(lambda x: {}["missing"])(np.ones(2))
    x = ag.parameter(2.0)
    (x * x).backward()
    assert (x.grad, x.item()) == (4, 2)


def test_importing_loads_little_besides_numpy():
    code = "import sys, autograd_net; print(*sys.modules)"
    loaded = set(
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    )
    assert not loaded & {"llvmlite", "scipy", "hypothesis", "matplotlib", "graphviz", "joblib", "tqdm", "pandas"}
