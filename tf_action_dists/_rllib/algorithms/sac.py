"""SAC."""

from __future__ import annotations

import functools
import numbers
import warnings
from collections.abc import Mapping
from typing import Any

import tensorflow as tf
import tree
from numpy.typing import ArrayLike
from ray.rllib.algorithms.sac import SACConfig, sac_tf_policy
from ray.rllib.algorithms.sac.sac_tf_model import SACTFModel
from ray.rllib.models.tf.complex_input_net import ComplexInputNetwork

from ... import _spaces
from ..._agent import MaskReader
from ..._numerics.ops import IMPOSSIBLE, indicator
from ..config.fields import NETWORK, Row, is_number
from ..config.settings import ParsedConfig
from ..hooks import replaced, wrap
from ..networks.adapting import chosen_model, mask_outputs
from ..patches.towers import Gradients
from ..types import ActionHead, ModelV2, Nest, Policy, SampleBatch, Space, Stock
from . import entropy_targets
from .feature_model import FeatureModel
from .per_leaf_loss import PerLeafLoss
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
        is_module_config=True,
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
    def _bounded_box(cls, config: ParsedConfig | None) -> str:
        if config and not (config["normalize_actions"] or cls._IS_OFFLINE):
            return super()._bounded_box(config)  # as RLlib's own SAC chooses
        return "beta" if config and config["_use_beta_distribution"] else "squashed_gaussian"

    @classmethod
    def _suits_rllib(cls, config: ParsedConfig, head: ActionHead) -> bool:
        family, leaf = head.parts[0].family, head.parts[0].leaf
        if leaf.path or leaf.is_discrete:
            return not leaf.path and leaf.kind == "discrete" and family.is_softmax
        width = leaf.size * (2 if leaf.kind == "box" else 1)
        is_custom = any(config[key].get("custom_model") for key in ("model", "policy_model_config"))
        return len(leaf.shape) == 1 and (is_custom or family.width == width)

    def _needs_elements(self, config: ParsedConfig, head: ActionHead) -> bool:
        """Masked shares do too, for a target that follows the mask."""
        is_stock = config["model"].get("custom_model") or config["_deterministic_loss"]
        has_shares = self._read_mask and not (head.parts[0].leaf.is_discrete or is_stock)
        if has_shares and not config.settings.legacy.ignores_share_masks:
            return True
        return super()._needs_elements(config, head)

    @classmethod
    def _check_head(cls, config: ParsedConfig, head: ActionHead) -> None:
        super()._check_head(config, head)
        for part in head.parts:
            if not (part.leaf.is_discrete or part.family.differentiable):
                raise ValueError(
                    f"{cls._ALGORITHM} learns through draws, and {part.name}'s have no gradient."
                )
        where = _spaces.describe(head.space, ())
        if cls._suits_rllib(config, head):
            if isinstance(config["target_entropy"], Mapping):
                raise ValueError(f"For {where}, target_entropy must be 'auto' or a number.")
            return
        if config["model"].get("custom_model"):
            raise ValueError(
                f"For {where}, {cls._ALGORITHM} needs a model class of this package's. Give your "
                "networks as the custom_model of policy_model_config and q_model_config."
            )
        if config["_deterministic_loss"]:
            raise ValueError(f"_deterministic_loss gives no gradient for {where}. Leave it False.")
        cls._chosen_targets(config, head)

    @classmethod
    def _chosen_targets(cls, config: ParsedConfig, head: ActionHead) -> list[tuple[float, float]]:
        """Each entropy target that the user has set, with the most that could be reached."""
        setting = config["target_entropy"]
        if cls._suits_rllib(config, head):
            chosen = {0: float(setting)} if isinstance(setting, numbers.Real) else {}
        else:
            chosen = entropy_targets.chosen(setting, head)
        return [(target, head.parts[i].family.max_entropy) for i, target in chosen.items()]

    @classmethod
    def _remarks(cls, config: ParsedConfig, head: ActionHead) -> list[str]:
        return super()._remarks(config, head) + [
            f"target_entropy={target} is out of reach, since the most is {most:.3g}, so alpha "
            "will grow without end. Set it lower, or to 'auto'."
            for target, most in cls._chosen_targets(config, head)
            if target >= most
        ]

    @staticmethod
    def _inputs_for(policy: Policy, obs: Nest) -> tf.Tensor:
        return policy.model.get_action_model_outputs(ValuePolicy._inputs_for(policy, obs))[0]

    @classmethod
    def updates(cls) -> dict[str, Any]:
        return {
            **super().updates(),
            "validate_spaces": lambda policy, *args: (
                policy._head or sac_tf_policy.validate_spaces(policy, *args)
            ),
            "before_loss_init": lambda policy, *_: policy._use_own_td_error(),
            "apply_gradients_fn": lambda policy, _, pairs: policy._apply_to_each_network(pairs),
        }

    def _make_models(self, obs_space: Space, space: Space, config: ParsedConfig) -> ModelV2:
        if self._elements is None:
            return sac_tf_policy.build_sac_model(self, obs_space, space, config)
        alpha = self._initial_alpha(config["initial_alpha"])
        model, self.target_model = (
            FeatureModel(obs_space, self._elements, config, name, alpha)
            for name in ("sac_model", "target_sac_model")
        )
        return model

    def _initial_alpha(self, alpha: float) -> ArrayLike:
        return [alpha] * len(self._leaves)

    @functools.cached_property
    def _per_leaf_loss(self) -> PerLeafLoss:
        assert self._elements
        return PerLeafLoss(self._elements, self.config["target_entropy"])

    def _q_stats(self, batch: SampleBatch) -> dict[str, tf.Tensor]:
        own = vars(self).get("_per_leaf_loss")
        return super()._q_stats(batch) | (own.stats if own else {})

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

    def _prepare_config(self, config: ParsedConfig, obs_space: Space) -> None:
        model = config["model"]
        super()._prepare_config(config, obs_space)
        config["model"] = {**config["model"], "custom_model": model.get("custom_model")}
        is_flat = self._read_mask and not config["_disable_preprocessor_api"]
        for key in self._MODEL_CONFIGS:
            part = {"conv_filters": model.get("conv_filters"), **config[key]}
            gets_nest = self._elements and key == "q_model_config"
            config[key] = chosen_model(
                config, part, obs_space, is_flat=bool(is_flat and not gets_nest)
            )
        # tf2 builds an optimizer from it, and never uses that.
        if not isinstance(config["lr"], float):
            config["lr"] = config["optimization"]["actor_learning_rate"]

    def _create_exploration(self) -> Any:
        if getattr(self, "exploration", None) is not None:
            return self.exploration
        if self.framework == "tf2" and not self._elements:
            self.model.__class__ = _with_live_alpha(self.model.__class__)
        for model in () if self.model.discrete else self._models:
            wrap(model, "get_q_values", _in_float32)
            wrap(model, "get_twin_q_values", _in_float32)
        return super()._create_exploration()

    def _adapt_networks(self, head: ActionHead) -> None:
        super()._adapt_networks(head)
        if self._elements or self.model.discrete:
            return
        if self.config["target_entropy"] in (None, "auto"):
            self.model.target_entropy = entropy_targets.reachable(head.parts[0].family)
        critic = self.model.q_net
        is_additive = not critic.model_config.get("post_fcnet_hiddens")
        if self._is_primary and isinstance(critic, ComplexInputNetwork) and is_additive:
            warnings.warn(
                "For these observations RLlib's critic adds a function of the observation to one "
                "of the action, so the best action cannot depend on the observation. Set "
                "post_fcnet_hiddens=[256] and post_fcnet_activation='relu' in q_model_config.",
                stacklevel=1,
            )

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
        if not self.model.discrete:
            return
        wrap(self.model.action_model, "forward", floored)
        for model in self._models:
            wrap(model, "forward", flat)

    def _masked_target(self, obs: Nest) -> tf.Tensor:
        """0.98 log n is out of reach under a mask, and alpha would grow without end."""
        logits = self._inputs_for(self, obs)
        allowed = tf.reduce_sum(indicator(logits > IMPOSSIBLE, logits), 1, keepdims=True)
        return 0.98 * tf.math.log(tf.maximum(allowed, 1))

    def _q_loss(self, model: ModelV2, batch: SampleBatch) -> tf.Tensor:
        if self._elements:
            return self._per_leaf_loss(self, model, batch)
        target = model.target_entropy
        if self._read_mask and model.discrete and self.config["target_entropy"] in (None, "auto"):
            model.target_entropy = self._masked_target(batch[SampleBatch.OBS])
        try:
            with replaced(batch, actions=self._from_zero(batch[SampleBatch.ACTIONS])):
                return sac_tf_policy.sac_actor_critic_loss(self, model, None, batch)
        finally:
            self.target_entropy = model.target_entropy = target
