"""Which weights a clone keeps."""

from __future__ import annotations

import numpy as np


class Average:
    """A running mean of the latest ten or so sets of weights, and of fewer at first.

    One gradient step can shift a clone's action by more than a balancing task forgives.
    """

    def __init__(self) -> None:
        self._count = 0
        self._mean: dict[str, np.ndarray] = {}

    def __call__(self, weights: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        self._count += 1
        rate, before = max(0.1, 3 / (self._count + 2)), self._mean or weights
        self._mean = {key: before[key] + rate * (x - before[key]) for key, x in weights.items()}
        return self._mean


def merit(logp: np.ndarray) -> float:
    """The mean without the lowest fiftieth.

    The few steps at which an expert switches its action would decide the whole mean, in favour of
    an early, blurred policy.
    """
    return float(np.sort(logp)[len(logp) // 50 :].mean())
