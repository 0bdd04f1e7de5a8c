"""APPO."""

from __future__ import annotations

from typing import Any

import tensorflow as tf
from ray.rllib.algorithms.appo import APPOConfig

from ..._heads import as_inputs
from ..config import fields
from ..config.fields import Row
from ..hooks import replaced, wrap
from ..patches import stock_exploration
from ..types import ModelV2, SampleBatch, Stock
from .impala import IMPALA

_ROWS = (
    *IMPALA._ROWS,
    Row("use_gae lambda", "V-trace takes its place; see vtrace_clip_rho_threshold."),
    Row(
        "target_network_update_freq",
        "The target follows every num_epochs * minibatch_buffer_size steps; set tau to slow it.",
    ),
    Row(
        "*circular_buffer* simple_queue_size",
        "Set num_epochs, minibatch_buffer_size or replay_proportion.",
    ),
    fields.KL_LOSS,
)


class APPO(IMPALA):
    _ALGORITHM = "APPO"
    _STOCK_CONFIGS = (APPOConfig,)
    _ROWS = _ROWS
    _SUMS_LOSS = False

    def _advantage_size(self) -> tf.Tensor:
        return tf.sqrt(2 * self._mean_vf_loss)

    def loss(self, model: ModelV2, dist_class: Stock, train_batch: SampleBatch) -> Any:
        """RLlib scores the behaviour from its stored inputs, which say nothing of exploration.

        So the stored logp travels as one more column of those inputs.
        """
        config, explorer = self.config, stock_exploration.kind_of(self.config)
        warms_up = config["exploration_config"].get("random_timesteps")
        departs = self.settings.exploration or explorer == "SoftQ" or warms_up
        if not (self._head and departs):
            return super().loss(model, dist_class, train_batch)
        width = self._input_width

        def with_stored_logp(inputs: tf.Tensor, model: ModelV2) -> Any:
            dist, is_behaviour = (
                dist_class(as_inputs(inputs[..., :width], width), model),
                tf.shape(inputs)[-1] > width,
            )
            wrap(dist, "logp", lambda logp, x: tf.where(is_behaviour, inputs[..., -1], logp(x)))
            return dist

        stored = train_batch[SampleBatch.ACTION_DIST_INPUTS], train_batch[SampleBatch.ACTION_LOGP]
        with replaced(
            train_batch, action_dist_inputs=tf.concat([stored[0], stored[1][:, None]], 1)
        ):
            return super().loss(model, with_stored_logp, train_batch)
