"""A row of figures for each iteration: in the checkpoint, in a CSV file and for TensorBoard."""

from __future__ import annotations

import csv
import dataclasses
import json
import math
import numbers
import pathlib
from typing import Any

from .._files import draft_of
from .curve import Point

Row = dict[str, float]
_FILE, _FORMAT = "run.json", 1
_FIRST = ("steps", "seconds", "mean_return", "standard_error", "episode_length")


@dataclasses.dataclass
class Record:
    """What `--resume` needs besides RLlib's files. It lies among them, so the two always agree."""

    planned: int = 0  # the steps over which the learning rate falls
    has_own_rate: bool = False
    warm_up: int = 0  # the steps that a replay buffer gathered before the first update
    returns: list[float] = dataclasses.field(default_factory=list)  # those of the latest mean
    rows: list[Row] = dataclasses.field(default_factory=list)

    @classmethod
    def read(cls, checkpoint: pathlib.Path) -> Record:
        if not (file := checkpoint / _FILE).exists():
            return cls()
        try:
            stored = json.loads(file.read_bytes())
            if (found := stored.pop("format")) > _FORMAT:
                raise ValueError(f"it has format {found}. Upgrade tf-action-dists")
            return cls(**stored)
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"Cannot read {file}: {error}.") from None

    def write(self, checkpoint: pathlib.Path) -> None:
        (checkpoint / _FILE).write_text(json.dumps({"format": _FORMAT, **vars(self)}))

    def write_table(self, path: pathlib.Path) -> None:
        names = list(dict.fromkeys([*_FIRST, *(name for row in self.rows for name in row)]))
        with draft_of(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, names)
            writer.writeheader()
            writer.writerows(self.rows)


def row_of(result: dict[str, Any], point: Point | None, seconds: float) -> Row:
    """Figures that are unknown are left out."""
    row = {"steps": result["timesteps_total"], "seconds": round(seconds, 1)}
    if point:
        row |= {"mean_return": point.mean, "standard_error": point.error}
        row["episode_length"] = result["env_runners"]["episode_len_mean"]
    for diagnosis in result.get("diagnosis", {}).values():
        row["kl"] = diagnosis.get("kl")
        for leaf, found in diagnosis["leaves"].items():
            row |= {f"{key}/{leaf}": value for key, value in found.items()}
    for learned in result["info"]["learner"].values():
        row |= {f"learner/{key}": x for key, x in learned.get("learner_stats", {}).items()}
    return {
        key: x if isinstance(x, int) else float(x)
        for key, x in row.items()
        if isinstance(x, numbers.Real) and math.isfinite(x)
    }


def point_of(row: Row) -> Point | None:
    if "mean_return" not in row:
        return None
    return Point(int(row["steps"]), row["mean_return"], row.get("standard_error", math.inf))


class Events:
    """For TensorBoard. Those after `start` that an earlier, killed run left are withdrawn."""

    def __init__(self, folder: pathlib.Path, start: int) -> None:
        from tensorboardX import SummaryWriter

        self._writer = SummaryWriter(str(folder), purge_step=start + 1 if start else None)

    def add(self, row: Row) -> None:
        for name in row.keys() - {"steps"}:
            self._writer.add_scalar(name, row[name], row["steps"])
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
