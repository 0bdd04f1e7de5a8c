"""RLlib sums each column of its first batches for a debug message, which it seldom even logs.

A masked logit is the lowest float, so the sum overflows and NumPy warns.
"""

from __future__ import annotations

import numpy as np
from ray.rllib.utils.debug import summary

_stock = summary._summarize


def _summarize(value: object) -> object:
    with np.errstate(over="ignore", invalid="ignore"):
        return _stock(value)


def install() -> None:
    summary._summarize = _summarize
