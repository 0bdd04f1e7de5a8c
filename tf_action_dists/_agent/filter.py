"""Standardise observations by their running mean and standard deviation."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Sequence

import numpy as np
import tree

from .._spaces import arrays
from .._types import Array, Tree
from .candidates import Candidates
from .rows import Table

_EPSILON = 1e-6
_MOST_DEVIATIONS = 10.0


@dataclasses.dataclass(frozen=True)
class Moments:
    """The count, the mean and the sum of squared deviations. Checkpoints name this class."""

    n: float
    mean: np.ndarray
    squares: np.ndarray

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> Moments:
        return cls(0, np.zeros(shape), np.zeros(shape))

    @property
    def var(self) -> np.ndarray:
        return self.squares / max(self.n - 1, 1)

    @property
    def std(self) -> np.ndarray:
        return np.sqrt(self.var)

    def __add__(self, other: Moments) -> Moments:
        if not other.n:
            return self
        n, gap = self.n + other.n, other.mean - self.mean
        squares = self.squares + other.squares + gap * gap * (self.n * other.n / n)
        return Moments(n, self.mean + gap * (other.n / n), squares)

    def pushed(self, x: np.ndarray) -> tuple[Moments, np.ndarray]:
        """Welford's update for each row in turn, and each row as scaled by the moments after it."""
        counts = np.arange(self.n + 1.0, self.n + len(x) + 1.0).reshape(-1, *[1] * self.mean.ndim)
        before, origin = np.maximum(counts - 1, 1), self.mean if self.n else x[0].astype(float)
        deviations = x - origin
        moves = deviations.cumsum(0) / counts
        deviations -= moves
        squares = self.squares + (deviations * deviations * (counts / before)).cumsum(0)
        after = Moments(self.n + len(x), origin + moves[-1], squares[-1])
        return after, deviations / (np.sqrt(squares / before) + _EPSILON)

    def pushed_sets(self, x: np.ndarray, present: np.ndarray) -> tuple[Moments, np.ndarray]:
        """`pushed` for `[sets, rows, features]`. The moments after a set scale all of its rows."""
        weights = np.broadcast_to(present, x.shape[:2])[..., None]
        counts = self.n + weights.sum(1, keepdims=True).cumsum(0)
        deviations = x - (origin := self.mean if self.n else x[0, 0].astype(float))
        moves = (weights * deviations).sum(1, keepdims=True).cumsum(0) / np.maximum(counts, 1)
        squares = (weights * deviations * deviations).sum(1, keepdims=True).cumsum(0)
        squares = np.maximum(self.squares + squares - counts * moves * moves, 0)
        after = Moments(counts.item(-1), origin + moves[-1, 0], squares[-1, 0])
        gains = _gains(origin + moves, np.sqrt(squares / np.maximum(counts - 1, 1)))
        return after, (deviations - moves) * gains

    def since(self, earlier: Moments) -> Moments:
        """Those of the rows that have been added to `earlier`."""
        if (n := self.n - earlier.n) <= 0:
            return Moments.empty(self.mean.shape)
        gap = (self.mean - earlier.mean) * (self.n / n)
        squares = self.squares - earlier.squares - gap * gap * (earlier.n * n / self.n)
        return Moments(n, earlier.mean + gap, np.maximum(squares, 0))


def _gains(mean: np.ndarray, std: np.ndarray) -> np.ndarray:
    """A feature that has never varied is dropped, as it may differ on another instance."""
    varies = std > _EPSILON * np.abs(mean) + 1e-30
    return varies / np.where(varies, std, 1)


