"""The error of a linear unit with two weights is a bowl, and too large a learning rate overshoots it."""

import matplotlib.pyplot as plt
import numpy as np

import autograd_net as ag


def main():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 2)) * [1, 2]
    y = X @ [1.0, -0.5] + 0.1 * rng.normal(size=40)

    def error(w):
        return ag.losses.half_squared_error(X @ w, y)

    def path(optimizer, epochs):
        net = ag.Network.from_edges([("x0", "o", -2), ("x1", "o", 0.4)], activation="identity", bias=False)
        points = [[*net.weights.values()]]
        options = {"loss": ag.losses.half_squared_error, "batch_size": None, "progress": False}
        ag.fit(
            net,
            X,
            y,
            optimizer=optimizer,
            epochs=epochs,
            callbacks=[lambda net, _: points.append([*net.weights.values()])],
            **options,
        )
        return np.array(points)

    curvatures = np.linalg.eigvalsh(ag.hessian(error)(np.zeros(2)))
    limit = 2 / curvatures[-1]
    paths = {
        "small η": path(ag.optim.SGD(0.25 * limit), 60),
        "momentum": path(ag.optim.Momentum(0.25 * limit, 0.7), 60),
        "η too large": path(ag.optim.SGD(1.07 * limit), 11),
    }
    ag.plot.error_surface(error, paths)
    plt.savefig("error_surface.png")
    return curvatures, {name: [error(w) for w in points] for name, points in paths.items()}


if __name__ == "__main__":
    main()
