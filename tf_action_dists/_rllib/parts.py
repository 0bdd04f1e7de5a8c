"""`record_parts=True`: each leaf's logp in rollouts, and its entropy in the statistics."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from .. import _spaces
from .._heads import Distribution
from .hooks import PolicyMixin
from .types import SampleBatch, Stock

LOGP_PARTS = "action_logp_parts"


class PartRecorder(PolicyMixin):
    _logp_parts = None

    def _record_parts(
        self, original: Stock, *, action_distribution: Distribution, **kwargs: object
    ) -> Any:
        action, logp = original(action_distribution=action_distribution, **kwargs)
        stored = tf.nest.map_structure(tf.identity, action)  # scored as it will be later
        parts = _spaces.unpack(self.action_space, action_distribution.logp_parts(stored))
        self._logp_parts = tf.stack(parts, -1)
        return action, logp

    def _part_fetches(self) -> dict[str, tf.Tensor]:
        return {} if self._logp_parts is None else {LOGP_PARTS: self._logp_parts}

    def _part_stats(
        self, inputs: Callable[[], tf.Tensor], batch: SampleBatch
    ) -> dict[str, tf.Tensor]:
        if not (self._head and self._records_parts):
            return {}
        dist = self._head_class(inputs(), self.model)
        entropies = tf.stack(_spaces.unpack(self._head.space, dist.entropy_parts()), -1)
        if self.model.get_initial_state():  # leave the padding out
            lengths = batch[SampleBatch.SEQ_LENS]
            valid = tf.sequence_mask(lengths, tf.shape(entropies)[0] // tf.shape(lengths)[0])
            entropies = tf.boolean_mask(entropies, tf.reshape(valid, [-1]))
        means = tf.reduce_mean(entropies, 0)
        return {f"entropy_parts/{leaf.name}": means[i] for i, leaf in enumerate(self._leaves)}
