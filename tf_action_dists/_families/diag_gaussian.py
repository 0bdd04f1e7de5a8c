"""Independent normals, from inputs `[means, log_stds]`."""

from __future__ import annotations

import dataclasses
import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from .._numerics import noise
from .._numerics.ops import clamp, constant, pass_through, with_gradient
from .._numerics.special import HALF_LOG_2PI, log_normal_cdf
from .._types import Options
from ._bounded import Clipped
from ._options import check_positive
from ._spread import Spread

# An action this many standard deviations away is impossible. Limiting distances to it keeps the
# gradient of such an action zero, where 0 * inf would make it NaN.
_FAR = 2e15


class Normal(NamedTuple):
    mean: tf.Tensor
    log_std: tf.Tensor
    std: tf.Tensor
    inverse_std: tf.Tensor  # Multiplying is faster than dividing.


def normal(mean: tf.Tensor, log_std: tf.Tensor, std_scale: tf.Tensor | None) -> Normal:
    if std_scale is not None:
        log_std += tf.math.log(std_scale)
    std = tf.exp(log_std)
    return Normal(mean, log_std, std, tf.math.reciprocal(std))


def log_density(p: Normal, x: tf.Tensor) -> tf.Tensor:
    """-z² / 2 - log std - log(2π) / 2, for z = (x - mean) / std."""
    z = (x - p.mean) * p.inverse_std

    def backward(g: tf.Tensor) -> list[tf.Tensor]:
        near = clamp(z, -_FAR, _FAR)
        weighted = g * near
        pull = weighted * p.inverse_std
        return [pull, weighted * near - g, -pull]

    return with_gradient(
        -0.5 * (z * z) - (p.log_std + HALF_LOG_2PI), [p.mean, p.log_std, x], backward
    )


@dataclasses.dataclass(frozen=True)
class Normals(Spread):
    """What a Gaussian shares with its squashed form."""

    std_scale: float = 1.0
    annealed = "std_scale"

    def sample(self, p: Normal, seed: tf.Tensor) -> tf.Tensor:
        return self.from_normal(p, noise.normal(p.mean, seed), seed)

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


@dataclasses.dataclass(frozen=True)
class DiagGaussian(Clipped, Normals):
    """A bound that actions are clipped to carries the mass of the tail beyond it."""

    log_std_limit: float | None = 20.0
    max_entropy = math.inf

    @classmethod
    def check_options(cls, options: Options) -> None:
        super().check_options(options)
        if options.get("log_std_limit") is not None:
            check_positive(options["log_std_limit"], "log_std_limit")

    def check(self) -> None:
        if np.abs(self.log_std_offset).max() > (limit := self.log_std_limit or math.inf):
            raise ValueError(f"initial_std={self.initial_std} is beyond log_std_limit={limit}.")

    @property
    def log_std_offset(self) -> np.ndarray | float:
        return np.log(self.initial_std * self.unit) if self.initial_std else 0.0

    def prepare(self, inputs: tf.Tensor, std_scale: tf.Tensor | None = None) -> Normal:
        (mean, raw), limit = tf.split(inputs, 2, 1), self.log_std_limit or math.inf
        if self.initial_std:
            raw += constant(self.log_std_offset, raw)
        # Past the limit the gradient is that at the limit, so it can lead back inside.
        return normal(mean, pass_through(clamp(raw, -limit, limit), raw), std_scale)

    def from_normal(self, p: Normal, z: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return self.interval.project(p.mean + p.std * z)

    def mode(self, p: Normal) -> tf.Tensor:
        return self.interval.project(p.mean)

    def logp(self, p: Normal, x: tf.Tensor) -> tf.Tensor:
        if not self.bounded:
            return log_density(p, x)
        low, high = (constant(end, x) for end in self.interval.ends(x))
        below, above = x <= low, x >= high
        x = clamp(x, low, high)
        on_bound = tf.where(below | above, clamp(x, x.dtype.min, x.dtype.max), p.mean)
        z = clamp((on_bound - p.mean) * p.inverse_std, -_FAR, _FAR)
        tail = tf.where(below & above, 0 * z, log_normal_cdf(tf.where(below, z, -z)))
        return tf.where(below | above, tail, log_density(p, x))
