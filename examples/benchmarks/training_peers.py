"""The training job in JAX, PyTorch and FANN: sigmoid units, half squared error, momentum, float32.

Each `*_epoch` gives a function that trains for one epoch from the first weights, and returns the new ones.
"""

import ctypes
import ctypes.util
import tempfile
from collections import defaultdict

import jax
import jax.numpy as jnp
import numpy as np
import torch

LR, MOMENTUM = 0.002, 0.9


def layers(net):
    return [np.array(x) for parent, child in net.edges for x in (net.weights[parent, child], net.biases[child])]


def layered_forward(sigmoid):
    def forward(parameters, x):
        for weights, bias in zip(parameters[::2], parameters[1::2], strict=True):
            x = sigmoid(x @ weights + bias)
        return x

    return forward


def levels(net):
    """For each level: its edges' parents and children, and its size; then the parameters, and the outputs' rows."""
    incoming, depth, by_depth = defaultdict(list), {}, defaultdict(list)
    for parent, child, weight in net.to_edges():
        incoming[child].append((parent, weight))
    for unit in net.units:
        depth[unit] = 1 + max((depth[parent] for parent, _ in incoming[unit]), default=-1)
        by_depth[depth[unit]].append(unit)
    row = {unit: k for k, unit in enumerate(unit for d in sorted(by_depth) for unit in by_depth[d])}
    structure, parameters = [], []
    for units in (by_depth[d] for d in sorted(by_depth)[1:]):
        parents, children, weights = zip(
            *[(row[p], k, w) for k, u in enumerate(units) for p, w in incoming[u]], strict=True
        )
        structure.append((np.array(parents), np.array(children), len(units)))
        parameters += [np.float32(weights)[:, None], np.float32([net.biases[unit] for unit in units])[:, None]]
    return structure, parameters, np.array([row[unit] for unit in net.outputs])


def jax_by_levels(structure, outputs):
    def forward(parameters, x):
        values = x.T
        for (parents, children, size), weights, bias in zip(structure, parameters[::2], parameters[1::2], strict=True):
            net = jax.ops.segment_sum(values[parents] * weights, children, size, indices_are_sorted=True) + bias
            values = jnp.concatenate([values, jax.nn.sigmoid(net)])
        return values[outputs].T

    return forward


def torch_by_levels(structure, outputs):
    structure = [(torch.tensor(parents), torch.tensor(children), size) for parents, children, size in structure]

    def forward(parameters, x):
        values = x.T
        for (parents, children, size), weights, bias in zip(structure, parameters[::2], parameters[1::2], strict=True):
            net = bias.expand(size, len(x)).index_add(0, children, values.index_select(0, parents) * weights)
            values = torch.cat([values, torch.sigmoid(net)])
        return values[outputs].T

    return forward


def jax_epoch(forward, first, X, Y, batch):
    """The whole epoch in one `jit(scan)`."""

    def step(carry, data):
        parameters, velocity = carry
        gradient = jax.grad(lambda p: 0.5 * jnp.sum((forward(p, data[0]) - data[1]) ** 2))(parameters)
        velocity = [MOMENTUM * v - LR * g for v, g in zip(velocity, gradient, strict=True)]
        return ([p + v for p, v in zip(parameters, velocity, strict=True)], velocity), None

    run = jax.jit(lambda carry, data: jax.lax.scan(step, carry, data)[0])
    start = jax.device_put((first, [np.zeros_like(p) for p in first]))
    data = jax.device_put([a.reshape(-1, batch, a.shape[1]) for a in (X, Y)])
    return lambda: jax.block_until_ready(run(start, data))[0]


def torch_epoch(forward, first, X, Y, batch):
    batches = list(zip(torch.tensor(X).split(batch), torch.tensor(Y).split(batch), strict=True))

    def run():
        parameters = [torch.tensor(p, requires_grad=True) for p in first]
        optimizer = torch.optim.SGD(parameters, lr=LR, momentum=MOMENTUM, fused=True)
        for x, y in batches:
            optimizer.zero_grad()
            (0.5 * ((forward(parameters, x) - y) ** 2).sum()).backward()
            optimizer.step()
        return parameters

    return run


def fann_epoch(sizes, X, Y):
    """None where the FANN library is not installed. It starts from weights of its own."""
    if not (path := ctypes.util.find_library("floatfann")):
        return None
    fann, pointer, sigmoid, incremental, linear = ctypes.CDLL(path), ctypes.c_void_p, 3, 0, 0
    fann.fann_create_standard_array.restype = fann.fann_read_train_from_file.restype = pointer
    net = pointer(fann.fann_create_standard_array(len(sizes), (ctypes.c_uint * len(sizes))(*sizes)))
    for setting, value in [
        ("activation_function_hidden", sigmoid),
        ("activation_function_output", sigmoid),
        ("training_algorithm", incremental),
        ("train_error_function", linear),
        ("learning_rate", ctypes.c_float(LR)),
        ("learning_momentum", ctypes.c_float(MOMENTUM)),
    ]:
        getattr(fann, f"fann_set_{setting}")(net, value)
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(f"{folder}/data", np.hstack([X, Y]), header=f"{len(X)} {X.shape[1]} {Y.shape[1]}", comments="")
        data = pointer(fann.fann_read_train_from_file(f"{folder}/data".encode()))
    return lambda: fann.fann_train_epoch(net, data)
