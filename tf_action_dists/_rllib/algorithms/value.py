"""What the policies that learn Q-values share: DQN, SAC and CQL.

RLlib builds these from functions. `updates` gives the ones to replace, for its `with_updates`.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from ray.rllib.utils.replay_buffers import MultiAgentPrioritizedReplayBuffer

from ... import _spaces
from ..._spaces import arrays, codec
from ..fields import Case, Row
from ..hooks import wrap
from ..policy import Configured
from ..types import Array, Nest, SampleBatch, Stock


def _is_prioritized(case: Case) -> bool:
    cls = case.config["replay_buffer_config"]["type"]
    return isinstance(cls, type) and issubclass(cls, MultiAgentPrioritizedReplayBuffer)


REPLAY_ROWS = (
    Row(
        "num_epochs",
        "Priorities take one error per step; set training_intensity.",
        lambda c: c.value > 1 and _is_prioritized(c),
        fails=True,
    ),
    Row(
        "minibatch_size",
        "Priorities would go to the wrong steps; set train_batch_size.",
        lambda c: c.value < c.config["train_batch_size"] and _is_prioritized(c),
    ),
    Row(
        "replay_buffer_config.type",
        "Use MultiAgentPrioritizedReplayBuffer, also for one agent.",
        lambda c: getattr(c.value, "__name__", "") == "PrioritizedReplayBuffer",
        fails=True,
    ),
)
FEED_FORWARD = Row(
    "*model.use_lstm *model.use_attention *model_config.use_lstm *model_config.use_attention",
    "RLlib's DQN, SAC and CQL have no recurrent form; stack observations in the env.",
    fails=True,
)


class ValuePolicy(Configured):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if hasattr(self, "compute_td_error"):  # it calls the stock loss directly
            wrap(self, "compute_td_error", self._td_error)

    @property
    def _clips_each_tensor(self) -> bool:
        return True

    def _from_zero(self, actions: Array) -> Array:
        """RLlib's losses one-hot a Discrete action as though it counted from zero."""
        if not getattr(self.action_space, "start", 0):
            return actions
        return arrays.cast(codec.to_indices(_spaces.leaf(self.action_space), actions), np.int64)

    def _td_error(self, original: Stock, obs: Nest, actions: Nest, *rest: object) -> Any:
        return original(obs, self._from_zero(codec.as_array(actions)), *rest)

    @classmethod
    def updates(cls) -> dict[str, Any]:
        return {
            "loss_fn": lambda policy, model, dist_class, batch: policy._q_loss(model, batch),
            "stats_fn": lambda policy, batch: {
                **policy._stock_stats(batch),
                **policy._part_stats(
                    lambda: cls._inputs_for(policy, batch[SampleBatch.OBS]), batch
                ),
            },
            "extra_action_out_fn": lambda policy: policy._part_fetches(),
        }
