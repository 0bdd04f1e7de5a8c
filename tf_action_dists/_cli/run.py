"""What the training commands share: the output folder, a quiet terminal, and Ctrl-C."""

from __future__ import annotations

import contextlib
import itertools
import os
import pathlib
import re
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any, TextIO

from tqdm import tqdm


class Outputs:
    """Paths in the output folder that no earlier run has used."""

    def __init__(self, folder: pathlib.Path | None, label: str) -> None:
        folder = (
            (folder or pathlib.Path("runs", re.sub(r"[^\w.-]", "_", label))).expanduser().absolute()
        )
        folder.mkdir(parents=True, exist_ok=True)
        for suffix in itertools.chain([""], (f"-{n}" for n in itertools.count(2))):
            self.checkpoint, self.plot = (
                folder / f"checkpoint{suffix}",
                folder / f"curve{suffix}.png",
            )
            if not self.checkpoint.exists() and not self.plot.exists():
                break
        self.log = folder / "log.txt"

    def save(
        self, algo: Any, title: str, x_label: str, y_label: str, curves: dict[str, Any]
    ) -> None:
        """Write the checkpoint, and a plot of `{label: [(x, y), ...]}`."""
        algo.save(str(self.checkpoint))
        from matplotlib.figure import Figure

        figure = Figure(figsize=(7, 4), layout="constrained")
        axes = figure.subplots()
        for label, points in curves.items():
            axes.plot([x for x, _ in points], [y for _, y in points], marker=".", label=label)
        axes.set(title=title, xlabel=x_label, ylabel=y_label)
        axes.grid(alpha=0.3)
        if len(curves) > 1:
            axes.legend()
        figure.savefig(self.plot, dpi=120)

    def __str__(self) -> str:
        return f"Checkpoint: {self.checkpoint}\nPlot:       {self.plot}"


@contextlib.contextmanager
def quiet(log: pathlib.Path) -> Iterator[TextIO]:
    """Send standard error to `log`, C++ messages too, and give the real one for progress."""
    sys.stderr.flush()
    with open(os.dup(2), "w") as terminal, log.open("a") as file:
        print("Loading TensorFlow and RLlib...", file=terminal, flush=True)
        os.dup2(file.fileno(), 2)
        try:
            yield terminal
        finally:
            sys.stderr.flush()
            os.dup2(terminal.fileno(), 2)


@contextlib.contextmanager
def progress(total: int, terminal: TextIO) -> Iterator[tuple[Any, threading.Event]]:
    """A bar, and an event that Ctrl-C sets. A second Ctrl-C leaves the block at once."""
    stop = threading.Event()

    def interrupt(*_: Any) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    previous = signal.signal(signal.SIGINT, interrupt)
    try:
        with (
            contextlib.suppress(KeyboardInterrupt),
            tqdm(total=total, unit="step", file=terminal, dynamic_ncols=True) as bar,
        ):
            yield bar, stop
    finally:
        signal.signal(signal.SIGINT, previous)
