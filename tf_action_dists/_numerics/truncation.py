"""A normal that is cut to an interval, at any mean and standard deviation.

The textbook mass Φ(b) - Φ(a) underflows when the mean is far outside, and cancels when the
interval is narrow; its moments cancel in both cases. So everything here is measured from the
peak, which is the mean or the bound nearest to it. At a distance d from the peak the density is

    exp(-d (slope + curvature d)),   slope = (peak - mean) / std²,   curvature = 1 / (2 std²)

times a constant. That is smooth, and negligible beyond a known reach, so one fixed Gauss-Legendre
rule over the reach gives the mass and the moments. All tensors are float64, and have one shape.
"""

from __future__ import annotations

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from .ops import clamp, is_portable, with_gradient

ENDLESS = 1e30  # It stands for an infinite bound.
# The nodes, and the fall in log-density at the end of the reach, for results of each type.
_RULES = {tf.float32: (24, 18.0), tf.float64: (48, 36.0)}
_FAR = 30.0  # At this many standard deviations from the mean, Φ is about to underflow.
_NARROW = 1e-5  # an interval, in standard deviations, over which the density is an exponential's
_IN_FLOAT32 = 10.0, 1e-3, 1e-36, 1e-7  # those two, and the least share below and above a draw


class Cut(NamedTuple):
    peak: tf.Tensor
    slope: tf.Tensor
    curvature: tf.Tensor
    log_mass: tf.Tensor
    shift: tf.Tensor  # E[d]
    square: tf.Tensor  # E[d²]
    mean: tf.Tensor  # these four describe the normal and its bounds
    std: tf.Tensor
    low: np.ndarray
    high: np.ndarray


