"""Independent angles, on a circle where `low` meets `high`.

At an angle δ from its centre the density is exp(κ (cos δ - 1)) / (2π i0e(κ)). Angles run from -π at
`low` to π at `high`.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from .._numerics import noise
from .._numerics.ops import clamp, clip, constant, materialized, positive, with_gradient
from .._numerics.special import circle_sums
from ._bounded import Bounded
from ._centred import LARGEST_INPUT, Centred
from ._spread import UNIFORM_STD, log_scale_for, std_within_one

# The sampler accepts at least 73% of its proposals, so all of these fail less often than the
# smallest float32 uniform occurs.
_PROPOSALS = 13


class Angles(NamedTuple):
    cos: tf.Tensor  # The cosine and sine are those of the centre.
    sin: tf.Tensor
    log_kappa: tf.Tensor
    kappa: tf.Tensor
    log_mass: tf.Tensor  # log i0e(κ)
    fall: tf.Tensor  # E[κ (1 - cos δ)]


def _wrapped(half_turns: tf.Tensor) -> tf.Tensor:
    return half_turns - 2 * tf.stop_gradient(tf.floor(0.5 * half_turns + 0.5))


def _one_minus_cos(p: Angles, cos: tf.Tensor, sin: tf.Tensor) -> tf.Tensor:
    """Of the angle from the centre to a direction: half the squared chord, which never cancels."""
    across, along = cos - p.cos, sin - p.sin
    return with_gradient(
        0.5 * (across * across + along * along),
        [across, along],
        lambda g: [g * across, g * along],
    )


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
        # The origin has no direction.
        x += tf.stop_gradient(positive(1e-12 - tf.abs(x) - tf.abs(y)))
        log_kappa = -2 * (self.limited(log_std + self._log_scale) + math.log(math.pi))
        kappa = tf.exp(log_kappa)
        shrink = tf.math.rsqrt(x * x + y * y)
        cos, sin = x * shrink, y * shrink

        def turned(g: tf.Tensor) -> list[tf.Tensor]:
            return [-g * sin * shrink, g * cos * shrink]

        return Angles(
            with_gradient(cos, [x, y], lambda g: turned(-g * sin)),
            with_gradient(sin, [x, y], lambda g: turned(g * cos)),
            log_kappa,
            kappa,
            *circle_sums(log_kappa, kappa),
        )

    def into_box(self, x: tf.Tensor) -> tf.Tensor:
        y = (x - constant(self.middle, x)) / constant(self.unit, x)
        is_inside = (tf.abs(y) <= 1) | self.leaf.fixed
        return self.interval.project(tf.where(is_inside, x, self.placed(_wrapped(y), x)))

    def _towards(self, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        """Give the action that lies in the direction of the point (x, y)."""
        half_turns = materialized(tf.atan2(y, x)) / math.pi
        return tf.stop_gradient(self.placed(_wrapped(half_turns), x))

    def sample(self, p: Angles, seed: tf.Tensor) -> tf.Tensor:
        """Draw by a ratio of uniforms: δ / 2 is the direction of a point (a, b) in a region.

        The region lies in a rectangle. One uniform proposes a direction, as a point on the
        rectangle's edge, and it is accepted with the region's share of that thin wedge. One more
        uniform decides on all proposals, by where it falls among the chances of rejecting the
        first, the first two, and so on.
        """
        twice = 2 * p.kappa
        widest = tf.minimum(1 / twice, 1.0)  # This is sin²(δ / 2) where |b| is largest.
        height = tf.sqrt(widest * tf.exp(-twice * widest))

        def on_edge(u: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            around = 4 * u - 2  # From -2 to 2, it runs along the bottom, the far side and the top.
            return tf.minimum(2 - tf.abs(around), 1.0), height * clamp(around, -1.0, 1.0)

        uniforms = noise.uniform(twice, seed, lead=(_PROPOSALS + 1,))
        a, b = on_edge(uniforms[: _PROPOSALS - 1])
        inverse = 1 / (a * a + b * b)
        rejections = materialized(1 - inverse * tf.exp(-twice * (b * b * inverse)))
        chosen, *others, decider = tf.unstack(uniforms)
        all_rejected = itertools.accumulate(tf.unstack(rejections), tf.multiply)
        for chance, proposal in zip(all_rejected, others, strict=True):
            # Unlike tf.where, this op does not broadcast, and so takes a third of the time.
            chosen = tf.raw_ops.Select(condition=decider < chance, x=proposal, y=chosen)
        a, b = on_edge(chosen)
        # The square of a + ib has the direction δ, and the product with it turns the centre by δ.
        x, y = (a - b) * (a + b), 2 * a * b
        return self._towards(p.cos * x - p.sin * y, p.sin * x + p.cos * y)

    def mode(self, p: Angles) -> tf.Tensor:
        return self._towards(p.cos, p.sin)

    def logp(self, p: Angles, x: tf.Tensor) -> tf.Tensor:
        angle = self.centred(x, x.dtype, math.pi)
        apart = _one_minus_cos(p, tf.cos(angle), tf.sin(angle))
        return with_gradient(
            -p.kappa * apart - p.log_mass - constant(np.log(self.interval.span), x),
            [p.kappa, apart, p.log_mass],
            lambda g: [-g * apart, -g * p.kappa, -g],
        )

    def entropy(self, p: Angles) -> tf.Tensor:
        return p.fall + p.log_mass + constant(np.log(self.interval.span), p.fall)

    def kl(self, p: Angles, q: Angles) -> tf.Tensor:
        apart, length = _one_minus_cos(p, q.cos, q.sin), 1 - p.fall / p.kappa
        excess = (q.kappa - p.kappa) / p.kappa
        pull = q.kappa * length * apart
        kl = tf.maximum(pull + p.fall * excess + (q.log_mass - p.log_mass), 0.0)

        def backward(g: tf.Tensor) -> list[tf.Tensor]:
            shared = g * p.fall * (excess + 1)
            return [
                g * q.kappa * length,
                g * (excess - (excess + 1) * apart),
                shared * (apart - 1) + g * p.fall,
                g * (pull - q.fall) + shared,
            ]

        return with_gradient(kl, [apart, p.fall, p.log_kappa, q.log_kappa], backward)
