"""Leading axes and action formats: everything between a user's tensors and rank-2 ones."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from .ops import clamp, constant

Dims = list[int | None]


def dims(x: tf.Tensor) -> Dims:
    """The static shape as plain ints, also after RLlib has switched v2 behaviour off."""
    return x.shape.as_list()


def rows(x: tf.Tensor, columns: int) -> tf.Tensor:
    return x if x.shape.rank == 2 and dims(x)[1] == columns else tf.reshape(x, [-1, columns])


def unrows(x: tf.Tensor, like: tf.Tensor, tail: Sequence[int]) -> tf.Tensor:
    """Give `x`, which has a row for each of `like`, the leading axes of `like` and then `tail`."""
    lead = dims(like)[:-1]
    if len(lead) == 1 and dims(x)[1:] == list(tail):
        result = x
    elif lead.count(None) <= 1 and 0 not in lead:
        result = tf.reshape(x, [-1 if n is None else n for n in lead] + list(tail))
    else:
        result = tf.reshape(x, tf.concat([tf.shape(like)[:-1], tf.constant(tail, tf.int32)], 0))
    result.set_shape([*lead, *tail])
    return result


def broadcast_rows(a: tf.Tensor, b: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Broadcast all axes but the last. A tensor that need not change is returned itself."""
    lead_a, lead_b = dims(a)[:-1], dims(b)[:-1]
    if lead_a == lead_b:
        return a, b
    try:
        lead = tf.broadcast_static_shape(tf.TensorShape(lead_a), tf.TensorShape(lead_b)).as_list()
    except ValueError:
        raise ValueError(f"Batch shapes {lead_a} and {lead_b} do not broadcast.") from None

    def grow(x: tf.Tensor) -> tf.Tensor:
        own = dims(x)[:-1]
        if len(own) == len(lead) and all(n != 1 or m == 1 for n, m in zip(own, lead, strict=True)):
            return x
        shape = tf.broadcast_dynamic_shape(tf.shape(a)[:-1], tf.shape(b)[:-1])
        grown = tf.broadcast_to(x, tf.concat([shape, tf.shape(x)[-1:]], 0))
        return tf.ensure_shape(grown, [*lead, dims(x)[-1]])

    return grow(a), grow(b)


class Coding:
    """How a family's flat values appear as actions: their shape, dtype and first index."""

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: Any = None,
        start: np.ndarray | None = None,
        bounds: Sequence[Sequence[float]] | None = None,
    ) -> None:
        self.shape, self.size = shape, math.prod(shape)
        self.dtype = None if dtype is None else tf.as_dtype(dtype)  # None: as computed
        self.start = start if start is not None and start.any() else None
        self.modulus = 0
        self.bounds = bounds  # to restore after a cast, if float32 has no value between them

    def wrapping_at(self, last: int) -> Coding:
        """Let indices up to `last` wrap around in a signed type too narrow for them.

        RLlib adds an int Box's `low` in the Box's own dtype, which wraps them back.
        """
        if self.dtype in (tf.int8, tf.int16) and last > self.dtype.max:
            self.modulus = 2 ** (8 * self.dtype.size)
        return self

    def encode(self, x: tf.Tensor) -> tf.Tensor:
        if self.start is not None:
            x = tf.cast(x, tf.int64)
            x += constant(self.start, x)
        x = x if self.dtype is None else tf.cast(x, self.dtype)
        return x if self.bounds is None else clamp(x, *(constant(end, x) for end in self.bounds))

    def decode(self, x: tf.Tensor) -> tf.Tensor:
        """Zero-based indices, in a type wide enough that no wrong action becomes a right one."""
        if x.dtype not in (tf.int64, tf.float32, tf.float64):
            x = tf.cast(x, tf.float32 if x.dtype.is_floating else tf.int64)
        if self.modulus:
            x = tf.where(x < 0, x + self.modulus, x)
        if self.start is not None:
            x = tf.cast(x, tf.float64) if x.dtype.is_floating else x
            x -= constant(self.start, x)
        return x

    def flat(self, x: tf.Tensor, inputs: tf.Tensor) -> tf.Tensor:
        """`x` as `[..., size]`. It may have the action's shape, or be flat already."""
        if x.shape.rank is None:
            return unrows(tf.reshape(x, [-1, self.size]), inputs, [self.size])
        shape, batch_rank = dims(x), inputs.shape.rank - 1
        if len(shape) == batch_rank + 1 and shape[-1] in (self.size, None):
            return x if shape[-1] else tf.ensure_shape(x, [*shape[:-1], self.size])
        if len(shape) == batch_rank and self.size == 1:
            return tf.expand_dims(x, -1)
        lead = len(shape) - len(self.shape)
        if lead < 0 or not tf.TensorShape(shape[lead:]).is_compatible_with(self.shape):
            raise ValueError(
                f"An action of shape {shape} does not fit: expected "
                f"{[*dims(inputs)[:-1], *self.shape]} for inputs of shape {dims(inputs)}."
            )
        flat = tf.reshape(x, tf.concat([tf.shape(x)[:lead], [self.size]], 0))
        return tf.ensure_shape(flat, [*shape[:lead], self.size])
