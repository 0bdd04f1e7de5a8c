"""Actions as a Q-network sees them: step by step, with the rows in which each step is active."""

from __future__ import annotations

import tensorflow as tf

from .._heads import ActionHead, links
from .._numerics import ops, shapes
from .._spaces import Leaf, codec
from .._types import Array, Nest


def as_values(leaf: Leaf, actions: Array) -> tf.Tensor:
    """`[rows, size]`: int32 indices from zero, or float32 values."""
    x = shapes.rows(shapes.as_tensor(actions), leaf.size)
    if leaf.is_discrete:
        return tf.cast(codec.to_indices(leaf, x), tf.int32)
    return tf.cast(x, tf.float32)


class Elements:
    """The steps of a head, with their values and features."""

    def __init__(self, head: ActionHead) -> None:
        self.head, structure = head, head.structure
        self.steps, self.scopes, self.laid_out = (
            structure.steps,
            structure.scopes,
            structure.laid_out,
        )
        self.width = sum(step.features for step in self.steps)

    def split(self, actions: Nest) -> list[tf.Tensor]:
        """The values of each step."""
        found: dict[int, tf.Tensor] = {}
        each = codec.by_leaf(self.head.space, actions)
        for part, own, x in zip(self.head.parts, self.scopes, each, strict=True):
            x = as_values(part.leaf, x)
            pieces = tf.split(x, len(own), 1) if part.has_steps else [x]
            found.update(zip(own, pieces, strict=True))
        return [found[i] for i in range(len(self.steps))]

    def active(self, values: list[Array]) -> list[tf.Tensor | None]:
        """For each step, give the rows in which it is active, or None if it always is."""
        holds = links.activity(dict(enumerate(values)))
        return [holds(step.conditions) for step in self.steps]

    def features(self, actions: Nest) -> tf.Tensor:
        """Values and one-hots in the order of the leaves, with zeros for what is inactive."""
        values, columns = self.split(actions), []
        active = self.active(values)
        for i in self.laid_out:
            x = codec.to_features(self.steps[i].leaf, values[i])
            columns.append(x if active[i] is None else ops.select(active[i], x, tf.zeros_like(x)))
        return tf.ensure_shape(tf.concat(columns, 1), [None, self.width])
