"""Tables and a chart from the speed benchmark's results."""

from __future__ import annotations

import pathlib
import statistics
from typing import Any

from matplotlib.figure import Figure

LIBRARIES = ("ours", "rllib", "tfp", "floor")
HEADER = (
    "| Case | Mode | Job | Rows | Ours, µs | RLlib | TFP | Floor | RLlib / ours | TFP / ours |\n"
    + "|---" * 10
    + "|"
)


def ratio(cell: dict[str, Any], peer: str) -> float | None:
    times = cell["microseconds"]
    return times[peer]["ratio"] if peer in times else None


def spread(q: dict[str, float] | None) -> str:
    return f"{q['median']:,.0f} ± {(q['high'] - q['low']) / 2:,.0f}" if q else "n/a"


def times(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.2f}x"


def line(cell: dict[str, Any]) -> str:
    columns = [cell[key] for key in ("case", "mode", "job", "rows")]
    columns += [spread(cell["microseconds"].get(library)) for library in LIBRARIES]
    columns += [times(ratio(cell, peer)) for peer in ("rllib", "tfp")]
    return f"| {' | '.join(map(str, columns))} |"


def mean_ratio(cells: list[dict[str, Any]], peer: str, **where: Any) -> float | None:
    found = [ratio(c, peer) for c in cells if all(c[key] == value for key, value in where.items())]
    return statistics.geometric_mean(filter(None, found)) if any(found) else None


def summary(cells: list[dict[str, Any]]) -> str:
    targets = [cell for cell in cells if cell["in_targets"]]
    lines = ["| Mode | Job | RLlib / ours | TFP / ours | Lowest against RLlib |", "|---" * 5 + "|"]
    for mode, job in dict.fromkeys((cell["mode"], cell["job"]) for cell in targets):
        means = " | ".join(
            times(mean_ratio(targets, peer, mode=mode, job=job)) for peer in ("rllib", "tfp")
        )
        rivals = [c for c in targets if (c["mode"], c["job"]) == (mode, job) and ratio(c, "rllib")]
        worst = min(rivals, key=lambda c: ratio(c, "rllib") or 0, default=None)
        lowest = (
            f"{times(ratio(worst, 'rllib'))} ({worst['case']}, {worst['rows']})" if worst else "n/a"
        )
        lines.append(f"| {mode} | {job} | {means} | {lowest} |")
    columns = list(dict.fromkeys((cell["mode"], cell["job"]) for cell in cells))
    for peer, title in (("rllib", "RLlib"), ("tfp", "TFP")):
        header = f"| {title} / ours | {' | '.join(map(' '.join, columns))} |"
        lines += ["", header, "|---" * (len(columns) + 1) + "|"]
        for case in dict.fromkeys(cell["case"] for cell in cells if ratio(cell, peer)):
            means = (times(mean_ratio(cells, peer, case=case, mode=m, job=j)) for m, j in columns)
            lines.append(f"| {case} | {' | '.join(means)} |")
    return "\n".join(lines)


def chart(cells: list[dict[str, Any]], title: str, path: pathlib.Path) -> None:
    modes = list(dict.fromkeys(cell["mode"] for cell in cells))
    cases = list(dict.fromkeys(cell["case"] for cell in cells if len(cell["microseconds"]) > 2))
    figure = Figure(figsize=(2.5 + 2.4 * len(modes), 5.5), layout="constrained")
    grid = figure.subplots(2, len(modes), sharex=True, sharey=True, squeeze=False)
    for row, job in zip(grid, ("act", "learn"), strict=True):
        for axes, mode in zip(row, modes, strict=True):
            for peer, label, marker in (("rllib", "RLlib", "o"), ("tfp", "TFP", "x")):
                means = [
                    mean_ratio(cells, peer, case=c, mode=mode, job=job) or float("nan")
                    for c in cases
                ]
                axes.plot(means, range(len(cases)), marker, label=label)
            axes.axvline(1, color="black", linewidth=0.8)
            axes.set(
                title=f"{mode}, {job}", xscale="log", yticks=range(len(cases)), yticklabels=cases
            )
            axes.grid(alpha=0.3)
    grid[0, 0].invert_yaxis()
    grid[0, 0].legend()
    figure.supxlabel(
        f"The peer's time over ours (right of the line, ours is faster). {title}", fontsize=10
    )
    figure.savefig(path, dpi=110)


_PEERS = ("RLlib", "Stable-Baselines3", "SBX")
RUN_HEADER = (
    f"| Run | Ours, steps/s | {' | '.join(_PEERS)} | Over {' | Over '.join(_PEERS)} |\n"
    + "|---" * 8
    + "|"
)


def run_lines(name: str, run: dict[str, Any]) -> str:
    """A line for each of our variants, beside RLlib's with the same settings."""
    lines = []
    for ours in (key for key in run["rates"] if key.startswith("ours")):
        peers = ours.replace("ours", "RLlib"), *_PEERS[1:]
        columns = [name + ours.removeprefix("ours")]
        columns += [spread(run["rates"].get(key)) for key in (ours, *peers)]
        for peer in peers:
            ratios = [rates[ours] / rates[peer] for rates in run["rounds"] if peer in rates]
            columns.append(times(statistics.median(ratios) if ratios else None))
        lines.append(f"| {' | '.join(columns)} |")
    return "\n".join(lines)


def team_line(run: dict[str, Any]) -> str:
    shares = {
        key: statistics.median(rates[key] / rates[f"{key}, one agent"] for rates in run["rounds"])
        for key in ("ours", "RLlib")
    }
    return "Four agents over one: " + ", ".join(f"{k} {times(x)}" for k, x in shares.items())


def run_chart(runs: dict[str, Any], title: str, path: pathlib.Path) -> None:
    figure = Figure(figsize=(8, 1.2 + 0.7 * len(runs)), layout="constrained")
    axes = figure.subplots()
    for i, library in enumerate(("ours", *reversed(_PEERS))):
        rates = {
            place + 0.22 * (i - 1.5): run["rates"][library]["median"]
            for place, run in enumerate(runs.values())
            if library in run["rates"]
        }
        bars = axes.barh(list(rates), list(rates.values()), 0.2, label=library, color=f"C{i}")
        axes.bar_label(bars, fmt="{:,.0f}", padding=2, fontsize=8)
    axes.set_yticks(range(len(runs)), runs)
    axes.set_xlabel(f"Agent steps per second, learning included. {title}")
    axes.margins(x=0.1, y=0.02)
    axes.invert_yaxis()
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=110)
