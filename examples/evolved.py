"""Fine-tune an evolved cart-pole controller, with its mixed activations, by gradient.

The task is made up: to imitate a copy of itself whose weights have drifted, from that copy's actions alone.
"""

import copy

import datasets
import numpy as np

import autograd_net as ag


def main(folder):
    net, rng = datasets.wann_network(folder, "swing"), np.random.default_rng(0)
    teacher = copy.deepcopy(net)
    for edge in teacher.edges:
        teacher.weights[edge] *= rng.uniform(0.8, 1.2)

    X = np.column_stack([np.ones(3000), rng.uniform(-1, 1, (3000, len(net.inputs) - 1))])
    X, X_test = X[:2000], X[2000:]

    def error():
        return ag.losses.mean_squared_error(net.predict(X_test), teacher.predict(X_test))

    before = error()
    ag.fit(net, X, teacher.predict(X), optimizer=ag.optim.Adam(lr=0.003), epochs=60, progress=False)
    print(f"Mean squared error on held-out states: {before:.3g} before, {error():.3g} after")
    ag.draw(net, "evolved.png")
    return before, error()


if __name__ == "__main__":
    main(datasets.data_folder(__doc__))
