"""Exactly k of n bits, with a chance in proportion to the product of exp(logit) over the ones.

That is the law of independent bits given that k of them are 1, and adding a number to every logit
does not change it. The number is chosen so that k is about the likeliest count. Then

    logp(x) = Σ log P(bit = x) - log P(k ones)

has no large term, whatever the logits. A row with at most k allowed items is *forced*: it takes
all of those, and no other.
"""

from __future__ import annotations

import dataclasses
import math
from typing import NamedTuple

import tensorflow as tf

from .._numerics import counts
from .._numerics.masks import is_allowed
from .._numerics.ops import (
    IMPOSSIBLE,
    clip,
    constant,
    differ,
    indicator,
    materialized,
    nan_of,
    nonnegative,
    pass_through,
    positive,
    row_sums,
    rule_out,
)
from ._full import Faults, FullFamily
from ._options import check_count

_LARGEST = -IMPOSSIBLE / 1e8  # A million logits this large add up to less than a mask.
_MOST_WORK = 2**24


class Bits(NamedTuple):
    """Tables are `[rows, n]`, and the others `[rows, 1]`."""

    logits: tf.Tensor
    allowed: tf.Tensor  # It is 0.0 for a masked item, and else 1.0.
    count: tf.Tensor  # of the ones in an action
    free: tf.Tensor  # 0.0 in a forced row, whose tree is a stand-in
    log_off: tf.Tensor
    log_on: tf.Tensor
    log_chance: tf.Tensor  # This is log P(k ones), and NaN where an input is.
    tree: counts.Tree


@dataclasses.dataclass(frozen=True)
class Subset(FullFamily):
    k: int | None = None
    temperature: float = 1.0
    kinds = ("binary",)
    annealed = "temperature"
    has_logits = distinct = True
    input_blocks = 1

    def check(self) -> None:
        if self.k is None:
            raise ValueError("It needs the number of ones, as in ('subset', {'k': 3}).")
        check_count(self.k, "k", 1)
        if self.k > self.size:
            raise ValueError(f"It cannot choose k={self.k} of {self.size} items.")
        if self.k * self.size > _MOST_WORK:
            raise ValueError(
                f"k times its size is {self.k * self.size}, over the limit of {_MOST_WORK}."
            )

    @property
    def _k(self) -> int:
        return int(self.k or 0)

    @property
    def width(self) -> int:
        return self.size

    @property
    def support(self) -> object:
        return self.size, self.k

    @property
    def max_entropy(self) -> float:
        return math.log(math.comb(self.size, self._k))

    def has_action(self, allowed: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.cast(allowed, tf.int32), -1) >= self._k

    def _balanced(self, logits: tf.Tensor) -> tf.Tensor:
        """Shifted so that the chances add up to k, within a standard deviation or two.

        The shift is within log 2n of halfway between the kth largest logit and the next.
        """
        n, fixed = self.size, tf.stop_gradient(logits)
        edge = tf.math.top_k(fixed, min(self._k + 1, n)).values[:, -2:]
        halfway = tf.reduce_mean(edge, 1, keepdims=True)
        weights = materialized(tf.exp(tf.minimum(fixed - halfway, 40.0)))
        shift, step = tf.zeros_like(halfway), math.log(2 * n)
        while step > 2 / math.sqrt(min(self._k, n / 4)):
            step /= 2
            expected = tf.reduce_sum(weights / (weights + tf.exp(shift)), 1, keepdims=True)
            shift += step * tf.sign(expected - self._k)
        return pass_through(fixed - halfway - shift, logits)

    def prepare(self, inputs: tf.Tensor, temperature: tf.Tensor | None = None) -> Bits:
        is_sound = inputs < math.inf  # +inf counts as NaN.
        faults = tf.reduce_sum(indicator(~is_sound, inputs), 1, keepdims=True)
        spoiled = tf.where(faults > 0, constant(math.nan, inputs), constant(0, inputs))
        inputs = tf.where(is_sound, inputs, constant(0, inputs))
        allowed = indicator(is_allowed(inputs), inputs)
        count = tf.reduce_sum(allowed, 1, keepdims=True)
        free = positive(count - self._k)
        logits = clip(inputs, -_LARGEST, _LARGEST)
        if temperature is not None:
            logits = clip(logits / temperature, -_LARGEST, _LARGEST)
        logits = logits * allowed + (1 - allowed) * IMPOSSIBLE
        odds = materialized(self._balanced(logits * free))
        (log_off, log_on), tree = counts.log_chances(odds), counts.Tree(odds, self._k)
        log_chance = free * tf.math.log(tree.chance + (1 - free[:, 0]))[:, None] + spoiled
        log_off = free * log_off + (1 - free) * allowed * IMPOSSIBLE
        log_on = free * log_on + (1 - free) * (1 - allowed) * IMPOSSIBLE
        count = tf.minimum(count, self._k)
        return Bits(logits, allowed, count, free, log_off, log_on, log_chance, tree)

    def _unless_forced(self, p: Bits, bits: tf.Tensor) -> tf.Tensor:
        return tf.where(p.free > 0, bits, tf.cast(p.allowed, bits.dtype))

    def sample(self, p: Bits, seed: tf.Tensor) -> tf.Tensor:
        return self._unless_forced(p, p.tree.draw(seed))

    def mode(self, p: Bits) -> tf.Tensor:
        """The k largest logits. Of equal ones, the first."""
        least = tf.math.top_k(p.logits, self._k).values[:, -1:]
        above, tied = (
            indicator(x, p.logits) for x in (p.logits > least, tf.equal(p.logits, least))
        )
        room = self._k - tf.reduce_sum(above, 1, keepdims=True)
        bits = above + tied * indicator(tf.cumsum(tied, 1) <= room, tied)
        return tf.cast(self._unless_forced(p, bits), tf.int32)

    def logp(self, p: Bits, x: tf.Tensor) -> tf.Tensor:
        on = tf.cast(x, p.logits.dtype)
        logp = row_sums(on * p.log_on + (1 - on) * p.log_off) - p.log_chance
        return rule_out(logp, differ(tf.reduce_sum(on, 1, keepdims=True), p.count))

    def _chances(self, p: Bits) -> tuple[tf.Tensor, tf.Tensor]:
        off, on = p.tree.conditional()
        return self._unless_forced(p._replace(allowed=1 - p.allowed), off), self._unless_forced(
            p, on
        )

    def probs(self, p: Bits) -> tf.Tensor:
        return self._chances(p)[1] + nan_of(tf.stop_gradient(p.log_chance))

    def entropy(self, p: Bits) -> tf.Tensor:
        off, on = self._chances(p)
        return p.log_chance - row_sums(off * p.log_off + on * p.log_on)

    def kl(self, p: Bits, q: Bits) -> tf.Tensor:
        off, on = self._chances(p)
        gaps = off * (p.log_off - q.log_off) + on * (p.log_on - q.log_on)
        return nonnegative(row_sums(gaps) + (q.log_chance - p.log_chance))

    def input_faults(self, p: Bits) -> Faults:
        return {f"fewer than k={self.k} items are allowed": p.count < self._k}

    def action_faults(self, x: tf.Tensor) -> Faults:
        too_many = tf.reduce_sum(x, 1, keepdims=True) > self._k
        return {**super().action_faults(x), f"an action has more than k={self.k} ones": too_many}
