"""A row of figures for each iteration: in a journal, in a CSV file and for TensorBoard."""

from __future__ import annotations

import csv
import json
import math
import numbers
import pathlib
from typing import Any

from .._files import draft_of
from .curve import Point

Row = dict[str, float]
_FIRST = ("steps", "seconds", "mean_return", "standard_error", "episode_length", "greedy_return")


def row_of(result: dict[str, Any], point: Point | None, seconds: float) -> Row:
    """Figures that are unknown are left out."""
    row = {"steps": result["timesteps_total"], "seconds": round(seconds, 1)}
    if point:
        row |= {"mean_return": point.mean, "standard_error": point.error}
        row["episode_length"] = result["env_runners"]["episode_len_mean"]
    row |= {f"demonstrations/{key}": x for key, x in result.get("demonstrations", {}).items()}
    is_alone = len(result["config"]["policies"]) == 1
    for name, diagnosis in result.get("diagnosis", {}).items():
        row["kl" if is_alone else f"kl/{name}"] = diagnosis.get("kl")
        for leaf, found in diagnosis["leaves"].items():
            where = leaf if is_alone else f"{name}/{leaf}"
            row |= {f"{key}/{where}": value for key, value in found.items()}
    for name, learned in result["info"]["learner"].items():
        where = "learner" if is_alone else f"learner/{name}"
        row |= {f"{where}/{key}": x for key, x in learned.get("learner_stats", {}).items()}
    for name, mean in {} if is_alone else result["env_runners"]["policy_reward_mean"].items():
        row[f"mean_return/{name}"] = mean
    return {
        key: x if isinstance(x, int) else float(x)
        for key, x in row.items()
        if isinstance(x, numbers.Real) and math.isfinite(x)
    }


def point_of(row: Row) -> Point | None:
    if "mean_return" not in row:
        return None
    return Point(int(row["steps"]), row["mean_return"], row.get("standard_error", math.inf))


class Progress:
    """Rows are appended, so that an iteration costs the same however many came before."""

    def __init__(
        self, rows: list[Row], journal: pathlib.Path, table: pathlib.Path, events: pathlib.Path
    ) -> None:
        """The files begin anew with `rows`, without any later ones that a killed run left."""
        from tensorboardX import SummaryWriter

        self.rows, self._journal, self._table = rows, journal, table
        self._columns: list[str] = []  # of the table; none while it lacks rows
        is_new = not events.exists()
        self._events = SummaryWriter(
            str(events), purge_step=int(rows[-1]["steps"]) + 1 if rows else None
        )
        for row in rows if is_new else ():
            self._add_event(row)
        with draft_of(journal) as draft:
            draft.write_text("".join(json.dumps(row) + "\n" for row in rows))

    def add(self, row: Row) -> None:
        """`row` is already the last of `rows`."""
        with self._journal.open("a") as file:
            file.write(json.dumps(row) + "\n")
        self._add_event(row)
        self._events.flush()
        try:
            if row.keys() <= set(self._columns) and self._table.exists():
                with self._table.open("a", encoding="utf-8", newline="") as file:
                    csv.DictWriter(file, self._columns).writerow(row)
            else:
                self._rewrite_table()
        except PermissionError:  # A spreadsheet may hold it open, on Windows.
            self._columns = []

    def _rewrite_table(self) -> None:
        self._columns = list(dict.fromkeys([*_FIRST, *(name for row in self.rows for name in row)]))
        with draft_of(self._table) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, self._columns)
            writer.writeheader()
            writer.writerows(self.rows)

    def _add_event(self, row: Row) -> None:
        for name in row.keys() - {"steps"}:
            self._events.add_scalar(name, row[name], row["steps"])

    def close(self) -> None:
        self._events.close()
