"""Small tensor operations that every family shares."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.python.xla import optimization_barrier
from tensorflow.python.framework.ops import gradient_registry

from .._spaces.arrays import constant as _constant
from .._types import Scalar, TensorLike

# The log-probability of an impossible action, and the logit of a masked one. It is finite, so
# that 0 * IMPOSSIBLE is 0, and so large that adding an ordinary number leaves it unchanged.
IMPOSSIBLE = -1e30

# The name of an op that is several times slower once compiled. A policy leaves its call alone.
SLOW_IN_XLA = "tfad_slow_in_xla"

# Our code branches on no tensor, so AutoGraph could only slow its tracing down.
untransformed = tf.autograph.experimental.do_not_convert


def in_xla() -> bool:
    """Whether the ops being built belong to a `jit_compile=True` function."""
    return tf.__internal__.get_enclosing_xla_context() is not None


MATERIALIZED = "tfad_materialized"  # A policy's compiler puts a barrier in place of such an op.


def materialized(x: tf.Tensor) -> tf.Tensor:
    """Make XLA compute `x` once and store it, and not fuse it into each op that reads it."""
    if in_xla():
        return pass_through(optimization_barrier(x)[0], x)  # The barrier has no gradient.
    return tf.identity(x, MATERIALIZED)


def row_sums(x: tf.Tensor) -> tf.Tensor:
    """Sum the rows of a wide table to `[rows, 1]`.

    On a CPU, XLA would otherwise store each operand of the formula for `x`, broadcast ones too.
    """
    return tf.reduce_sum(materialized(x), 1, keepdims=True)


# The name scope of ops that are bound for TFLite or ONNX, where float64 becomes float32.
PORTABLE = "tfad_portable"


def is_portable() -> bool:
    return PORTABLE in tf.get_current_name_scope()


def with_gradient(
    value: tf.Tensor,
    sources: Sequence[tf.Tensor],
    backward: Callable[[tf.Tensor], Sequence[tf.Tensor]],
) -> tf.Tensor:
    """`value`, differentiated by `backward`, which gives one gradient per source.

    With an unknown batch size, autodiff spends about ten ops on each broadcast, so the hot
    formulas state their derivatives. `backward` is itself differentiable.
    """

    @tf.custom_gradient
    def attach(value: tf.Tensor, *sources: tf.Tensor) -> Any:
        return value, lambda upstream: (None, *backward(tf.convert_to_tensor(upstream)))

    result = attach(value, *sources)
    if not tf.executing_eagerly():
        _free_with_graph(result.op)
    return result


def _free_with_graph(op: tf.Operation) -> None:
    """Make the graph the owner of this op's custom gradient.

    TensorFlow keeps each gradient function in a global registry for good. The function refers to
    tensors, so their whole graph would never be freed.
    """
    name, registry = op.get_attr("_gradient_op_type").decode(), gradient_registry._registry
    gradient = registry[name]["type"]
    if not hasattr(op.graph, "tfad_gradients"):
        op.graph.tfad_gradients = []
    op.graph.tfad_gradients.append(gradient)
    weak = weakref.proxy(gradient)
    registry[name]["type"] = lambda op, *upstream: weak(op, *upstream)
    weakref.finalize(gradient, registry.pop, name, None)


def pass_through(value: tf.Tensor, source: tf.Tensor) -> tf.Tensor:
    """`value`, with the gradient of the identity on `source`."""
    return with_gradient(value, [source], lambda g: [g])


def clamp(x: tf.Tensor, low: TensorLike, high: TensorLike) -> tf.Tensor:
    """Clip, keeping NaN."""
    clamped = tf.minimum(tf.maximum(x, low), high)
    if clamped.dtype.is_floating and in_xla():  # In TensorFlow 2.15, XLA's fused clamp drops NaN.
        return tf.where(tf.math.is_nan(x), x, clamped)
    return clamped


def clip(x: tf.Tensor, low: TensorLike, high: TensorLike) -> tf.Tensor:
    """`clamp`, with its usual gradient in fewer ops."""
    y = clamp(x, low, high)
    return with_gradient(y, [x], lambda g: [g * same(x, y)])


def differ(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """1.0 where they differ, else 0.0. On a CPU this is several times faster than a comparison."""
    return tf.sign(tf.abs(a - b))


def same(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    return 1 - differ(a, b)


def positive(x: tf.Tensor) -> tf.Tensor:
    """1.0 where `x` is above zero, else 0.0."""
    return tf.sign(tf.nn.relu(x))


def transpose(x: tf.Tensor) -> tf.Tensor:
    """Of a matrix. tf.transpose sends floats to oneDNN, which takes 100 µs to get started."""
    return tf.einsum("ij->ji", x) if x.dtype.is_floating else tf.transpose(x, [1, 0])


def occurrences(index: tf.Tensor, n: int, dtype: tf.DType) -> tf.Tensor:
    """Count how often each of n values occurs in each row of `index`."""
    if is_portable():
        return tf.reduce_sum(tf.one_hot(index, n, dtype=dtype), 1)
    rows = tf.shape(index)[0]
    place = index + n * tf.range(rows)[:, None]
    counts = tf.math.unsorted_segment_sum(tf.ones_like(index, dtype), place, rows * n)
    return tf.reshape(counts, [-1, n])


def select(condition: TensorLike, a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """`a` where a condition over the leading axes holds, else `b`."""
    if isinstance(condition, (bool, np.bool_)):
        return a if condition else b
    flag = tf.convert_to_tensor(condition)
    if flag.shape.rank:
        flag = flag[(..., *[None] * (a.shape.rank - flag.shape.rank))]
    return tf.where(flag, a, b)


def nonnegative(x: tf.Tensor) -> tf.Tensor:
    """A divergence, rid of rounding error below zero."""
    return pass_through(tf.maximum(x, 0.0), x)


def indicator(condition: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    return tf.cast(condition, like.dtype)


def constant(value: TensorLike, like: tf.Tensor) -> tf.Tensor:
    return tf.constant(_constant(value, like))


def checked_index(x: tf.Tensor, last: TensorLike) -> tuple[tf.Tensor, tf.Tensor]:
    """An int32 index in `[0, last]`, safe to gather with; and 1.0 where `x` is not that index.

    The second is NaN where `x` is.
    """
    index = clamp(tf.cast(x, tf.int32), 0, last)
    error = tf.stop_gradient(x) - tf.cast(index, x.dtype)
    return index, tf.sign(tf.abs(tf.cast(error, tf.float32)))


def rule_out(logp: tf.Tensor, wrong: tf.Tensor) -> tf.Tensor:
    """`logp`, made impossible where `wrong` is 1. Both are `[rows, columns]`."""
    if logp.shape[1] != wrong.shape[1]:
        wrong = tf.reduce_sum(wrong, 1, keepdims=True)
    return pass_through(logp + tf.cast(wrong, logp.dtype) * IMPOSSIBLE, logp)


def nan_of(x: tf.Tensor) -> tf.Tensor:
    """Zeros, but NaN where `x` is. Grappler would fold 0 * x to zeros."""
    return clamp(x, 0, 0)


def as_columns(score: tf.Tensor) -> tf.Tensor:
    return score[:, None] if score.shape.rank == 1 else score


def replace_nan(x: tf.Tensor, fallback: float = 0.0) -> tf.Tensor:
    # tf.where would broadcast, which takes longer to set up than a few rows take to compute.
    other = tf.zeros_like(x) + fallback if fallback else tf.zeros_like(x)
    return tf.raw_ops.Select(condition=tf.math.is_nan(x), x=other, y=x)


def total(parts: tf.Tensor) -> tf.Tensor:
    """Sum `[rows, parts]` to `[rows]`."""
    parts = as_columns(parts)
    return with_gradient(_sum(parts), [parts], lambda g: [_spread(g, parts)])


def total_logp(parts: tf.Tensor) -> tf.Tensor:
    """`total`, but exactly IMPOSSIBLE, with no gradient, if any part is impossible."""
    logp = tf.maximum(_sum(parts), IMPOSSIBLE)
    return with_gradient(logp, [parts], lambda g: [_spread(g * tf.sign(logp - IMPOSSIBLE), parts)])


def add_logps(logps: Sequence[tf.Tensor]) -> tf.Tensor:
    """The joint score of independent parts."""
    joint = functools.reduce(tf.add, logps)
    return tf.where(joint <= IMPOSSIBLE, tf.constant(IMPOSSIBLE, joint.dtype), joint)


def _sum(parts: tf.Tensor) -> tf.Tensor:
    return tf.squeeze(parts, 1) if parts.shape[1] == 1 else tf.reduce_sum(parts, 1)


def _spread(rows: tf.Tensor, parts: tf.Tensor) -> tf.Tensor:
    column = tf.expand_dims(rows, 1)
    return column if parts.shape[1] == 1 else tf.broadcast_to(column, tf.shape(parts))


def score_function(estimate: tf.Tensor, logp: tf.Tensor, baseline: Scalar = 0.0) -> tf.Tensor:
    """A one-sample `estimate`, with the term that makes its gradient unbiased too."""
    return estimate + tf.stop_gradient(estimate - baseline) * (logp - tf.stop_gradient(logp))


def wide_type(x: tf.Tensor) -> tf.DType:
    """Give the type that `x` is computed in: float64 if it is that, and otherwise float32."""
    return tf.float64 if x.dtype == tf.float64 else tf.float32


def widen(x: tf.Tensor, *, masks: bool = False) -> tf.Tensor:
    """Cast `x` to its `wide_type`. With `masks`, a masked logit stays masked."""
    if x.dtype in (tf.float32, tf.float64):
        return x
    wide = tf.cast(x, tf.float32)
    if masks and x.dtype == tf.float16:  # Masks in float16 lie at 65504, where that type ends.
        at_end = tf.equal(tf.abs(wide), tf.float16.max)
        return tf.where(at_end, tf.sign(wide) * tf.float32.max, wide)
    return wide
