"""Independent whole numbers, given their sum: its weight, means, draws and the likeliest values.

The numbers are joined in pairs, then the pairs in pairs, and so on. A *level* of that tree is
`[sums, groups, rows]`: the log-weight with which each group has each sum. Group i of a level joins
group i of the level below with that half the level away, and an odd group moves up alone.

Unlike `counts.py`, this stays in logarithms. A mask may leave gaps between a number's values, and
the only feasible sums can then have weights that no float holds.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from . import noise
from .ops import IMPOSSIBLE, SLOW_IN_XLA, clamp, is_portable, untransformed, with_gradient
from .shapes import dims

_MOST_AT_ONCE = 2**15  # A level with more terms for each row is computed in a loop.
_TERMS_IN_A_CHUNK = 2**20
_MOST_PORTABLE = 2**23  # TFLite and ONNX have no loop, and so hold all terms at once.

Join = Callable[..., tf.Tensor]  # It takes tables `[sums, pairs]`, and gives one.
Chunked = Callable[..., list[tf.Tensor]]


def _length(x: tf.Tensor, axis: int = 0) -> int:
    return dims(x)[axis] or 0


def _lengthened(x: tf.Tensor, size: int, fill: float) -> tf.Tensor:
    padding = [[0, size - _length(x)]] + [[0, 0]] * (x.shape.rank - 1)
    return tf.pad(x, padding, constant_values=fill) if size > _length(x) else x


def _terms(size: int, fill: float, a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """Give a[k] + b[s - k] as `[k, s, pairs]`, for each sum s below `size`."""
    m = _length(a)
    padded = tf.pad(b, [[m - 1, size - m], [0, 0]], constant_values=fill)
    places = tf.range(size) + tf.range(m - 1, -1, -1)[:, None]

    def backward(g: tf.Tensor) -> list[tf.Tensor]:
        return [tf.reduce_sum(g, 1), tf.math.unsorted_segment_sum(g, places, size + m - 1)]

    return with_gradient(
        a[:, None] + tf.gather(padded, places, name=SLOW_IN_XLA), [a, padded], backward
    )


def _softmax(terms: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Along the first axis, give the log of the sum, and weights with their own sum."""
    top = tf.stop_gradient(tf.reduce_max(terms, 0))
    weights = tf.exp(terms - top)
    mass = tf.reduce_sum(weights, 0)
    return top + tf.math.log(mass), weights, mass


