"""The training error keeps falling while the validation error turns up. Stopping early or weight decay helps."""

import matplotlib.pyplot as plt
import numpy as np

import autograd_net as ag


def main():
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (1060, 3))
    y = np.sin(X[:, 0]) + 0.3 * rng.normal(size=len(X))
    train, validation, test = [(X[rows], y[rows]) for rows in (slice(60), slice(60, 260), slice(260, None))]
    remedies = {
        "No remedy": {},
        "Early stopping": {"stopping": ag.EarlyStopping(factor=1.5)},
        "Weight decay": {"decay": ag.optim.WeightDecay(0.01)},
    }
    _, axes = plt.subplots(1, 3, figsize=(11, 3.4), sharey=True, layout="constrained")
    histories, errors = {}, {}
    for (name, remedy), ax in zip(remedies.items(), axes, strict=True):
        net = ag.Network.layered([3, 30, 1], activation="tanh", output_activation="identity", init="small", seed=0)
        histories[name] = ag.fit(
            net, *train, validation=validation, epochs=1500, batch_size=None, progress=False, **remedy
        )
        errors[name] = ag.losses.mean_squared_error(net.predict(test[0]), test[1])
        ag.plot.learning_curves(histories[name], ax=ax).set_title(f"{name}: test error {errors[name]:.2f}")
    plt.savefig("overfitting.png")
    return histories["No remedy"], errors


if __name__ == "__main__":
    main()
