"""References that owe nothing to the engine."""

import numpy as np


def central_differences(f, x, step=1e-6):
    """The Jacobian of a plain NumPy function, with shape output.shape + x.shape."""
    x = np.asarray(x, float)
    columns = [
        (np.asarray(f(x + step * e)) - np.asarray(f(x - step * e))) / (2 * step)
        for e in np.eye(x.size).reshape(x.size, *x.shape)
    ]
    return np.moveaxis(np.array(columns), 0, -1).reshape(np.shape(columns[0]) + x.shape)


def sigmoid(a):
    return 1 / (1 + np.exp(-a))


#: Each activation with its slope.
ACTIVATIONS = {
    "identity": (lambda a: a, np.ones_like),
    "sigmoid": (sigmoid, lambda a: sigmoid(a) * (1 - sigmoid(a))),
    "tanh": (np.tanh, lambda a: 1 - np.tanh(a) ** 2),
    "relu": (lambda a: a * (a > 0), lambda a: 1.0 * (a > 0)),
    "leaky_relu": (lambda a: np.maximum(a, 0.01 * a), lambda a: np.where(a > 0, 1, 0.01)),
    "elu": (lambda a: np.where(a > 0, a, np.exp(a) - 1), lambda a: np.where(a > 0, 1, np.exp(a))),
    "softplus": (lambda a: np.log(1 + np.exp(a)), sigmoid),
    "gaussian": (lambda a: np.exp(-a * a / 2), lambda a: -a * np.exp(-a * a / 2)),
    "sin": (np.sin, np.cos),
    "abs": (np.abs, np.sign),
    "square": (np.square, lambda a: 2 * a),
    "step": (lambda a: 1.0 * (a > 0), np.zeros_like),
}


def backpropagate(net, X, T):
    """The δ recursion for the half squared error: outputs, δ by unit, and gradients by edge and by bias."""
    graph = net.to_networkx()
    size = dict(graph.nodes(data="size"))
    w = {(i, j): np.reshape(weight, (size[i], size[j])) for i, j, weight in graph.edges(data="weight")}

    def columns(matrix, names):
        return dict(zip(names, np.split(matrix, np.cumsum([size[name] for name in names])[:-1], 1), strict=True))

    o, a, delta, t = columns(X, net.inputs), {}, {}, columns(T, net.outputs)
    computed = [unit for unit in net.units if unit not in o]
    for j in computed:
        a[j] = sum(o[i] @ w[i, j] for i in graph.predecessors(j)) + net.biases.get(j, 0)
        o[j] = ACTIVATIONS[graph.nodes[j]["activation"]][0](a[j])
    for r in reversed(computed):
        pull = sum(delta[s] @ w[r, s].T for s in graph.successors(r)) + (o[r] - t[r] if r in t else 0)
        delta[r] = ACTIVATIONS[graph.nodes[r]["activation"]][1](a[r]) * pull
    by_edge, by_bias = {(i, j): o[i].T @ delta[j] for i, j in w}, {j: delta[j].sum(0) for j in net.biases}
    return np.hstack([o[name] for name in net.outputs]), delta, by_edge, by_bias
