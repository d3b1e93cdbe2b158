"""Draw the pictures of docs/pictures.md into the current folder."""

import numpy as np

import autograd_net as ag


def main():
    x = ag.parameter(2.0, name="x")
    h = np.sin(x).named("h")
    y = (h * x + h).named("y")
    ag.draw(y, "chain_rule.png")
    ag.draw(y, "chain_rule.html")
    ag.draw(y, "backward.png", backward=True)

    edges = [
        ("a", "c", 0.9),
        ("b", "c", -0.6),
        ("a", "d", -1.4),
        ("b", "d", 0.3),
        ("c", "e", 1.8),
        ("d", "e", -1.1),
        ("b", "e", 0.5),
    ]
    ag.draw(ag.Network.from_edges(edges), "network.png", example=[1, 0.5], target=1)

    def layer(x, weights):
        with ag.scope("layer"):
            return np.tanh(x @ weights)

    def loss(weights, x):
        return np.mean(np.log(layer(x, weights)))

    rng = np.random.default_rng(0)
    ag.draw(ag.find_nonfinite(loss, rng.normal(size=(3, 4)), rng.normal(size=(8, 3))), "nonfinite.png")

    def settle(rate, angle):
        for _ in range(33_333):
            angle = angle - rate * np.sin(angle)
        return angle

    ag.draw(settle, "folded.png", args=(5e-5, 2.0))
    compiled = ag.jit(ag.grad(lambda weights, x: np.sum(np.linalg.solve(weights, np.tanh(x @ weights).T) ** 2)))
    ag.draw(compiled.plan(np.eye(16), np.ones((32, 16))), "plan.png")


if __name__ == "__main__":
    main()
