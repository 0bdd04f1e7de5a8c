"""The inputs themselves. Every score is zero, or NaN where an input is."""

from __future__ import annotations

import tensorflow as tf

from .._numerics.ops import nan_of, with_gradient
from ._bounded import Clipped
from ._full import Faults


class Deterministic(Clipped):
    stochastic = False
    max_entropy = 0.0

    @property
    def width(self) -> int:
        return self.size

    def sample(self, p: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return self.mode(p)

    def mode(self, p: tf.Tensor) -> tf.Tensor:
        return self.interval.project(p)

    def logp(self, p: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
        return self.entropy(p)

    checked_logp = logp

    def entropy(self, p: tf.Tensor) -> tf.Tensor:
        return with_gradient(nan_of(p), [p], lambda g: [tf.zeros_like(g)])

    def kl(self, p: tf.Tensor, q: tf.Tensor) -> tf.Tensor:
        return self.entropy(p) + self.entropy(q)

    def action_faults(self, x: tf.Tensor) -> Faults:
        return {}
