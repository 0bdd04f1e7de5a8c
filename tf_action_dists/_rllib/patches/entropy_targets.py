"""An entropy that SAC can reach.

RLlib aims at -1 for each dimension. That suits [-1, 1], but it is above the greatest entropy of a
narrow Box or a large Simplex, and alpha then grows without end.
"""

from __future__ import annotations

import math

import numpy as np

from ..._spaces import Leaf

_GAP = 1 + math.log(2)  # for each dimension, between the greatest entropy on [-1, 1] and -1


def greatest_entropy(name: str, leaf: Leaf) -> float:
    if leaf.is_discrete:
        return float(np.log(leaf.branches).sum())
    if leaf.kind == "simplex":
        return -math.lgamma(leaf.size)
    if name == "diag_gaussian":
        return math.inf
    return float(np.log((leaf.high - leaf.low)[~leaf.fixed]).sum())


def reachable(name: str, leaf: Leaf) -> float:
    """For a continuous leaf: as far below its greatest entropy as RLlib's target is on [-1, 1]."""
    dimensions = int((~leaf.fixed).sum()) - (leaf.kind == "simplex")
    most = greatest_entropy(name, leaf)
    return -float(dimensions) if most == math.inf else most - _GAP * dimensions
