"""Adam (Kingma and Ba 2015) for all of SAC's networks at once.

Its moments lie in two long vectors, since a compiled call pays for each variable that it changes.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

_FIRST, _SECOND, _EPSILON = 0.9, 0.999, 1e-8


class Adam:
    """Its variables are made at its first step: the count of steps, and the two moments."""

    def __init__(self) -> None:
        self._variables: list[tf.Variable] = []

    def variables(self) -> list[tf.Variable]:
        return self._variables

    def build(self, size: int) -> None:
        with tf.init_scope():
            zeros = [tf.zeros(shape) for shape in ([], [size], [size])]
            self._variables = [tf.Variable(x, trainable=False, name="adam") for x in zeros]

    def step(self, changes: Sequence[tuple[tf.Tensor, tf.Variable, float]]) -> tf.Operation:
        """Each change is a gradient, its variable and its learning rate."""
        sizes = [int(np.prod(variable.shape)) for _, variable, _ in changes]
        if not self._variables:
            self.build(sum(sizes))
        gradient = tf.concat([tf.reshape(tf.cast(x, tf.float32), [-1]) for x, _, _ in changes], 0)
        count, mean, square = self._variables
        with tf.control_dependencies([gradient]):  # Nothing moves while a gradient may read it.
            count = count.assign_add(1)
            mean = mean.assign(_FIRST * mean + (1 - _FIRST) * gradient)
            square = square.assign(_SECOND * square + (1 - _SECOND) * tf.square(gradient))
            correction = tf.sqrt(1 - _SECOND**count) / (1 - _FIRST**count)
            moves = tf.split(correction * mean / (tf.sqrt(square) + _EPSILON), sizes)
            return tf.group(
                [
                    x.assign_sub(
                        tf.cast(rate * tf.reshape(move, x.shape), x.dtype), read_value=False
                    )
                    for move, (_, x, rate) in zip(moves, changes, strict=True)
                ]
            )
