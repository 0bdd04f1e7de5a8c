"""From a step's model outputs, and the values of its parents, to the inputs of its family.

These formulas are part of the checkpoint format, and docs/reference/formats.md states them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping

import numpy as np
import tensorflow as tf

from .._numerics import ops
from .._numerics.interval import LARGEST_BOUND, finite_ends
from .._numerics.shapes import dims, with_tail
from .._spaces import Leaf, codec
from .steps import RANK, Condition, Scope, Step, Steps

# Each earlier step has `[..., elements]`: floats, or indices from zero that are in range.
Values = Mapping[int, tf.Tensor]
_FREQUENCIES = np.sqrt([2, 3, 5, 7, 11, 13, 17, 19])


def activity(values: Values) -> Callable[[tuple[Condition, ...]], tf.Tensor | None]:
    """Make a function that tells in which rows some conditions all hold, or None if there are none.

    Each step of a chain adds one condition to those before it, and so only a few ops.
    """

    @functools.cache
    def holds(conditions: tuple[Condition, ...]) -> tf.Tensor | None:
        if not conditions:
            return None
        earlier, (scope, allowed) = holds(conditions[:-1]), conditions[-1]
        x, listed = _joined(scope, values), np.array(sorted(allowed), np.int32)
        if listed.shape == (1, 1):
            is_met = tf.equal(tf.squeeze(x, -1), listed[0, 0])
        else:
            is_met = tf.reduce_any(tf.reduce_all(tf.equal(tf.expand_dims(x, -2), listed), -1), -1)
        return is_met if earlier is None else earlier & is_met

    return holds


def _joined(scope: Scope, values: Values) -> tf.Tensor:
    return values[scope[0]] if len(scope) == 1 else tf.concat([values[i] for i in scope], -1)


def row_of(steps: Steps, table: tf.Tensor, scope: Scope, values: Values) -> tf.Tensor:
    """Pick the row of `[..., joint values, width]` for the values, which may have one more axis."""
    x, branches = _joined(scope, values), [n for i in scope for n in steps[i].leaf.branches]
    strides = np.cumprod([1, *branches[:0:-1]], dtype=np.int32)[::-1]
    return _pick(table, tf.squeeze(x, -1) if len(branches) == 1 else tf.reduce_sum(x * strides, -1))


def _pick(table: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    rank = table.shape.rank - 2
    row = tf.gather(table, index, axis=rank, batch_dims=rank)
    if index.shape.rank > rank:
        return row

    def backward(g: tf.Tensor) -> list[tf.Tensor]:  # A gather's own gradient has ten times the ops.
        chosen = tf.one_hot(index, dims(table)[-2], dtype=g.dtype)
        return [tf.expand_dims(chosen, -1) * tf.expand_dims(g, -2)]

    return ops.with_gradient(row, [table], backward)


def embed(step: Step, x: tf.Tensor, table: tf.Tensor, first: np.ndarray) -> tf.Tensor:
    """Embed a parent's value as `[..., RANK]`. `first` counts the features of earlier leaves.

    A network's outputs start near zero, where a product of two has no gradient. So a fixed code
    is added, which tells the values apart from the first update. A picked row gets none, since
    its place must mean nothing.
    """
    leaf, count = step.leaf, step.features
    table = with_tail(table, 1, [count, RANK])
    if not step.part.over:
        turns = np.add.outer(first + 1, np.arange(count))[..., None] * _FREQUENCIES
        table += np.cos(2 * np.pi * turns).astype(table.dtype.as_numpy_dtype)
    if leaf.is_discrete and leaf.size == 1:
        return _pick(table, tf.squeeze(x, -1))
    features = (
        tf.cast(codec.to_features(leaf, x), table.dtype) if leaf.is_discrete else _scaled(leaf, x)
    )
    return tf.reduce_sum(tf.expand_dims(features, -1) * table, -2)


def _scaled(leaf: Leaf, x: tf.Tensor) -> tf.Tensor:
    """Clip `x` as the env does. Map it onto [-1, 1] if it is bounded, and else through asinh."""
    low, high = finite_ends(leaf)
    is_bounded = (low > -LARGEST_BOUND) & (high < LARGEST_BOUND)
    x = ops.replace_nan(ops.clamp(x, ops.constant(low, x), ops.constant(high, x)))
    half = np.where(is_bounded & (high > low), high / 2 - low / 2, np.inf)
    scaled = (x - ops.constant(low / 2 + high / 2, x)) * ops.constant(1 / half, x)
    if is_bounded.all():
        return scaled
    return tf.where(is_bounded, scaled, tf.asinh(ops.clamp(x, -1e15, 1e15)))


def low_rank(
    base: tf.Tensor, slopes: tf.Tensor, bias: tf.Tensor, context: tf.Tensor, elements: np.ndarray
) -> tf.Tensor:
    """Compute base + tanh(bias + context / √elements) · slopes.

    A mask in `base` is so large that the sum leaves it as it is.
    """
    hidden = tf.tanh(tf.add_n([bias, context / ops.constant(np.sqrt(elements), context)]))
    slopes = with_tail(slopes, 1, [RANK, dims(base)[-1] or 0])
    return tf.add_n([base, tf.reduce_sum(tf.expand_dims(hidden, -1) * slopes, -2)])
