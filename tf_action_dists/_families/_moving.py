"""A bounded family within bounds that come with each row.

The family lives on [-1, 1], and each row stretches that over its own bounds. So a density is
divided by the half range, an entropy gains its logarithm, and a KL stays as it is.
"""

from __future__ import annotations

import dataclasses
import math

import gymnasium as gym
import numpy as np
import tensorflow as tf

from .._numerics.interval import beyond, within
from .._numerics.ops import clamp, constant, indicator, rule_out
from .._numerics.shapes import dims
from .._spaces import Leaf
from ._full import Extent, Faults, forwarded
from ._held import Held, Holding

_NARROWEST = 1e-30  # A range below this counts as a single value.


@dataclasses.dataclass(frozen=True)
class Moving(Held):
    """Its inputs go on with the lows and the highs. Without those, the space's own bounds hold."""

    bounded = carries_bounds = True
    is_users = forwarded("is_users")

    @staticmethod
    def unit(leaf: Leaf) -> Leaf:
        """Give the leaf that the family within must serve."""
        one, box = np.ones(leaf.size), gym.spaces.Box(-1, 1, leaf.shape, leaf.dtype.type)
        return Leaf(leaf.path, box, "box", -one, one)

    @property
    def support(self) -> object:
        return self.family.support, "with bounds for each step"

    def row_bounds(self, inputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return within(self.leaf, *self.limits_in(inputs))

    def extent(self, inputs: tf.Tensor) -> Extent:
        low, high = self.row_bounds(inputs)
        is_free = high - low > _NARROWEST
        logs = tf.math.log(tf.where(is_free, high - low, constant(1, low)))
        return Extent(tf.reduce_sum(logs, -1), tf.reduce_sum(indicator(is_free, low), -1))

    def prepare(self, inputs: tf.Tensor) -> Holding:
        low, high = self.row_bounds(inputs)
        is_held = (half := 0.5 * (high - low)) <= _NARROWEST / 2
        params = self.family.leaving_out(self._prepared(inputs[:, : self.width]), is_held)
        return Holding(params, is_held, low, high, tf.where(is_held, constant(1, half), half))

    def _placed(self, p: Holding, x: tf.Tensor) -> tf.Tensor:
        return clamp(p.low + p.half * (x + 1), p.low, p.high)

    def _zero(self, p: Holding, x: tf.Tensor) -> tf.Tensor:
        if dims(x)[1:] == [self.size] or self.size == 1:
            return tf.where(p.is_held, constant(0, x), tf.reshape(x, [-1, self.size]))
        if self.family.defines("leaving_out"):
            return x
        raise ValueError(
            f"{self.title} cannot serve {self.leaf} with bounds for each step. Its scores need a "
            "column for each element, so that a fixed one can be left out."
        )

    def _density(self, p: Holding, logp: tf.Tensor) -> tf.Tensor:
        logp, logs = self._zero(p, logp), tf.math.log(p.half)
        return logp - (logs if dims(logp)[1] == self.size else tf.reduce_sum(logs, 1, True))

    def logp(self, p: Holding, x: tf.Tensor) -> tf.Tensor:
        y = clamp((x - p.low) / p.half - 1, -1.0, 1.0)
        return self._density(p, self.family.logp(p.params, self._zero(p, y)))

    def checked_logp(self, p: Holding, x: tf.Tensor) -> tf.Tensor:
        return rule_out(self.logp(p, x), beyond(x, p.low, p.high))

    def kl(self, p: Holding, q: Holding) -> tf.Tensor:
        return self._if_alike(p, q, self._zero(p, self.family.kl(p.params, q.params)))

    def estimate_kl(self, p: Holding, q: Holding, seed: tf.Tensor) -> tf.Tensor:
        return self._if_alike(p, q, super().estimate_kl(p, q, seed)[:, None])[:, 0]

    def _if_alike(self, p: Holding, q: Holding, kl: tf.Tensor) -> tf.Tensor:
        """No formula gives the KL between different bounds."""
        is_alike = tf.reduce_all(tf.equal(p.low, q.low) & tf.equal(p.high, q.high), 1, True)
        return tf.where(is_alike, kl, constant(math.nan, kl))

    def action_faults(self, x: tf.Tensor) -> Faults:
        return {}  # An action beyond its row's bounds scores as impossible, and is named so.
