"""`record_parts=True`: each leaf's logp in rollouts, and its entropy in the statistics."""

from __future__ import annotations

import tensorflow as tf
from ray.rllib.utils.exploration import Exploration

from .. import _spaces
from .._heads import Distribution
from .hooks import wrap
from .types import ActionHead, Stock, Tree

LOGP_PARTS = "action_logp_parts"


class PartRecorder:
    """Its `fetches` are those of the exploration's latest call."""

    def __init__(self, head: ActionHead) -> None:
        self._head, self.fetches = head, dict[str, tf.Tensor]()

    def follow(self, exploration: Exploration) -> None:
        def record(original: Stock, *, action_distribution: Distribution, **kwargs: object) -> Tree:
            action, logp = original(action_distribution=action_distribution, **kwargs)
            stored = tf.nest.map_structure(tf.identity, action)  # It is scored as it will be later.
            parts = _spaces.unpack(self._head.space, action_distribution.logp_parts(stored))
            self.fetches = {LOGP_PARTS: tf.stack(parts, -1)}
            return action, logp

        wrap(exploration, "get_exploration_action", record)

    def statistics(self, dist: Distribution, lengths: tf.Tensor | None) -> dict[str, tf.Tensor]:
        """`lengths` are those of a recurrent model's sequences, whose padding is left out."""
        entropies = tf.stack(_spaces.unpack(self._head.space, dist.entropy_parts()), -1)
        if lengths is not None:
            valid = tf.sequence_mask(lengths, tf.shape(entropies)[0] // tf.shape(lengths)[0])
            entropies = tf.boolean_mask(entropies, tf.reshape(valid, [-1]))
        means = tf.reduce_mean(entropies, 0)
        return {f"entropy_parts/{p.leaf.name}": means[i] for i, p in enumerate(self._head.parts)}
