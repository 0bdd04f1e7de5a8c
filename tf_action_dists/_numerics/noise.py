"""Random numbers. Every draw is a pure function of a seed, so kernels hold no random state."""

from __future__ import annotations

import math
import numbers

import numpy as np
import tensorflow as tf

from .._types import Seed
from .ops import in_xla, is_portable, with_gradient
from .shapes import dims

# Seeds are pairs of int32, the only kind that XLA takes.
_ANY_SEED = {"shape": [2], "minval": -(2**31), "maxval": 2**31 - 1}
# This is 2**64 over the golden ratio, whose multiples have no simple pattern.
_GOLDEN = 0x9E3779B97F4A7C15


def as_seed(seed: Seed) -> tf.Tensor:
    """A fresh seed for None, else one made from an int or a pair."""
    if seed is None:
        return _fresh_seed()
    if isinstance(seed, numbers.Integral):
        return tf.constant(_words(int(seed)))
    if isinstance(seed, (tuple, list)) and all(isinstance(n, numbers.Integral) for n in seed):
        seed = np.array([int(n) % 2**64 for n in seed], np.uint64).view(np.int64)
    given = tf.convert_to_tensor(seed)
    if given.dtype.is_integer and given.shape.rank == 0:
        return _split(given)
    if given.dtype.is_integer and given.shape.is_compatible_with([2]):
        if given.dtype == tf.int32:
            return given
        # What does not fit an int32 is mixed in, so that (2**32, 0) is another seed than (0, 0).
        wide = tf.cast(given, tf.int64)
        excess = tf.bitwise.right_shift(wide - tf.cast(tf.cast(wide, tf.int32), tf.int64), 32)
        return tf.cast(wide + excess * (_GOLDEN >> 32), tf.int32)
    raise TypeError(f"seed must be an int or a pair of ints, not {seed!r}.")


def _words(number: int) -> np.ndarray:
    """The low and the high 32 bits."""
    return np.array([number % 2**64], "<u8").view("<i4")


def _split(number: tf.Tensor) -> tf.Tensor:
    """`_words` for a tensor."""
    return tf.cast(
        tf.bitwise.right_shift(tf.cast(number, tf.int64), np.array([0, 32], np.int64)), tf.int32
    )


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


def fold(seed: tf.Tensor, stream: int | tf.Tensor) -> tf.Tensor:
    """A seed independent of `seed`, of its other streams, and of those of any other seed.

    The seed is scrambled before the stream joins it, because users count in both.
    """
    words = _words(stream) if isinstance(stream, int) else _split(stream)
    return _scramble(tf.bitwise.bitwise_xor(_scramble(seed), words))


def several(seed: tf.Tensor, count: int) -> list[tf.Tensor]:
    """Independent seeds, in two ops however many they are."""
    shaped = {**_ANY_SEED, "shape": [count, 2]}
    return tf.unstack(tf.raw_ops.StatelessRandomUniformInt(**shaped, seed=seed), count)


