"""Diagonal Gaussians: plain, clipped to bounds, squashed by tanh, and with no spread at all."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from . import noise
from .family import Family
from .interval import OUT_OF_BOUNDS, Bounds, Interval
from .ops import clamp, clip, constant, pass_through, with_gradient
from .special import HALF_LOG_2PI, log_normal_cdf, mean_tanh_log_slope, tanh_log_slope

# An action this many standard deviations away is impossible. Limiting distances to it keeps the
# gradient of such an action zero, where 0 * inf would make it NaN.
_FAR = 2e15


class Normal(NamedTuple):
    mean: tf.Tensor
    log_std: tf.Tensor
    std: tf.Tensor
    inverse_std: tf.Tensor  # multiplying is faster than dividing


def _normal(mean: tf.Tensor, log_std: tf.Tensor, scale: tf.Tensor | None) -> Normal:
    if scale is not None:
        log_std += tf.math.log(scale)
    std = tf.exp(log_std)
    return Normal(mean, log_std, std, tf.math.reciprocal(std))


def _log_density(p: Normal, x: tf.Tensor) -> tf.Tensor:
    z = (x - p.mean) * p.inverse_std

    def backward(g: tf.Tensor) -> list[tf.Tensor]:
        near = clamp(z, -_FAR, _FAR)
        weighted = g * near
        pull = weighted * p.inverse_std
        return [pull, weighted * near - g, -pull]

    return with_gradient(
        -0.5 * (z * z) - (p.log_std + HALF_LOG_2PI), [p.mean, p.log_std, x], backward
    )


class Gaussian(Family):
    """Where a bound is finite, actions are clipped to it, and it carries the tail's mass."""

    def __init__(self, bounds: Bounds, log_std_limit: float) -> None:
        self.support, self.interval, self.limit = bounds, Interval(bounds), log_std_limit
        self.size = len(bounds[0])
        self.width = 2 * self.size
        self.clips = bool(np.isfinite(bounds).any())

    def prepare(self, inputs: tf.Tensor, scale: tf.Tensor | None) -> Normal:
        mean, raw = tf.split(inputs, 2, 1)
        # Past the limit the gradient is that at the limit, so it can lead back inside.
        return _normal(mean, pass_through(clamp(raw, -self.limit, self.limit), raw), scale)

    def sample(self, p: Normal, seed: tf.Tensor) -> tf.Tensor:
        return self.interval.project(p.mean + p.std * noise.normal(p.mean, seed))

    def mode(self, p: Normal) -> tf.Tensor:
        return self.interval.project(p.mean)

    def sample_logp(self, p: Normal, x: tf.Tensor) -> tf.Tensor:
        if not self.clips:
            return _log_density(p, x)
        low, high = (constant(end, x) for end in self.interval.ends(x))
        below, above = x <= low, x >= high
        x = clamp(x, low, high)
        on_bound = tf.where(below | above, clamp(x, x.dtype.min, x.dtype.max), p.mean)
        z = clamp((on_bound - p.mean) * p.inverse_std, -_FAR, _FAR)
        tail = tf.where(below & above, 0 * z, log_normal_cdf(tf.where(below, z, -z)))
        return tf.where(below | above, tail, _log_density(p, x))

    def logp(self, p: Normal, x: tf.Tensor) -> tf.Tensor:
        logp = self.sample_logp(p, x)
        return self.interval.rule_out(logp, x) if self.clips else logp

    def action_faults(self, x: tf.Tensor) -> dict[str, tf.Tensor]:
        return {OUT_OF_BOUNDS: self.interval.outside(x) > 0} if self.clips else {}

    def entropy(self, p: Normal) -> tf.Tensor:
        return pass_through(p.log_std + (HALF_LOG_2PI + 0.5), p.log_std)

    def kl(self, p: Normal, q: Normal) -> tf.Tensor:
        gap = p.log_std - q.log_std
        z = (p.mean - q.mean) * q.inverse_std
        excess = tf.exp(2 * gap) - 1
        both = excess + z * z

        def backward(g: tf.Tensor) -> list[tf.Tensor]:
            pull = g * z * q.inverse_std
            return [pull, -pull, g * excess, -g * both]

        kl = tf.maximum(0.5 * both - gap, 0.0)
        return with_gradient(kl, [p.mean, q.mean, p.log_std, q.log_std], backward)


class Squashed(Gaussian):
    """middle + half * tanh(z) for normal z. A bijection, so the KL is the normals'."""

    LOG_STD_RANGE = (-5.0, 2.0)

    def __init__(self, bounds: Bounds) -> None:
        super().__init__(bounds, np.inf)
        self.half = self.interval.span / 2

    def prepare(self, inputs: tf.Tensor, scale: tf.Tensor | None) -> Normal:
        mean, raw = tf.split(inputs, 2, 1)
        return _normal(mean, clip(raw, *self.LOG_STD_RANGE), scale)

    def _squash(self, z: tf.Tensor) -> tf.Tensor:
        middle = self.interval.low + self.half
        return self.interval.project(constant(middle, z) + constant(self.half, z) * tf.tanh(z))

    def sample(self, p: Normal, seed: tf.Tensor) -> tf.Tensor:
        return self._squash(p.mean + p.std * noise.normal(p.mean, seed))

    def mode(self, p: Normal) -> tf.Tensor:
        return self._squash(p.mean)

    def sample_logp(self, p: Normal, x: tf.Tensor) -> tf.Tensor:
        below, above = self.interval.log_gaps(x, even=True)
        # dx/dz = (x - low)(high - x) / half, and z = atanh(...) is half the gaps' log ratio.
        log_slope = below + above - constant(np.log(self.half), x)
        density = _log_density(p, 0.5 * (below - above))
        return with_gradient(density - log_slope, [density, log_slope], lambda g: [g, -g])

    def presquash_logp(self, p: Normal, seed: tf.Tensor) -> tf.Tensor:
        """The score of `sample(p, seed)` from its value before tanh, which rounding never loses."""
        unit = noise.normal(p.mean, seed)
        offset = constant(HALF_LOG_2PI + np.log(self.half), unit)
        return -0.5 * unit * unit - offset - p.log_std - tanh_log_slope(p.mean + p.std * unit)

    def entropy(self, p: Normal) -> tf.Tensor:
        stretch = mean_tanh_log_slope(p.mean, p.std) + constant(np.log(self.half), p.mean)
        return super().entropy(p) + stretch


class Point(Family):
    """The inputs themselves. Every score is zero, or NaN where an input is."""

    def __init__(self, bounds: Bounds) -> None:
        self.support, self.interval = bounds, Interval(bounds)
        self.width = self.size = len(bounds[0])

    def prepare(self, inputs: tf.Tensor, scale: tf.Tensor | None) -> tf.Tensor:
        return inputs

    def sample(self, p: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return self.mode(p)

    def mode(self, p: tf.Tensor) -> tf.Tensor:
        return self.interval.project(p)

    def logp(self, p: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
        return self.entropy(p)

    def entropy(self, p: tf.Tensor) -> tf.Tensor:
        # Grappler would fold 0 * p to zeros, NaN or not.
        return with_gradient(clamp(p, 0.0, 0.0), [p], lambda g: [tf.zeros_like(g)])

    def kl(self, p: tf.Tensor, q: tf.Tensor) -> tf.Tensor:
        return self.entropy(p) + self.entropy(q)
