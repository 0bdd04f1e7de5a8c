"""Layouts whose Q-values become the head's own inputs."""

from __future__ import annotations

import tensorflow as tf

from .._heads import ActionHead
from .._numerics.masks import mask_logits
from .._spaces import codec
from .._types import Tree
from .choices import choices_of
from .elements import Elements, as_values


class OneBranch:
    """A Q-value for each action of a Discrete."""

    def __init__(self, head: ActionHead) -> None:
        self._head, self.sizes = head, (head.width,)

    def allowed(self, mask: Tree, *, strict: bool) -> tf.Tensor:
        """A final observation often allows nothing, and then everything is allowed."""
        ((_, own),) = self._head.structure.read_masks(mask, [None] if strict else None)
        found = tf.squeeze(own.allowed, -2)
        return found | ~tf.reduce_any(found, -1, keepdims=True)

    def masked(self, q_values: tf.Tensor, mask: Tree, *, strict: bool) -> tf.Tensor:
        return (
            q_values if mask is None else mask_logits(q_values, self.allowed(mask, strict=strict))
        )

    def shares(self, actions: Tree) -> tf.Tensor:
        return tf.one_hot(as_values(self._head.parts[0].leaf, actions)[:, 0], self.sizes[0])

    def greedy(self, inputs: tf.Tensor) -> tf.Tensor:
        return tf.one_hot(tf.argmax(inputs, 1, output_type=tf.int32), self.sizes[0])


class Branches:
    """A Q-value for each value of each element, as in Tavakoli, Pardo and Kormushev (2018)."""

    def __init__(self, elements: Elements) -> None:
        self._elements, self._head = elements, elements.head
        self._choices = [choices_of(part.family) for part in self._head.parts]
        self.sizes = tuple(n for choices in self._choices for n in choices.sizes)

    def masked(self, q_values: tf.Tensor, mask: Tree, *, strict: bool) -> tf.Tensor:
        pieces = tf.split(q_values, [sum(choices.sizes) for choices in self._choices], 1)
        inputs = [choices.inputs(x) for choices, x in zip(self._choices, pieces, strict=True)]
        return self._head.masked(tf.concat(inputs, 1), mask, strict=strict)

    def shares(self, actions: Tree) -> tf.Tensor:
        values, chosen = self._elements.split(actions), []
        active = self._elements.active(values)
        for choices, (i,) in zip(self._choices, self._elements.scopes, strict=True):
            x = choices.of(values[i])
            chosen.append(x if (own := active[i]) is None else tf.where(own[:, None], x, -1))
        hot = codec.one_hots(tf.concat(chosen, 1), self.sizes)
        return hot / tf.maximum(tf.reduce_sum(hot, 1, keepdims=True), 1)

    def greedy(self, inputs: tf.Tensor) -> tf.Tensor:
        return self.shares(self._head(inputs, validate=False).deterministic_sample())
