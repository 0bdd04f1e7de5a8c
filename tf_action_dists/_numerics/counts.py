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
from .ops import SLOW_IN_XLA, positive, transpose, with_gradient


def _sliding(a: tf.Tensor, b: tf.Tensor, size: int, step: int) -> tf.Tensor:
    """Σ a[i] b[j + step i] for each j below `size`: with a step of -1, their convolution."""
    m, n = a.shape.as_list()[0], b.shape.as_list()[0]
    places = np.arange(size)[:, None] + step * np.arange(m)
    padded = tf.concat([b, tf.zeros_like(b[:1])], 0)
    places = np.where((places < 0) | (places > n), n, places)
    sums = tf.reduce_sum(a * tf.gather(padded, places, name=SLOW_IN_XLA), 1)

    def backward(g: tf.Tensor) -> list[tf.Tensor]:
        g = tf.ensure_shape(g, sums.shape)
        return [_sliding(*((b, g) if step < 0 else (g, b)), m, 1), _sliding(a, g, n, -step)]

    return with_gradient(sums, [a, b], backward)


class Tree:
    """`off` and `on` are each bit's chances of 0 and of 1, `[rows, n]`."""

    def __init__(self, off: tf.Tensor, on: tf.Tensor, k: int) -> None:
        self._n, self._k = off.shape.as_list()[1], k
        padding = [[0, max(2, 2 ** (self._n - 1).bit_length()) - self._n], [0, 0]]
        level = tf.stack(
            [tf.pad(transpose(off), padding, constant_values=1), tf.pad(transpose(on), padding)]
        )
        self._bits, self._halves = level, [tf.split(level, 2, 1)]
        while level.shape[1] > 2:
            left, right = self._halves[-1]
            level = _sliding(left, right, min(2 * left.shape.as_list()[0] - 1, k + 1), -1)
            self._halves.append(tf.split(level, 2, 1))
        left, right = self._halves[-1]
        self.chance = tf.reduce_sum(left * self._completing(right), 0)[0]  # of exactly k, `[rows]`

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
        """Bits `[rows, n]` with k ones. Each group shares its count out between its halves."""
        counts = tf.fill([1, tf.shape(self.chance)[0]], self._k)
        u = noise.uniform(self._bits[0], seed)
        for left, right in reversed(self._halves):
            size, groups, _ = left.shape.as_list()
            rest = counts - np.arange(size, dtype=np.int32)[:, None, None]
            kept, cells = tf.clip_by_value(rest, 0, size - 1), tf.size(counts)
            places = kept * cells + tf.reshape(tf.range(cells), tf.shape(counts))
            weights = left * tf.gather(tf.reshape(right, [-1]), places)
            sums = tf.cumsum(weights * tf.cast(tf.equal(rest, kept), weights.dtype), 0)
            below = positive(sums[-1] * u[groups : 2 * groups] - sums)
            taken = tf.cast(tf.reduce_sum(below, 0), tf.int32)
            counts = tf.concat([taken, counts - taken], 0)
        return tf.ensure_shape(tf.transpose(counts[: self._n]), [None, self._n])
