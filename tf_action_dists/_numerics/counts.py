"""How many of n independent bits are 1, up to a count of k, in O(nk) and O(log n) ops.

The bits are joined in pairs, then the pairs in pairs, and so on. A *level* of that tree is
`[counts, groups, rows]`: the chance that each group has each count. Group i of one level joins
group i of the level below with that half the level away. Every term is a chance, and none is
subtracted, so nothing overflows or cancels.
"""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from . import noise
from .ops import (
    IMPOSSIBLE,
    SLOW_IN_XLA,
    indicator,
    materialized,
    occurrences,
    positive,
    transpose,
    with_gradient,
)
from .shapes import dims

_MOST_TERMS = 16  # Up to this many, XLA fuses a sum of slices into one loop.


def _sliding(a: tf.Tensor, b: tf.Tensor, size: int, step: int) -> tf.Tensor:
    """Compute Σ a[i] b[j + step i] for each j below `size`. A step of -1 makes it a convolution."""
    m, n = dims(a)[0] or 0, dims(b)[0] or 0
    before = (m - 1) * (step < 0)
    padded = tf.pad(b, [[before, max(size + m - 1 - before - n, 0)], [0, 0], [0, 0]])
    starts = before + step * np.arange(m)
    if m <= _MOST_TERMS:
        windows = (tf.slice(padded, [start, 0, 0], [size, -1, -1]) for start in starts.tolist())
        sums = materialized(tf.add_n(list(map(tf.multiply, tf.unstack(a), windows))))
    else:
        windows = tf.gather(padded, np.arange(size)[:, None] + starts, name=SLOW_IN_XLA)
        sums = tf.reduce_sum(a * windows, 1)

    def backward(g: tf.Tensor) -> list[tf.Tensor]:
        g = tf.ensure_shape(g, sums.shape)
        return [_sliding(*((b, g) if step < 0 else (g, b)), m, 1), _sliding(a, g, n, -step)]

    return with_gradient(sums, [a, b], backward)


def _lesser_odds(odds: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Give 1.0 where a bit is likelier on than off, and the odds of its less likely value."""
    is_likely = indicator(odds > 0, odds)
    # Unlike tf.abs, this product has the right derivatives at zero.
    return is_likely, tf.exp((1 - 2 * is_likely) * odds)


def log_chances(odds: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Give the log chances of 0 and of 1, from log odds."""
    is_likely, lesser = _lesser_odds(odds)
    log_mass = tf.math.log1p(lesser)
    return -is_likely * odds - log_mass, (1 - is_likely) * odds - log_mass


class Tree:
    """The chances of each count in each group, for bits whose log odds are `[rows, n]`."""

    def __init__(self, odds: tf.Tensor, k: int) -> None:
        self._n, self._k = odds.shape.as_list()[1], k
        padding = [[0, max(2, 2 ** (self._n - 1).bit_length()) - self._n], [0, 0]]
        odds = materialized(tf.pad(transpose(odds), padding, constant_values=IMPOSSIBLE))
        is_likely, lesser = _lesser_odds(odds)
        shares = (is_mode + (1 - is_mode) * lesser for is_mode in (1 - is_likely, is_likely))
        level = tf.stack([share / (1 + lesser) for share in shares])
        self._bits, self._halves = level, [tf.split(level, 2, 1)]
        while level.shape[1] > 2:
            left, right = self._halves[-1]
            level = _sliding(left, right, min(2 * left.shape.as_list()[0] - 1, k + 1), -1)
            self._halves.append(tf.split(level, 2, 1))
        left, right = self._halves[-1]
        # This is each row's chance of exactly k ones.
        self.chance = tf.reduce_sum(left * self._completing(right), 0)[0]

    def _completing(self, half: tf.Tensor) -> tf.Tensor:
        """For each count of one half of all the bits, the chance that the other makes it k."""
        size = half.shape.as_list()[0]
        return tf.pad(half, [[0, self._k + 1 - size], [0, 0], [0, 0]])[::-1][:size]

    def conditional(self) -> tuple[tf.Tensor, tf.Tensor]:
        """Each bit's chances of 0 and of 1, given that there are k ones."""
        # `rest` is, for each count of a group, the chance that all other bits make it k.
        left, right = self._halves[-1]
        rest = self._completing(tf.concat([right, left], 1))
        for left, right in reversed(self._halves[:-1]):
            size = left.shape.as_list()[0]
            rest = tf.concat([_sliding(other, rest, size, 1) for other in (right, left)], 1)
        off, on = tf.unstack((self._bits * rest)[:, : self._n] / self.chance)
        return transpose(off), transpose(on)

    def draw(self, seed: tf.Tensor) -> tf.Tensor:
        """Draw bits `[rows, n]` with k ones.

        Each group shares its count out between its halves. Only the k ones are followed down the
        tree, each with its group, that group's count, and its own rank among the group's ones.
        """
        rows = tf.shape(self.chance)[0]
        row, ones = tf.range(rows), np.arange(self._k, dtype=np.int32)[:, None]
        group = tf.zeros([self._k, rows], tf.int32)
        count, rank = group + self._k, group + ones
        uniforms = tf.unstack(noise.uniform(self.chance, seed, (len(self._halves), self._k)))
        for (left, right), u in zip(reversed(self._halves), uniforms, strict=True):
            size, groups, _ = left.shape.as_list()
            in_left = np.arange(size, dtype=np.int32)[:, None, None]
            in_right = tf.clip_by_value(count - in_left, 0, size - 1)
            weights = _entries(left, (in_left * groups + group) * rows + row)
            weights *= _entries(right, (in_right * groups + group) * rows + row)
            sums = tf.cumsum(weights * tf.cast(tf.equal(in_left + in_right, count), u.dtype), 0)
            u = _entries(u, (ones - rank) * rows + row)  # The ones of a group must draw alike.
            taken = tf.cast(tf.reduce_sum(positive(sums[-1] * u - sums), 0), tf.int32)
            is_left = rank < taken
            group = tf.where(is_left, group, group + groups)
            rank = tf.where(is_left, rank, rank - taken)
            count = tf.where(is_left, taken, count - taken)
        return occurrences(tf.transpose(group), self._n, tf.int32)


def _entries(x: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
    return tf.gather(tf.reshape(x, [-1]), places)
