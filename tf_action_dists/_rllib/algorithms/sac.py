"""SAC."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Mapping

import gymnasium as gym
import numpy as np
import tensorflow as tf
import tree
from ray.rllib.algorithms.sac import SACConfig, sac_tf_policy
from ray.rllib.algorithms.sac.sac_tf_model import SACTFModel
from ray.rllib.models import ModelCatalog

from ... import _spaces
from ..._agent import OBS
from ..._families.categorical import Categorical
from ..._heads import Distribution, Part
from ..._numerics.ops import IMPOSSIBLE
from ..._q_learning import entropy_targets, sac
from ..._q_learning.adam import Adam
from ..._q_learning.choices import takes_q_values
from ..._q_learning.elements import Elements
from ..._q_learning.expectations import Actions, Drawn, PerLeaf, Tabulated, repeat
from ..._q_learning.transitions import Losses, Transitions
from ..candidates.networks import SoftModel
from ..config.fields import NETWORK, Row, is_number
from ..config.settings import ParsedConfig, demonstrations_in
from ..networks.adapting import chosen_model
from ..networks.feature_model import FeatureModel, joining
from ..patches.towers import Gradients
from ..types import ActionHead, ModelV2, Policy, SampleBatch, Space, Stock, Tree
from .value import FEED_FORWARD, REPLAY_ROWS, ValuePolicy

_MODELS = ("sac_model", "target_sac_model")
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


class SAC(ValuePolicy):
    _ALGORITHM = "SAC"
    _MODEL_CONFIGS = ("policy_model_config", "q_model_config")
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
        if head.checks or head.parts[0].is_split:  # Its entropy target must follow each row.
            return False
        if leaf.path or leaf.is_discrete:
            is_softmax = (
                isinstance(family, Categorical)
                and takes_q_values(family)
                and family.temperature == 1
            )
            return not leaf.path and leaf.kind == "discrete" and is_softmax
        width = leaf.size * (2 if leaf.kind == "box" else 1)
        is_custom = any(config[key].get("custom_model") for key in ("model", "policy_model_config"))
        return len(leaf.shape) == 1 and (is_custom or family.width == width)

    @classmethod
    def _takes_limits(cls, config: ParsedConfig, part: Part) -> bool:
        return not (cls._IS_OFFLINE or (part.family.shares_total and part.leaf.is_discrete))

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

    @classmethod
    def updates(cls) -> dict[str, Stock | None]:
        return {
            **super().updates(),
            "validate_spaces": lambda policy, *args: (
                policy._head or sac_tf_policy.validate_spaces(policy, *args)
            ),
            "before_init": lambda policy, *args: policy._make_optimizer(args[2]),
            "before_loss_init": None,
            "apply_gradients_fn": lambda policy, _, pairs: policy._apply(pairs),
        }

    def _prepare_config(self, config: ParsedConfig, obs_space: Space) -> None:
        model, legacy = config["model"], config.settings.legacy
        super()._prepare_config(config, obs_space)
        config["model"] = {**config["model"], "custom_model": model.get("custom_model")}
        is_flat = self._read_mask and not config["_disable_preprocessor_api"]
        is_table = isinstance(self.given.action_space, gym.spaces.Discrete)
        joins = self._elements or not (is_table or legacy.adds_critic_inputs)
        for key in self._MODEL_CONFIGS:
            part = {"conv_filters": model.get("conv_filters"), **config[key]}
            gets_pair = joins and key == "q_model_config"
            part = chosen_model(config, part, obs_space, is_flat=bool(is_flat and not gets_pair))
            if gets_pair:
                part = joining(part, obs_space, may_be_linear=legacy.adds_critic_inputs)
            config[key] = part
        # tf2 builds an optimizer from it, and never uses that.
        if not isinstance(config["lr"], float):
            config["lr"] = config["optimization"]["actor_learning_rate"]

    def _make_models(self, obs_space: Space, space: Space, config: ParsedConfig) -> ModelV2:
        if self._design:
            model, self.target_model = (SoftModel(self._design, config, name) for name in _MODELS)
            return model
        if self._elements is None:
            return sac_tf_policy.build_sac_model(self, obs_space, space, config)
        alpha = np.full(self._alpha_shape, config["initial_alpha"])
        model, self.target_model = (
            FeatureModel(obs_space, self._elements, config, name, alpha) for name in _MODELS
        )
        return model

    @property
    def _alpha_shape(self) -> list[int]:
        return [len(self._leaves)]

    @functools.cached_property
    def _acting_class(self) -> type:
        named = ModelCatalog.get_action_dist
        return self._head_class or named(self.action_space, self.config["model"])[0]

    @property
    def _masked_models(self) -> list[ModelV2]:
        return [self.model.action_model]

    def _seen(self, model: ModelV2, obs: Tree) -> Tree:
        """Given a masked Dict, RLlib's model would join its parts, and fail on all but vectors."""
        seen = model(SampleBatch({OBS: obs}), [], None)[0]
        is_flat = self._read_mask and model.discrete and tf.is_tensor(obs)
        return obs if is_flat and isinstance(seen, dict) else seen

    @staticmethod
    def _inputs_for(policy: Policy, obs: Tree) -> tf.Tensor:
        model, is_ours = policy.model, isinstance(policy, SAC)
        seen = policy._seen(model, obs) if is_ours else ValuePolicy._inputs_for(policy, obs)
        inputs = model.get_action_model_outputs(seen)[0]
        is_masked = is_ours and (policy._read_mask or policy._design) and model.discrete
        return tf.maximum(inputs, IMPOSSIBLE) if is_masked else inputs

    def _critics(self, model: ModelV2, obs: Tree, features: tf.Tensor) -> list[tf.Tensor]:
        seen = self._seen(model, obs)
        twins = [model.get_q_values, model.get_twin_q_values][: 1 + bool(model.twin_q_net)]
        if model.discrete:
            tables = [twin(seen)[0] for twin in twins]
            return [
                x if features is None else tf.reduce_sum(x[:, None] * features, 2) for x in tables
            ]
        cases, width = features.shape[1:]
        seen = tree.map_structure(
            lambda x: repeat(tf.cast(x, tf.float32) if x.dtype.is_floating else x, cases), seen
        )
        actions = tf.reshape(features, [-1, width])
        return [tf.reshape(twin(seen, actions)[0], [-1, cases]) for twin in twins]

    def _distribution(self, inputs: tf.Tensor) -> Distribution:
        return self._acting_class(inputs, self.model)

    def _distribution_at(self, obs: tf.Tensor) -> Distribution:
        return self._distribution(self._inputs_for(self, obs))

    @functools.cached_property
    def _actions(self) -> Actions:
        setting = self.config["target_entropy"]
        if self._elements:
            chosen = entropy_targets.chosen(setting, self._elements.head)
            return PerLeaf(self._elements, self._distribution, chosen)
        if self.model.discrete:
            target = None if setting in (None, "auto") else float(setting)
            return Tabulated(_spaces.leaf(self.action_space), target)
        return self._drawn()

    def _drawn(self) -> Drawn:
        """The whole action, with one alpha."""
        head, target = self._head, self.config["target_entropy"]
        if target in (None, "auto"):
            each = [entropy_targets.reachable(part.family) for part in head.parts] if head else []
            target = sum(each) if head else self.model.target_entropy
        features = Elements(head).features if head else lambda x: tf.cast(x, tf.float32)
        return Drawn(
            self._distribution, features, float(target), self.config["_deterministic_loss"]
        )

    @property
    def _networks(self) -> sac.Networks:
        return sac.Networks(
            functools.partial(self._inputs_for, self),
            functools.partial(self._critics, self.model),
            functools.partial(self._critics, self.target_model),
            self.model.log_alpha,
        )

    @property
    def _clones_by_default(self) -> bool:
        """Beside replayed demonstrations, cloning only holds the actor at its teacher's level."""
        source = demonstrations_in(self.config)
        return self.settings.demonstration_share == 0 or not source.has_transitions

    def _losses_of(self, batch: Transitions) -> Losses:
        return sac.loss(batch, self._networks, self._actions)

    def _trained_by(self, part: str) -> list[tf.Variable]:
        model = self.model
        found = {"actor": model.policy_variables(), "critic": model.q_variables()}
        return found.get(part, [model.log_alpha])

    def _make_optimizer(self, config: ParsedConfig) -> None:
        self._adam, is_eager = Adam(), config["framework"] == "tf2"
        counter = tf.compat.v1.train.get_or_create_global_step
        self.global_step = tf.Variable(0, False, dtype=tf.int64) if is_eager else counter()

    def _all_optimizers(self) -> list[object]:
        return [self._adam]

    def _apply(self, pairs: Gradients) -> tf.Operation:
        found, rates = {v.ref(): x for x, v in pairs if x is not None}, self.config["optimization"]
        changes = [
            (found[variable.ref()], variable, rates[f"{key}_learning_rate"])
            for part, key in {"actor": "actor", "critic": "critic", "alpha": "entropy"}.items()
            for variable in self._trained_by(part)
            if variable.ref() in found
        ]
        step = self._adam.step(changes)
        with tf.control_dependencies([] if tf.executing_eagerly() else [step]):
            return self.global_step.assign_add(1, read_value=False)
