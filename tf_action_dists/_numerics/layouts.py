"""Ways to lay out the logits of many branches so that each reduces in one op.

A layout turns `[rows, width]` into a *table*, and reduces each branch of it to a *summary*.
"""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from . import noise

# Reducing or broadcasting along a last axis shorter than this is slower than transposing.
_SHORT = 48


class Even:
    """Branches of one size n: a table `[rows * branches, n]`, transposed when n is short."""

    def __init__(self, n: int, branches: int) -> None:
        self.n, self.branches = n, branches
        self.axis = 0 if n < _SHORT else 1

    def table(self, x: tf.Tensor) -> tf.Tensor:
        return self._turn(x if self.branches == 1 else tf.reshape(x, [-1, self.n]))

    def untable(self, table: tf.Tensor) -> tf.Tensor:
        x = self._turn(table)
        return x if self.branches == 1 else tf.reshape(x, [-1, self.n * self.branches])

    def _turn(self, x: tf.Tensor) -> tf.Tensor:
        return tf.transpose(x, [1, 0]) if self.axis == 0 else x

    def max(self, table: tf.Tensor) -> tf.Tensor:
        return tf.reduce_max(table, self.axis, keepdims=True)

    def sum(self, table: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(table, self.axis, keepdims=True)

    def spread(self, summary: tf.Tensor) -> tf.Tensor:
        """A summary in a shape that broadcasts against the table."""
        return summary

    def to_rows(self, summary: tf.Tensor) -> tf.Tensor:
        return tf.reshape(summary, [-1, self.branches])

    def from_rows(self, x: tf.Tensor) -> tf.Tensor:
        return tf.reshape(x, [1, -1] if self.axis == 0 else [-1, 1])

    def one_hot(self, index: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        return tf.one_hot(tf.reshape(index, [-1]), self.n, axis=self.axis, dtype=dtype)

    def pick(self, table: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
        """The entries at `index`, as `[rows, branches]`."""
        index = tf.reshape(index, [-1])
        count = tf.size(index)
        cell = tf.range(count)
        place = index * count + cell if self.axis == 0 else cell * self.n + index
        return self.to_rows(tf.gather(tf.reshape(table, [-1]), place))

    def argmax(self, table: tf.Tensor) -> tf.Tensor:
        return self.to_rows(tf.argmax(table, self.axis, output_type=tf.int32))

    def draw(self, log_probs: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        index = tf.raw_ops.StatelessMultinomial(
            logits=self._turn(log_probs), num_samples=1, seed=seed, output_dtype=tf.int32
        )
        return self.to_rows(index)


class Ragged:
    """Branches of any sizes: a table `[width, rows]` reduced by segments, with no padding."""

    def __init__(self, sizes: tuple[int, ...]) -> None:
        self.branches = len(sizes)
        self.owner = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
        first = (np.cumsum(sizes) - sizes).astype(np.int32)
        self.first = first
        self.position = (np.arange(sum(sizes), dtype=np.int32) - first[self.owner])[:, None]

    def table(self, x: tf.Tensor) -> tf.Tensor:
        return tf.transpose(x, [1, 0])

    untable = to_rows = from_rows = table

    def max(self, table: tf.Tensor) -> tf.Tensor:
        return tf.math.unsorted_segment_max(table, self.owner, self.branches)

    def sum(self, table: tf.Tensor) -> tf.Tensor:
        return tf.math.unsorted_segment_sum(table, self.owner, self.branches)

    def spread(self, summary: tf.Tensor) -> tf.Tensor:
        return tf.gather(summary, self.owner)

    def one_hot(self, index: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        return tf.cast(tf.equal(self.spread(self.from_rows(index)), self.position), dtype)

    def pick(self, table: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
        rows = tf.shape(index)[0]
        place = (index + self.first) * rows + tf.expand_dims(tf.range(rows), 1)
        return tf.gather(tf.reshape(table, [-1]), place)

    def argmax(self, table: tf.Tensor) -> tf.Tensor:
        best = tf.equal(table, self.spread(self.max(table)))
        earliest = self.max(tf.where(best, -self.position.astype(np.float32), -1e9))
        return tf.cast(-self.to_rows(earliest), tf.int32)

    def draw(self, log_probs: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return self.argmax(log_probs + noise.gumbel(log_probs, seed))


def layout_for(sizes: tuple[int, ...]) -> Even | Ragged:
    return Even(sizes[0], len(sizes)) if len(set(sizes)) == 1 else Ragged(sizes)
