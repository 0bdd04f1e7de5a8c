"""Random numbers. Every draw is a pure function of a seed, so kernels hold no random state."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np
import tensorflow as tf

from .ops import in_xla, replace_nan, with_gradient

# Seeds are pairs of int32, the only kind that XLA takes.
_ANY_SEED = {"shape": [2], "minval": -(2**31), "maxval": 2**31 - 1}


def as_seed(seed: Any) -> tf.Tensor:
    """A fresh seed for None, else one made from an int or a pair."""
    if seed is None:
        return _fresh_seed()
    if isinstance(seed, numbers.Integral):
        return tf.constant(np.array([int(seed) % 2**64], "<u8").view("<i4"))
    seed = tf.convert_to_tensor(seed)
    if seed.dtype.is_integer and seed.shape.rank == 0:
        return tf.stack([tf.cast(seed, tf.int32), 0])
    if seed.dtype.is_integer and seed.shape.is_compatible_with([2]):
        return tf.cast(seed, tf.int32)
    raise TypeError(f"seed must be an int or a pair of ints, not {seed!r}.")


def is_globally_seeded() -> bool:
    return tf.compat.v1.random.get_seed(None)[0] is not None


def _fresh_seed() -> tf.Tensor:
    # These honour tf.random.set_seed. A seeded stateful op would too, but in eager mode
    # TensorFlow then caches a new kernel for each call, and never frees it.
    first, second = tf.compat.v1.random.get_seed(None)
    if first is not None and tf.executing_eagerly():
        return tf.constant(np.array([first, second], np.int32))
    return random_seed(first or 0, second or 0)


def random_seed(first: int = 0, second: int = 0) -> tf.Tensor:
    """With no arguments, it ignores the global seed."""
    return tf.raw_ops.RandomUniformInt(**_ANY_SEED, seed=first, seed2=second)


def fold(seed: tf.Tensor, stream: Any) -> tf.Tensor:
    """A seed independent of `seed` and of its other streams. `stream` is a count from zero."""
    count = tf.cast(stream, tf.int32) if tf.is_tensor(stream) else stream
    salted = tf.bitwise.bitwise_xor(seed, (count + 1) * np.array([0, 1], np.int32))
    return tf.raw_ops.StatelessRandomUniformInt(**_ANY_SEED, seed=salted)


def sibling(seed: tf.Tensor, number: int) -> tf.Tensor:
    """A cheaper `fold`, for the few streams within one sampler: each op scrambles its seed."""
    return tf.bitwise.bitwise_xor(seed, np.array([0, number << 28], np.int32))


def normal(like: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.StatelessRandomNormal(shape=tf.shape(like), seed=seed, dtype=like.dtype)


def uniform(like: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Uniform on (0, 1), ends excluded."""
    u = tf.raw_ops.StatelessRandomUniform(shape=tf.shape(like), seed=seed, dtype=like.dtype)
    return u + np.finfo(like.dtype.as_numpy_dtype).eps / 2


def categorical(logits: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """An int32 index `[rows, 1]`. A row of NaN draws one past the last."""
    return tf.raw_ops.StatelessMultinomial(
        logits=logits, num_samples=1, seed=seed, output_dtype=tf.int32
    )


def gumbel(like: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    return -tf.math.log(-tf.math.log(uniform(like, seed)))


def gamma(shape: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Reparameterised Gamma(shape, 1) draws, for shapes of at least 1."""
    fixed = tf.stop_gradient(shape)
    if not in_xla():
        draw = _gamma(fixed, seed)
    else:  # XLA takes neither that op nor its changing shapes; TFP's sampler is slow to build
        import tensorflow_probability as tfp

        fixed = replace_nan(fixed, 1)  # NaN would be rejected for ever
        draw = tfp.distributions.Gamma(fixed, rate=1).sample(seed=seed)
    return with_gradient(
        draw, [shape], lambda g: [g * tf.raw_ops.RandomGammaGrad(alpha=fixed, sample=draw)]
    )


def _gamma(shape: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """One vectorised round of Marsaglia and Tsang (2000), which accepts at least 95%.

    TensorFlow's scalar sampler, four times slower, redraws the rest. Both give exact draws.
    A NaN shape, on which that sampler would never end, passes the first round as NaN.
    """
    d, x = shape - 1 / 3, normal(shape, seed)
    root = 1 + x * tf.math.rsqrt(9 * d)
    v = tf.nn.relu(root * root * root)
    limit = 0.5 * x * x + d * (1 - v + tf.math.log(v))
    rejected = tf.where(tf.math.log(uniform(shape, sibling(seed, 1))) > limit)
    again = tf.gather_nd(shape, rejected)
    redrawn = tf.raw_ops.StatelessRandomGammaV2(
        shape=tf.shape(again), seed=sibling(seed, 2), alpha=again
    )
    return tf.tensor_scatter_nd_update(d * v, rejected, redrawn)
