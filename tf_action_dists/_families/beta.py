"""Independent Beta variables stretched over bounds."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from .._numerics import noise
from .._numerics.ops import clamp, constant, nonnegative, same, with_gradient
from .._numerics.special import log_gamma_and_digamma
from ._bounded import Bounded

_LIMIT = -math.log(1e-6)


class Shapes(NamedTuple):
    alpha: tf.Tensor
    beta: tf.Tensor
    log_beta: tf.Tensor  # log B(alpha, beta)
    mean_log_below: tf.Tensor  # E[log u] for u in (0, 1)
    mean_log_above: tf.Tensor  # E[log(1 - u)]


class Beta(Bounded):
    """Inputs are `[alphas, betas]`, and each shape is 1 + softplus of its input."""

    @property
    def width(self) -> int:
        return 2 * self.size

    @functools.cached_property
    def log_span(self) -> np.ndarray:
        return np.log(self.interval.span)

    def prepare(self, inputs: tf.Tensor) -> Shapes:
        kept = clamp(inputs, -_LIMIT, _LIMIT)
        grown = tf.exp(kept)
        shapes = with_gradient(
            1 + tf.math.log(1 + grown),
            [inputs],
            lambda g: [g * same(inputs, kept) * grown / (1 + grown)],
        )
        alpha, beta = tf.split(shapes, 2, 1)
        log_gamma, digamma = log_gamma_and_digamma(tf.stack([alpha, beta, alpha + beta]))
        of_alpha, of_beta, of_sum = tf.unstack(log_gamma)
        psi_alpha, psi_beta, psi_sum = tf.unstack(digamma)
        below, above = psi_alpha - psi_sum, psi_beta - psi_sum
        log_beta = with_gradient(
            of_alpha + of_beta - of_sum, [alpha, beta], lambda g: [g * below, g * above]
        )
        return Shapes(alpha, beta, log_beta, below, above)

    def _stretch(self, below: tf.Tensor, above: tf.Tensor) -> tf.Tensor:
        u, interval = below / (below + above), self.interval
        return interval.project(constant(interval.low, u) + constant(interval.span, u) * u)

    def sample(self, p: Shapes, seed: tf.Tensor) -> tf.Tensor:
        return self._stretch(*tf.unstack(noise.gamma(tf.stack([p.alpha, p.beta]), seed)))

    def mode(self, p: Shapes) -> tf.Tensor:
        return self._stretch(p.alpha, p.beta)

    def logp(self, p: Shapes, x: tf.Tensor) -> tf.Tensor:
        """(α - 1) log u + (β - 1) log(1 - u) - log B(α, β) - log span, at x = low + span u."""
        log_span = constant(self.log_span, x)
        below, above = (gap - log_span for gap in self.interval.log_gaps(x, even=False))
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
