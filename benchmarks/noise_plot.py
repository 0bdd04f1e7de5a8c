"""Draw docs/noise.png."""

import pathlib

import numpy as np
from matplotlib.figure import Figure

import tf_action_dists as tfad

EPISODE_LENGTHS = np.array([300, 450])


def main() -> None:
    processes = {
        "GaussianNoise(0.2)": tfad.GaussianNoise(0.2),
        "OrnsteinUhlenbeck(dt=0.05); dotted lines begin episodes": tfad.OrnsteinUhlenbeck(dt=0.05),
    }
    figure = Figure(figsize=(8, 4), layout="constrained")
    for axes, (title, process) in zip(
        figure.subplots(2, sharex=True), processes.items(), strict=True
    ):
        state, actions = None, []
        for t in range(900):
            action, _, state = process(
                np.zeros((2, 1)), state, is_init=t % EPISODE_LENGTHS == 0, timestep=t, seed=0
            )
            actions.append(action[:, 0])
        for env, length in enumerate(EPISODE_LENGTHS):
            axes.plot(np.array(actions)[:, env], linewidth=0.7, label=f"env {env}")
            for t in range(length, 900, length) if state else ():
                axes.axvline(t, color=f"C{env}", linestyle=":")
        axes.set(title=title, ylabel="noise")
    axes.set(xlabel="step")
    axes.legend(loc="upper left")
    figure.savefig(pathlib.Path(__file__).parents[1] / "docs" / "noise.png", dpi=110)


if __name__ == "__main__":
    main()
