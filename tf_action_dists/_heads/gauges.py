"""How widely each leaf of a distribution explores, as means over a batch."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from .._numerics import noise
from .._numerics.ops import constant
from .distribution import Distribution
from .visits import Visit, parts_of, traverse

_DRAWS = 8  # for each row
_NEAR = 0.01  # of half the range: a Beta's draw never quite reaches its bound


def gauges(dist: Distribution) -> list[dict[str, tf.Tensor]]:
    """For each leaf, over the rows in which it counts; NaN if there are none.

    "entropy" and "max_entropy" are scalars. "spread" and "on_bound" have an entry for each element
    that can move, and are left out where they mean nothing.
    """
    found: list[dict[str, tf.Tensor]] = [{} for _ in parts_of(dist)]

    def measure(place: int, visit: Visit) -> tf.Tensor:
        rows = tf.reduce_sum(visit.counted(visit.zeros() + 1))
        for name, x in (_entropies(visit) | _spreads(visit)).items():
            mean = tf.reduce_sum(visit.counted(x), 0) / rows
            found[place][name] = found[place].get(name, 0.0) + mean  # over a chain's elements
        return visit.dist.sample()

    traverse(dist, measure)
    for each in (each for each in found if "variance" in each):
        each["spread"] = tf.sqrt(each.pop("variance"))
    return found


def _entropies(visit: Visit) -> dict[str, tf.Tensor]:
    family, leaf = visit.family, visit.leaf
    if not family.stochastic:
        return {}
    found = {"entropy": visit.dist.entropy()}
    if family.is_finite:
        found["max_entropy"] = visit.evened(noise.as_seed(0)).entropy()
    elif np.isfinite(family.max_entropy):
        found["max_entropy"] = visit.zeros() + family.max_entropy
    elif leaf.is_bounded:  # a Gaussian can exceed it, by draws that are then clipped
        found["max_entropy"] = visit.zeros() + np.log((leaf.high - leaf.low)[~leaf.fixed]).sum()
    return found


def _spreads(visit: Visit) -> dict[str, tf.Tensor]:
    """The spread is a standard deviation in half ranges, or in its own units without bounds."""
    family, leaf = visit.family, visit.leaf
    if leaf.kind != "box" or leaf.fixed.all():
        return {}
    free = np.flatnonzero(~leaf.fixed)
    x = tf.reshape(tf.cast(visit.dist.sample(_DRAWS), visit.dtype), [_DRAWS, -1, leaf.size])
    x, low, high = tf.gather(x, free, axis=2), leaf.low[free], leaf.high[free]
    half = np.where(np.isfinite(high - low), (high - low) / 2, 1.0)
    apart = (x[1:] - x[:-1]) / constant(half, x)
    if family.is_circular:
        apart = (apart + 1) % 2 - 1
    found = {"variance": tf.reduce_mean(apart * apart, 0) / 2} if family.stochastic else {}
    if not family.is_circular and np.isfinite([low, high]).any():
        is_near = (x <= constant(low + _NEAR * half, x)) | (x >= constant(high - _NEAR * half, x))
        found["on_bound"] = tf.reduce_mean(tf.cast(is_near, x.dtype), 0)
    return found
