"""Slates: k distinct items of n, drawn one after another in proportion to exp(logit).

Each step is a categorical over the items still left. As for any categorical, a step with all of
them masked is uniform; such a step is called *forced* here. Everything costs O(n + k log k).
"""

from __future__ import annotations

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from .._numerics import noise
from .._numerics.masks import is_allowed, is_masked
from .._numerics.ops import (
    IMPOSSIBLE,
    checked_index,
    indicator,
    nonnegative,
    occurrences,
    rule_out,
    score_function,
    with_gradient,
)
from .._spaces import Leaf
from .._types import Options
from ._full import Faults, FullFamily
from ._slate_table import Slates, SlateTable, check_items
from .categorical import Categorical

_GONE = 4 * IMPOSSIBLE  # This is the logit of an item already taken, below even a masked one.


class Items(NamedTuple):
    logits: tf.Tensor  # They are [rows, n]. The largest is 0, and masked ones are IMPOSSIBLE.
    alive: tf.Tensor


class Places(NamedTuple):
    """Each `[rows, k]`, about the items left before a step."""

    logp: tf.Tensor  # It scores the item taken at each place.
    log_mass: tf.Tensor
    mean: tf.Tensor | None  # It averages the given values under each place's categorical.
    forced: tf.Tensor


@dataclasses.dataclass(frozen=True)
class Slate(FullFamily):
    temperature: float = 1.0
    all_slates: Slates | None = None
    kinds = ("multi_discrete",)
    annealed = "temperature"
    has_logits = distinct = True
    input_blocks = 1

    @classmethod
    def create(cls, leaf: Leaf, options: Options) -> FullFamily:
        return (cls if options.get("all_slates") is None else SlateTable)(leaf, **options)

    def check(self) -> None:
        check_items(self.leaf)
        if self.size > self.width:
            raise ValueError(f"A slate cannot hold {self.size} distinct items of {self.width}.")

    def has_action(self, allowed: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.cast(allowed, tf.int32), -1) >= self.size

    @property
    def max_entropy(self) -> float:
        return float(np.log(self.width - np.arange(self.size)).sum())

    @functools.cached_property
    def width(self) -> int:
        return self.leaf.branches[0]

    @property
    def support(self) -> object:
        return self.width, self.size

    @functools.cached_property
    def first(self) -> Categorical:
        return Categorical.over(self.width)

    def prepare(self, inputs: tf.Tensor, temperature: tf.Tensor | None = None) -> Items:
        p, layout = self.first.prepare(inputs, temperature), self.first.layout
        logits, alive = layout.untable(p.logits), layout.to_rows(p.alive)
        floored = tf.maximum(logits, IMPOSSIBLE)
        return Items(with_gradient(floored, [logits], lambda g: [g * alive]), alive)

    def sample(self, p: Items, seed: tf.Tensor) -> tf.Tensor:
        gumbel = noise.gumbel(p.logits, seed)
        # Adding the noise to a masked logit would lose it, so those are shuffled by a factor.
        last = IMPOSSIBLE * (50 + gumbel)
        return self._top(tf.where(is_allowed(p.logits), p.logits + gumbel, last))

    def mode(self, p: Items) -> tf.Tensor:
        return self._top(tf.where(is_allowed(p.logits), p.logits, IMPOSSIBLE))

    def probs(self, p: Items) -> tf.Tensor:
        """Of each item's taking the first place."""
        return tf.nn.softmax(p.logits)

    def _top(self, keys: tf.Tensor) -> tf.Tensor:
        return tf.math.top_k(tf.stop_gradient(keys), self.size).indices

    def _counts(self, index: tf.Tensor, dtype: tf.DType) -> tuple[tf.Tensor, tf.Tensor]:
        """How often each item occurs, `[rows, n]`, and the slate's places in that, flattened."""
        place = index + self.width * tf.range(tf.shape(index)[0])[:, None]
        return occurrences(index, self.width, dtype), place

    def _steps(self, p: Items, index: tf.Tensor, values: tf.Tensor | None = None) -> Places:
        counts, place = self._counts(index, p.logits.dtype)
        rest = p.logits + counts * _GONE
        top = tf.stop_gradient(tf.reduce_max(rest, 1, keepdims=True))
        weights = tf.exp(rest - top)
        mass = tf.reduce_sum(weights, 1, keepdims=True)
        taken = tf.gather(tf.reshape(p.logits, [-1]), place)
        log_mass, mean = tf.concat([taken, top + tf.math.log(mass)], 1), None
        if values is not None:
            rest_mean = tf.reduce_sum(weights * values, 1, keepdims=True) / mass
            mean = tf.concat([tf.gather(tf.reshape(values, [-1]), place), rest_mean], 1)
        log_mass, mean = _merge_suffixes(log_mass, mean, self.size + 1)
        log_mass, mean = log_mass[:, :-1], None if mean is None else mean[:, :-1]
        forced = is_masked(log_mass)
        logp = tf.where(forced, -self._log_left(taken), taken - log_mass)
        return Places(logp, log_mass, mean, forced)

    def _log_left(self, like: tf.Tensor) -> tf.Tensor:
        return tf.constant(np.log(self.width - np.arange(self.size)), like.dtype)

    def checked_logp(self, p: Items, x: tf.Tensor) -> tf.Tensor:
        index, wrong = checked_index(x, self.width - 1)
        return rule_out(self.logp(p, index), wrong + indicator(self._repeats(index), wrong))

    def logp(self, p: Items, x: tf.Tensor) -> tf.Tensor:
        """For each place, its item's logit less the log-sum-exp of the items still left."""
        return self._steps(p, x).logp

    def _repeats(self, index: tf.Tensor) -> tf.Tensor:
        counts, place = self._counts(index, tf.float32)
        return tf.gather(tf.reshape(counts, [-1]), place) > 1

    def estimate_entropy(self, p: Items, seed: tf.Tensor) -> tf.Tensor:
        """The exact entropy of each step of one drawn slate: an unbiased estimate."""
        steps = self._steps(p, self.sample(p, seed), p.logits)
        return _unbiased(self._step_entropy(steps), steps)

    def _step_entropy(self, steps: Places) -> tf.Tensor:
        return tf.where(steps.forced, self._log_left(steps.logp), steps.log_mass - steps.mean)

    def estimate_kl(self, p: Items, q: Items, seed: tf.Tensor) -> tf.Tensor:
        """The exact KL of each step of one slate drawn from `p`: an unbiased estimate."""
        index = self.sample(p, seed)
        ours, theirs = self._steps(p, index, p.logits - q.logits), self._steps(q, index)
        kl = ours.mean + (theirs.log_mass - ours.log_mass)
        # A forced step is uniform, which its logits, all IMPOSSIBLE, cannot show.
        log_left = self._log_left(kl)
        to_uniform = log_left - self._step_entropy(self._steps(p, index, p.logits))
        from_uniform = theirs.log_mass - log_left - self._mean_of_rest(q.logits, index)
        kl = tf.where(theirs.forced, to_uniform, tf.where(ours.forced, from_uniform, kl))
        return _unbiased(nonnegative(kl), ours)

    def _mean_of_rest(self, values: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
        counts, place = self._counts(index, values.dtype)
        rest = tf.reduce_sum(values * (1 - counts), 1, keepdims=True)
        later = tf.cumsum(tf.gather(tf.reshape(values, [-1]), place), 1, reverse=True)
        return (rest + later) / tf.exp(self._log_left(values))

    def input_faults(self, p: Items) -> Faults:
        allowed = tf.reduce_sum(p.alive * indicator(is_allowed(p.logits), p.logits), 1)
        return {f"all but fewer than {self.size} items of a slate are masked": allowed < self.size}

    def action_faults(self, x: tf.Tensor) -> Faults:
        repeats = self._repeats(checked_index(x, self.width - 1)[0])
        return {**super().action_faults(x), "a slate repeats an item": repeats}


def _merge_suffixes(
    log_mass: tf.Tensor, mean: tf.Tensor | None, length: int
) -> tuple[tf.Tensor, tf.Tensor | None]:
    """The log mass and weighted mean of each column with all later ones, by a doubling scan."""
    for shift in (2**i for i in range((length - 1).bit_length())):
        padding = [[0, 0], [0, shift]]
        later = tf.pad(log_mass[:, shift:], padding, constant_values=4 * _GONE)
        top = tf.stop_gradient(tf.maximum(log_mass, later))
        ours, theirs = tf.exp(log_mass - top), tf.exp(later - top)
        log_mass = top + tf.math.log(ours + theirs)
        if mean is not None:
            mean = (ours * mean + theirs * tf.pad(mean[:, shift:], padding)) / (ours + theirs)
    return log_mass, mean


def _unbiased(per_step: tf.Tensor, steps: Places) -> tf.Tensor:
    """Account for the draw in the gradient. The first step, being exact, is the baseline."""
    return score_function(per_step, tf.cumsum(steps.logp, 1, exclusive=True), per_step[:, :1])
