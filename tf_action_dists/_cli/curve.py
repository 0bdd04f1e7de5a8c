"""The training returns of a run, and whether their gain has been lost."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_ENOUGH_EPISODES = 10
_CLEAR = 5  # standard errors
_KEPT = 0.1  # a run that ends with less than this share of its gain has collapsed


class Point(NamedTuple):
    steps: int
    mean: float
    error: float  # the standard error, or infinity with too few episodes


def point_at(steps: int, returns: Sequence[float]) -> Point | None:
    if not (n := len(returns)):
        return None
    error = float(np.std(returns)) / math.sqrt(n) if n >= _ENOUGH_EPISODES else math.inf
    return Point(steps, float(np.mean(returns)), error)


def _is_above(a: Point, b: Point) -> bool:
    return a.mean - b.mean > _CLEAR * math.hypot(a.error, b.error)


class Curve:
    def __init__(self) -> None:
        self.points: list[Point] = []
        self.best: Point | None = None

    def add(self, point: Point | None) -> None:
        if point is None:
            return
        self.points.append(point)
        # The mean of a few lucky episodes must not stay the best for ever.
        if self.best is None or math.isinf(self.best.error) or point.mean >= self.best.mean:
            self.best = point

    @property
    def has_collapsed(self) -> bool:
        """Whether the return clearly rose, and then fell back to where it began."""
        sure = [point for point in self.points if math.isfinite(point.error)]
        if not sure or self.best is None:
            return False
        first, best, last = sure[0], self.best, sure[-1]
        is_back = last.mean - first.mean < _KEPT * (best.mean - first.mean)
        return is_back and _is_above(best, first) and _is_above(best, last)
