"""A run's replay buffer on disk: a file for each iteration, with the steps that it added."""

from __future__ import annotations

import collections
import pathlib
import pickle
import shutil

from .. import _runs
from .._files import draft_of
from .._rllib.algorithm import CorrectedAlgorithm


class Experience:
    """A file is named by the run's env steps, so any checkpoint knows which files are its own."""

    def __init__(self, algo: CorrectedAlgorithm, checkpoint: pathlib.Path) -> None:
        buffer, self._algo = algo.local_replay_buffer, algo
        is_ours = (
            getattr(buffer, "has_arrays", False) and not algo.config.store_buffer_in_checkpoints
        )
        self._buffers = buffer.replay_buffers if is_ours else None
        self._folder = _runs.experience_of(checkpoint)
        # Each file is listed with the steps that each policy had added by then.
        self._files: collections.deque[tuple[pathlib.Path, dict[str, int]]] = collections.deque()

    def _added(self) -> dict[str, int]:
        return {name: own.steps.added for name, own in (self._buffers or {}).items()}

    def load(self, checkpoint: pathlib.Path, steps: int) -> None:
        if self._buffers is None:
            return
        is_own = (folder := _runs.experience_of(checkpoint)) == self._folder
        for file in sorted(folder.glob("[0-9]*.pkl")):
            if int(file.stem) <= steps:
                try:
                    for name, changes in pickle.loads(file.read_bytes()).items():
                        self._buffers[name].steps.apply(changes)
                except (pickle.UnpicklingError, EOFError) as error:
                    raise ValueError(f"{file} is damaged. Delete it to go on: {error}") from error
                self._files.extend([(file, self._added())] * is_own)
            elif is_own:  # The run was killed before it saved that iteration's checkpoint.
                file.unlink()
        for draft in folder.glob(".*.partial") if is_own else ():
            shutil.rmtree(draft)
        self._algo.replay_loop.count_restored()

    def save(self, steps: int) -> None:
        """Call it before the checkpoint is saved, which may still need the oldest files."""
        saved = self._files[-1][1] if self._files else {}
        if not self._buffers or saved == self._added():
            return
        while self._files and all(
            saved[name] - added >= self._buffers[name].steps.capacity
            for name, added in self._files[0][1].items()
        ):
            self._files.popleft()[0].unlink(missing_ok=True)
        changes = {
            name: own.steps.changes(saved.get(name, 0)) for name, own in self._buffers.items()
        }
        with draft_of(file := self._folder / f"{steps:012}.pkl") as draft, draft.open("wb") as out:
            pickle.dump(changes, out, protocol=5)
        self._files.append((file, self._added()))
