"""What exploration does to the distribution of a single leaf."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from .._distributions.arguments import bounds_of
from .._distributions.leaf import LeafDistribution
from .._numerics import noise, ops
from .._numerics.interval import Interval


def select(condition: Any, a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """`a` where a condition over the leading axes holds, else `b`."""
    if isinstance(condition, (bool, np.bool_)):
        return a if condition else b
    condition = tf.convert_to_tensor(condition)
    if condition.shape.rank:
        condition = condition[(..., *[None] * (a.shape.rank - condition.shape.rank))]
    return tf.where(condition, a, b)


def zeros(part: LeafDistribution) -> tf.Tensor:
    """A zero score for each row."""
    return tf.zeros_like(part.inputs[..., 0], part._batch.dtype)


def project(part: LeafDistribution, action: tf.Tensor) -> tf.Tensor:
    """The nearest action that is inside the leaf's Box."""
    batch = part._batch
    return batch.to_action(Interval(bounds_of(part._leaf)).project(batch.from_action(action)))


def flattened(part: LeafDistribution, seed: tf.Tensor) -> LeafDistribution:
    """The uniform distribution over the allowed actions of a leaf that is no float Box."""
    family = part._batch.family
    return part._variant(
        family.flatten(ops.widen(part.inputs, masks=family.has_logits)), None, seed
    )


def uniform(part: LeafDistribution, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """A uniform action and its logp. A Box with an infinite bound has none: it gives its draw."""
    leaf, batch = part._leaf, part._batch
    if leaf.kind != "box" or not leaf.is_bounded:
        source = part if leaf.kind == "box" else flattened(part, seed)
        return source.sample(), source.sampled_action_logp()
    u = noise.uniform(batch.from_action(part.deterministic_sample()), seed)
    action = ops.constant(leaf.low, u) * (1 - u) + ops.constant(leaf.high, u) * u
    span = leaf.high - leaf.low
    return project(part, action), zeros(part) - np.log(span[span > 0]).sum()
