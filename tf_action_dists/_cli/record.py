"""What `--resume` needs besides RLlib's files."""

from __future__ import annotations

import dataclasses
import json
import pathlib

from .. import _runs, migrate
from .._files import draft_of
from .progress import Row

_FILE = "run.json"


def journal_of(checkpoint: pathlib.Path) -> pathlib.Path:
    """The file beside a run's checkpoints that has a line of JSON for each iteration."""
    return checkpoint.with_name(f"progress{_runs.run_suffix(checkpoint)}.jsonl")


@dataclasses.dataclass
class Record:
    """It lies among RLlib's files, so the two always agree.

    While a run goes on, its checkpoint holds only the latest row and the journal has the others.
    """

    planned: int = 0  # the steps over which the learning rate falls
    has_own_rate: bool = False
    warm_up: int = 0  # An earlier release kept it here, and changed the one in the config.
    returns: list[float] = dataclasses.field(default_factory=list)  # those of the latest mean
    rows: list[Row] = dataclasses.field(default_factory=list)

    @classmethod
    def read(cls, checkpoint: pathlib.Path) -> Record:
        if not (file := checkpoint / _FILE).exists():
            return cls()
        try:
            record = cls(**migrate.run_record(json.loads(file.read_bytes())))
            if record.rows and (file := journal_of(checkpoint)).exists():
                # A kill may have cut the last line off.
                rows = map(json.loads, file.read_bytes().split(b"\n")[:-1])
                record.rows[:0] = [row for row in rows if row["steps"] < record.rows[0]["steps"]]
            return record
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"Cannot read {file}: {error}.") from None

    def write(self, checkpoint: pathlib.Path) -> None:
        (checkpoint / _FILE).write_text(self._as_json(self.rows[-1:]))

    def write_history(self, checkpoint: pathlib.Path) -> None:
        """Give the last checkpoint all of its rows, so that a copy of it resumes with its curve."""
        if not (checkpoint / _FILE).exists():
            return
        saved = Record.read(checkpoint)  # A failure may have left it an iteration behind.
        with draft_of(checkpoint / _FILE) as draft:
            draft.write_text(saved._as_json(self.rows[: len(saved.rows)]))

    def _as_json(self, rows: list[Row]) -> str:
        return json.dumps({"format": migrate.RUN_FORMAT, **vars(self), "rows": rows})
