"""Mixins for the policies that learn through logp: PPO, IMPALA, APPO, MARWIL and BC."""

from __future__ import annotations

import threading
from typing import Any

import gymnasium as gym
import tensorflow as tf
from ray.rllib.policy.sample_batch import SampleBatch

from .. import _spaces
from .hooks import replaced, wrap
from .patches import stock_exploration
from .patches.towers import Towers
from .policy import Configured
from .recorded_actions import as_emitted
from .settings import Settings


class GradientPolicy(Configured):
    def extra_action_out_fn(self) -> dict[str, Any]:
        return {**super().extra_action_out_fn(), **self._part_fetches()}

    def stats_fn(self, train_batch: Any) -> dict[str, Any]:
        parts = self._part_stats(self.model.last_output, train_batch) if self._records_parts else {}
        return {**super().stats_fn(train_batch), **parts}


class PPO(GradientPolicy):
    """RLlib's TensorFlow PPO applies `grad_clip` only on GPU towers."""

    _ALGORITHM = "PPO"

    def _prepare_config(self, config: dict[str, Any], obs_space: Any) -> None:
        if not config["use_kl_loss"]:  # Ray 2.40 reads only the coefficient
            config["kl_coeff"] = 0.0
        super()._prepare_config(config, obs_space)

    def gradients(self, optimizer: Any, loss: Any) -> Any:
        return self._clip(super().gradients(optimizer, loss))

    def _apply_gradients_helper(self, grads_and_vars: Any) -> None:
        super()._apply_gradients_helper(self._clip(grads_and_vars))

    def _clip(self, pairs: Any) -> Any:
        is_plural = self.config["_tf_policy_handles_more_than_one_loss"]
        return list(map(self._clipped, pairs)) if is_plural else self._clipped(pairs)


_vtrace = threading.local()  # the learner has a thread of its own


class IMPALA(GradientPolicy):
    """Makes V-trace score whole actions with the policy's own class.

    For a MultiDiscrete space it would cut the inputs up and use RLlib's Categorical instead. It
    does no such thing for a Tuple, so that is what the loss is shown.
    """

    _ALGORITHM = "IMPALA"
    _SUMS_LOSS = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # The model keeps its latest value, which sampling must not replace under the learner.
        if self.framework == "tf2":
            wrap(self, "_value", self._locked)

    def _locked(self, function: Any, **kwargs: Any) -> Any:
        with self._lock:
            return function(**kwargs)

    @property
    def _clips_each_tensor(self) -> bool:
        return self.config["_tf_policy_handles_more_than_one_loss"]

    def _tower_settings(self) -> dict[str, Any]:
        return {"grad_clip": 1e30}  # it takes no None

    def _prepare_config(self, config: dict[str, Any], obs_space: Any) -> None:
        # In `tf` RLlib would learn from the first minibatch alone, and drop the rest.
        config["minibatch_size"] = 2**30
        super()._prepare_config(config, obs_space)

    def _initialize_loss_from_dummy_batch(self, *args: Any, **kwargs: Any) -> None:
        # In `tf2` the dummy batch is cut to this size, and must hold whole fragments.
        with replaced(self.config, train_batch_size=4 * self.config["rollout_fragment_length"]):
            super()._initialize_loss_from_dummy_batch(*args, **kwargs)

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
    def action_space(self, space: Any) -> None:
        self._action_space = space

    def loss(self, model: Any, dist_class: Any, train_batch: Any) -> Any:
        actions = train_batch[SampleBatch.ACTIONS]
        if self._pairing and tf.nest.is_nested(actions):  # V-trace takes only one tensor
            pairs = zip(
                self._pairing.leaves, _spaces.unpack(self.action_space, actions), strict=True
            )
            actions = tf.concat(
                [tf.reshape(tf.cast(x, tf.float32), [-1, leaf.size]) for leaf, x in pairs], 1
            )
        _vtrace.policy = self
        try:
            with replaced(train_batch, actions=actions):
                return super().loss(model, dist_class, train_batch)
        finally:
            _vtrace.policy = None


class APPO(IMPALA):
    _ALGORITHM = "APPO"
    _SUMS_LOSS = False

    def loss(self, model: Any, dist_class: Any, train_batch: Any) -> Any:
        """RLlib scores the behaviour from its stored inputs, which say nothing of exploration.

        So the stored logp travels as one more column of those inputs.
        """
        config, explorer = self.config, stock_exploration.kind_of(self.config)
        warms_up = config["exploration_config"].get("random_timesteps")
        departs = Settings.of(config).exploration or explorer == "SoftQ" or warms_up
        if not (self._pairing and departs):
            return super().loss(model, dist_class, train_batch)
        width = self._pairing.cls._bound_width

        def with_stored_logp(inputs: tf.Tensor, model: Any) -> Any:
            dist, is_behaviour = (
                dist_class(inputs[..., :width], model),
                tf.shape(inputs)[-1] > width,
            )
            wrap(dist, "logp", lambda logp, x: tf.where(is_behaviour, inputs[..., -1], logp(x)))
            return dist

        stored = train_batch[SampleBatch.ACTION_DIST_INPUTS], train_batch[SampleBatch.ACTION_LOGP]
        with replaced(
            train_batch, action_dist_inputs=tf.concat([stored[0], stored[1][:, None]], 1)
        ):
            return super().loss(model, with_stored_logp, train_batch)


_NORM_RATE = "moving_average_sqd_adv_norm_update_rate"


class MARWIL(GradientPolicy):
    _ALGORITHM = "MARWIL"

    def _tower_settings(self) -> dict[str, Any]:
        return {**super()._tower_settings(), _NORM_RATE: 0.0}

    def _prepare_towers(self, towers: Towers) -> Any:
        """Move the advantages' running norm once, by the whole minibatch."""
        if not self.config["beta"]:
            return None
        square = towers.mean([2 * copy._marwil_loss.v_loss for copy in towers.copies])
        norm = self._moving_average_sqd_adv_norm
        return norm.assign_add(self.config[_NORM_RATE] * (square - norm))

    def loss(self, model: Any, dist_class: Any, train_batch: Any) -> Any:
        actions = as_emitted(
            self._pairing, self.config, self.action_space, train_batch[SampleBatch.ACTIONS]
        )
        with replaced(train_batch, actions=actions):
            return super().loss(model, dist_class, train_batch)
