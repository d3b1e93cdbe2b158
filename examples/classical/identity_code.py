"""An 8-3-8 network learns the identity and invents a code for each input. With one hidden unit it cannot."""

import matplotlib.pyplot as plt
import numpy as np

import autograd_net as ag


def main():
    X, nets = np.eye(8), {}
    _, axes = plt.subplots(1, 3, figsize=(11, 3.4), layout="constrained")
    for hidden, ax in ((3, axes[0]), (1, axes[1])):
        nets[hidden] = net = ag.Network.layered([8, hidden, 8], init="small", seed=0)
        rule = ag.optim.Momentum(lr=0.3, momentum=0.9)
        history = ag.fit(
            net, X, X, loss=ag.losses.half_squared_error, optimizer=rule, epochs=3000, batch_size=1, progress=False
        )
        ag.plot.learning_curves(history, ax=ax).set_title(f"8-{hidden}-8")
    ag.plot.hidden_representation(nets[3], X, "hidden1", ax=axes[2]).set_title("The code of 8-3-8")
    plt.savefig("identity_code.png")
    return {hidden: abs(net.predict(X) - X).max() for hidden, net in nets.items()}, nets[3].inspect(X)["hidden1"].output


if __name__ == "__main__":
    main()
