"""What the policies that learn through logp share: PPO, IMPALA, APPO, MARWIL and BC."""

from __future__ import annotations

from typing import Any

from ..policy import Configured
from ..types import ModelV2, SampleBatch, Stock


class GradientPolicy(Configured):
    def loss(self, model: ModelV2, dist_class: Stock, train_batch: SampleBatch) -> Any:
        with self._learning():
            return super().loss(model, dist_class, train_batch)

    def extra_action_out_fn(self) -> dict[str, Any]:
        return {**super().extra_action_out_fn(), **self._part_fetches()}

    def stats_fn(self, train_batch: SampleBatch) -> dict[str, Any]:
        parts = self._part_stats(self.model.last_output, train_batch) if self._parts else {}
        return {**super().stats_fn(train_batch), **parts}
