"""A Box with dimensions whose `low` equals `high`."""

from __future__ import annotations

import dataclasses
import functools

import numpy as np
import tensorflow as tf

from .._numerics.interval import Interval
from .._numerics.ops import constant, rule_out
from ._base import Params
from ._full import OUT_OF_BOUNDS, Faults, FullFamily


@dataclasses.dataclass(frozen=True)
class Pinned(FullFamily):
    """An elementwise family whose fixed dimensions are certain, and score zero.

    They keep their inputs, so the model's width does not depend on the bounds.
    """

    free: FullFamily

    @staticmethod
    def around(family: FullFamily) -> FullFamily:
        leaf = family.leaf
        if not (family.elementwise and leaf.kind == "box" and leaf.fixed.any()):
            return family
        low, high = np.where(leaf.fixed, [[-1.0], [1.0]], [leaf.low, leaf.high])
        free = dataclasses.replace(leaf, low=low, high=high)
        return Pinned(leaf, dataclasses.replace(family, leaf=free))

    @property
    def width(self) -> int:
        return self.free.width

    @functools.cached_property
    def interval(self) -> Interval:
        """Where RLlib rescales actions it maps any value to the fixed one, so any is possible."""
        is_strict = self.leaf.fixed & (not self.leaf.rllib_clips)
        return Interval(*np.where(is_strict, self.leaf.low, [[-np.inf], [np.inf]]))

    def _pin(self, x: tf.Tensor) -> tf.Tensor:
        return tf.where(self.leaf.fixed, constant(self.leaf.low, x), x)

    def _zero(self, x: tf.Tensor) -> tf.Tensor:
        return tf.where(self.leaf.fixed, constant(0, x), x)

    def prepare(self, inputs: tf.Tensor, **annealed: tf.Tensor) -> Params:
        return self.free.prepare(inputs, **annealed)

    def sample(self, p: Params, seed: tf.Tensor) -> tf.Tensor:
        return self._pin(self.free.sample(p, seed))

    def from_normal(self, p: Params, z: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return self._pin(self.free.from_normal(p, z, seed))

    def mode(self, p: Params) -> tf.Tensor:
        return self._pin(self.free.mode(p))

    def logp(self, p: Params, x: tf.Tensor) -> tf.Tensor:
        logp = self._zero(self.free.checked_logp(p, self._zero(x)))
        return rule_out(logp, self.interval.outside(x))

    def input_faults(self, p: Params) -> Faults:
        return self.free.input_faults(p)

    def logp_of_draw(self, p: Params, seed: tf.Tensor) -> tf.Tensor:
        return self._zero(self.free.logp_of_draw(p, seed))

    def entropy(self, p: Params) -> tf.Tensor:
        return self._zero(self.free.entropy(p))

    def kl(self, p: Params, q: Params) -> tf.Tensor:
        return self._zero(self.free.kl(p, q))

    def action_faults(self, x: tf.Tensor) -> Faults:
        beyond = self.free.action_faults(self._zero(x)).get(OUT_OF_BOUNDS, False)
        return {OUT_OF_BOUNDS: (self.interval.outside(x) > 0) | beyond}
