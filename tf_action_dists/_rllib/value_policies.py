"""Mixins for the policies that learn Q-values: DQN, SAC and CQL.

RLlib builds these from functions. `updates` gives the ones to replace, for its `with_updates`.
"""

from __future__ import annotations

import functools
from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf
from ray.rllib.algorithms.cql import cql_tf_policy
from ray.rllib.algorithms.dqn import dqn_tf_policy
from ray.rllib.algorithms.sac import sac_tf_policy
from ray.rllib.models import ModelCatalog
from ray.rllib.policy.sample_batch import SampleBatch

from .._distributions.masks import mask_logits
from .._numerics.ops import IMPOSSIBLE
from . import observations
from .hooks import replaced, wrap
from .pairings import Pairing
from .policy import Configured
from .recorded_actions import as_emitted


def dist_inputs(policy: Any, obs: Any) -> tf.Tensor:
    """The distribution's inputs for preprocessed observations, for any feed-forward policy."""
    model, batch = policy.model, SampleBatch({SampleBatch.OBS: obs}, _is_training=False)
    if hasattr(model, "get_q_value_distributions"):
        return dqn_tf_policy.compute_q_values(policy, model, batch)[0]
    out = model(batch, [], None)[0]
    return (
        model.get_action_model_outputs(out)[0]
        if hasattr(model, "get_action_model_outputs")
        else out
    )


class ValuePolicy(Configured):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if hasattr(self, "compute_td_error"):  # it calls the stock loss directly
            wrap(self, "compute_td_error", self._td_error)

    def _td_error(self, original: Any, obs: Any, actions: Any, *rest: Any) -> Any:
        if isinstance(self.action_space, gym.spaces.Discrete):
            actions = np.asarray(actions) - self.action_space.start
        return original(obs, actions, *rest)

    @classmethod
    def updates(cls) -> dict[str, Any]:
        return {
            "loss_fn": lambda policy, model, dist_class, batch: policy._q_loss(model, batch),
            "stats_fn": lambda policy, batch: {
                **policy._stock_stats(batch),
                **policy._part_stats(lambda: dist_inputs(policy, batch[SampleBatch.OBS]), batch),
            },
            "extra_action_out_fn": lambda policy: policy._part_fetches(),
        }


class DQN(ValuePolicy):
    _ALGORITHM = "DQN"
    _stock_stats = dqn_tf_policy.build_q_stats

    @classmethod
    def updates(cls) -> dict[str, Any]:
        def distribution(policy: Any, model: Any, input_dict: Any, **kwargs: Any) -> Any:
            # The stock function ignores custom_action_dist.
            q_values, _, state = dqn_tf_policy.get_distribution_inputs_and_class(
                policy, model, input_dict
            )
            return q_values, policy._pairing.cls, state

        return {
            **super().updates(),
            "action_distribution_fn": distribution,
            "extra_action_out_fn": lambda policy: {
                "q_values": policy.q_values,
                **policy._part_fetches(),
            },
        }

    def _adapt_models(self, pairing: Pairing) -> None:
        for model in self._models if pairing.mask else ():
            _mask_q_values(model, pairing.mask)

    def _q_loss(self, model: Any, batch: Any) -> tf.Tensor:
        with replaced(
            batch, actions=self._from_zero(batch[SampleBatch.ACTIONS])
        ):  # it one-hots them
            return dqn_tf_policy.build_q_losses(self, model, None, batch)


def _mask_q_values(model: Any, read_mask: Any) -> None:
    """The Q-head runs after `forward` and sees no observation, so the mask is kept for it."""
    latest: list[tf.Tensor] = []

    def forward(original: Any, input_dict: Any, state: Any, seq_lens: Any) -> Any:
        mask = read_mask(input_dict[SampleBatch.OBS])
        # A final observation often allows nothing, and the dueling mean would then be 0 / 0.
        latest[:] = [mask | ~tf.reduce_any(mask, 1, keepdims=True)]
        return original(input_dict, state, seq_lens)

    def q_head(original: Any, model_out: tf.Tensor) -> Any:
        scores, *rest = original(model_out)
        return [mask_logits(scores, latest[0]), *rest]

    wrap(model, "forward", forward)
    wrap(model, "get_q_value_distributions", q_head)


@functools.cache
def _with_live_alpha(cls: Any) -> type:
    """In eager mode SACTFModel computes exp(log_alpha) once, so training never changes it."""
    return type(cls.__name__, (cls,), {"alpha": property(lambda model: tf.exp(model.log_alpha))})


