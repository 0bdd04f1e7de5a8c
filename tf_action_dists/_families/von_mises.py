"""Independent angles, on a circle where `low` meets `high`.

At an angle δ from its centre the density is exp(κ (cos δ - 1)) / (2π i0e(κ)). Places on the circle
are kept in half turns, from -1 at `low` to 1 at `high`.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from .._numerics import noise
from .._numerics.ops import clip, constant, indicator, nan_of, nonnegative, positive, same
from .._numerics.special import circle_sums
from ._bounded import Bounded
from ._centred import LARGEST_INPUT, Centred
from ._spread import UNIFORM_STD, log_scale_for, std_within_one

# Best and Fisher's sampler accepts at least 65% of its proposals, so all of these fail less often
# than the smallest float32 uniform occurs. The draw is then the centre.
_PROPOSALS = 16


class Angles(NamedTuple):
    centre: tf.Tensor
    log_kappa: tf.Tensor
    kappa: tf.Tensor
    log_mass: tf.Tensor  # log i0e(κ)
    fall: tf.Tensor  # E[κ (1 - cos δ)]


def _wrapped(half_turns: tf.Tensor) -> tf.Tensor:
    return half_turns - 2 * tf.stop_gradient(tf.floor(0.5 * half_turns + 0.5))


def _one_minus_cos(half_turns: tf.Tensor) -> tf.Tensor:
    sine = tf.sin(math.pi / 2 * _wrapped(half_turns))
    return 2 * sine * sine


@dataclasses.dataclass(frozen=True)
class VonMises(Bounded, Centred):
    """Inputs are `[xs, ys, log_stds]`. The centre lies towards (1 + x, y), and κ is 1 / std².

    A direction, unlike an angle, can go round the circle without a jump.
    """

    differentiable = False
    is_circular = True

    @property
    def width(self) -> int:
        return 3 * self.size

    @property
    def log_stds(self) -> range:
        return range(2 * self.size, self.width)

    def check(self) -> None:
        super().check()
        self.check_initial_std(UNIFORM_STD - 1e-4)

    @functools.cached_property
    def _log_scale(self) -> float:
        """In half turns, at an input of zero."""

        def std_at(scale: float) -> float:
            return std_within_one(
                lambda u: -2 * (np.sin(np.pi / 2 * u) / (np.pi * scale)) ** 2, scale
            )

        return log_scale_for(self.initial_std, std_at) if self.initial_std else -math.log(math.pi)

    def prepare(self, inputs: tf.Tensor) -> Angles:
        x, y, log_std = tf.split(clip(inputs, -LARGEST_INPUT, LARGEST_INPUT), 3, 1)
        x += 1
        x += tf.stop_gradient(
            positive(1e-12 - tf.abs(x) - tf.abs(y))
        )  # the origin has no direction
        log_kappa = -2 * (self.limited(log_std + self._log_scale) + math.log(math.pi))
        kappa = tf.exp(log_kappa)
        # Under XLA, atan2 drops NaN.
        centre = tf.atan2(y, x) / math.pi + tf.stop_gradient(nan_of(x + y))
        return Angles(centre, log_kappa, kappa, *circle_sums(kappa))

    def into_box(self, x: tf.Tensor) -> tf.Tensor:
        y = (x - constant(self.middle, x)) / constant(self.unit, x)
        is_inside = (tf.abs(y) <= 1) | self.leaf.fixed
        return self.interval.project(tf.where(is_inside, x, self.placed(_wrapped(y), x)))

    def sample(self, p: Angles, seed: tf.Tensor) -> tf.Tensor:
        """Best and Fisher (1979), in terms of tan(δ / 2), where nothing cancels at any κ."""
        twice = 2 * tf.stop_gradient(p.kappa)
        floor = 0.5 + 0.5 / (tf.sqrt(1 + twice * twice) + twice)
        u, v = tf.unstack(noise.uniform(twice, seed, lead=(2, _PROPOSALS)))
        angle = math.pi * (u - 0.5)
        sine, cosine = tf.sqrt(floor / (floor + twice)) * tf.sin(angle), tf.cos(angle)
        c = floor + twice * sine * sine / (sine * sine + cosine * cosine)
        order = constant(np.arange(1, _PROPOSALS + 1)[:, None, None], u)
        last = tf.reduce_max(indicator(c * tf.exp(1 - c) > v, u) * order, 0)
        sine, cosine = (tf.reduce_sum(same(order, last) * x, 0) for x in (sine, cosine))
        return self.placed(_wrapped(p.centre + 2 / math.pi * tf.atan2(sine, cosine)), p.centre)

    def mode(self, p: Angles) -> tf.Tensor:
        return self.placed(p.centre, p.centre)

    def logp(self, p: Angles, x: tf.Tensor) -> tf.Tensor:
        fall = p.kappa * _one_minus_cos(self.centred(x, x.dtype) - p.centre)
        return -fall - p.log_mass - constant(np.log(self.interval.span), x)

    def entropy(self, p: Angles) -> tf.Tensor:
        return p.fall + p.log_mass + constant(np.log(self.interval.span), p.fall)

    def kl(self, p: Angles, q: Angles) -> tf.Tensor:
        apart = q.kappa * (1 - p.fall / p.kappa) * _one_minus_cos(p.centre - q.centre)
        widths = p.fall * tf.math.expm1(q.log_kappa - p.log_kappa) + (q.log_mass - p.log_mass)
        return nonnegative(apart + widths)
