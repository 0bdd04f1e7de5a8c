"""Blur the floats of recorded actions, so that a policy that imitates them keeps a spread."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from .._numerics import noise
from .._spaces import codec
from .._types import Nest, Space
from . import acting
from .conditional import Conditional
from .distribution import Distribution


def blurred(dist: Distribution, space: Space, actions: Nest, share: float) -> Nest:
    """Add normal noise with this `share` of half of each range, or of 1 without bounds.

    A family that keeps within bounds gets its noise reflected at them. `actions` have one axis of
    rows.
    """
    given, seed = codec.by_leaf(space, actions), noise.as_seed(None)

    def choose(places: list[int], node: Conditional) -> tf.Tensor:
        leaf, x = node.leaf, given[places[0]]
        if (element := acting.element_of(dist, node)) is not None:
            x = tf.reshape(x, [tf.shape(x)[0], -1])[:, element]
        like = node.dist.deterministic_sample()
        x = tf.reshape(tf.cast(x, like.dtype), [-1, *leaf.shape])
        if not node.family.fills_box:
            return x
        low, high = node.row_bounds() or (leaf.low, leaf.high)
        half = tf.reshape(tf.cast(high / 2 - low / 2, x.dtype), [-1, *leaf.shape])
        own = noise.fold(seed, places[0] * leaf.size + (element or 0))
        x += share * tf.where(half < np.inf, half, 1.0) * noise.normal(x, own)
        return node.project(2 * node.project(x) - x) if node.family.bounded else x

    return tf.nest.map_structure(tf.stop_gradient, acting.traverse(dist, choose))
