"""IMPALA."""

from __future__ import annotations

import threading
from typing import Any

import gymnasium as gym
import tensorflow as tf
from ray.rllib.algorithms.impala import IMPALAConfig

from ..._spaces import codec
from ..config import fields
from ..config.fields import Row
from ..config.settings import ParsedConfig
from ..hooks import replaced, wrap
from ..patches import unrolls
from ..types import ModelV2, SampleBatch, Space, Stock
from .gradient import GradientPolicy

_ROWS: tuple[Row, ...] = (
    Row("grad_clip", "", lambda c: c.value is None, to="grad_clip", convert=lambda _: 1e30),
    Row(
        "decay momentum epsilon",
        "It needs opt_type='rmsprop'.",
        lambda c: c.config["opt_type"] == "adam",
    ),
    Row(
        "_lr_vf",
        "It needs _separate_vf_optimizer=True.",
        lambda c: not c.config["_separate_vf_optimizer"],
    ),
    Row("minibatch_size", "Each update takes the whole batch; set train_batch_size."),
    Row(
        "rollout_fragment_length",
        "V-trace needs a number.",
        lambda c: c.value == "auto",
        fails=True,
    ),
    Row(
        "replay_buffer_num_slots",
        "It needs replay_proportion.",
        lambda c: not c.config["replay_proportion"],
    ),
    Row(
        "model.vf_share_layers",
        "RLlib's recurrent networks always share their layers.",
        lambda c: c.config["model"]["use_lstm"] or c.config["model"]["use_attention"],
    ),
    fields.ENTROPY_SCHEDULE,
    fields.VISION_NETWORK,
    fields.DENSE_NETWORK,
)
_vtrace = threading.local()  # the learner has a thread of its own


class IMPALA(GradientPolicy):
    """Makes V-trace score whole actions with the policy's own class.

    For a MultiDiscrete space it would cut the inputs up and use RLlib's Categorical instead. It
    does no such thing for a Tuple, so that is what the loss is shown.
    """

    _ALGORITHM = "IMPALA"
    _STOCK_CONFIGS = (IMPALAConfig,)
    _ROWS = _ROWS
    _NEEDS_BEHAVIOUR_LOGP = _FLATTENS_NESTS = _SUMS_LOSS = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # The model keeps its latest value, which sampling must not replace under the learner.
        if self.framework == "tf2":
            wrap(self, "_value", self._locked)

    def _locked(self, function: Stock, **kwargs: object) -> Any:
        with self._lock:
            return function(**kwargs)

    @property
    def _clips_each_tensor(self) -> bool:
        return self.config["_tf_policy_handles_more_than_one_loss"]

    def _tower_settings(self) -> dict[str, Any]:
        return {"grad_clip": 1e30}  # it takes no None

    def _prepare_config(self, config: ParsedConfig, obs_space: Space) -> None:
        # In `tf` RLlib would learn from the first minibatch alone, and drop the rest.
        config["minibatch_size"] = 2**30
        super()._prepare_config(config, obs_space)

    def _initialize_loss_from_dummy_batch(self, *args: object, **kwargs: object) -> None:
        # In `tf2` the dummy batch is cut to this size, and must hold whole fragments.
        with replaced(self.config, train_batch_size=4 * self.config["rollout_fragment_length"]):
            super()._initialize_loss_from_dummy_batch(*args, **kwargs)

    def learn_on_batch(self, postprocessed_batch: SampleBatch) -> Any:
        batch = postprocessed_batch
        return super().learn_on_batch(batch if self.get_session() else unrolls.closed(self, batch))

    def _get_loss_inputs_dict(self, train_batch: SampleBatch, shuffle: bool) -> Any:
        batch = unrolls.closed(self, train_batch) if self._is_built else train_batch
        return super()._get_loss_inputs_dict(batch, shuffle)

    def optimizer(self) -> Any:
        c = self.config
        if self.framework == "tf" and c["opt_type"] != "adam" and not c["_separate_vf_optimizer"]:
            # RLlib would take Keras's, which a graph policy cannot use.
            rmsprop = tf.compat.v1.train.RMSPropOptimizer
            return rmsprop(self.cur_lr, c["decay"], c["momentum"], c["epsilon"])
        return super().optimizer()

    @property
    def action_space(self) -> Any:
        space = self._action_space
        return gym.spaces.Tuple([space]) if getattr(_vtrace, "policy", None) is self else space

    @action_space.setter
    def action_space(self, space: Space) -> None:
        self._action_space = space

    def _advantage_size(self) -> tf.Tensor:
        return tf.sqrt(2 * self.vtrace_loss.mean_vf_loss)

    def loss(self, model: ModelV2, dist_class: Stock, train_batch: SampleBatch) -> Any:
        actions = train_batch[SampleBatch.ACTIONS]
        if self._head and tf.nest.is_nested(actions):  # V-trace takes only one tensor
            actions = codec.to_columns(self.action_space, codec.by_leaf(self.action_space, actions))
        _vtrace.policy = self
        try:
            with replaced(train_batch, actions=actions):
                return super().loss(model, dist_class, train_batch)
        finally:
            _vtrace.policy = None
