"""SAC."""

from __future__ import annotations

import functools
import math
import numbers
from typing import Any

import tensorflow as tf
import tree
from ray.rllib.algorithms.sac import SACConfig, sac_tf_policy
from ray.rllib.algorithms.sac.sac_tf_model import SACTFModel

from ... import _spaces
from ..._families import Family
from ..._numerics.ops import IMPOSSIBLE, indicator
from ..fields import NETWORK, Row, is_number
from ..hooks import replaced, wrap
from ..networks import mask_outputs
from ..observations import MaskReader
from ..patches.dense_network import with_buildable_model
from ..patches.towers import Gradients
from ..types import ActionHead, Config, Leaf, ModelV2, Nest, Policy, SampleBatch, Space, Stock
from .value import FEED_FORWARD, REPLAY_ROWS, ValuePolicy

_RATES = "training(optimization_config={'actor_learning_rate': ..., ...})"
SOFT_ROWS = (
    Row("actor_lr", f"Set {_RATES}.", is_number, to="optimization.actor_learning_rate"),
    Row("critic_lr", f"Set {_RATES}.", is_number, to="optimization.critic_learning_rate"),
    Row("alpha_lr", f"Set {_RATES}.", is_number, to="optimization.entropy_learning_rate"),
    Row("lr actor_lr critic_lr alpha_lr", f"Set constant rates in {_RATES}."),
    Row(
        NETWORK,
        "Set it in policy_model_config and q_model_config alone.",
        to="policy_model_config.{key} q_model_config.{key}",
        since=2,
    ),
    Row(
        "model.fcnet_hiddens model.fcnet_activation model.post_fcnet_hiddens "
        "model.post_fcnet_activation",
        "Set it in policy_model_config and q_model_config.",
        lambda c: not (c.changed("policy_model_config") or c.changed("q_model_config")),
    ),
    FEED_FORWARD,
)
_ROWS: tuple[Row, ...] = (
    *SOFT_ROWS,
    Row("_use_beta_distribution", "Pass dist='beta'.", lambda c: not c.config["normalize_actions"]),
    *REPLAY_ROWS,
)
_GAP = 1 + math.log(2)  # for each dimension, between the greatest entropy on [-1, 1] and -1


def _reachable_entropy(family: Family) -> float:
    """As far below the greatest entropy as RLlib's target, -1 a dimension, is on [-1, 1].

    RLlib's is out of reach for a narrow Box or a large Simplex, so alpha would grow for ever.
    """
    dimensions = int((~family.leaf.fixed).sum()) - family.on_simplex
    most = family.max_entropy
    return -float(dimensions) if most == math.inf else most - _GAP * dimensions


@functools.cache
def _with_live_alpha(cls: type) -> type:
    """In eager mode SACTFModel computes exp(log_alpha) once, so training never changes it."""
    return type(cls.__name__, (cls,), {"alpha": property(lambda model: tf.exp(model.log_alpha))})


def _in_float32(q_values: Stock, obs: Nest, actions: tf.Tensor | None = None) -> Any:
    """The Q-network joins observations and actions, and fails if their float types differ."""

    def cast(x: tf.Tensor) -> tf.Tensor:
        return tf.cast(x, tf.float32) if tf.is_tensor(x) and x.dtype.is_floating else x

    return q_values(tree.map_structure(cast, obs), cast(actions))


