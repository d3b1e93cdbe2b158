"""Two layers represent any Boolean function, and with a linear output approximate any bounded continuous one."""

import itertools

import matplotlib.pyplot as plt
import numpy as np

import autograd_net as ag

ROWS = np.array(list(itertools.product([0, 1], repeat=3)))


def network_for(truth_table):
    """A hidden unit that detects each row of the table, and an output that is the OR of the true rows'."""
    net = ag.Network.layered([3, 8, 1])
    net.weights["input", "hidden1"], net.biases["hidden1"] = 20 * (2 * ROWS.T - 1), 10 - 20 * ROWS.sum(1)
    net.weights["hidden1", "output"], net.biases["output"] = 20 * np.array(truth_table), -10
    return net


def main():
    tables = itertools.product([0, 1], repeat=8)
    represented = sum(ag.accuracy(network_for(table).predict(ROWS), table) == 1 for table in tables)
    print(f"{represented} of the 256 Boolean functions of three inputs are represented.")

    _, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
    options = {"optimizer": ag.optim.Adam(0.03), "batch_size": None, "progress": False}
    corners, xor = ROWS[:4, 1:], [0, 1, 1, 0]
    net = ag.Network.layered([2, 4, 1], seed=0)
    ag.fit(net, corners, xor, epochs=1000, **options)
    ag.plot.decision_regions(net, corners, xor, ax=left).set_title("XOR, learned")

    x = np.linspace(-3, 3, 200)
    y, errors = np.sin(2 * x) + 0.3 * abs(x), {}
    right.plot(x, y, color="lightgrey", linewidth=6, label="target")
    for hidden in (1, 3, 12):
        curve = ag.Network.layered([1, hidden, 1], output_activation="identity", seed=0)
        errors[hidden] = ag.fit(curve, x, y, epochs=4000, **options).loss[-1]
        right.plot(x, curve.predict(x), label=f"{hidden} hidden")
    right.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    plt.savefig("two_layers.png")
    return represented, ag.accuracy(net.predict(corners), xor), errors


if __name__ == "__main__":
    main()