@functools.cache
def _rule(count: int) -> tuple[np.ndarray, np.ndarray]:
    """At each node s of [-1, 1]: `[nodes, 2]` with s and s², and `[nodes, 5]` weighted powers."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    powers = nodes[:, None] ** np.arange(5)
    return powers[:, 1:3], weights[:, None] * powers


def _integrals(linear: tf.Tensor, quadratic: tf.Tensor, count: int) -> list[tf.Tensor]:
    """Of exp(linear s + quadratic s²) times the powers of s up to 4, over [-1, 1]."""
    powers, weighted = _rule(count)
    terms = tf.reshape(tf.stack([linear, quadratic]), [2, -1])
    sums = tf.matmul(weighted.T, tf.exp(tf.matmul(powers, terms)))
    return [
        tf.ensure_shape(tf.reshape(x, tf.shape(linear)), linear.shape) for x in tf.unstack(sums)
    ]


def cut(
    mean: tf.Tensor, log_std: tf.Tensor, low: np.ndarray, high: np.ndarray, precision: tf.DType
) -> Cut:
    count, fall = _RULES[precision]
    std = tf.exp(log_std)
    # Any peak and any reach give the same distribution, so neither needs a gradient.
    peak = tf.stop_gradient(clamp(mean, low, high))
    curvature = 0.5 / (std * std)
    slope = 2 * curvature * (peak - mean)
    reach = 2 * fall / (tf.abs(slope) + tf.sqrt(slope * slope + 4 * fall * curvature))
    below, above = tf.minimum(reach, peak - low), tf.minimum(reach, high - peak)
    centre, radius = (tf.stop_gradient(0.5 * x) for x in (above - below, above + below))
    bend = curvature * centre
    mass, *sums = _integrals(-radius * (slope + 2 * bend), -radius * radius * curvature, count)
    log_mass = tf.math.log(mass * radius) - centre * (slope + bend)
    scales = itertools.accumulate([radius] * 4, tf.multiply, initial=1 / mass)
    # These are the moments of d - centre.
    m1, m2, m3, m4 = map(tf.multiply, sums, list(scales)[1:])

    def moved(g: tf.Tensor, with_first: tf.Tensor, with_second: tf.Tensor) -> list[tf.Tensor]:
        """The gradient of a mean, from its covariances with d - centre and the square of that."""
        return [-g * with_first, -g * (with_second + 2 * centre * with_first)]

    sources = [slope, curvature]
    first = with_gradient(m1, sources, lambda g: moved(g, m2 - m1 * m1, m3 - m1 * m2))
    second = with_gradient(m2, sources, lambda g: moved(g, m3 - m1 * m2, m4 - m2 * m2))
    shift, square = centre + first, second + centre * (2 * first + centre)
    log_mass = with_gradient(log_mass, sources, lambda g: [-g * shift, -g * square])
    return Cut(peak, slope, curvature, log_mass, shift, square, mean, std, low, high)


def log_density(p: Cut, x: tf.Tensor) -> tf.Tensor:
    d = x - p.peak
    return -d * (p.slope + p.curvature * d) - p.log_mass


def cross_entropy(p: Cut, q: Cut) -> tf.Tensor:
    """-E[log q] under p."""
    gap = p.peak - q.peak
    return (
        q.log_mass
        + q.slope * (gap + p.shift)
        + q.curvature * (p.square + gap * (gap + 2 * p.shift))
    )


def entropy(p: Cut) -> tf.Tensor:
    return p.log_mass + p.slope * p.shift + p.curvature * p.square


def normal_cdf(z: tf.Tensor) -> tf.Tensor:
    return 0.5 * tf.math.erfc(z * -math.sqrt(0.5))


def quantile(p: Cut, u: tf.Tensor) -> tf.Tensor:
    """The value with a share `u` of the mass below it. It is differentiable."""
    # Mirrored so that the mean is below the middle, the interval is in the upper tail.
    is_low = tf.stop_gradient(p.mean) <= p.low / 2 + p.high / 2
    side = 2 * tf.cast(is_low, u.dtype) - 1
    near, u = tf.where(is_low, p.low, p.high), 0.5 + side * (u - 0.5)
    start, width = side * (near - p.mean) / p.std, (p.high - p.low) / p.std
    far, narrow, below, above = _IN_FLOAT32 if is_portable() else (_FAR, _NARROW, 1e-300, 1e-16)
    is_far = start > far
    is_steep = is_far | (width < narrow)

    a = tf.minimum(start, far)
    tail = (1 - u) * normal_cdf(-a) + u * normal_cdf(-a - width)
    z = -_inverse_cdf(clamp(tail, below, 1 - above))

    # Far out, the tail beyond start + t falls by exp(-(start + 1 / start) t - t² / 2), to 1e-6.
    bend = tf.cast(is_far, u.dtype)
    rate = tf.maximum(start, 0) + bend / tf.maximum(start, far) + 1e-4 * (1 - bend)
    fall = -tf.math.log1p(u * tf.math.expm1(-width * (rate + 0.5 * bend * width)))
    t = 2 * fall / (rate + tf.sqrt(rate * rate + 2 * bend * fall))
    return tf.where(is_steep, near + side * p.std * t, p.mean + side * p.std * z)


def _inverse_cdf(share: tf.Tensor) -> tf.Tensor:
    """TensorFlow's `ndtri` is erfinv(2 share - 1) under XLA, which loses the lower tail.

    So a rational guess (Abramowitz and Stegun, 26.2.23) is refined with erfc, which keeps it.
    """
    fixed = tf.stop_gradient(share)
    least = tf.minimum(fixed, 1 - fixed)
    t = tf.sqrt(-2 * tf.math.log(least))
    z = (2.515517 + t * (0.802853 + t * 0.010328)) / (
        1 + t * (1.432788 + t * (0.189269 + t * 0.001308))
    ) - t
    step = (least - normal_cdf(z)) * _inverse_density(z)
    z = (z + step * (1 + step * (z / 2 + step * (1 + 2 * z * z) / 6))) * tf.sign(0.5 - fixed)
    return with_gradient(z, [share], lambda g: [g * _inverse_density(z)])


def _inverse_density(z: tf.Tensor) -> tf.Tensor:
    return math.sqrt(2 * math.pi) * tf.exp(0.5 * z * z)
