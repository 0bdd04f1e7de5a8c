"""Whole units, shared among the elements so that they add up to a total.

Each element has a normal's curve over its values, and an allocation's probability is in proportion
to the product of the curves' heights. The peaks share the total out by a softmax, so they add up
to it whatever the inputs, and narrow curves leave one allocation.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import ClassVar, NamedTuple

import numpy as np
import tensorflow as tf

from .._numerics import sums
from .._numerics.ops import (
    IMPOSSIBLE,
    clamp,
    clip,
    constant,
    indicator,
    nan_of,
    nonnegative,
    pass_through,
    replace_nan,
)
from .._spaces import MAX_WIDTH, Kind, Leaf
from .._types import Options
from ._budget import Budget
from ._full import Faults, FullFamily
from ._summed import Summed

_MOST_WORK = 2**27  # It bounds the elements, times the total, times the values of the longest.
_MAX_TOTAL = 1024  # A total that comes with each step may be this large, unless it is told.
_LOG_STD_RANGE = (math.log(0.05), 20.0)  # in units; a neighbour of the narrowest peak has e^-200
_LARGEST_LOGIT = 1e4


class Curves(NamedTuple):
    """Tables are `[values, elements, rows]`, in float64, and count from each element's lowest."""

    tree: sums.Tree
    allowed: tf.Tensor
    is_met: tf.Tensor  # It tells for each row whether its total can be met.
    spoiled: tf.Tensor  # It is NaN in a row whose inputs hold one, and else 0, in their type.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Allocation(Summed):
    kinds: ClassVar[tuple[Kind, ...]] = ("multi_discrete", "int_box", "box")
    input_blocks = 2

    @classmethod
    def create(cls, leaf: Leaf, options: Options) -> FullFamily:
        return (Budget if leaf.kind == "box" else cls)(leaf, **options)

    def check(self) -> None:
        super().check()
        if not isinstance(self.budget, str) and self.budget % 1:
            raise ValueError(f"It shares whole units, so it cannot share {self.budget}.")
        if not 1 < self.mask_size <= MAX_WIDTH:
            raise ValueError(f"It has {self.mask_size} values, and takes 2 to {MAX_WIDTH}.")
        if (work := self.size * (self._most + 1) * self._values) > _MOST_WORK:
            raise ValueError(
                f"Its {self.size} elements, times {self._most + 1} sums, times {self._values} "
                f"values are {work}, over the limit of {_MOST_WORK}. Share a float Box instead."
            )

    @functools.cached_property
    def _most(self) -> int:
        """The largest sum that the tables hold, above that of the elements' lowest values."""
        least, room = int(self._env.low.sum()), int((self.leaf.high - self.leaf.low).sum())
        if not isinstance(self.budget, str):
            return min(int(self.budget) - least, room)
        return max(min(self.max_total - least if self.max_total else _MAX_TOTAL, room), 0)

    @property
    def largest_total(self) -> float:
        return self._most + int(self._env.low.sum())

    @property
    def _values(self) -> int:
        return min(max(self.leaf.branches), self._most + 1)

    @property
    def mask_size(self) -> int:
        return sum(self.leaf.branches)

    @functools.cached_property
    def _places(self) -> np.ndarray:
        """Each entry of a table has its place in a mask, or one past the last if it is no value."""
        sizes, values = np.array(self.leaf.branches), np.arange(self._values)[:, None]
        places = np.where(values < sizes, np.cumsum(sizes) - sizes + values, self.mask_size)
        return places.astype(np.int32)

    def _allowed(self, inputs: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
        """Give 1.0 for each allowed value. An element with none keeps its lowest."""
        is_value = constant((self._places < self.mask_size)[..., None], like)
        if (ruled_out := self._ruled_out(inputs)) is None:
            return is_value + tf.zeros([self._values, self.size, tf.shape(like)[1]], like.dtype)
        flags = tf.pad(tf.transpose(indicator(ruled_out < 0.5, like)), [[0, 1], [0, 0]])
        allowed, is_first = tf.gather(flags, self._places), np.arange(self._values) == 0
        return allowed + (1 - tf.reduce_max(allowed, 0)) * constant(is_first[:, None, None], like)

    def _peaks(self, logits: tf.Tensor, is_free: tf.Tensor) -> tf.Tensor:
        """Give each element's share. With slack, what is left over has a logit of zero."""
        logits = tf.where(is_free, logits, constant(-2 * _LARGEST_LOGIT, logits))
        top = tf.stop_gradient(tf.reduce_max(logits, 0))
        top = tf.maximum(top, 0.0) if self.has_slack else top
        mass = tf.reduce_sum(weights := tf.exp(logits - top), 0)
        return weights / (mass + tf.exp(-top) if self.has_slack else mass)

    def prepare(self, inputs: tf.Tensor) -> Curves:
        own = inputs[:, : self.width]
        spoiled = tf.stop_gradient(tf.reduce_sum(nan_of(own), 1))
        own = tf.cast(clip(replace_nan(own), -_LARGEST_LOGIT, _LARGEST_LOGIT), tf.float64)
        logits, log_std = tf.split(tf.transpose(own), 2)
        allowed = self._allowed(inputs, logits)
        values = tf.constant(np.arange(self._values, dtype=float)[:, None, None])
        highest = tf.reduce_max(allowed * values, 0)
        lowest = self._values - tf.reduce_max(allowed * (self._values - values), 0)

        (asked,) = self.limits_in(inputs)
        asked = tf.floor(tf.cast(replace_nan(asked[:, 0]), tf.float64)) - self._env.low.sum()
        least, most = tf.reduce_sum(lowest, 0), tf.reduce_sum(highest, 0)
        total = tf.minimum(clamp(asked, least, most), self._most)
        room = tf.nn.relu(total - least)

        peak = lowest + room * self._peaks(logits, highest > lowest)
        sharers = tf.reduce_sum(indicator(highest > lowest, room), 0) + float(self.has_slack)
        log_std += tf.math.log(tf.maximum(room / tf.maximum(sharers, 1.0), 1.0)) + self._log_scale
        z = (values - peak) * tf.exp(-pass_through(clamp(log_std, *_LOG_STD_RANGE), log_std))
        logs = -0.5 * z * z * allowed + (1 - allowed) * IMPOSSIBLE
        logs -= tf.stop_gradient(tf.reduce_max(logs, 0))  # This keeps digits in a float32 export.
        tree = sums.Tree(logs, tf.cast(total, tf.int32), self._most, has_slack=self.has_slack)
        is_met = (asked >= total) if self.has_slack else tf.equal(asked, total)
        return Curves(tree, allowed, is_met & (tree.log_mass > IMPOSSIBLE / 2), spoiled)

    def _action(self, x: tf.Tensor) -> tf.Tensor:
        return tf.minimum(tf.ensure_shape(tf.transpose(x), [None, self.size]), self.last)

    def sample(self, p: Curves, seed: tf.Tensor) -> tf.Tensor:
        return self._action(p.tree.draw(seed))

    def mode(self, p: Curves) -> tf.Tensor:
        return self._action(p.tree.mode())

    def _score(self, p: Curves, score: tf.Tensor) -> tf.Tensor:
        """It is zero where a mask's gaps leave no allocation."""
        score = tf.where(p.tree.log_mass > IMPOSSIBLE / 2, score, constant(0, score))
        return (tf.cast(score, p.spoiled.dtype) + p.spoiled)[:, None]

    def logp(self, p: Curves, x: tf.Tensor) -> tf.Tensor:
        """Σ log curve(x) - log mass."""
        values = np.arange(self._values, dtype=np.int32)[:, None, None]
        taken = indicator(tf.equal(tf.transpose(x), values), p.allowed) * p.allowed
        logp = self._score(p, tf.reduce_sum(taken * p.tree.logs, [0, 1]) - p.tree.log_mass)
        spent, total = tf.reduce_sum(x, 1), p.tree.total
        adds_up = spent <= total if self.has_slack else tf.equal(spent, total)
        is_feasible = adds_up & (tf.reduce_sum(taken, [0, 1]) > self.size - 0.5)
        return logp + indicator(~is_feasible, logp)[:, None] * IMPOSSIBLE

    def entropy(self, p: Curves) -> tf.Tensor:
        return nonnegative(self._score(p, p.tree.log_mass - p.tree.mean(p.tree.logs * p.allowed)))

    def kl(self, p: Curves, q: Curves) -> tf.Tensor:
        gaps = p.tree.mean((p.tree.logs - q.tree.logs) * p.allowed)
        kl = nonnegative(self._score(p, gaps + q.tree.log_mass - p.tree.log_mass))
        ours, theirs = p.tree.total, q.tree.total
        is_apart = ours > theirs if self.has_slack else tf.not_equal(ours, theirs)
        return kl + (q.spoiled - indicator(is_apart, kl) * IMPOSSIBLE)[:, None]

    def probs(self, p: Curves) -> tf.Tensor:
        table = tf.reshape(p.tree.marginals(), [self._places.size, -1])
        entries = np.full(self.mask_size + 1, self._places.size, np.int32)
        entries[self._places.ravel()] = np.arange(self._places.size)
        probs = tf.transpose(tf.gather(tf.pad(table, [[0, 1], [0, 0]]), entries[:-1]))
        return tf.cast(probs, p.spoiled.dtype) + p.spoiled[:, None]

    @property
    def support(self) -> object:
        return super().support, self._values

    def uniform_inputs(self, inputs: tf.Tensor) -> tf.Tensor:
        """At the widest spread the curves are flat, and every allocation is as likely."""
        return self._with_own(inputs, 99)

    def input_faults(self, p: Curves) -> Faults:
        return {"the total cannot be met": ~p.is_met}
