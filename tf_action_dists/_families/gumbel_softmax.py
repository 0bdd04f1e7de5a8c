"""The Gumbel-softmax relaxation of a categorical, scored as that categorical."""

from __future__ import annotations

import dataclasses
import functools
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import tensorflow as tf

from .._numerics import noise
from .._numerics.masks import is_masked
from .._numerics.ops import (
    IMPOSSIBLE,
    clamp,
    indicator,
    pass_through,
    replace_nan,
    rule_out,
    with_gradient,
)
from .._spaces import Leaf
from .._types import Options
from ._full import OUT_OF_RANGE, Faults, FullFamily
from .categorical import Categorical, Softmax


@dataclasses.dataclass(frozen=True)
class GumbelSoftmax(Categorical):
    """On a Discrete it gives the index of the largest share, which neither option affects."""

    straight_through: bool = False

    @classmethod
    def create(cls, leaf: Leaf, options: Options) -> FullFamily:
        return cls(leaf)


class Relaxed(NamedTuple):
    softmax: Softmax
    temperature: tf.Tensor | None


@dataclasses.dataclass(frozen=True)
class Concrete(FullFamily):
    """Its actions are shares that sum to 1, which only the drop-in class gives."""

    temperature: float = 1.0
    straight_through: bool = False
    kinds = ("simplex",)
    annealed = "temperature"
    has_logits = bounded = True

    @property
    def width(self) -> int:
        return self.size

    @property
    def support(self) -> object:
        return self.size

    @functools.cached_property
    def categorical(self) -> Categorical:
        return Categorical.over(self.size)

    def prepare(self, inputs: tf.Tensor, temperature: tf.Tensor | None = None) -> Relaxed:
        alive = tf.reduce_any(~(inputs <= IMPOSSIBLE), 1, keepdims=True)
        inputs = with_gradient(inputs, [inputs], lambda g: [g * indicator(alive, g)])
        return Relaxed(self.categorical.prepare(inputs), temperature)

    def _shares(self, p: Softmax) -> tf.Tensor:
        return replace_nan(self.categorical.probs(p), 1 / self.size)

    def sample(self, p: Relaxed, seed: tf.Tensor) -> tf.Tensor:
        logits = p.softmax.logits
        perturbed = self.categorical.layout.untable(logits + noise.gumbel(logits, seed))
        relaxed = self.categorical.prepare(perturbed, p.temperature)
        soft = self._shares(relaxed)
        if not self.straight_through:
            return soft
        hard = tf.one_hot(self.categorical.mode(relaxed)[:, 0], self.size, dtype=soft.dtype)
        return pass_through(hard, soft)

    def mode(self, p: Relaxed) -> tf.Tensor:
        return self._shares(p.softmax)

    def logp(self, p: Relaxed, x: tf.Tensor) -> tf.Tensor:
        """Σ x log softmax(inputs)."""
        log_probs = self.categorical.layout.untable(p.softmax.logits - p.softmax.log_mass)
        masked = is_masked(log_probs)
        # A masked logit must not reach the gradient through x, as it would from 0 * IMPOSSIBLE.
        logp = tf.where(masked, 0 * log_probs, log_probs) * clamp(x, 0.0, x.dtype.max)
        invalid = (masked & (x > 0)) | self.action_faults(x)[OUT_OF_RANGE]
        return tf.reduce_sum(rule_out(logp, invalid), 1, keepdims=True)

    checked_logp = logp

    def entropy(self, p: Relaxed) -> tf.Tensor:
        return self.categorical.entropy(p.softmax)

    def kl(self, p: Relaxed, q: Relaxed) -> tf.Tensor:
        return self.categorical.kl(p.softmax, q.softmax)

    def input_faults(self, p: Relaxed) -> Faults:
        return self.categorical.input_faults(p.softmax)

    def action_faults(self, x: tf.Tensor) -> Faults:
        return {OUT_OF_RANGE: (x < 0) | tf.reduce_all(tf.equal(x, 0), 1, keepdims=True)}


def straight_through(
    logits: tf.Tensor, sizes: tuple[int, ...], seed: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """A draw from each of some branches: its index, and its one-hot with a relaxed gradient."""
    n, width = max(sizes), sum(sizes)
    is_real = (np.arange(n) < np.array(sizes)[:, None]).ravel()
    if not is_real.all():  # Short branches are padded with masked values.
        padded = tf.pad(logits, [[0, 0], [0, 1]], constant_values=IMPOSSIBLE)
        logits = tf.gather(padded, np.where(is_real, is_real.cumsum() - 1, width), axis=1)
    leaf = Leaf((), gym.spaces.Box(0, 1, (n,)), "simplex", np.zeros(n), np.ones(n))
    family = Concrete(leaf, straight_through=True)
    hot = family.sample(family.prepare(tf.reshape(logits, [-1, n])), seed)
    index = tf.reshape(tf.argmax(hot, 1, output_type=tf.int32), [-1, len(sizes)])
    hot = tf.reshape(hot, [-1, is_real.size])
    return index, hot if is_real.all() else tf.gather(hot, np.flatnonzero(is_real), axis=1)
