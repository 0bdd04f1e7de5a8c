"""PPO."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

import numpy as np
import tensorflow as tf
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.evaluation.episode_v2 import EpisodeV2
from ray.rllib.evaluation.postprocessing import Postprocessing
from ray.rllib.utils.tf_utils import make_tf_callable

from ..._calls import Function
from ..checkpoints.state import own_graph
from ..config import fields
from ..config.fields import Row
from ..config.settings import ParsedConfig
from ..hooks import wrapped
from ..networks import central_critic, value_scale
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
    _NEEDS_BEHAVIOUR_LOGP = _NORMALIZES_VALUES = _HAS_CENTRAL_CRITIC = True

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
        if self.settings.central_critic and not hasattr(self.model, "central_critic"):
            central_critic.install(self.model, self.config["model"], self.settings.critic_width)
        if self.settings.normalize_values:
            value_scale.install(self.model)

    @functools.cached_property
    def _absorbers(self) -> list[Stock]:
        columns = {
            "value_moments": Postprocessing.VALUE_TARGETS,
            "view_moments": central_critic.COLUMN,
        }
        with own_graph(self):
            return [
                value_scale.absorber(getattr(self.model, name), column, self.get_session())
                for name, column in columns.items()
                if hasattr(self.model, name)
            ]

    def absorb_targets(self, batch: SampleBatch, updates: int) -> None:
        for absorb in self._absorbers:
            absorb(batch, updates)

    @functools.cached_property
    def _central_values(self) -> Stock:
        def values(views: tf.Tensor) -> tf.Tensor:
            with central_critic.seeing(self.model, views):
                return self.model.value_function()

        if session := self.get_session():
            with session.graph.as_default():
                return make_tf_callable(session, dynamic_shape=True)(values)
        return Function(values, self._compiler, traces=self.config["eager_tracing"])

    def postprocess_trajectory(
        self,
        sample_batch: SampleBatch,
        other_agent_batches: object = None,
        episode: EpisodeV2 | None = None,
    ) -> SampleBatch:
        batch = sample_batch
        with contextlib.ExitStack() as stack:
            if self.settings.central_critic and self._is_built:
                views = central_critic.take_views(batch, episode)
                values = self._central_values(views)
                batch[central_critic.COLUMN], batch[SampleBatch.VF_PREDS] = views[:-1], values[:-1]
                if self.config["use_gae"]:
                    stack.enter_context(wrapped(self, "_value", lambda *_, **__: values[-1]))
            elif self.settings.central_critic:
                shape = len(batch), self.settings.critic_width
                batch[central_critic.COLUMN] = np.zeros(shape, np.float32)
            return super().postprocess_trajectory(batch, other_agent_batches, episode)

    def learn_on_batch(self, postprocessed_batch: SampleBatch) -> Any:
        self.absorb_targets(postprocessed_batch, 1)
        return super().learn_on_batch(postprocessed_batch)

    def loss(self, model: ModelV2, dist_class: Stock, train_batch: SampleBatch) -> Any:
        if not self.settings.central_critic:
            return self._scaled_loss(model, dist_class, train_batch)
        with central_critic.seeing(model, train_batch[central_critic.COLUMN]):
            return self._scaled_loss(model, dist_class, train_batch)

    def _scaled_loss(self, model: ModelV2, dist_class: Stock, train_batch: SampleBatch) -> Any:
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
