"""Ten spoken vowels from two formants need curved decision regions. Give the data folder as the argument.

Each vowel has a sigmoid output of its own. Without a hidden layer, that output can only cut the plane with one line.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import autograd_net as ag


def main(folder):
    table = pd.read_csv(folder / "vowels/pb52.csv")
    X, targets = table[["f1", "f2"]], ag.OneOfN(table["vowel"]).encode(table["vowel"])
    _, axes = plt.subplots(1, 2, figsize=(11, 4.4), layout="constrained")
    accuracies = {}
    for (name, sizes), ax in zip(
        {"No hidden layer": [2, 10], "20 hidden units": [2, 20, 10]}.items(), axes, strict=True
    ):
        trials = ag.cross_validate(
            lambda seed, sizes=sizes: ag.Network.layered(sizes, seed=seed),
            X,
            targets,
            groups=table["speaker"],
            standardize=True,
            optimizer=ag.optim.Adam(ag.optim.cosine_decay(0.03, steps=8000)),
            epochs=200,
            metrics=[ag.accuracy],
        )
        accuracies[name] = trials.metrics["accuracy"].mean()
        print(f"{name}: {accuracies[name]:.1%} on speakers that it has not heard")
        ag.plot.decision_regions(ag.Committee(trials.models), X, table["vowel"], ax=ax)
        ax.set_title(f"{name}: {accuracies[name]:.1%}")
    plt.savefig("vowels.png")
    return accuracies


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else sys.exit(__doc__))
