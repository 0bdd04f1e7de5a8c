"""Leading axes: everything between a user's tensors and rank-2 ones."""

from __future__ import annotations

import math
from collections.abc import Sequence

import tensorflow as tf

from .._types import TensorLike

Dims = list[int | None]


def as_tensor(x: TensorLike) -> tf.Tensor:
    return x if isinstance(x, tf.Tensor) else tf.convert_to_tensor(x)


def dims(x: tf.Tensor) -> Dims:
    """The static shape as plain ints, also after RLlib has switched v2 behaviour off."""
    return x.shape.as_list()


def sizes(x: tf.Tensor) -> list[int | tf.Tensor]:
    """The length of each axis, as a plain int wherever that is known."""
    return [n or tf.shape(x)[i] for i, n in enumerate(dims(x))]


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


def repeated(x: tf.Tensor, n: int) -> tf.Tensor:
    return tf.ensure_shape(tf.tile(x[None], [n] + [1] * x.shape.rank), [n, *dims(x)])


def has_draws_first(x: tf.Tensor, inputs: tf.Tensor) -> bool:
    """Whether `x` is `[n, ...]` for inputs `[..., width]`."""
    return bool(x.shape.rank and dims(x)[0]) and dims(x)[1:] == dims(inputs)[:-1]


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


def flat(x: tf.Tensor, action_shape: tuple[int, ...], inputs: tf.Tensor) -> tf.Tensor:
    """The action `x` as `[..., size]`. It may have the action's shape, or be flat already."""
    size = math.prod(action_shape)
    if x.shape.rank is None:
        return unrows(tf.reshape(x, [-1, size]), inputs, [size])
    shape, batch_rank = dims(x), inputs.shape.rank - 1
    if len(shape) == batch_rank + 1 and shape[-1] in (size, None):
        return x if shape[-1] else tf.ensure_shape(x, [*shape[:-1], size])
    if len(shape) == batch_rank and size == 1:
        return tf.expand_dims(x, -1)
    lead = len(shape) - len(action_shape)
    if lead < 0 or not tf.TensorShape(shape[lead:]).is_compatible_with(action_shape):
        raise ValueError(
            f"An action of shape {shape} does not fit: expected "
            f"{[*dims(inputs)[:-1], *action_shape]} for inputs of shape {dims(inputs)}."
        )
    columns = tf.reshape(x, tf.concat([tf.shape(x)[:lead], [size]], 0))
    return tf.ensure_shape(columns, [*shape[:lead], size])
