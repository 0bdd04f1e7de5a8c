"""What the policies that learn through logp share: PPO, IMPALA, APPO, MARWIL and BC."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from ..types import ModelV2, SampleBatch, Stock
from .guided import Guided


class GradientPolicy(Guided):
    def loss(self, model: ModelV2, dist_class: Stock, train_batch: SampleBatch) -> Any:
        with self._learning():
            if not self.clones:
                return super().loss(model, dist_class, train_batch)
            cloning = self._cloning_term(train_batch)
            loss = super().loss(model, dist_class, train_batch)
        cloning *= tf.stop_gradient(tf.maximum(self._advantage_size(), 1.0))
        # With a separate optimizer for the critic, the actor's loss comes first.
        return [loss[0] + cloning, *loss[1:]] if isinstance(loss, (list, tuple)) else loss + cloning

    def _advantage_size(self) -> tf.Tensor | float:
        """Give that of the latest loss. PPO standardises its advantages."""
        return 1.0

    def extra_action_out_fn(self) -> dict[str, Any]:
        return {**super().extra_action_out_fn(), **self._part_fetches()}

    def stats_fn(self, train_batch: SampleBatch) -> dict[str, Any]:
        parts = self._part_stats(self.model.last_output, train_batch) if self._parts else {}
        return {**super().stats_fn(train_batch), **parts, **self._cloning_stats()}
