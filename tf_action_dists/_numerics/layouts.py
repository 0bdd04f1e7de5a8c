"""Ways to lay out the logits of many branches so that each reduces in one op.

A layout turns `[rows, width]` into a *table*, and reduces each branch of it to a *summary*.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from . import noise
from .ops import differ, positive, transpose

# Reducing or broadcasting along a last axis shorter than this is slower than transposing. With
# many branches the transposed table pays for longer, since it also draws faster.
_SHORT, _SHORT_IF_MANY = 16, 48
# Up to this many runs of equal branches, a few ops for each run beat the segment ops.
_MOST_RUNS = 5


class Even:
    """Branches of one size n: a table `[rows * branches, n]`, transposed when n is short."""

    def __init__(self, n: int, branches: int) -> None:
        self.n, self.branches = n, branches
        self.axis = 0 if n < (_SHORT if branches == 1 else _SHORT_IF_MANY) else 1

    def table(self, x: tf.Tensor) -> tf.Tensor:
        return self._turn(x if self.branches == 1 else tf.reshape(x, [-1, self.n]))

    def untable(self, table: tf.Tensor) -> tf.Tensor:
        x = self._turn(table)
        return x if self.branches == 1 else tf.reshape(x, [-1, self.n * self.branches])

    def _turn(self, x: tf.Tensor) -> tf.Tensor:
        return transpose(x) if self.axis == 0 else x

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

    def pool(self, summary: tf.Tensor) -> tf.Tensor:
        """Scores by row, whose columns add up to those of the branches."""
        return self.to_rows(summary)

    def unpool(self, g: tf.Tensor) -> tf.Tensor:
        """The gradient of `pool`, in a shape that broadcasts against a summary."""
        return self.from_rows(g)

    def one_hot(self, index: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        return tf.one_hot(tf.reshape(index, [-1]), self.n, axis=self.axis, dtype=dtype)

    def pick(self, table: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
        """The summary of the entries at `index`."""
        if self.axis == 0:  # Gathering single numbers is slower than this.
            return self.sum(self.one_hot(index, table.dtype) * table)
        index = tf.reshape(index, [-1, 1])
        first = tf.expand_dims(tf.range(0, tf.size(table), self.n), 1)
        return tf.gather(tf.reshape(table, [-1]), first + index)

    def argmax(self, table: tf.Tensor) -> tf.Tensor:
        return self.to_rows(tf.argmax(table, self.axis, output_type=tf.int32))

    def draw(self, logits: tf.Tensor, weights: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """An index per branch, given `weights = exp(logits)`."""
        if self.axis == 1:
            return self.to_rows(noise.categorical(logits, seed))
        # Count the running sums below a uniform target. The target is above zero and at most the
        # total, so a weight of zero is never hit. These adds beat tf.cumsum and a matrix product.
        sums = list(itertools.accumulate(tf.unstack(weights, self.n)))
        target = sums[-1] * noise.uniform(sums[-1], seed)
        return self.to_rows(tf.cast(self.sum(positive(target - tf.stack(sums))), tf.int32))


class Ragged:
    """Branches of any sizes: a table `[width, rows]` reduced by segments, with no padding."""

    def __init__(self, sizes: tuple[int, ...], pooled: bool) -> None:
        self.branches, self.pooled = len(sizes), pooled
        self.owner = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
        first = (np.cumsum(sizes) - sizes).astype(np.int32)
        self.first = first
        runs = [(n, len(list(run))) for n, run in itertools.groupby(sizes)]
        self.runs = runs if len(runs) <= _MOST_RUNS else []  # (size, branches) pairs
        self.position = (np.arange(sum(sizes), dtype=np.int32) - first[self.owner])[:, None]

    def table(self, x: tf.Tensor) -> tf.Tensor:
        return transpose(x)

    untable = to_rows = from_rows = table

    def split_runs(self, x: tf.Tensor, axis: int) -> list[tuple[tf.Tensor, int, int]]:
        """Each run's block of `x`, with the size and the number of its branches."""
        blocks = tf.split(x, [n * branches for n, branches in self.runs], axis)
        return [(block, *run) for block, run in zip(blocks, self.runs, strict=True)]

    def _by_run(self, reduce: Callable[..., tf.Tensor], table: tf.Tensor) -> tf.Tensor:
        summaries = [
            reduce(block, 0, keepdims=True)
            if branches == 1
            else reduce(tf.reshape(block, [branches, n, -1]), 1)
            for block, n, branches in self.split_runs(table, 0)
        ]
        return tf.concat(summaries, 0)

    def max(self, table: tf.Tensor) -> tf.Tensor:
        if self.runs:
            return self._by_run(tf.reduce_max, table)
        return tf.math.unsorted_segment_max(table, self.owner, self.branches)

    def sum(self, table: tf.Tensor) -> tf.Tensor:
        if self.runs:
            return self._by_run(tf.reduce_sum, table)
        return tf.math.unsorted_segment_sum(table, self.owner, self.branches)

    def spread(self, summary: tf.Tensor) -> tf.Tensor:
        return tf.gather(summary, self.owner)

    def pool(self, summary: tf.Tensor) -> tf.Tensor:
        if self.pooled:  # This spares a transpose each way.
            return tf.expand_dims(tf.reduce_sum(summary, 0), 1)
        return self.to_rows(summary)

    def unpool(self, g: tf.Tensor) -> tf.Tensor:
        return tf.reshape(g, [1, -1]) if self.pooled else self.from_rows(g)

    def one_hot(self, index: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        chosen = self.spread(tf.cast(self.from_rows(index), dtype))
        return tf.nn.relu(1 - tf.abs(chosen - self.position.astype(dtype.as_numpy_dtype)))

    def pick(self, table: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
        rows = tf.shape(index)[0]
        place = (self.from_rows(index) + self.first[:, None]) * rows + tf.range(rows)
        return tf.gather(tf.reshape(table, [-1]), place)

    def argmax(self, table: tf.Tensor) -> tf.Tensor:
        beaten = differ(self.spread(self.max(table)), table)
        earliest = self.max(-1e9 * beaten - self.position.astype(table.dtype.as_numpy_dtype))
        return tf.cast(-self.to_rows(earliest), tf.int32)

    def draw(self, logits: tf.Tensor, weights: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        # The winner of a race of exponential clocks, each running at its weight.
        return self.argmax(tf.math.log(noise.uniform(weights, seed)) / weights)


def layout_for(sizes: tuple[int, ...], pooled: bool) -> Even | Ragged:
    return Even(sizes[0], len(sizes)) if len(set(sizes)) == 1 else Ragged(sizes, pooled)
