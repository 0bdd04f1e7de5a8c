from __future__ import annotations

import os
import pathlib
import warnings
from typing import Any

from .. import _names
from .provider import DemonstrationProvider
from .reader import Budget, Notes, read
from .spec import BehaviorSpec
from .trajectory import DemonstrationTrajectory

ALIGNMENTS = ("auto", "recorder", "older")


class LocalDemonstrationProvider(DemonstrationProvider):
    """Reads a Unity ML-Agents .demo file, or all of them in a folder, in the order of their names.

    Args:
        alignment: where the action for a record's observation lies: in the next record
            ("recorder"), in the same one ("older"), or as the file shows ("auto").
        salvage: keep what can be read, with a warning, instead of raising: the whole records of
            a cut-off file, the steps around an unusable value, and a folder's other files.

    Attributes:
        alignments: the alignment used for each file.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, alignment: str = "auto", salvage: bool = False
    ) -> None:
        if alignment not in ALIGNMENTS:
            raise ValueError(_names.unknown("alignment", alignment, ALIGNMENTS))
        files = _find_files(pathlib.Path(path).expanduser())
        self.alignments: dict[pathlib.Path, str] = {}
        self._trajectories: list[DemonstrationTrajectory] = []
        self._notes: dict[pathlib.Path, Notes] = {}
        budget, skipped = Budget(sum(file.stat().st_size for file in files)), []
        for file in files:
            try:
                recording = read(file, alignment, salvage, budget)
            except ValueError as error:
                if not salvage:
                    hint = " salvage=True (or --salvage) skips it." * (len(files) > 1)
                    raise ValueError(f"{error}{hint}") from error.__cause__
                skipped.append(error)
                continue
            if not self.alignments:
                self._spec = recording.spec
            elif _describe(recording.spec) != _describe(self._spec):
                raise ValueError(
                    f"{file}: its spec {_describe(recording.spec)} differs from "
                    f"{_describe(self._spec)} in {next(iter(self.alignments)).name}. Keep each "
                    "behaviour in a folder of its own."
                )
            self.alignments[file], self._notes[file] = recording.alignment, recording.notes
            self._trajectories += recording.trajectories
        if not self.alignments:
            raise skipped[0]
        for cause in skipped:
            warnings.warn(f"Skipped {cause}", stacklevel=2)

    def get_behavior_spec(self) -> BehaviorSpec:
        return self._spec

    def pop_trajectories(self) -> list[DemonstrationTrajectory]:
        trajectories, self._trajectories = self._trajectories, []
        return trajectories


def _describe(spec: BehaviorSpec) -> tuple[Any, ...]:
    return spec, spec.action_space


def _find_files(path: pathlib.Path) -> list[pathlib.Path]:
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    if not path.is_dir():
        return [path]
    if not (files := files_in(path, ".demo")):
        raise ValueError(f"{path} holds no .demo file.")
    return files


def files_in(folder: pathlib.Path, suffix: str) -> list[pathlib.Path]:
    # macOS leaves a "._name.demo" of its own beside each file on foreign disks and in archives.
    return sorted(
        f
        for f in folder.iterdir()
        if f.suffix.lower() == suffix and f.is_file() and not f.name.startswith("._")
    )


def notes_of(provider: LocalDemonstrationProvider) -> dict[pathlib.Path, Notes]:
    return provider._notes
