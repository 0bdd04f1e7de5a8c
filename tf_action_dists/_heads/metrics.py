"""Measure how widely each leaf of a distribution explores, as means over a batch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from .._families._padded import Padded
from .._numerics import noise
from .._numerics.ops import constant
from .acting import traverse
from .conditional import Conditional
from .distribution import Distribution

_DRAWS = 8  # Each row is drawn this often.
_NEAR = 0.01  # This share of half the range counts as on a bound, which a Beta never quite reaches.


def measure(dist: Distribution) -> tuple[list[list[int]], list[dict[str, tf.Tensor]]]:
    """Give the leaves of each group of like steps, and its metrics for `by_leaf`.

    Like leaves are measured together, so a large nest costs little more than a small one.
    """
    groups, found = [], []

    def visit(places: list[int], node: Conditional) -> tf.Tensor:
        rows = tf.reduce_sum(node.if_active(node.zeros() + 1), 0)
        sums = _of_present(node, _entropies(node) | _spreads(node))
        groups.append(places)
        found.append({name: tf.reduce_sum(node.if_active(x), 0) for name, x in sums.items()})
        found[-1]["rows"] = rows
        return node.dist.sample()

    traverse(dist, visit, key=lambda step: ())
    return groups, found


def by_leaf(
    groups: Sequence[Sequence[int]], sums: Sequence[Mapping[str, np.ndarray]]
) -> list[dict[str, np.ndarray]]:
    """Give each leaf's means over the rows in which it is active, or NaN if there are none.

    "entropy" and "max_entropy" have one entry. "spread" and "on_bound" have one for each element
    that can move, and are left out where they mean nothing.
    """
    found: list[dict[str, np.ndarray]] = [{} for _ in range(1 + max(map(max, groups)))]
    for places, own in zip(groups, sums, strict=True):
        for name in (name for name in own if name != "rows"):
            with np.errstate(invalid="ignore"):
                means = np.reshape(own[name], (len(places), -1)) / np.reshape(own["rows"], (-1, 1))
            for place, mean in zip(places, means, strict=True):
                known = found[place].get(name)  # A leaf may have a step for each element.
                join = np.add if name.endswith("entropy") else np.append
                found[place][name] = mean if known is None else join(known, mean)
    for each in (each for each in found if "variance" in each):
        each["spread"] = np.sqrt(each.pop("variance"))
    return found


def _of_present(node: Conditional, found: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    """An absent element could have no entropy, and takes the mean of the others' metrics."""
    if not isinstance(family := node.family, Padded):
        return found
    present = tf.cast(node.dist.inputs[:, family.flags] <= 0, node.dtype)
    if "max_entropy" in found:
        found["max_entropy"] *= tf.reduce_mean(present, 1)
    weights = tf.gather(present, np.flatnonzero(~node.leaf.fixed), axis=1)
    shares = tf.math.divide_no_nan(weights, tf.reduce_sum(weights, 1, keepdims=True))
    for name in found.keys() & {"variance", "on_bound"}:
        mean = tf.reduce_sum(shares * found[name], 1, keepdims=True)
        found[name] = tf.where(weights > 0, found[name], mean)
    return found


def _entropies(node: Conditional) -> dict[str, tf.Tensor]:
    family, leaf = node.family, node.leaf
    if not family.stochastic:
        return {}
    found = {"entropy": node.dist.entropy()}
    if family.is_finite:
        found["max_entropy"] = node.uniform(noise.as_seed(0)).entropy()
    elif extent := node.extent():
        found["max_entropy"] = extent.log_volume
    elif np.isfinite(family.max_entropy):
        found["max_entropy"] = node.zeros() + family.max_entropy
    elif leaf.is_bounded:  # A Gaussian can exceed this, by draws that are then clipped.
        found["max_entropy"] = node.zeros() + leaf.log_volume
    return found


def _spreads(node: Conditional) -> dict[str, tf.Tensor]:
    """The spread is a standard deviation in half ranges, or in its own units without bounds."""
    family, leaf = node.family, node.leaf
    if leaf.kind != "box" or leaf.fixed.all():
        return {}
    free, shape = np.flatnonzero(~leaf.fixed), [len(node.group)] * (len(node.group) > 1)
    x = tf.reshape(tf.cast(node.dist.sample(_DRAWS), node.dtype), [_DRAWS, -1, *shape, leaf.size])
    x, low, high = tf.gather(x, free, axis=-1), leaf.low[free], leaf.high[free]
    half = np.where(np.isfinite(high - low), (high - low) / 2, 1.0)
    if ends := node.row_bounds():  # Each row counts by its own range, and a fixed element by none.
        low, high = (tf.reshape(tf.gather(end, free, axis=1), tf.shape(x)[1:]) for end in ends)
        x = tf.math.divide_no_nan(2 * x - low - high, high - low)
        low, high, half = -np.ones(len(free)), np.ones(len(free)), np.ones(len(free))
    apart = (x[1:] - x[:-1]) / constant(half, x)
    if family.is_circular:
        apart = (apart + 1) % 2 - 1
    found = {"variance": tf.reduce_mean(apart * apart, 0) / 2} if family.stochastic else {}
    if not family.is_circular and np.isfinite([low, high]).any():
        is_near = (x <= constant(low + _NEAR * half, x)) | (x >= constant(high - _NEAR * half, x))
        found["on_bound"] = tf.reduce_mean(tf.cast(is_near, x.dtype), 0)
    return found