def _scramble(seed: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.StatelessRandomUniformInt(**_ANY_SEED, seed=seed)


def sibling(seed: tf.Tensor, number: int) -> tf.Tensor:
    """A cheaper `fold`, for the few streams within one sampler: each op scrambles its seed."""
    return tf.bitwise.bitwise_xor(seed, _words(number * _GOLDEN))


def normal(like: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.StatelessRandomNormal(shape=tf.shape(like), seed=seed, dtype=like.dtype)


def uniform(like: tf.Tensor, seed: tf.Tensor, lead: tuple[int, ...] = ()) -> tf.Tensor:
    """Uniform on (0, 1), ends excluded. `lead` adds axes before those of `like`."""
    shape = tf.concat([lead, tf.shape(like)], 0) if lead else tf.shape(like)
    u = tf.raw_ops.StatelessRandomUniform(shape=shape, seed=seed, dtype=like.dtype)
    u.set_shape(tf.TensorShape(lead).concatenate(like.shape))
    return u + np.finfo(like.dtype.as_numpy_dtype).eps / 2


def categorical(logits: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Draw an int32 index `[rows, 1]`. A row of NaN may draw one past the last."""
    if in_xla():
        return inverse_cdf_draw(logits, seed)
    return tf.raw_ops.StatelessMultinomial(
        logits=logits, num_samples=1, seed=seed, output_dtype=tf.int32
    )


def inverse_cdf_draw(logits: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Draw as `categorical` does, with two uniforms for each row. XLA makes one for each logit.

    The first picks a block of about √n values, and the second a value within the block.
    """
    n = dims(logits)[1] or 0
    size = math.isqrt(n - 1) + 1
    weights = tf.exp(logits - tf.reduce_max(logits, 1, keepdims=True))
    blocks = tf.reshape(tf.pad(weights, [[0, 0], [0, -n % size]]), [-1, -(-n // size), size])

    def pick(masses: tf.Tensor, u: tf.Tensor) -> tf.Tensor:
        sums = tf.cumsum(masses, 1)
        # Rounding may make the sums differ around a mass of zero, which must never be picked.
        is_passed = (sums >= u * tf.reduce_max(sums * tf.sign(masses), 1, True)) & (masses > 0)
        return tf.argmax(tf.cast(is_passed, tf.float32), 1, tf.int32)

    first, second = tf.unstack(uniform(logits[:, :1], seed, (2,)))
    block = pick(tf.reduce_sum(blocks, 2), first)
    return (block * size + pick(tf.gather(blocks, block, batch_dims=1), second))[:, None]


def gumbel(like: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    return -tf.math.log(-tf.math.log(uniform(like, seed)))


def gamma(shape: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Reparameterised Gamma(shape, 1) draws, for shapes of at least 1."""
    fixed = tf.stop_gradient(shape)
    if is_portable():
        return _gamma_without_a_loop(fixed, seed)
    # tf.vectorized_map opens a scope of this name.
    is_vectorized = "loop_body" in tf.get_current_name_scope()
    draw = _gamma_in_rounds(fixed, seed) if is_vectorized or in_xla() else _gamma(fixed, seed)
    return with_gradient(
        draw, [shape], lambda g: [g * tf.raw_ops.RandomGammaGrad(alpha=fixed, sample=draw)]
    )


def _propose_gamma(shape: tf.Tensor, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """One vectorised round of Marsaglia and Tsang (2000): draws, and the 5% or fewer to reject.

    A NaN shape, on which a sampler would never end, is accepted as NaN.
    """
    d, x = shape - 1 / 3, normal(shape, seed)
    root = 1 + x * tf.math.rsqrt(9 * d)
    v = tf.nn.relu(root * root * root)
    limit = 0.5 * x * x + d * (1 - v + tf.math.log(v))
    return d * v, tf.math.log(uniform(shape, sibling(seed, 1))) > limit


def _gamma_in_rounds(shape: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """For XLA and tf.vectorized_map, which take no shape that depends on the draws."""

    def redraw(draw: tf.Tensor, rejected: tf.Tensor, seed: tf.Tensor) -> list[tf.Tensor]:
        proposal, again = _propose_gamma(shape, seed)
        return [tf.where(rejected, proposal, draw), rejected & again, fold(seed, 0)]

    start = [shape, tf.ones_like(shape, tf.bool), seed]
    draw = tf.while_loop(lambda _, rejected, __: tf.reduce_any(rejected), redraw, start)[0]
    return tf.stop_gradient(draw)


def _gamma_without_a_loop(shape: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """The first accepted of eight proposals. Once in 10¹⁰ draws none is, and it gives `shape`."""
    proposals, are_rejected = _propose_gamma(tf.stack([shape] * 8), seed)
    for i in range(8):
        shape = tf.where(are_rejected[i], shape, proposals[i])
    return shape


def _gamma(shape: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """TensorFlow's scalar sampler, four times slower, redraws what one round rejects."""
    draw, is_rejected = _propose_gamma(shape, seed)
    rejected = tf.where(is_rejected)
    again = tf.gather_nd(shape, rejected)
    redrawn = tf.raw_ops.StatelessRandomGammaV2(
        shape=tf.shape(again), seed=sibling(seed, 2), alpha=again
    )
    return tf.tensor_scatter_nd_update(draw, rejected, redrawn)
