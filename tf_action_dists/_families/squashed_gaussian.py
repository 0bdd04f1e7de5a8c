"""middle + half * tanh(z) for normal z. That is a bijection, so the KL is the normals'."""

from __future__ import annotations

import dataclasses
import functools
import math

import numpy as np
import tensorflow as tf

from .._numerics import noise
from .._numerics.ops import clip, constant, with_gradient
from .._numerics.special import HALF_LOG_2PI, mean_tanh_log_slope, tanh_log_slope
from ._bounded import Bounded
from ._spread import log_scale_for
from .diag_gaussian import Normal, Normals, log_density, normal

_LOG_STD_RANGE = (-5.0, 2.0)


def _squashed_std(std: float) -> float:
    z = np.linspace(-8, 8, 2001)
    return math.sqrt(np.average(np.tanh(std * z) ** 2, weights=np.exp(-0.5 * z * z)))


@dataclasses.dataclass(frozen=True)
class SquashedGaussian(Bounded, Normals):
    @property
    def half(self) -> np.ndarray:
        return self.interval.span / 2

    def check(self) -> None:
        super().check()
        self.check_initial_std(_squashed_std(math.exp(_LOG_STD_RANGE[1])))
        if self.initial_std and self._log_scale < _LOG_STD_RANGE[0]:
            raise ValueError(f"Its std is at least 0.007, above initial_std={self.initial_std}.")

    @functools.cached_property
    def _log_scale(self) -> float:
        return log_scale_for(self.initial_std, _squashed_std) if self.initial_std else 0.0

    def prepare(self, inputs: tf.Tensor, std_scale: tf.Tensor | None = None) -> Normal:
        mean, raw = tf.split(inputs, 2, 1)
        raw = raw + self._log_scale if self.initial_std else raw
        return normal(mean, clip(raw, *_LOG_STD_RANGE), std_scale)

    def _squash(self, z: tf.Tensor) -> tf.Tensor:
        middle = self.interval.low + self.half
        return self.interval.project(constant(middle, z) + constant(self.half, z) * tf.tanh(z))

    def from_normal(self, p: Normal, z: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return self._squash(p.mean + p.std * z)

    def mode(self, p: Normal) -> tf.Tensor:
        return self._squash(p.mean)

    def logp(self, p: Normal, x: tf.Tensor) -> tf.Tensor:
        """log N(z; mean, std) - log dx/dz."""
        below, above = self.interval.log_gaps(x, even=True)
        # dx/dz = (x - low)(high - x) / half, and z = atanh(...) is half the gaps' log ratio.
        log_slope = below + above - constant(np.log(self.half), x)
        density = log_density(p, 0.5 * (below - above))
        return with_gradient(density - log_slope, [density, log_slope], lambda g: [g, -g])

    def logp_of_draw(self, p: Normal, seed: tf.Tensor) -> tf.Tensor:
        """The score of `sample(p, seed)` from its value before tanh, which rounding never loses."""
        unit = noise.normal(p.mean, seed)
        offset = constant(HALF_LOG_2PI + np.log(self.half), unit)
        return -0.5 * unit * unit - offset - p.log_std - tanh_log_slope(p.mean + p.std * unit)

    def entropy(self, p: Normal) -> tf.Tensor:
        stretch = mean_tanh_log_slope(p.mean, p.std) + constant(np.log(self.half), p.mean)
        return super().entropy(p) + stretch
