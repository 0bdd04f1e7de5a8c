"""From a step's model outputs, and the values of its parents, to the inputs of its family.

These formulas are part of the checkpoint format, and docs/dependent-actions.md states them.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from ..._families import LARGEST_BOUND
from ..._numerics import ops
from ..._numerics.masks import is_masked
from ..._numerics.shapes import dims
from ..._spaces import Leaf, codec
from .grids import with_tail
from .steps import RANK, Condition, Scope, Steps

# The action of each step so far, `[..., elements]`: indices from zero that are in range, or floats.
Seen = Mapping[int, tf.Tensor]
_FREQUENCIES = np.sqrt([2, 3, 5, 7, 11, 13, 17, 19])


def holds(conditions: Sequence[Condition], seen: Seen) -> tf.Tensor | None:
    """None if there are no conditions."""
    found = None
    for scope, values in conditions:
        x, listed = _joined(scope, seen), np.array(sorted(values), np.int32)
        if listed.shape == (1, 1):
            is_met = tf.equal(x[..., 0], listed[0, 0])
        else:
            is_met = tf.reduce_any(tf.reduce_all(tf.equal(x[..., None, :], listed), -1), -1)
        found = is_met if found is None else found & is_met
    return found


def _joined(scope: Scope, seen: Seen) -> tf.Tensor:
    return seen[scope[0]] if len(scope) == 1 else tf.concat([seen[i] for i in scope], -1)


def row_of(steps: Steps, table: tf.Tensor, scope: Scope, seen: Seen) -> tf.Tensor:
    """The row of `[..., joint values, width]` for the values seen, which may have one more axis."""
    x, branches = _joined(scope, seen), [n for i in scope for n in steps[i].leaf.branches]
    strides = np.cumprod([1, *branches[:0:-1]], dtype=np.int32)[::-1]
    index = x[..., 0] if len(branches) == 1 else tf.reduce_sum(x * strides, -1)
    rank = table.shape.rank - 2
    row = tf.gather(table, index, axis=rank, batch_dims=rank)
    if index.shape.rank > rank:
        return row

    def backward(g: tf.Tensor) -> list[tf.Tensor]:  # a tenth of the ops in a gather's own
        return [tf.one_hot(index, dims(table)[-2], dtype=g.dtype)[..., None] * g[..., None, :]]

    return ops.with_gradient(row, [table], backward)


def embed(leaf: Leaf, x: tf.Tensor, table: tf.Tensor, first: int) -> tf.Tensor:
    """`[..., RANK]` for a parent's action. `first` counts the features of earlier leaves.

    A network's outputs start near zero, where a product of two has no gradient. So a fixed code
    is added, which tells the values apart from the first update.
    """
    is_index = leaf.is_discrete
    features = tf.cast(codec.to_features(leaf, x), table.dtype) if is_index else _scaled(leaf, x)
    count = dims(features)[-1] or 0
    code = np.cos(2 * np.pi * np.outer(first + 1 + np.arange(count), _FREQUENCIES))
    table = with_tail(table, 1, [count, RANK]) + code.astype(table.dtype.as_numpy_dtype)
    return tf.reduce_sum(features[..., None] * table, -2)


def _scaled(leaf: Leaf, x: tf.Tensor) -> tf.Tensor:
    """What the env gets of `x`: mapped onto [-1, 1] if it is bounded, and else through asinh."""
    low, high = np.clip([leaf.low, leaf.high], -LARGEST_BOUND, LARGEST_BOUND)
    is_bounded = (low > -LARGEST_BOUND) & (high < LARGEST_BOUND)
    x = ops.replace_nan(ops.clamp(x, ops.constant(low, x), ops.constant(high, x)))
    half = np.where(is_bounded & (high > low), high / 2 - low / 2, np.inf)
    scaled = (x - ops.constant(low / 2 + high / 2, x)) * ops.constant(1 / half, x)
    if is_bounded.all():
        return scaled
    return tf.where(is_bounded, scaled, tf.asinh(ops.clamp(x, -1e15, 1e15)))


def low_rank(
    base: tf.Tensor, slopes: tf.Tensor, bias: tf.Tensor, codes: Sequence[tf.Tensor], elements: int
) -> tf.Tensor:
    """base + tanh(bias + Σ codes / √elements) · slopes, except where `base` holds a mask."""
    hidden = tf.tanh(bias + tf.add_n(list(codes)) / math.sqrt(elements))
    slopes = with_tail(slopes, 1, [RANK, dims(base)[-1] or 0])
    shifted = base + tf.reduce_sum(hidden[..., None] * slopes, -2)
    return tf.where(is_masked(-tf.abs(base)), base, shifted)