class SAC(ValuePolicy):
    _ALGORITHM = "SAC"
    _stock_stats = sac_tf_policy.stats

    def _prepare_config(self, config: dict[str, Any], obs_space: Any) -> None:
        model = config["model"]
        super()._prepare_config(config, obs_space)
        config["model"] = {**config["model"], "custom_model": model.get("custom_model")}
        for key in (
            ("policy_model_config", "q_model_config")
            if self._pairing and self._pairing.mask
            else ()
        ):
            part = {"conv_filters": model.get("conv_filters"), **config[key]}
            config[key] = observations.with_buildable_model(part, obs_space)
        if config["lr"] is None:  # tf2 builds an optimizer from it, and never uses that
            config["lr"] = config["optimization"]["actor_learning_rate"]

    def _create_exploration(self) -> Any:
        if self.framework == "tf2":
            self.model.__class__ = _with_live_alpha(self.model.__class__)
        return super()._create_exploration()

    def _adapt_models(self, pairing: Pairing) -> None:
        read_mask = pairing.mask
        if read_mask is None:
            return

        def masked(original: Any, input_dict: Any, state: Any, seq_lens: Any) -> Any:
            self.model.latest_mask = mask = read_mask(input_dict[SampleBatch.OBS])
            logits, state = original(input_dict, state, seq_lens)
            return tf.where(mask, logits, IMPOSSIBLE), state  # alpha * float32.min would overflow

        def flat(original: Any, input_dict: Any, state: Any, seq_lens: Any) -> Any:
            out, state = original(input_dict, state, seq_lens)
            # Given a Dict, the model would join its parts itself, and fail on all but vectors.
            return input_dict["obs_flat"] if isinstance(out, dict) else out, state

        wrap(self.model.action_model, "forward", masked)
        for model in self._models:
            wrap(model, "forward", flat)

    def _q_loss(self, model: Any, batch: Any) -> tf.Tensor:
        target = model.target_entropy
        if self._pairing and self._pairing.mask and self.config["target_entropy"] in (None, "auto"):
            # 0.98 log n is out of reach under a mask, and alpha would grow without end.
            model.get_action_model_outputs(
                model(SampleBatch(obs=batch[SampleBatch.OBS]), [], None)[0]
            )
            allowed = tf.reduce_sum(tf.cast(model.latest_mask, tf.float32), 1, keepdims=True)
            model.target_entropy = 0.98 * tf.math.log(tf.maximum(allowed, 1))
        try:
            with replaced(batch, actions=self._from_zero(batch[SampleBatch.ACTIONS])):
                return sac_tf_policy.sac_actor_critic_loss(self, model, None, batch)
        finally:
            self.target_entropy = model.target_entropy = target


class CQL(SAC):
    actor_loss: tf.Tensor
    _ALGORITHM = "CQL"
    _stock_stats = cql_tf_policy.cql_stats

    @classmethod
    def updates(cls) -> dict[str, Any]:
        def before_init(policy: Any, obs_space: Any, space: Any, config: Any) -> None:
            # It draws its random actions within the bounds of this space, normalised or not.
            if policy._pairing:
                leaf = policy._pairing.leaves[0]
                space = gym.spaces.Box(leaf.low.astype(np.float32), leaf.high.astype(np.float32))
            cql_tf_policy.setup_early_mixins(policy, obs_space, space, config)

        return {**super().updates(), "before_init": before_init}

    def _q_loss(self, model: Any, batch: Any) -> tf.Tensor:
        # The stock loss counts its cloning phase in Python, so a graph never leaves that phase.
        self.cur_iter = self.config["bc_iters"]
        actions = as_emitted(
            self._pairing, self.config, self.action_space, batch[SampleBatch.ACTIONS]
        )
        # Observations from JSON files are float64, which tf2 would join to float32 actions.
        obs, new_obs = (
            tf.cast(batch[k], tf.float32) for k in (SampleBatch.OBS, SampleBatch.NEXT_OBS)
        )
        with replaced(batch, actions=actions, obs=obs, new_obs=new_obs):
            total = cql_tf_policy.cql_loss(self, model, None, batch)
        cls = ModelCatalog.get_action_dist(self.action_space, self.config["model"])[0]
        logp = cls(dist_inputs(self, obs), model).logp(actions)
        cloning = tf.stop_gradient(self.alpha_value) * tf.reduce_mean(
            self.log_pis_t
        ) - tf.reduce_mean(logp)
        updates = self._alpha_optimizer.iterations if self.framework == "tf2" else self.global_step
        improving = self.actor_loss
        self.actor_loss = tf.where(updates + 1 < self.config["bc_iters"], cloning, improving)
        return total - improving + self.actor_loss
