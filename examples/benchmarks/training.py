"""Training through `ag.fit`, beside JAX, PyTorch and FANN."""

import copy

import datasets
import jax
import numpy as np
import torch
import training_peers as peers
from timing import once, side_by_side, table

import autograd_net as ag

SECONDS_A_FIT = 0.3  # our time is that of whole calls of `fit`, with their checks and their tracing


def fit(net, X, Y, batch, epochs):
    optimizer, loss = ag.optim.Momentum(peers.LR, peers.MOMENTUM), ag.losses.half_squared_error
    ag.fit(net, X, Y, loss=loss, optimizer=optimizer, epochs=epochs, batch_size=batch, shuffle=False, progress=False)


def race(net, inputs, first, jax_forward, torch_forward, batch, steps):
    """Microseconds a step for PyTorch, JAX and us; the seconds of JAX's and our first call; and the data."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((batch * steps, inputs), np.float32)
    Y = rng.random((len(X), sum(np.size(net.biases[unit]) for unit in net.outputs)), np.float32)
    in_jax, in_torch = (
        peers.jax_epoch(jax_forward, first, X, Y, batch),
        peers.torch_epoch(torch_forward, first, X, Y, batch),
    )
    jax_first, ours = once(in_jax), copy.deepcopy(net)
    our_first = once(lambda: fit(ours, X, Y, batch, 1))
    for theirs in (jax.jit(jax_forward)(in_jax(), X[:8]), torch_forward(in_torch(), torch.tensor(X[:8])).detach()):
        np.testing.assert_allclose(ours.predict(X[:8]), theirs, atol=2e-4)
    epochs = max(1, round(SECONDS_A_FIT / once(lambda: fit(ours, X, Y, batch, 4)) * 4))
    rival, whole_fit = side_by_side([in_jax, lambda: fit(ours, X, Y, batch, epochs)], at_least=SECONDS_A_FIT)
    seconds = *side_by_side([in_torch], rounds=3), rival, whole_fit / epochs
    return [1e6 * s / steps for s in seconds], [jax_first, our_first], (X, Y)


def layered_rows():
    for sizes, batch, steps, target in [
        ([8, 3, 8], 1, 2048, 5),
        ([64, 32, 10], 1, 2048, 3),
        ([64, 128, 10], 32, 128, 1.5),
        ([784, 256, 10], 128, 32, 1),
    ]:
        net = ag.Network.layered(sizes, seed=0, dtype=np.float32)
        forwards = peers.layered_forward(jax.nn.sigmoid), peers.layered_forward(torch.sigmoid)
        times, firsts, data = race(net, sizes[0], peers.layers(net), *forwards, batch, steps)
        fann = peers.fann_epoch(sizes, *data) if batch == 1 else None
        fann = 1e6 * side_by_side([fann])[0] / steps if fann else ""
        yield f"{'-'.join(map(str, sizes))} / {batch}", *times[:2], fann, times[2], times[1] / times[2], target, *firsts


def random_edges(units=2000, inputs=50, parents=10):
    rng = np.random.default_rng(0)
    return [(int(p), child) for child in range(inputs, units) for p in rng.choice(child, parents, replace=False)]


def irregular_rows(folder):
    graphs = []
    if folder:
        weights = np.nan_to_num(datasets.wann_matrix(folder, "racer")[0])
        graphs += [
            ("racer", np.argwhere(weights), 5),
            ("Reactome", datasets.reactome_edges(folder), 4),
            ("Gene Ontology", datasets.gene_ontology_edges(folder), 4),
        ]
    for name, edges, target in [*graphs, ("random", random_edges(), 5)]:
        net = ag.Network.from_edges(edges, seed=0, dtype=np.float32)
        structure, first, outputs = peers.levels(net)
        forwards = peers.jax_by_levels(structure, outputs), peers.torch_by_levels(structure, outputs)
        times, firsts, _ = race(net, len(net.inputs), first, *forwards, 64, 32)
        yield (
            name,
            f"{len(net.units):,} / {len(net.edges):,} / {len(structure)}",
            *times,
            times[1] / times[2],
            target,
            *firsts,
        )


ENDING = ["JAX / ours", "Target", "JAX's first call (s)", "Our first call (s)"]


def layered(folder):
    return table(
        "Layered networks, µs a step", ["Layers / batch", "PyTorch", "JAX", "FANN", "Ours", *ENDING], layered_rows()
    )


def irregular(folder):
    header = ["Graph", "Units / edges / depth", "PyTorch", "JAX", "Ours", *ENDING]
    return table("Irregular graphs at batch 64, µs a step", header, irregular_rows(folder))
