"""A table and the curves of a suite's runs."""

from __future__ import annotations

import pathlib
from typing import Any

import numpy as np
from matplotlib.figure import Figure

Run = dict[str, Any]
_COMMON = {"suite", "env", "arm", "seed", "steps", "curve"}


def _number(x: float) -> str:
    return f"{x:,.0f}" if abs(x) >= 10 or x == round(x) else f"{x:.2f}"


def _summary(values: list[float]) -> str:
    """The mean and the standard deviation over the seeds."""
    spread = np.std(values, ddof=1) if len(values) > 1 else 0
    return _number(np.mean(values)) + (f" ± {_number(spread)}" if spread else "")


def write(runs: list[Run], path: pathlib.Path) -> None:
    envs = list(dict.fromkeys(run["env"] for run in runs))
    others = sorted({key for run in runs for key in run} - _COMMON)
    print("| Env | Arm | Return after a quarter | Final | By seed |", " | ".join(others), "|")
    print("|---" * (5 + len(others)) + "|")
    rows, columns = -(-len(envs) // 2), min(len(envs), 2)
    figure = Figure(figsize=(5.5 * columns, 3.8 * rows), layout="constrained")
    for axes, env in zip(figure.subplots(rows, columns, squeeze=False).flat, envs, strict=False):
        for arm in dict.fromkeys(run["arm"] for run in runs if run["env"] == env):
            own = [run for run in runs if (run["env"], run["arm"]) == (env, arm)]
            steps = np.array(max((run["curve"] for run in own), key=len))[:, 0]
            returns = np.array([np.interp(steps, *np.transpose(run["curve"])) for run in own])
            means, spread = returns.mean(0), returns.std(0) / np.sqrt(max(len(own) - 1, 1))
            axes.plot(steps, means, label=arm)
            axes.fill_between(steps, means - spread, means + spread, alpha=0.15)
            early, final = returns[:, np.abs(steps - steps[-1] / 4).argmin()], returns[:, -1]
            cells = [env, arm, _summary(early), _summary(final), "; ".join(map(_number, final))]
            cells += [_summary([run[key] for run in own]) for key in others]
            print("|", " | ".join(cells), "|")
        axes.set(title=env, xlabel="env steps", ylabel="mean return (band: standard error)")
        axes.grid(alpha=0.3)
        axes.legend(fontsize="small")
    figure.savefig(path, dpi=100)
