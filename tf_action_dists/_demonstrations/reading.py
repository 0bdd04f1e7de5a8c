"""What a user says about how demonstrations are to be read, and the limit on their size."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import psutil

# It is a list of names and patterns, that list as text, or such a list for each part of a nest.
Choice: TypeAlias = "str | Sequence[str] | Mapping[str | int, Choice]"
# Each role whose columns can be named has a keyword, and a flag that is spelled like it.
ROLES = {
    "observations": "observations",
    "actions": "actions",
    "rewards": "rewards",
    "terminations": "terminations",
    "truncations": "truncations",
    "episode_ids": "episode_ids",
    "next_observations": "next_observations",
    "masks": "mask_columns",
}


def flag(role: str) -> str:
    return f"--{ROLES.get(role, 'terminations').replace('_', '-')}"


@dataclasses.dataclass(frozen=True)
class Reading:
    """A checkpoint holds its fields."""

    columns: Mapping[str, Choice] = dataclasses.field(default_factory=dict)  # They go by role.
    decimal: str | None = None
    encoding: str | None = None
    salvage: bool = False
    alignment: str = "auto"

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}.")

    @classmethod
    def of(cls, given: Mapping[str, object]) -> Reading:
        """Take its settings from among keywords or flags."""
        columns = {role: given[key] for role, key in ROLES.items() if given.get(key) is not None}
        others = {k: given[k] for k in vars(cls()) if given.get(k) is not None}
        return cls(columns, **others)  # type: ignore[arg-type]

    def refuse_unused(self, source: object, kind: str) -> None:
        """Name a setting that means nothing for this kind: "demo", "text", "table" or "arrays"."""
        if self.alignment != "auto" and kind != "demo":
            raise ValueError(f"An alignment is for .demo files only, and {source} is none.")
        if self.columns and kind not in ("text", "table"):
            raise ValueError(
                f"{flag(next(iter(self.columns)))} is for tables, and {source} is none."
            )
        for name in ("decimal", "encoding"):
            if getattr(self, name) and kind != "text":
                raise ValueError(f"--{name} is for CSV and TSV files, and {source} is none.")


def check_size(size: int, what: str) -> None:
    """Refuse data that would take this many bytes, before it is read."""
    if size > (limit := psutil.virtual_memory().total // 2):
        raise ValueError(
            f"{what} {size / 2**30:,.1f} GiB. The limit is half of this machine's memory, "
            f"{limit / 2**30:,.1f} GiB"
        )
