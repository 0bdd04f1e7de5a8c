"""Mixins for the policies that learn Q-values: DQN, SAC and CQL.

RLlib builds these from functions. `updates` gives the ones to replace, for its `with_updates`.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf
import tree
from ray.rllib.algorithms.cql import cql_tf_policy
from ray.rllib.algorithms.dqn import dqn_tf_policy
from ray.rllib.algorithms.sac import sac_tf_policy
from ray.rllib.models import ModelCatalog
from ray.rllib.policy.sample_batch import SampleBatch

from .._distributions.masks import mask_logits
from .._numerics.ops import IMPOSSIBLE
from .hooks import replaced, wrap, wrapped
from .pairings import Pairing
from .patches import entropy_targets
from .patches.dense_network import with_buildable_model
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

    @property
    def _clips_each_tensor(self) -> bool:
        return True

    def _from_zero(self, actions: tf.Tensor) -> tf.Tensor:
        """RLlib's losses one-hot a Discrete action as though it counted from zero."""
        start = getattr(self.action_space, "start", 0)
        return tf.cast(actions, tf.int64) - start if start else actions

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

    def _apply_mask(self, cls: Any, read_mask: Any) -> None:
        for model in self._models:
            _mask_q_values(model, read_mask)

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


def _in_float32(q_values: Any, obs: Any, actions: Any = None) -> Any:
    """The Q-network joins observations and actions, and fails if their float types differ."""

    def cast(x: Any) -> Any:
        return tf.cast(x, tf.float32) if tf.is_tensor(x) and x.dtype.is_floating else x

    return q_values(tree.map_structure(cast, obs), cast(actions))


class SAC(ValuePolicy):
    _ALGORITHM = "SAC"
    _MODEL_CONFIGS = ("policy_model_config", "q_model_config")
    _stock_stats = sac_tf_policy.stats

    @classmethod
    def updates(cls) -> dict[str, Any]:
        return {
            **super().updates(),
            "apply_gradients_fn": lambda policy, _, pairs: policy._apply_to_each_network(pairs),
        }

    def _all_optimizers(self) -> list[Any]:
        return [self._actor_optimizer, *self._critic_optimizer, self._alpha_optimizer]

    def _apply_to_each_network(self, pairs: Any) -> Any:
        """RLlib's function applies the gradients that it last computed, whatever it is given."""
        if self.framework == "tf2":
            sac_tf_policy.apply_gradients(self, None, pairs)
            return self.global_step.assign_add(1)  # as a graph does
        actor, critic = len(self._actor_grads_and_vars), len(self._critic_grads_and_vars)
        self._actor_grads_and_vars: list[Any] = pairs[:actor]
        self._critic_grads_and_vars: list[Any] = pairs[actor : actor + critic]
        self._alpha_grads_and_vars = pairs[actor + critic :]
        # No network or counter may move before every gradient has been computed from it.
        with tf.control_dependencies([gradient for gradient, _ in pairs]):
            return sac_tf_policy.apply_gradients(self, None, pairs)

    def _prepare_config(self, config: dict[str, Any], obs_space: Any) -> None:
        model = config["model"]
        super()._prepare_config(config, obs_space)
        config["model"] = {**config["model"], "custom_model": model.get("custom_model")}
        is_flat = self._pairing and self._pairing.mask and not config["_disable_preprocessor_api"]
        for key in self._MODEL_CONFIGS:
            part = {"conv_filters": model.get("conv_filters"), **config[key]}
            config[key] = with_buildable_model(part, obs_space, is_flat=bool(is_flat))
        if not isinstance(
            config["lr"], float
        ):  # tf2 builds an optimizer from it, and never uses that
            config["lr"] = config["optimization"]["actor_learning_rate"]

    def _create_exploration(self) -> Any:
        if getattr(self, "exploration", None) is not None:
            return self.exploration
        if self.framework == "tf2":
            self.model.__class__ = _with_live_alpha(self.model.__class__)
        for model in () if self.model.discrete else self._models:
            wrap(model, "get_q_values", _in_float32)
            wrap(model, "get_twin_q_values", _in_float32)
        return super()._create_exploration()

    def _adapt_networks(self, pairing: Pairing) -> None:
        super()._adapt_networks(pairing)
        if self.config["target_entropy"] in (None, "auto") and not self.model.discrete:
            target = entropy_targets.reachable(pairing.picks[0].name, pairing.leaves[0])
            self.model.target_entropy = target

    def _apply_mask(self, cls: Any, read_mask: Any) -> None:
        def masked(original: Any, input_dict: Any, state: Any, seq_lens: Any) -> Any:
            self.model.latest_mask = mask = read_mask(input_dict[SampleBatch.OBS])
            logits, state = original(input_dict, state, seq_lens)
            return tf.where(mask, logits, IMPOSSIBLE), state  # alpha * float32.min would overflow

        def flat(original: Any, input_dict: Any, state: Any, seq_lens: Any) -> Any:
            out, state = original(input_dict, state, seq_lens)
            # Given a Dict, the model would join its parts itself, and fail on all but vectors.
            is_flat = isinstance(out, dict) and tf.is_tensor(input_dict["obs_flat"])
            return input_dict["obs_flat"] if is_flat else out, state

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

    def update_target(self, tau: float | None = None) -> None:
        super().update_target(tau)
        if self._is_built and tau is None:  # CQL's training step sets no global variables
            self._check_weights()

    @contextlib.contextmanager
    def _true_uniform_density(self, model: Any) -> Iterator[None]:
        """The loss takes its uniform actions to have the density of [-1, 1] in every dimension.

        It subtracts that log-density from their Q-values, so the difference is added to those.
        """
        space = self._random_action_generator.action_space
        drawn: list[tf.Tensor] = []
        span = space.high.astype(np.float64) - space.low
        gap = float(np.log(span[span > 0]).sum() - span.size * np.log(2))

        def draw(original: Any, **kwargs: Any) -> Any:
            drawn[:] = original(**kwargs)
            return drawn

        def q_values(original: Any, obs: Any, actions: Any = None) -> Any:
            values, state = original(obs, actions)
            return values + gap if drawn and actions is drawn[0] else values, state

        with (
            wrapped(self._random_action_generator, "get_exploration_action", draw),
            wrapped(model, "get_q_values", q_values),
            wrapped(model, "get_twin_q_values", q_values),
        ):
            yield

    def _q_loss(self, model: Any, batch: Any) -> tf.Tensor:
        # The stock loss counts its cloning phase in Python, so a graph never leaves that phase.
        self.cur_iter = self.config["bc_iters"]
        actions = as_emitted(
            self._pairing, self.config, self.action_space, batch[SampleBatch.ACTIONS]
        )
        obs = batch[SampleBatch.OBS]
        with replaced(batch, actions=actions), self._true_uniform_density(model):
            total = cql_tf_policy.cql_loss(self, model, None, batch)
        cls = ModelCatalog.get_action_dist(self.action_space, self.config["model"])[0]
        logp = cls(dist_inputs(self, obs), model).logp(actions)
        cloning = tf.stop_gradient(self.alpha_value) * tf.reduce_mean(
            self.log_pis_t
        ) - tf.reduce_mean(logp)
        improving = self.actor_loss
        self.actor_loss = tf.where(
            self.global_step + 1 < self.config["bc_iters"], cloning, improving
        )
        return total - improving + self.actor_loss
