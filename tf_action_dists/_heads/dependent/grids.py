"""Tensors with an entry for each joint value of some steps, along a single axis.

An axis for each step would soon pass the ranks that TensorFlow can broadcast.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from ..._numerics.shapes import dims
from .steps import Scope, Steps, size


def values_of(steps: Steps, scope: Scope) -> dict[int, np.ndarray]:
    """The indices `[joint values, elements]` that each step has, all along the grid."""
    joint, found = np.arange(size(steps, scope)), {}
    for i in reversed(scope):
        joint, own = np.divmod(joint, steps[i].count)
        found[i] = np.stack(np.unravel_index(own, steps[i].leaf.branches), 1).astype(np.int32)
    return found


def regrid(steps: Steps, x: tf.Tensor, scope: Scope, to: Scope, axis: int) -> tf.Tensor:
    """From the grid of `scope` to that of `to`, which has those steps, and perhaps more."""
    if scope == to:
        return x
    own = np.arange(size(steps, scope), dtype=np.int32).reshape([steps[i].count for i in scope])
    own = own.transpose([scope.index(i) for i in to if i in scope])
    spread = own.reshape([steps[i].count if i in scope else 1 for i in to])
    return tf.gather(x, np.broadcast_to(spread, [steps[i].count for i in to]).ravel(), axis=axis)


def with_tail(x: tf.Tensor, axes: int, tail: Sequence[int]) -> tf.Tensor:
    """Reshape the last `axes` axes."""
    rank = x.shape.rank - axes
    lead, tail = dims(x)[:rank], list(tail)
    if dims(x)[rank:] == tail:
        return x
    if lead.count(None) <= 1 and 0 not in lead:
        return tf.reshape(x, [-1 if n is None else n for n in lead] + tail)
    shape = tf.concat([tf.shape(x)[:rank], tf.constant(tail, tf.int32)], 0)
    return tf.ensure_shape(tf.reshape(x, shape), lead + tail)
