"""Independent Beta variables stretched over bounds."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from .._numerics import noise
from .._numerics.ops import (
    clamp,
    clip,
    constant,
    in_xla,
    nonnegative,
    pass_through,
    same,
    with_gradient,
)
from .._numerics.special import log_gamma_and_digamma
from .._spaces import Leaf
from .._types import Options
from ._bounded import Bounded
from ._full import FullFamily
from ._spread import UNIFORM_STD, Spread

_LIMIT = -math.log(1e-6)
_LARGEST_EXCESS = 1e8  # With α + β - 2 this large, the std is 1e-4 half ranges.


class Shapes(NamedTuple):
    alpha: tf.Tensor
    beta: tf.Tensor
    log_beta: tf.Tensor  # log B(alpha, beta)
    mean_log_below: tf.Tensor  # E[log u] for u in (0, 1)
    mean_log_above: tf.Tensor  # E[log(1 - u)]


def _shapes(inputs: tf.Tensor) -> tf.Tensor:
    kept = clamp(inputs, -_LIMIT, _LIMIT)
    grown = tf.exp(kept)
    return with_gradient(
        1 + tf.math.log(1 + grown),
        [inputs],
        lambda g: [g * same(inputs, kept) * grown / (1 + grown)],
    )


def _with_moments(alpha: tf.Tensor, beta: tf.Tensor, precision: tf.DType) -> Shapes:
    shapes = [alpha, beta, alpha + beta]
    if in_xla():  # It fuses the three into one pass, which a stack would prevent.
        log_gammas, digammas = zip(
            *(log_gamma_and_digamma(x, precision) for x in shapes), strict=True
        )
    else:
        log_gammas, digammas = map(tf.unstack, log_gamma_and_digamma(tf.stack(shapes), precision))
    (of_alpha, of_beta, of_sum), (psi_alpha, psi_beta, psi_sum) = log_gammas, digammas
    below, above = psi_alpha - psi_sum, psi_beta - psi_sum
    log_beta = with_gradient(
        of_alpha + of_beta - of_sum, [alpha, beta], lambda g: [g * below, g * above]
    )
    return Shapes(alpha, beta, log_beta, below, above)


@dataclasses.dataclass(frozen=True)
class Beta(Bounded, Spread):
    """Inputs are `[alphas, betas]`, and each shape is 1 + softplus of its input."""

    @classmethod
    def create(cls, leaf: Leaf, options: Options) -> FullFamily:
        is_tuned = options.get("initial_std") or options.get("state_independent_std")
        return (TunedBeta if is_tuned else cls)(leaf, **options)

    @property
    def log_stds(self) -> range:
        return range(0)

    @functools.cached_property
    def log_span(self) -> np.ndarray:
        return np.log(self.interval.span)

    def prepare(self, inputs: tf.Tensor) -> Shapes:
        if in_xla():  # Each half then fuses with the ops that read it.
            alpha, beta = map(_shapes, tf.split(inputs, 2, 1))
        else:
            alpha, beta = tf.split(_shapes(inputs), 2, 1)
        return _with_moments(alpha, beta, inputs.dtype)

    def _stretch(self, below: tf.Tensor, above: tf.Tensor) -> tf.Tensor:
        u, interval = below / (below + above), self.interval
        return interval.project(constant(interval.low, u) + constant(interval.span, u) * u)

    def sample(self, p: Shapes, seed: tf.Tensor) -> tf.Tensor:
        return self._stretch(*tf.unstack(noise.gamma(tf.stack([p.alpha, p.beta]), seed)))

    def mode(self, p: Shapes) -> tf.Tensor:
        return self._stretch(p.alpha, p.beta)

    def logp(self, p: Shapes, x: tf.Tensor) -> tf.Tensor:
        """(α - 1) log u + (β - 1) log(1 - u) - log B(α, β) - log span, at x = low + span u."""
        log_span = constant(self.log_span, p.alpha)
        gaps = self.interval.log_gaps(tf.cast(x, p.alpha.dtype), even=False, rounding=x.dtype)
        below, above = (gap - log_span for gap in gaps)
        a, b = p.alpha - 1, p.beta - 1
        return with_gradient(
            a * below + b * above - p.log_beta - log_span,
            [p.alpha, p.beta, below, above],
            lambda g: [
                g * (below - p.mean_log_below),
                g * (above - p.mean_log_above),
                g * a,
                g * b,
            ],
        )

    def entropy(self, p: Shapes) -> tf.Tensor:
        mean_log = (p.alpha - 1) * p.mean_log_below + (p.beta - 1) * p.mean_log_above
        return p.log_beta - mean_log + constant(self.log_span, mean_log)

    def kl(self, p: Shapes, q: Shapes) -> tf.Tensor:
        gap = (p.alpha - q.alpha) * p.mean_log_below + (p.beta - q.beta) * p.mean_log_above
        return nonnegative(q.log_beta - p.log_beta + gap)


class Wide(NamedTuple):
    shapes: Shapes  # They are float64.
    dtype: tf.DType  # of the results


@dataclasses.dataclass(frozen=True)
class TunedBeta(Bounded, Spread):
    """A Beta under the options for its spread. Its shapes can be too large for float32's log Γ.

    With `state_independent_std`, inputs are `[logits of the modes, log_stds]`, and α + β - 2 is in
    proportion to 1 / std². Otherwise `initial_std` scales the softplus.
    """

    title = "Beta"

    def check(self) -> None:
        super().check()
        self.check_initial_std(UNIFORM_STD - 1e-4)
        if self._excess > _LARGEST_EXCESS:
            raise ValueError(f"Its std is at least 0.0001, above initial_std={self.initial_std}.")

    @property
    def log_stds(self) -> range:
        return range(self.size, self.width) if self.state_independent_std else range(0)

    @property
    def _excess(self) -> float:
        """α + β - 2 at inputs of zero, where the std is 1 / sqrt(α + β + 1) half ranges."""
        return self.initial_std**-2 - 3 if self.initial_std else 2 * math.log(2)

    @functools.cached_property
    def _plain(self) -> Beta:
        return Beta(self.leaf)

    def prepare(self, inputs: tf.Tensor) -> Wide:
        x = tf.cast(inputs, tf.float64)
        if self.state_independent_std:
            logit, log_std = tf.split(x, 2, 1)
            log_excess = math.log(self._excess) - 2 * log_std
            kept = clamp(log_excess, -_LIMIT, math.log(_LARGEST_EXCESS))
            excess = tf.exp(pass_through(kept, log_excess))
            alpha, beta = excess * tf.sigmoid(logit), excess * tf.sigmoid(-logit)
        else:
            grown = tf.nn.softplus(clip(x, -_LIMIT, _LIMIT)) * (self._excess / (2 * math.log(2)))
            alpha, beta = tf.split(grown, 2, 1)
        return Wide(_with_moments(1 + alpha, 1 + beta, inputs.dtype), inputs.dtype)

    def _narrowed(self, x: tf.Tensor, p: Wide) -> tf.Tensor:
        return self.interval.project(tf.cast(x, p.dtype))

    def sample(self, p: Wide, seed: tf.Tensor) -> tf.Tensor:
        return self._narrowed(self._plain.sample(p.shapes, seed), p)

    def mode(self, p: Wide) -> tf.Tensor:
        return self._narrowed(self._plain.mode(p.shapes), p)

    def logp(self, p: Wide, x: tf.Tensor) -> tf.Tensor:
        return tf.cast(self._plain.logp(p.shapes, x), p.dtype)

    def entropy(self, p: Wide) -> tf.Tensor:
        return tf.cast(self._plain.entropy(p.shapes), p.dtype)

    def kl(self, p: Wide, q: Wide) -> tf.Tensor:
        return tf.cast(self._plain.kl(p.shapes, q.shapes), p.dtype)
