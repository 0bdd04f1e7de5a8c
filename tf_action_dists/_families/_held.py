"""A Box of which some elements are held at one value, and so add nothing to any score."""

from __future__ import annotations

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from .._numerics.interval import Interval
from .._numerics.ops import constant, rule_out
from .._spaces import Leaf
from .._types import Array
from ._base import Params
from ._full import OUT_OF_BOUNDS, Faults, FullFamily, forwarded


class Holding(NamedTuple):
    params: Params  # They are those of the family within.
    is_held: Array
    low: tf.Tensor  # A held element takes this value.
    high: tf.Tensor = None  # These two are for bounds that move. A held element's half range is 1.
    half: tf.Tensor = None


@dataclasses.dataclass(frozen=True)
class Held(FullFamily):
    """It wraps a family with a score for each element. A subclass says which ones are held."""

    family: FullFamily

    title, defines, input_blocks = map(forwarded, ("title", "defines", "input_blocks"))
    stochastic, differentiable = map(forwarded, ("stochastic", "differentiable"))
    log_stds, log_std_offset = map(forwarded, ("log_stds", "log_std_offset"))
    has_free_spread, is_circular = map(forwarded, ("has_free_spread", "is_circular"))

    @property
    def width(self) -> int:
        return self.family.width

    @property
    def _free(self) -> FullFamily:
        return self.family

    def _prepared(self, inputs: tf.Tensor) -> Params:
        name = self.family.annealed
        value = getattr(self.family, name) if name else 1
        is_plain = not (name and (tf.is_tensor(value) or value != 1))
        option = {} if is_plain else {str(name): tf.cast(value, inputs.dtype)}
        return self._free.prepare(inputs, **option)

    def _placed(self, p: Holding, x: tf.Tensor) -> tf.Tensor:
        return tf.where(p.is_held, p.low, x)

    def _zero(self, p: Holding, x: tf.Tensor) -> tf.Tensor:
        return tf.where(p.is_held, constant(0, x), x)

    def _density(self, p: Holding, logp: tf.Tensor) -> tf.Tensor:
        return self._zero(p, logp)

    def sample(self, p: Holding, seed: tf.Tensor) -> tf.Tensor:
        return self._placed(p, self._free.sample(p.params, seed))

    def from_normal(self, p: Holding, z: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return self._placed(p, self._free.from_normal(p.params, z, seed))

    def mode(self, p: Holding) -> tf.Tensor:
        return self._placed(p, self._free.mode(p.params))

    def logp_of_draw(self, p: Holding, seed: tf.Tensor) -> tf.Tensor:
        return self._density(p, self._free.logp_of_draw(p.params, seed))

    def entropy(self, p: Holding) -> tf.Tensor:
        return -self._density(p, -self._free.entropy(p.params))

    def kl(self, p: Holding, q: Holding) -> tf.Tensor:
        return self._zero(p, self._free.kl(p.params, q.params))

    def input_faults(self, p: Holding) -> Faults:
        return self._free.input_faults(p.params)


@dataclasses.dataclass(frozen=True)
class Pinned(Held):
    """It holds the elements whose `low` equals their `high`.

    They keep their inputs, so the model's width does not depend on the bounds.
    """

    support = forwarded("support")

    @staticmethod
    def freed(leaf: Leaf) -> Leaf:
        low, high = np.where(leaf.fixed, [[-1.0], [1.0]], [leaf.low, leaf.high])
        return dataclasses.replace(leaf, low=low, high=high)

    @staticmethod
    def around(family: FullFamily) -> FullFamily:
        leaf = family.leaf
        if not (family.elementwise and leaf.kind == "box" and leaf.fixed.any()):
            return family
        return Pinned(leaf, dataclasses.replace(family, leaf=Pinned.freed(leaf)))

    @functools.cached_property
    def interval(self) -> Interval:
        """Where RLlib rescales actions it maps any value to the fixed one, so any is possible."""
        is_strict = self.leaf.fixed & (not self.leaf.rllib_clips)
        return Interval(*np.where(is_strict, self.leaf.low, [[-np.inf], [np.inf]]))

    def prepare(self, inputs: tf.Tensor, **annealed: tf.Tensor) -> Holding:
        params = self.family.prepare(inputs, **annealed)
        return Holding(params, self.leaf.fixed, constant(self.leaf.low, inputs))

    def logp(self, p: Holding, x: tf.Tensor) -> tf.Tensor:
        logp = self._zero(p, self.family.checked_logp(p.params, self._zero(p, x)))
        return rule_out(logp, self.interval.outside(x))

    def action_faults(self, x: tf.Tensor) -> Faults:
        free = tf.where(self.leaf.fixed, constant(0, x), x)
        beyond = self.family.action_faults(free).get(OUT_OF_BOUNDS, False)
        return {OUT_OF_BOUNDS: (self.interval.outside(x) > 0) | beyond}
