"""One policy's latest steps, with an array for each column."""

from __future__ import annotations

from typing import TypedDict

import numpy as np

from ..._agent.columns import OBS, Columns, rows_of
from ..._calls import nests
from ..transitions import NEXT_OBS, WEIGHTS, missing
from . import frames
from .priorities import Priorities

ROWS = "batch_indexes"  # This column says where each replayed step lies.


class Changes(TypedDict):
    """Checkpoints and run folders hold this plain data."""

    nests: Columns  # Each column has the numbers of its leaves in their places.
    leaves: dict[str, list[np.ndarray]]
    frames: dict[int, tuple[tuple[int, ...], np.dtype]]  # These leaves of observations are packed.
    priorities: tuple[np.ndarray, np.ndarray, float] | None  # The ages, values and the greatest.


class Steps:
    """Rows that were never written take no memory.

    Args:
        alpha: the exponent of the priorities, or None to replay uniformly.
    """

    def __init__(self, capacity: int, alpha: float | None = None) -> None:
        self.capacity, self.added = capacity, 0
        self.priorities = None if alpha is None else Priorities(capacity, alpha)
        self._changed = np.zeros(capacity, np.int64)  # It was `added` when a priority was set.
        self._nests: Columns = {}
        self._arrays: dict[str, list[np.ndarray]] = {}
        self._frames: dict[int, frames.Frames] = {}  # These are of an observation's large leaves.

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, columns: Columns) -> None:
        """The steps get the greatest priority so far, unless they come with their own `weights`."""
        columns, count = dict(columns), rows_of(columns)
        priorities = columns.pop(WEIGHTS, None) if self.priorities else None
        columns |= missing(columns, count)
        leaves = {name: nests.flatten(x, []) for name, x in columns.items()}
        for name in columns.keys() - self._nests.keys():
            self._nests[name] = nests.rebuild(columns[name], iter(range(len(leaves[name]))))
        for i, x in enumerate(leaves[OBS]) if not self.added else ():
            if x[:1].size >= frames.SMALLEST:
                self._frames[i] = frames.Frames(x.shape[1:], x.dtype)
        for i, pool in self._frames.items():
            for own in (leaves[OBS], leaves[NEXT_OBS]):
                own[i] = np.array([*map(pool.packed, own[i].astype(pool.form[1]))], object)
        rows = self._write(leaves)
        if self.priorities:
            first = self.priorities.greatest if priorities is None else np.asarray(priorities)
            self.prioritize(rows, first)

    def _write(self, leaves: dict[str, list[np.ndarray]]) -> np.ndarray:
        rows = np.arange(self.added, self.added + len(leaves[OBS][0])) % self.capacity
        self.added += len(rows)
        for name, given in leaves.items():
            if (arrays := self._arrays.get(name)) is None:
                arrays = self._arrays[name] = [
                    np.zeros((self.capacity, *x.shape[1:]), x.dtype) for x in given
                ]
            for i, x in enumerate(given):
                if x.dtype.kind != arrays[i].dtype.kind:
                    arrays[i] = arrays[i].astype(np.result_type(x, arrays[i]), copy=False)
                if i in self._frames and name in (OBS, NEXT_OBS):
                    for row, frame in zip(rows, x, strict=True):
                        arrays[i][row] = self._frames[i].replace(arrays[i][row], frame)
                else:
                    arrays[i][rows] = x
        return rows

    def prioritize(self, rows: np.ndarray, priorities: np.ndarray | float) -> None:
        assert self.priorities
        self.priorities.set(rows, priorities)
        self._changed[rows] = self.added

    def latest(self, count: int) -> np.ndarray:
        return np.arange(self.added - min(count, len(self)), self.added) % self.capacity

    def take(self, rows: np.ndarray) -> Columns:
        found = {}
        for name, arrays in self._arrays.items():
            leaves = [x.take(rows, 0) for x in arrays]
            for i, pool in self._frames.items() if name in (OBS, NEXT_OBS) else ():
                leaves[i] = pool.unpacked(leaves[i])
            found[name] = nests.rebuild(self._nests[name], iter(leaves))
        return found

    def sample(self, count: int, beta: float = 0.0) -> Columns:
        if not self.priorities:
            return self.take((np.random.random(count) * len(self)).astype(np.int64))
        rows, weights = self.priorities.draw(count, len(self), beta)
        return self.take(rows) | {WEIGHTS: weights, ROWS: rows}

    def changes(self, since: int = 0) -> Changes:
        """The steps and the priorities that have come since `added` was `since`."""
        rows, own = self.latest(self.added - since), self.priorities
        changed = np.flatnonzero(self._changed[: len(self) if own else 0] >= since)
        ages = (self.added - 1 - changed) % self.capacity
        return Changes(
            nests=self._nests,
            leaves={name: [x[rows] for x in arrays] for name, arrays in self._arrays.items()},
            frames={i: pool.form for i, pool in self._frames.items()},
            priorities=(ages, own.values[changed], own.greatest) if own else None,
        )

    def apply(self, changes: Changes) -> None:
        """Add what `changes` gave, perhaps in a buffer of another capacity or kind."""
        self._nests |= changes["nests"]
        self._frames = self._frames or {i: frames.Frames(*x) for i, x in changes["frames"].items()}
        if not changes["leaves"]:
            return
        rows = self._write(changes["leaves"])
        if self.priorities and len(rows):
            self.prioritize(rows, self.priorities.greatest)
        if self.priorities and changes["priorities"]:
            ages, values, greatest = changes["priorities"]
            if (held := ages < len(self)).any():
                self.prioritize((self.added - 1 - ages[held]) % self.capacity, values[held])
            self.priorities.greatest = greatest
