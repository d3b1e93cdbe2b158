"""On data that no line separates, the perceptron rule never settles and the delta rule does."""

import matplotlib.pyplot as plt
import numpy as np

import autograd_net as ag


def main():
    rng = np.random.default_rng(0)
    classes = np.arange(60) % 2
    X = rng.normal(size=(60, 2)) + classes[:, None]

    def changes(loss, lr):
        """How far the weights move in each epoch, with one update an example."""
        net = ag.Network.layered([2, 1], activation="identity", init="small", seed=0)
        weights = []

        def note(net, history):
            weights.append(np.append(net.weights["input", "output"], net.biases["output"]))

        ag.fit(
            net,
            X,
            classes,
            loss=loss,
            optimizer=ag.optim.SGD(lr),
            batch_size=1,
            shuffle=False,
            callbacks=[note],
            progress=False,
        )
        return np.linalg.norm(np.diff(weights, axis=0), axis=1)

    moves = {
        "perceptron rule": changes(ag.losses.perceptron, 0.01),
        "delta rule": changes(ag.losses.half_squared_error, 0.01),
    }
    _, ax = plt.subplots(figsize=(6.4, 4.2), layout="constrained")
    for name, distances in moves.items():
        ax.semilogy(np.maximum(distances, 1e-17), label=name)
    ax.set(xlabel="epoch", ylabel="change of the weights")
    ax.legend(frameon=False)
    plt.savefig("perceptron_and_delta.png")
    return moves


if __name__ == "__main__":
    main()
