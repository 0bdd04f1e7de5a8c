"""PPO."""

from __future__ import annotations

import functools
from typing import Any

import tensorflow as tf
from ray.rllib.algorithms.ppo import PPOConfig

from ..checkpoints.state import own_graph
from ..config import fields
from ..config.fields import Row
from ..config.settings import ParsedConfig
from ..networks import value_scale
from ..patches.shuffling import Shuffled
from ..patches.towers import Gradients
from ..types import ActionHead, ModelV2, SampleBatch, Space, Stock
from .gradient import GradientPolicy

_ROWS = (
    Row("minibatch_size", "Give a number.", lambda c: c.value is None, fails=True),
    Row(
        "vf_clip_param",
        "Give a number; float('inf') clips nothing.",
        lambda c: c.value is None,
        fails=True,
    ),
    Row(
        "shuffle_batch_per_epoch",
        "The rows are always shuffled in tf2, and with simple_optimizer.",
        lambda c: c.config["framework"] == "tf2" or c.config["simple_optimizer"] is True,
    ),
    Row("lambda", "It needs use_gae=True.", lambda c: not c.config["use_gae"]),
    Row(
        "vf_loss_coeff vf_clip_param",
        "It needs use_critic=True.",
        lambda c: c.value and not c.config["use_critic"],
    ),
    fields.ENTROPY_SCHEDULE,
    fields.GLOBAL_NORM,
    fields.KL_LOSS,
    fields.VISION_NETWORK,
    fields.DENSE_NETWORK,
)


class PPO(Shuffled, GradientPolicy):
    """RLlib's TensorFlow PPO applies `grad_clip` only on GPU towers."""

    _ALGORITHM = "PPO"
    _STOCK_CONFIGS = (PPOConfig,)
    _ROWS = _ROWS
    _NEEDS_BEHAVIOUR_LOGP = _NORMALIZES_VALUES = True

    @classmethod
    def _check_config(cls, config: ParsedConfig) -> None:
        super()._check_config(config)
        model = config["model"]
        is_recurrent = config["framework"] == "tf2" and (
            model["use_lstm"] or model["use_attention"]
        )
        if is_recurrent and model["max_seq_len"] > config["minibatch_size"]:
            raise ValueError("minibatch_size must be at least the model's max_seq_len.")

    def _prepare_config(self, config: ParsedConfig, obs_space: Space) -> None:
        if not config["use_kl_loss"]:  # Ray 2.40 reads only the coefficient
            config["kl_coeff"] = 0.0
        super()._prepare_config(config, obs_space)

    def _adapt_networks(self, head: ActionHead) -> None:
        super()._adapt_networks(head)
        if self.settings.normalize_values:
            value_scale.install(self.model)

    @functools.cached_property
    def _absorb(self) -> Stock:
        with own_graph(self):
            return value_scale.absorber(self.model, self.get_session())

    def absorb_targets(self, batch: SampleBatch, updates: int) -> None:
        if self.settings.normalize_values:
            self._absorb(batch, updates)

    def learn_on_batch(self, postprocessed_batch: SampleBatch) -> Any:
        self.absorb_targets(postprocessed_batch, 1)
        return super().learn_on_batch(postprocessed_batch)

    def loss(self, model: ModelV2, dist_class: Stock, train_batch: SampleBatch) -> Any:
        if not self.settings.normalize_values:
            return super().loss(model, dist_class, train_batch)
        with value_scale.in_critics_units(model, train_batch):
            loss = super().loss(model, dist_class, train_batch)
        self._value_fn_out: tf.Tensor = value_scale.in_env_units(model, self._value_fn_out)
        return loss

    def gradients(self, optimizer: object, loss: tf.Tensor) -> Any:
        return self._clip(super().gradients(optimizer, loss))

    def _apply_gradients_helper(self, grads_and_vars: Gradients) -> None:
        super()._apply_gradients_helper(self._clip(grads_and_vars))

    def _clip(self, pairs: Any) -> Any:
        is_plural = self.config["_tf_policy_handles_more_than_one_loss"]
        return list(map(self._clipped, pairs)) if is_plural else self._clipped(pairs)
