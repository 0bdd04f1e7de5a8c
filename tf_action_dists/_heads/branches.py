"""A Q-value for each value of each element, as in Tavakoli, Pardo and Kormushev (2018)."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from .._types import Nest
from .elements import Elements


class Branches:
    """The Q-values become the head's own inputs. They lie in the order of the leaves."""

    def __init__(self, elements: Elements) -> None:
        self._elements, self._head = elements, elements.head
        self._families = [part.family for part in self._head.parts]
        self.sizes = tuple(n for family in self._families for n in family.choices)

    def masked(self, q_values: tf.Tensor, mask: Nest, *, strict: bool = True) -> tf.Tensor:
        pieces = tf.split(q_values, [sum(family.choices) for family in self._families], 1)
        pairs = zip(self._families, pieces, strict=True)
        inputs = tf.concat([family.from_logits(x) for family, x in pairs], 1)
        return self._head.masked(inputs, mask, strict=strict)

    def columns(self, actions: Nest) -> tuple[tf.Tensor, tf.Tensor]:
        """Where each branch's Q-value lies, and whether it counts. Both are `[rows, branches]`."""
        values, choices, counts = self._elements.split(actions), [], []
        holds = self._elements.counts(values)
        for family, (i,) in zip(self._families, self._elements.scopes, strict=True):
            choices.append(x := family.to_choices(values[i]))
            is_valid = (x >= 0) & (x < np.array(family.choices, np.int32))
            counts.append(is_valid if (own := holds[i]) is None else is_valid & own[:, None])
        sizes, is_counted = np.array(self.sizes, np.int32), tf.concat(counts, 1)
        index = tf.where(is_counted, tf.concat(choices, 1), 0)
        return index + (sizes.cumsum(dtype=np.int32) - sizes), is_counted

    def best(self, inputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """`columns` of the greedy action."""
        return self.columns(self._head(inputs, validate=False).deterministic_sample())
