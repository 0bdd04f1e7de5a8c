"""Actions as a Q-network sees them: step by step, with the rows in which each step counts."""

from __future__ import annotations

import functools

import tensorflow as tf

from .._heads import ActionHead
from .._heads.dependent import links
from .._heads.dependent.steps import Step, by_leaf, union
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
    """The steps of a head. Without dependencies, each leaf is one."""

    def __init__(self, head: ActionHead) -> None:
        self.head = head
        alone = (Step(place, part, (), (), 1) for place, part in enumerate(head.parts))
        self.steps = head.structure.steps if head.structure else tuple(alone)
        self.scopes = by_leaf(self.steps)
        self.laid_out = union(*self.scopes)
        self.width = sum(step.features for step in self.steps)  # of the features

    def sources(self, i: int) -> tuple[int, ...]:
        """The steps on which its distribution, its mask or its counting may depend."""
        carried = self.head.structure.masking.carried if self.head.structure else {}
        return union(self.steps[i].parents, self.steps[i].deciders, carried.get(i, ()))

    def split(self, actions: Nest) -> list[tf.Tensor]:
        """The values of each step."""
        found: dict[int, tf.Tensor] = {}
        each = codec.by_leaf(self.head.space, actions)
        for part, own, x in zip(self.head.parts, self.scopes, each, strict=True):
            x = as_values(part.leaf, x)
            pieces = tf.split(x, len(own), 1) if part.is_chained else [x]
            found.update(zip(own, pieces, strict=True))
        return [found[i] for i in range(len(self.steps))]

    def counts(self, values: list[Array]) -> list[tf.Tensor | None]:
        """For each step, the rows in which it counts; None if it always does."""
        holds = functools.cache(lambda conditions: links.holds(conditions, dict(enumerate(values))))
        return [holds(step.conditions) for step in self.steps]

    def features(self, actions: Nest) -> tf.Tensor:
        """Values and one-hots in the order of the leaves, with zeros for what does not count."""
        values, columns = self.split(actions), []
        counts = self.counts(values)
        for i in self.laid_out:
            x = codec.to_features(self.steps[i].leaf, values[i])
            columns.append(x if counts[i] is None else ops.select(counts[i], x, tf.zeros_like(x)))
        return tf.ensure_shape(tf.concat(columns, 1), [None, self.width])
