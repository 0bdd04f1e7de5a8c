"""Proportional prioritised replay (Schaul et al. 2016), with sums over blocks of rows."""

from __future__ import annotations

import numpy as np

_BLOCK = 64


class Priorities:
    def __init__(self, capacity: int, alpha: float) -> None:
        blocks = -(-capacity // _BLOCK)
        self._alpha, self.greatest = alpha, 1.0
        self.values = np.zeros(blocks * _BLOCK)
        self._powers = np.zeros((blocks, _BLOCK))
        self._sums, self._least = np.zeros(blocks), np.full(blocks, np.inf)

    def set(self, rows: np.ndarray, priorities: np.ndarray | float) -> None:
        if not np.min(priorities) > 0:
            raise ValueError(f"A priority must be above zero, not {np.min(priorities)}.")
        self.values[rows], self._powers.flat[rows] = priorities, priorities**self._alpha
        own = self._powers[blocks := rows // _BLOCK]
        self._sums[blocks] = own.sum(1)
        self._least[blocks] = own.min(1, where=own > 0, initial=np.inf)
        self.greatest = max(self.greatest, float(np.max(priorities)))

    def draw(self, count: int, held: int, beta: float) -> tuple[np.ndarray, np.ndarray]:
        """Some of the first `held` rows, and their importance weights, which are at most 1."""
        used, (first, second) = -(-held // _BLOCK), 1 - np.random.random((2, count))
        ends = self._sums[:used].cumsum()
        blocks = ends.searchsorted(first * ends[-1])
        within = self._powers[blocks].cumsum(1)
        rows = blocks * _BLOCK + (within >= (second * within[:, -1])[:, None]).argmax(1)
        weights = (self._powers.flat[rows] / self._least[:used].min()) ** -beta
        return rows, weights.astype(np.float32)
