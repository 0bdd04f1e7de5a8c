"""A run's curves, as one picture."""

from __future__ import annotations

import pathlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .._files import draft_of
from .progress import Row
from .text import shown

_MOST_NAMED = 8
_GAUGES = {
    "entropy": "entropy (dashed: the most)",
    "spread": "spread",
    "on_bound": "share on a bound",
    "kl": "KL",
}
Points = Sequence[tuple[float, float]]


class Panel(NamedTuple):
    label: str
    curves: Mapping[str, Points]
    limits: dict[str, Points] | None = None  # of the curves with the same names


def panels_of(rows: Sequence[Row]) -> list[Panel]:
    def curves(kind: str) -> dict[str, Points]:
        names = {name: None for row in rows for name in row if name.partition("/")[0] == kind}
        return {n.partition("/")[2]: [(r["steps"], r[n]) for r in rows if n in r] for n in names}

    found = [Panel(label, curves(kind), curves(f"max_{kind}")) for kind, label in _GAUGES.items()]
    returns, selves = curves("mean_return"), curves("against_selves")
    if selves:
        returns = {"against random play": returns.get("", []), "against earlier selves": selves[""]}
    elif len(returns) > 1:
        returns = {name or "all agents": points for name, points in returns.items()}
    guidance = curves("demonstrations")
    if expert := guidance.pop("return", None):
        returns = {name or "policy": points for name, points in returns.items()}
        returns["expert"] = expert
    label = "cloning weight" + ", share of a batch" * ("share" in guidance)
    found.insert(0, Panel(label, guidance))
    return [Panel("mean return", returns), *(p for p in found if p.curves)]


def draw(path: pathlib.Path, title: str, x_label: str, panels: Sequence[Panel]) -> None:
    """The first panel is large, and the others stand beside it."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    columns = len(panels) // 2
    figure = Figure(figsize=(5.5 + 2.8 * columns + 1.5 * (not columns), 4), layout="constrained")
    grid = figure.add_gridspec(2, 1 + columns, width_ratios=[2, *[1] * columns])
    for i, panel in enumerate(panels):
        axes = figure.add_subplot(grid[(i - 1) % 2, (i + 1) // 2] if i else grid[:, 0])
        for name, points in panel.curves.items():
            marker = "." if len(points) < 30 else None
            (line,) = axes.plot(*zip(*points, strict=True), marker=marker, label=_plain(name))
            if limit := (panel.limits or {}).get(name):
                axes.plot(*zip(*limit, strict=True), "--", marker=marker, color=line.get_color())
        axes.set_title(panel.label, fontsize="medium")
        axes.set_xlabel("" if i % 2 and i < len(panels) - 1 else x_label)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
        if 1 < len(panel.curves) <= _MOST_NAMED:
            axes.legend(fontsize="small")
    figure.suptitle(_plain(title))
    with draft_of(path) as draft:
        figure.savefig(draft, dpi=120, format="png")


def _plain(text: str) -> str:
    return shown(text).replace("$", r"\$")
