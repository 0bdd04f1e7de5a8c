"""The files of one run."""

from __future__ import annotations

import contextlib
import itertools
import pathlib
import re
import shutil
from collections.abc import Iterator
from typing import Any

from .. import _runs
from .._files import draft_of, recover
from .record import Record, journal_of
from .text import shown


class Outputs:
    """Paths in the output folder that no other run has used, or will."""

    def __init__(self, folder: pathlib.Path | None, label: str, suffix: str | None = None) -> None:
        """Given a suffix, they are those of the run that has it."""
        folder = folder or pathlib.Path("runs", re.sub(r"[^\w.-]", "_", label))
        self._folder = folder.expanduser().absolute()
        self._made = [path for path in (self._folder, *self._folder.parents) if not path.exists()]
        self._folder.mkdir(parents=True, exist_ok=True)
        self.has_begun, self._is_new = False, suffix is None
        if suffix is not None:
            self._name(suffix)
            return
        for suffix in itertools.chain([""], (f"-{n}" for n in itertools.count(2))):
            if not any(path.exists() for path in self._name(suffix)):
                with contextlib.suppress(FileExistsError):
                    self.log.touch(exist_ok=False)  # only one run can succeed in this
                    return

    def _name(self, suffix: str) -> list[pathlib.Path]:
        folder = self._folder
        self.checkpoint, self.best = (folder / f"{n}{suffix}" for n in (_runs.LAST, _runs.BEST))
        self.plot, self.log = folder / f"curve{suffix}.png", folder / f"log{suffix}.txt"
        self.table, self.events = folder / f"progress{suffix}.csv", folder / f"events{suffix}"
        self.journal = journal_of(self.checkpoint)
        self._lock = folder / f".lock{suffix}"
        self.experience = _runs.experience_of(self.checkpoint)
        files = [self.plot, self.table, self.journal]
        return [self.checkpoint, self.best, self.events, self.experience, *files]

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Keep `--resume` from joining a run that is still going, and tidy up after a kill."""
        import filelock

        try:
            with filelock.FileLock(self._lock, timeout=0):
                try:
                    for path in (self.checkpoint, self.best, self.plot, self.table, self.journal):
                        recover(path)
                    yield
                finally:
                    with contextlib.suppress(OSError):
                        self._lock.unlink()
        except filelock.Timeout:
            raise ValueError(f"Another process is still training {self.checkpoint}.") from None

    def discard(self) -> None:
        """Leave nothing of a run that never began."""
        with contextlib.suppress(OSError):
            if self._is_new:
                self.log.unlink()
            for folder in self._made:
                folder.rmdir()

    def save(self, algo: Any, record: Record | None = None) -> None:
        with draft_of(self.checkpoint) as draft:
            draft.mkdir()
            algo.save_checkpoint(str(draft))
            if record:
                record.write(draft)
        self.has_begun = True

    def keep_as_best(self, checkpoint: pathlib.Path) -> None:
        with draft_of(self.best) as draft:
            # Not copytree, which turns a full disk into a list of strings.
            for file in filter(pathlib.Path.is_file, checkpoint.rglob("*")):
                copy = draft / file.relative_to(checkpoint)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)

    def __str__(self) -> str:
        rows = {"Checkpoint:": self.checkpoint, "Best:": self.best, "Plot:": self.plot}
        rows |= {"Progress:": self.table, "Events:": self.events, "Experience:": self.experience}
        return "\n".join(f"{name:12}{shown(path)}" for name, path in rows.items() if path.exists())
