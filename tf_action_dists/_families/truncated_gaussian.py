"""Independent normals, each cut to its bounds and scaled up to a mass of 1."""

from __future__ import annotations

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from .._numerics import noise, truncation
from .._numerics.ops import clip, constant, nonnegative
from ._bounded import Bounded
from ._centred import LARGEST_INPUT, Centred
from ._spread import UNIFORM_STD, log_scale_for, std_within_one


class Truncated(NamedTuple):
    cut: truncation.Cut
    like: tf.Tensor  # It has the shape and type of an action.


@dataclasses.dataclass(frozen=True)
class TruncatedGaussian(Bounded, Centred):
    """Inputs are `[means, log_stds]` of the normals, where the bounds are -1 and 1."""

    def check(self) -> None:
        super().check()
        self.check_initial_std(UNIFORM_STD - 1e-4)

    @functools.cached_property
    def _log_scale(self) -> float:
        def std_at(scale: float) -> float:
            return std_within_one(lambda u: -0.5 * (u / scale) ** 2, scale)

        return log_scale_for(self.initial_std, std_at) if self.initial_std else 0.0

    def prepare(self, inputs: tf.Tensor) -> Truncated:
        wide = tf.cast(clip(inputs, -LARGEST_INPUT, LARGEST_INPUT), tf.float64)
        (mean, log_std), one = tf.split(wide, 2, 1), np.ones(())
        cut = truncation.cut(mean, self.limited(log_std + self._log_scale), -one, one, inputs.dtype)
        return Truncated(cut, inputs[:, : self.size])

    def _at(self, p: Truncated, share: tf.Tensor) -> tf.Tensor:
        return self.placed(truncation.quantile(p.cut, share), p.like)

    def sample(self, p: Truncated, seed: tf.Tensor) -> tf.Tensor:
        return self._at(p, noise.uniform(p.cut.peak, seed))

    def from_normal(self, p: Truncated, z: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return self._at(p, truncation.normal_cdf(tf.cast(z, tf.float64)))

    def mode(self, p: Truncated) -> tf.Tensor:
        """The mean of the draws. The peak lies nearer a bound than they do, and scores less."""
        return self.placed(p.cut.peak + p.cut.shift, p.like)

    def logp(self, p: Truncated, x: tf.Tensor) -> tf.Tensor:
        density = tf.cast(truncation.log_density(p.cut, self.centred(x, tf.float64)), x.dtype)
        return density - constant(np.log(self.unit), x)

    def entropy(self, p: Truncated) -> tf.Tensor:
        entropy = tf.cast(truncation.entropy(p.cut), p.like.dtype)
        return entropy + constant(np.log(self.unit), entropy)

    def kl(self, p: Truncated, q: Truncated) -> tf.Tensor:
        kl = truncation.cross_entropy(p.cut, q.cut) - truncation.entropy(p.cut)
        return nonnegative(tf.cast(kl, p.like.dtype))
