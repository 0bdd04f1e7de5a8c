"""The files of one run."""

from __future__ import annotations

import contextlib
import itertools
import pathlib
import re
import shutil
from typing import Any

from .._files import draft_of
from .text import shown


class Outputs:
    """Paths in the output folder that no other run has used, or will."""

    def __init__(self, folder: pathlib.Path | None, label: str) -> None:
        folder = folder or pathlib.Path("runs", re.sub(r"[^\w.-]", "_", label))
        folder = folder.expanduser().absolute()
        folder.mkdir(parents=True, exist_ok=True)
        for suffix in itertools.chain([""], (f"-{n}" for n in itertools.count(2))):
            self.checkpoint = folder / f"checkpoint{suffix}"
            self.best = folder / f"best-checkpoint{suffix}"
            self.plot, self.log = folder / f"curve{suffix}.png", folder / f"log{suffix}.txt"
            if not any(path.exists() for path in (self.checkpoint, self.best, self.plot)):
                with contextlib.suppress(FileExistsError):
                    self.log.touch(exist_ok=False)  # only one run can succeed in this
                    return

    def save(self, algo: Any) -> None:
        with draft_of(self.checkpoint) as draft:
            draft.mkdir()
            algo.save_checkpoint(str(draft))

    def keep_as_best(self) -> None:
        with draft_of(self.best) as draft:
            # Not copytree, which turns a full disk into a list of strings.
            for file in filter(pathlib.Path.is_file, self.checkpoint.rglob("*")):
                copy = draft / file.relative_to(self.checkpoint)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)

    def draw(self, title: str, x_label: str, y_label: str, curves: dict[str, Any]) -> None:
        """Plot `{label: [(x, y), ...]}`."""
        from matplotlib.figure import Figure

        figure = Figure(figsize=(7, 4), layout="constrained")
        axes = figure.subplots()
        for label, points in curves.items():
            axes.plot([x for x, _ in points], [y for _, y in points], marker=".", label=label)
        axes.set_title(shown(title), parse_math=False)
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.grid(alpha=0.3)
        if len(curves) > 1:
            axes.legend()
        with draft_of(self.plot) as draft:
            figure.savefig(draft, dpi=120, format="png")

    def __str__(self) -> str:
        rows = {"Checkpoint:": self.checkpoint, "Best:": self.best, "Plot:": self.plot}
        return "\n".join(f"{name:12}{shown(path)}" for name, path in rows.items() if path.exists())