class SAC(ValuePolicy):
    _ALGORITHM = "SAC"
    _MODEL_CONFIGS = ("policy_model_config", "q_model_config")
    _stock_stats = sac_tf_policy.stats
    _STOCK_CONFIGS = (SACConfig,)
    _MODEL = SACTFModel
    _ROWS = _ROWS
    _NEEDS_LOGP = True

    @classmethod
    def _bounded_box(cls, config: Config | None) -> str:
        if config and not (config["normalize_actions"] or cls._IS_OFFLINE):
            return super()._bounded_box(config)  # as RLlib's own SAC chooses
        return "beta" if config and config["_use_beta_distribution"] else "squashed_gaussian"

    @classmethod
    def _check_head(cls, config: Config, head: ActionHead) -> None:
        cls._check_space(head.space, head.parts[0].leaf)
        super()._check_head(config, head)
        (part,) = head.parts
        if part.leaf.is_discrete and not part.family.is_softmax:
            raise ValueError(
                "SAC's discrete loss ignores a temperature, and any class but a plain "
                f"categorical, so it cannot use {part.name} as chosen. Use "
                "exploration=Boltzmann(...)."
            )
        if not (part.leaf.is_discrete or part.family.differentiable):
            raise ValueError(
                f"{cls._ALGORITHM} learns through draws, and {part.name}'s have no gradient."
            )

    @classmethod
    def _check_space(cls, space: Space, first: Leaf) -> None:
        is_vector = not first.is_discrete and len(first.shape) == 1
        if first.path or not (is_vector or first.kind == "discrete"):
            raise ValueError(
                "SAC's Q-network takes only Discrete, a 1-D float Box or a 1-D Simplex, not "
                f"{_spaces.describe(space, ())}."
            )

    @classmethod
    def _remarks(cls, config: Config, head: ActionHead) -> list[str]:
        found, most = super()._remarks(config, head), head.parts[0].family.max_entropy
        if isinstance(target := config["target_entropy"], numbers.Real) and float(target) >= most:
            found.append(
                f"target_entropy={target} is out of reach, since the most is {most:.3g}, so alpha "
                "will grow without end. Set it lower, or to 'auto'."
            )
        return found

    @staticmethod
    def _inputs_for(policy: Policy, obs: Nest) -> tf.Tensor:
        return policy.model.get_action_model_outputs(ValuePolicy._inputs_for(policy, obs))[0]

    @classmethod
    def updates(cls) -> dict[str, Any]:
        return {
            **super().updates(),
            "apply_gradients_fn": lambda policy, _, pairs: policy._apply_to_each_network(pairs),
        }

    def _all_optimizers(self) -> list[Any]:
        return [self._actor_optimizer, *self._critic_optimizer, self._alpha_optimizer]

    def _apply_to_each_network(self, pairs: Gradients) -> Any:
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

    def _prepare_config(self, config: Config, obs_space: Space) -> None:
        model = config["model"]
        super()._prepare_config(config, obs_space)
        config["model"] = {**config["model"], "custom_model": model.get("custom_model")}
        is_flat = self._read_mask and not config["_disable_preprocessor_api"]
        for key in self._MODEL_CONFIGS:
            part = {"conv_filters": model.get("conv_filters"), **config[key]}
            config[key] = with_buildable_model(part, obs_space, is_flat=bool(is_flat))
        # tf2 builds an optimizer from it, and never uses that.
        if not isinstance(config["lr"], float):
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

    def _adapt_networks(self, head: ActionHead) -> None:
        super()._adapt_networks(head)
        if self.config["target_entropy"] in (None, "auto") and not self.model.discrete:
            self.model.target_entropy = _reachable_entropy(head.parts[0].family)

    def _apply_mask(self, head: ActionHead, read_mask: MaskReader) -> None:
        def floored(original: Stock, *args: object) -> Any:
            logits, state = original(*args)
            return tf.maximum(logits, IMPOSSIBLE), state  # alpha * float32.min would overflow

        def flat(original: Stock, input_dict: SampleBatch, state: Nest, seq_lens: Nest) -> Any:
            out, state = original(input_dict, state, seq_lens)
            # Given a Dict, the model would join its parts itself, and fail on all but vectors.
            is_flat = isinstance(out, dict) and tf.is_tensor(input_dict["obs_flat"])
            return input_dict["obs_flat"] if is_flat else out, state

        mask_outputs(self.model.action_model, head, read_mask)
        wrap(self.model.action_model, "forward", floored)
        for model in self._models:
            wrap(model, "forward", flat)

    def _masked_target(self, obs: Nest) -> tf.Tensor:
        """0.98 log n is out of reach under a mask, and alpha would grow without end."""
        logits = self._inputs_for(self, obs)
        allowed = tf.reduce_sum(indicator(logits > IMPOSSIBLE, logits), 1, keepdims=True)
        return 0.98 * tf.math.log(tf.maximum(allowed, 1))

    def _q_loss(self, model: ModelV2, batch: SampleBatch) -> tf.Tensor:
        target = model.target_entropy
        if self._read_mask and self.config["target_entropy"] in (None, "auto"):
            model.target_entropy = self._masked_target(batch[SampleBatch.OBS])
        try:
            with replaced(batch, actions=self._from_zero(batch[SampleBatch.ACTIONS])):
                return sac_tf_policy.sac_actor_critic_loss(self, model, None, batch)
        finally:
            self.target_entropy = model.target_entropy = target
