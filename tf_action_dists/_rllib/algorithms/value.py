"""What the policies that learn Q-values share: DQN, SAC and CQL.

RLlib builds these from functions. `updates` gives the ones to replace, for its `with_updates`.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf
from ray.rllib.utils.replay_buffers import MultiAgentPrioritizedReplayBuffer
from ray.rllib.utils.tf_utils import make_tf_callable

from ... import _spaces
from ..._heads import Elements
from ..._spaces import arrays, codec
from ..config.fields import Case, Row
from ..config.settings import ParsedConfig
from ..policy import Configured
from ..types import ActionHead, Array, ModelV2, Nest, SampleBatch, Space

_UNFLATTENED = "_disable_action_flattening"
_TD_COLUMNS = (
    *(SampleBatch.OBS, SampleBatch.ACTIONS, SampleBatch.REWARDS, SampleBatch.NEXT_OBS),
    *(SampleBatch.TERMINATEDS, "weights"),
)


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
    _elements: Elements | None = None  # if RLlib's networks and loss are shown another space

    @classmethod
    def _suits_rllib(cls, config: ParsedConfig, head: ActionHead) -> bool:
        """Whether they take the head as it is. The answer is part of the checkpoint format."""
        raise NotImplementedError

    def _needs_elements(self, config: ParsedConfig, head: ActionHead) -> bool:
        return not self._suits_rllib(config, head)

    def _prepare_config(self, config: ParsedConfig, obs_space: Space) -> None:
        if self._head and self._needs_elements(config, self._head):
            self._elements = Elements(self._head)
            # A lone leaf is never flattened, and RLlib has no flat placeholder for one of bits.
            config[_UNFLATTENED] |= not self._head.parts[0].leaf.path
        super()._prepare_config(config, obs_space)

    @property
    def _clips_each_tensor(self) -> bool:
        return True

    def _from_zero(self, actions: Array) -> Array:
        """RLlib's losses one-hot a Discrete action as though it counted from zero."""
        if not getattr(self.action_space, "start", 0):
            return actions
        return arrays.cast(codec.to_indices(_spaces.leaf(self.action_space), actions), np.int64)

    @property
    def _td_errors(self) -> tf.Tensor:
        """Of the latest loss."""
        return self.td_error

    def _use_own_td_error(self) -> None:
        """RLlib's `compute_td_error` calls the stock loss."""

        @make_tf_callable(self.get_session(), dynamic_shape=True)
        def errors(*columns: tf.Tensor) -> tf.Tensor:
            batch = dict(zip(_TD_COLUMNS, map(tf.convert_to_tensor, columns), strict=True))
            self._q_loss(self.model, batch)
            return self._td_errors

        def compute_td_error(obs: Nest, actions: Nest, *rest: Array) -> Array:
            if _spaces.children(space := self.action_space) is not None:
                actions = codec.to_columns(space, codec.by_leaf(space, actions), np.float64)
            return errors(obs, codec.as_array(actions), *rest)

        self.compute_td_error = compute_td_error

    def _training_loss(self, model: ModelV2, batch: SampleBatch) -> tf.Tensor:
        with self._learning():
            return self._q_loss(model, batch)

    def _q_stats(self, batch: SampleBatch) -> dict[str, tf.Tensor]:
        parts = self._part_stats(lambda: self._inputs_for(self, batch[SampleBatch.OBS]), batch)
        return self._stock_stats(batch) | parts

    @classmethod
    def updates(cls) -> dict[str, Any]:
        return {
            "make_model": lambda policy, *args: policy._make_models(*args),
            "loss_fn": lambda policy, model, dist_class, batch: policy._training_loss(model, batch),
            "stats_fn": lambda policy, batch: policy._q_stats(batch),
            "extra_action_out_fn": lambda policy: policy._part_fetches(),
        }
