"""DQN (Mnih et al. 2015), with double, dueling, distributional and branching Q-learning."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from .._numerics.layouts import layout_for
from .._types import Tree
from .transitions import Losses, Transitions, q_stats


class Layout(Protocol):
    """What the Q-values of a head stand for. An action takes one value from each branch."""

    @property
    def sizes(self) -> tuple[int, ...]: ...

    def masked(self, q_values: tf.Tensor, mask: Tree, *, strict: bool) -> tf.Tensor:
        """The inputs of the distribution that acts."""

    def shares(self, actions: Tree) -> tf.Tensor:
        """Weights `[rows, values]` that average the Q-values of the active branches."""

    def greedy(self, inputs: tf.Tensor) -> tf.Tensor:
        """The `shares` of the best allowed action."""


class QValues(NamedTuple):
    values: tf.Tensor
    logits: tf.Tensor | None  # These are of the atoms, `[rows, values, atoms]`.
    inputs: tf.Tensor


def loss(
    batch: Transitions,
    online: Callable[[Tree], QValues],
    target: Callable[[Tree], QValues],
    layout: Layout,
    *,
    double: bool,
    huber: bool,
    support: np.ndarray | None,
) -> Losses:
    now, later = online(batch.obs), target(batch.next_obs)
    taken = layout.shares(batch.actions)
    best = layout.greedy((online(batch.next_obs) if double else later).inputs)
    rewards, discounts = batch.rewards[:, None], batch.discounts[:, None]
    if support is None:
        returns = rewards + discounts * tf.reduce_sum(best * later.values, 1, keepdims=True)
        errors = now.values - tf.stop_gradient(returns)
        bounded = tf.clip_by_value(errors, -1, 1) if huber else errors
        costs = bounded * (errors - bounded / 2)
    else:  # Each shifted atom gives its mass to its two neighbours (Bellemare et al. 2017).
        masses = tf.reduce_sum(best[..., None] * tf.nn.softmax(later.logits), 1)
        shifted = tf.clip_by_value(rewards + discounts * support, support[0], support[-1])
        nearness = tf.nn.relu(1 - tf.abs(shifted[..., None] - support) / (support[1] - support[0]))
        projected = tf.stop_gradient(tf.reduce_sum(masses[..., None] * nearness, 1))
        costs = errors = -tf.reduce_sum(projected[:, None] * tf.nn.log_softmax(now.logits), 2)
    total = tf.reduce_mean(batch.weights * tf.reduce_sum(taken * costs, 1))
    td_errors = tf.reduce_sum(taken * (tf.abs(errors) if len(layout.sizes) > 1 else errors), 1)
    return Losses({"q": total}, td_errors, q_stats(tf.reduce_sum(taken * now.values, 1), td_errors))


def centred(advantages: tf.Tensor, sizes: tuple[int, ...], allowed: tf.Tensor | None) -> tf.Tensor:
    """Subtract each branch's mean, or that of the `allowed` values, along the second axis."""
    if allowed is not None:
        weights = tf.cast(allowed, tf.float32)[..., None]
        weights /= tf.reduce_sum(weights, 1, keepdims=True)
        return advantages - tf.reduce_sum(weights * advantages, 1, keepdims=True)
    if len(sizes) == 1:
        return advantages - tf.reduce_mean(advantages, 1, keepdims=True)
    layout, (width, atoms) = layout_for(sizes, pooled=False), advantages.shape[1:]
    table = layout.table(tf.reshape(tf.transpose(advantages, [0, 2, 1]), [-1, width]))
    sums = layout.untable(tf.zeros_like(table) + layout.spread(layout.sum(table)))
    means = tf.reshape(sums / np.repeat(sizes, sizes), [-1, atoms, width])
    return advantages - tf.transpose(means, [0, 2, 1])