class Filter:
    """It has the methods by which RLlib shares filters among runners. Checkpoints name this class.

    Args:
        spared: for each array of an observation, the values that pass unchanged, such as a mask's.
        dtypes: that of each result.
    """

    def __init__(self, spared: Sequence[np.ndarray], dtypes: Sequence[np.dtype]) -> None:
        self._spared, self.dtypes = [x if x.any() else None for x in spared], dtypes
        self.moments = self._shared = [Moments.empty(x.shape) for x in spared]

    @property
    def running_stats(self) -> Moments | list[Moments]:
        return self.moments[0] if len(self.moments) == 1 else self.moments

    def __call__(self, obs: Tree, update: bool = True) -> Tree:
        """Filter a single encoded observation."""
        rows = self.batch(tree.map_structure(lambda x: np.asarray(x)[None], obs), update=update)
        return tree.map_structure(lambda x: x[0], rows)

    def batch(self, obs: Tree, *, update: bool) -> Tree:
        """Filter NumPy arrays or tensors. Only the former can update the statistics."""
        if not isinstance(obs, (dict, tuple)):
            return self._scaled(0, obs, update)
        parts = [self._scaled(i, x, update) for i, x in enumerate(tree.flatten(obs))]
        return tree.unflatten_as(obs, parts)

    def clipped(self, obs: np.ndarray) -> np.ndarray:
        """Filter a batch that the statistics were not gathered from, and limit its scores."""
        x, spared = np.asarray(self.batch(obs, update=False)), self._spared[0]
        limited = np.clip(x, -_MOST_DEVIATIONS, _MOST_DEVIATIONS)
        return limited if spared is None else np.where(spared, x, limited)

    def _scaled(self, i: int, x: Array, update: bool) -> Array:
        moments, spared, dtype = self.moments[i], self._spared[i], self.dtypes[i]
        if spared is not None and spared.all():
            return x
        if update:
            moments, scaled = moments.pushed(x)
            self.moments = [*self.moments[:i], moments, *self.moments[i + 1 :]]
            scaled = scaled if spared is None else np.where(spared, x, scaled)
        else:
            shift, scale = moments.mean, moments.std + _EPSILON if moments.n > 1 else np.ones(())
            if spared is not None:
                shift, scale = np.where(spared, 0, shift), np.where(spared, 1, scale)
            scaled = (arrays.cast(x, np.float64) - shift) / scale
        # A negative float has no defined unsigned value, but a negative integer has.
        return arrays.cast(arrays.cast(scaled, np.int32) if dtype.kind in "iu" else scaled, dtype)

    def apply_changes(self, other: Filter, with_buffer: bool = False) -> None:
        """Add what another runner's filter has seen since it last shared its statistics."""
        news = list(map(Moments.since, other.moments, other._shared))
        self.moments = list(map(Moments.__add__, self.moments, news))
        self._shared = list(map(Moments.__add__, self._shared, news))

    def sync(self, other: object) -> None:
        """Take the statistics of a filter of this class, or of RLlib's."""
        theirs = tree.flatten(getattr(other, "running_stats", []))
        self.restore(
            [Moments(s.n, s.mean, np.asarray(s.var, float) * max(s.n - 1, 1)) for s in theirs]
        )

    def restore(self, moments: Sequence[Moments]) -> None:
        if moments:
            self.moments = self._shared = list(moments)

    def reset_buffer(self) -> None:
        self._shared = self.moments

    def copy(self) -> Filter:
        return copy.copy(self)  # Its lists are replaced, and never changed.

    def as_serializable(self) -> Filter:
        return self.copy()


class RowFilter(Filter):
    """The rows of a table share its statistics. Checkpoints name this class.

    Attributes:
        features: for each column of an observation, its place among those of all tables. It is -1
            for a column that passes unchanged.
    """

    def __init__(self, candidates: Candidates) -> None:
        each = [x for rows in candidates.rows.values() for x in (rows.nodes, rows.edges) if x]
        self._tables = [Table((), x.columns, x.count) for x in (candidates.context, *each)]
        widths = [table.columns.shape[1] for table in self._tables]
        super().__init__([np.zeros(n, bool) for n in widths], [np.dtype(np.float32)])
        self.features = np.full(candidates.encoding.width, -1, np.int32)
        for table, end, width in zip(self._tables, np.cumsum(widths), widths, strict=True):
            self.features[table.columns] = np.arange(end - width, end)

    def clipped(self, obs: np.ndarray) -> np.ndarray:
        return self.batch(obs, update=False)

    def shifts_and_gains(self) -> np.ndarray:
        """Give `[2, features + 1]`. The last pair changes nothing."""
        each = [
            [m.mean, _gains(m.mean, m.std) if m.n > 1 else np.ones_like(m.mean)]
            for m in self.moments
        ]
        return np.hstack([*each, [[0.0], [1.0]]])

    def batch(self, obs: Array, *, update: bool) -> Array:
        if update:
            scaled, after = obs.astype(np.float64), []
            for table, before in zip(self._tables, self.moments, strict=True):
                x, present = obs[:, table.columns], table.present(obs)
                moments, scaled[:, table.columns] = before.pushed_sets(x, present)
                after.append(moments)
            self.moments = after
        else:
            shifts, gains = self.shifts_and_gains()[:, self.features]
            scaled = (arrays.cast(obs, np.float64) - shifts) * gains
        module, most = arrays.library(obs), np.where(self.features < 0, 1e38, _MOST_DEVIATIONS)
        return arrays.cast(module.minimum(module.maximum(scaled, -most), most), np.float32)
