"""Checks and conversions of what a distribution is given."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from .._families import check_positive
from .._numerics.shapes import as_tensor, dims
from .._types import Scalar, TensorLike


def as_inputs(inputs: TensorLike, width: int | None = None) -> tf.Tensor:
    """Give a float tensor `[..., width]` whose rank and width are static."""
    x = as_tensor(inputs)
    if x.dtype.is_integer:
        x = tf.cast(x, tf.float32)
    if not x.dtype.is_floating:
        raise TypeError(f"inputs must be real numbers, not {x.dtype.name}.")
    shape = [None, None] if x.shape.rank is None else dims(x)
    if not shape or shape[-1] == 0:
        raise ValueError(f"inputs must have shape [..., width] with width >= 1, not {shape}.")
    if shape[-1] is not None:
        return x
    if width is None:
        raise ValueError("The width of inputs is unknown. State it with tf.ensure_shape.")
    return tf.ensure_shape(x, [*shape[:-1], width])


def width_of(inputs: tf.Tensor) -> int:
    return int(inputs.shape[-1])


def as_annealed(value: Scalar, name: str) -> tf.Tensor | None:
    """Give a temperature or the like as a tensor, so that annealing retraces nothing. 1 is None."""
    if tf.is_tensor(value):
        if (x := as_tensor(value)).shape.rank != 0:
            raise ValueError(f"{name} must be a scalar, not of shape {x.shape}.")
        if (known := tf.get_static_value(x)) is not None:
            check_positive(float(known), name)
        return x
    check_positive(value, name)
    limits = np.finfo(np.float32)
    return None if value == 1 else tf.constant(np.clip(np.float64(value), limits.tiny, limits.max))
