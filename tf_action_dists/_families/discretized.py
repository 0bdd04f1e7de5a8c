"""A categorical over evenly spaced values of each dimension, as in Tang and Agrawal (2020)."""

from __future__ import annotations

import dataclasses
import functools
import math

import gymnasium as gym
import numpy as np
import tensorflow as tf

from .. import _spaces
from .._numerics.masks import BY_HAND, mask_logits
from .._numerics.ops import clamp, clip, constant, indicator, replace_nan, same
from ._bounded import Bounded
from ._full import Faults
from ._options import check_count, check_flag
from .categorical import Softmax
from .multi_categorical import MultiCategorical

_MOST_PAIRS = 2**24


@dataclasses.dataclass(frozen=True)
class Discretized(Bounded):
    """Inputs are `bins` for each dimension, from `low` to `high`.

    Attributes:
        ordinal: an input is the rise in logit from the bin before, so neighbours move together.
            That equals their product of sigmoids, up to the factor that softmax removes.
    """

    bins: int = 11
    ordinal: bool = False
    temperature: float = 1.0
    annealed = "temperature"
    has_logits = True
    differentiable = False
    input_blocks = 1

    def check(self) -> None:
        super().check()
        check_count(self.bins, "bins", 2)
        check_flag(self.ordinal, "ordinal")

    @property
    def width(self) -> int:
        return self.bins * self.size

    @property
    def mask_size(self) -> int:
        return self.width

    @property
    def support(self) -> object:
        return super().support, self.bins

    @property
    def max_entropy(self) -> float:
        return math.log(self.bins) * int((~self.leaf.fixed).sum())

    @functools.cached_property
    def listed_values(self) -> np.ndarray:
        share = np.arange(self.bins) / (self.bins - 1)
        return np.outer(self.leaf.low, share[::-1]) + np.outer(self.leaf.high, share)

    @functools.cached_property
    def _indices(self) -> MultiCategorical:
        return MultiCategorical(_spaces.leaf(gym.spaces.MultiDiscrete([self.bins] * self.size)))

    def _table(self, x: tf.Tensor) -> tf.Tensor:
        return tf.reshape(x, tf.concat([tf.shape(x)[:-1], [self.size, self.bins]], 0))

    def _rises(self, table: tf.Tensor) -> tf.Tensor:
        """None at a masked bin, and none so steep that a sum would look masked."""
        return tf.where(table <= BY_HAND, tf.zeros_like(table), clip(table, BY_HAND, -BY_HAND))

    def prepare(self, inputs: tf.Tensor, temperature: tf.Tensor | None = None) -> Softmax:
        if self.ordinal:
            table = tf.reshape(inputs, [-1, self.bins])
            logits = tf.where(table <= BY_HAND, table.dtype.min, tf.cumsum(self._rises(table), 1))
            inputs = tf.reshape(logits, [-1, self.width])
        return self._indices.prepare(inputs, temperature)

    def mask(self, inputs: tf.Tensor, allowed: tf.Tensor) -> tf.Tensor:
        """The rise of a masked bin goes to the next allowed one, so all others keep their odds."""
        if not self.ordinal:
            return mask_logits(inputs, allowed)
        if self.width * self.bins > _MOST_PAIRS:
            raise ValueError(
                f"With ordinal=True, a mask for {self.leaf} compares {self.width * self.bins} "
                f"pairs of bins, over the limit of {_MOST_PAIRS}."
            )
        allowed &= ~(inputs <= BY_HAND)
        table = self._table(tf.broadcast_to(inputs, tf.shape(allowed)))
        run = tf.cumsum(self._table(indicator(allowed, inputs)), -1, exclusive=True)
        moved = same(run[..., None], run[..., None, :]) * self._rises(table)[..., None, :]
        rises = tf.reshape(tf.reduce_sum(moved, -1), tf.shape(allowed))
        return mask_logits(tf.ensure_shape(rises, allowed.shape), allowed)

    def has_action(self, allowed: tf.Tensor) -> tf.Tensor:
        return self._indices.has_action(allowed)

    def values_at(self, index: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
        low, high = (end[:, None] for end in self.interval.ends(like))
        values = np.clip(self.listed_values.astype(like.dtype.as_numpy_dtype), low, high)
        return tf.gather(values.ravel(), index + self.bins * np.arange(self.size, dtype=np.int32))

    def sample(self, p: Softmax, seed: tf.Tensor) -> tf.Tensor:
        return self.values_at(self._indices.sample(p, seed), p.logits)

    def mode(self, p: Softmax) -> tf.Tensor:
        return self.values_at(self._indices.mode(p), p.logits)

    def nearest(self, x: tf.Tensor) -> tf.Tensor:
        """The indices of the nearest values."""
        step = self.interval.span / (self.bins - 1)
        place = (tf.stop_gradient(x) - constant(self.interval.low, x)) / constant(step, x)
        return tf.cast(clamp(replace_nan(place), 0, self.bins - 1) + 0.5, tf.int32)

    def logp(self, p: Softmax, x: tf.Tensor) -> tf.Tensor:
        return self._indices.logp(p, self.nearest(x))

    def entropy(self, p: Softmax) -> tf.Tensor:
        return self._indices.entropy(p)

    def kl(self, p: Softmax, q: Softmax) -> tf.Tensor:
        return self._indices.kl(p, q)

    def input_faults(self, p: Softmax) -> Faults:
        return {"every value of a dimension is masked": p.alive < 1}