def _in_chunks(function: Chunked, tables: Sequence[tf.Tensor], results: int, most: int) -> list:
    """Apply a function of tables `[sums, pairs]` to at most so many pairs at a time."""
    pairs = tf.shape(tables[0])[1]
    width = tf.maximum(tf.minimum(pairs, most), 1)
    chunks = tf.maximum(-(-pairs // width), 1)

    def chunked(x: tf.Tensor) -> tf.Tensor:
        padded = tf.pad(x, [[0, 0], [0, chunks * width - pairs]])
        return tf.transpose(tf.reshape(padded, [_length(x), chunks, width]), [1, 0, 2])

    dtypes, one = [tables[0].dtype] * results, untransformed(lambda chunk: function(*chunk))
    given = list(map(chunked, tables))
    found = tf.map_fn(one, given, fn_output_signature=dtypes, parallel_iterations=2)
    return [tf.reshape(tf.transpose(x, [1, 0, 2]), [_length(x, 1), -1])[:, :pairs] for x in found]


def _looped(join: Join, size: int, tables: Sequence[tf.Tensor]) -> tf.Tensor:
    """`join`, in the memory of a few pairs. The gradient computes their terms anew."""
    most = max(_TERMS_IN_A_CHUNK // (size * _length(tables[0])), 1)

    def gradients(upstream: tf.Tensor, *chunk: tf.Tensor) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(chunk)
            joined = join(*chunk)
        return tape.gradient(joined, list(chunk), upstream)

    def backward(g: tf.Tensor) -> list[tf.Tensor]:
        return _in_chunks(gradients, [tf.ensure_shape(g, [size, None]), *tables], len(tables), most)

    (joined,) = _in_chunks(
        lambda *chunk: [join(*chunk)], list(map(tf.stop_gradient, tables)), 1, most
    )
    return with_gradient(tf.stop_gradient(joined), tables, backward)


def _halves(level: tf.Tensor) -> list[tf.Tensor]:
    half = _length(level, 1) // 2
    return [level[:, :half], level[:, half : 2 * half]]


def _pairs(level: tf.Tensor) -> list[tf.Tensor]:
    return [tf.reshape(x, [_length(x), -1]) for x in _halves(level)]


def _splits(level: tf.Tensor, sums: tf.Tensor, fill: float) -> tf.Tensor:
    """Give left[k] + right[sum - k] as `[k, pairs, rows]`, for the sums `[pairs, rows]`."""
    (left, right), size = _halves(level), _length(level)
    rest = sums - np.arange(size, dtype=np.int32)[:, None, None]
    rest = tf.where((rest >= 0) & (rest < size), rest, size)
    places = rest * tf.size(sums) + tf.reshape(tf.range(tf.size(sums)), tf.shape(sums))
    return left + tf.gather(tf.reshape(_lengthened(right, size + 1, fill), [-1]), places)


class Tree:
    """
    Args:
        logs: `[values, numbers, rows]`, the log-weight of each value from zero up.
        total: `[rows]` of int32, none of which is above `most`.
        has_slack: any sum up to the total will do.

    Attributes:
        log_mass: `[rows]`, the log of the summed weights of all feasible values.
    """

    def __init__(self, logs: tf.Tensor, total: tf.Tensor, most: int, *, has_slack: bool) -> None:
        self.logs, self.total, self._most, self._has_slack = logs, total, most, has_slack
        self._weights: dict[int, list[tf.Tensor]] = {}
        self._levels = self._fold(logs, self._summed, IMPOSSIBLE)
        self.log_mass, *self._top = _softmax(self._root(self._levels[-1], IMPOSSIBLE))

    def _fold(self, level: tf.Tensor, join: Callable[..., tf.Tensor], fill: float) -> list:
        """List the levels up to the last, which has two groups. The slack is one of those."""
        levels = [level]
        while (groups := _length(level, 1)) > 2 - self._has_slack:
            size = min(2 * _length(level) - 1, self._most + 1)
            joined = join(len(levels) - 1, size, level)
            joined = tf.reshape(joined, [size, groups // 2, tf.shape(level)[2]])
            odd = [_lengthened(level[:, -1:], size, fill)] * (groups % 2)
            levels.append(level := tf.concat([joined, *odd], 1) if odd else joined)
        if groups == 1:
            level = _lengthened(level, self._most + 1, fill)
            other = tf.zeros_like(level if self._has_slack else level[:1])
            levels[-1] = tf.concat([level, _lengthened(other, self._most + 1, fill)], 1)
        return levels

    def _root(self, level: tf.Tensor, fill: float) -> tf.Tensor:
        return _splits(level, self.total[None], fill)[:, 0]

    @staticmethod
    def _is_large(level: tf.Tensor) -> bool:
        terms = _length(level) ** 2 * _length(level, 1)
        if is_portable() and terms > _MOST_PORTABLE:
            raise ValueError(
                f"This allocation would hold {terms} terms at once, over the limit of "
                f"{_MOST_PORTABLE} for TFLite and ONNX. Export as savedmodel instead."
            )
        return terms > _MOST_AT_ONCE and not is_portable()

    def _summed(self, depth: int, size: int, level: tf.Tensor) -> tf.Tensor:
        def join(a: tf.Tensor, b: tf.Tensor) -> tuple[tf.Tensor, ...]:
            return _softmax(_terms(size, IMPOSSIBLE, a, b))

        if self._is_large(level):
            return _looped(lambda a, b: join(a, b)[0], size, _pairs(level))
        logs, *self._weights[depth] = join(*_pairs(level))
        return logs

    def mean(self, values: tf.Tensor) -> tf.Tensor:
        """Give the expected sum over the numbers of `values`, which is a table like `logs`."""

        def averaged(depth: int, size: int, level: tf.Tensor) -> tf.Tensor:
            def join(a: tf.Tensor, b: tf.Tensor, *logs: tf.Tensor) -> tf.Tensor:
                known = self._weights.get(depth)
                weights, mass = known or _softmax(_terms(size, IMPOSSIBLE, *logs))[1:]
                return tf.reduce_sum(weights * _terms(size, 0.0, a, b), 0) / mass

            if depth in self._weights:
                return join(*_pairs(level))
            return _looped(join, size, _pairs(level) + _pairs(self._levels[depth]))

        (weights, mass), top = self._top, self._fold(values, averaged, 0.0)[-1]
        return tf.reduce_sum(weights * self._root(top, 0.0), 0) / mass

    def marginals(self) -> tf.Tensor:
        """Give the probability of each value of each number. It is the gradient of `log_mass`."""
        with tf.GradientTape() as tape:
            tape.watch(logs := tf.identity(self.logs))
            log_mass = Tree(logs, self.total, self._most, has_slack=self._has_slack).log_mass
        return tape.gradient(log_mass, logs)

    def draw(self, seed: tf.Tensor) -> tf.Tensor:
        """Draw `[numbers, rows]`. Gumbel noise, unlike a running sum, never picks a zero weight."""
        return self._descend(self._levels, seed)

    def mode(self) -> tf.Tensor:
        def best(_: int, size: int, level: tf.Tensor) -> tf.Tensor:
            def join(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
                return tf.reduce_max(_terms(size, IMPOSSIBLE, a, b), 0)

            pairs = _pairs(level)
            return _looped(join, size, pairs) if self._is_large(level) else join(*pairs)

        return self._descend(self._fold(tf.stop_gradient(self.logs), best, IMPOSSIBLE), None)

    def _descend(self, levels: Sequence[tf.Tensor], seed: tf.Tensor | None) -> tf.Tensor:
        """Each group shares its sum out between its halves."""
        sums = self.total[None]
        for depth, level in enumerate(reversed(levels)):
            half, groups = _length(level, 1) // 2, _length(level, 1)
            logs = _splits(tf.stop_gradient(level), sums[:half], IMPOSSIBLE)
            if seed is not None:
                logs -= tf.math.log(-tf.math.log(noise.uniform(logs, noise.sibling(seed, depth))))
            left = tf.argmax(logs, 0, tf.int32)
            odd = [sums[half : half + 1]] * (groups % 2)
            sums = tf.concat([left, sums[:half] - left, *odd], 0)
        return clamp(sums[: _length(self.logs, 1)], 0, _length(self.logs) - 1)
