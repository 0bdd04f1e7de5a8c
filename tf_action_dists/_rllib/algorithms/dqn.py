"""DQN."""

from __future__ import annotations

import functools
import numbers
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf
from ray.rllib.algorithms.dqn import DQNConfig, dqn_tf_policy
from ray.rllib.algorithms.dqn.distributional_q_tf_model import DistributionalQTFModel
from ray.rllib.models.modelv2 import restore_original_dimensions
from ray.rllib.policy.tf_mixins import LearningRateSchedule
from ray.rllib.utils.exploration import Exploration

from ... import _spaces
from ..._agent import OBS
from ..._agent.columns import Columns
from ..._distributions.factory import class_for
from ..._exploration.epsilon_greedy import EachBranch, EpsilonGreedy
from ..._exploration.process import Process
from ..._heads import Distribution
from ..._numerics.masks import is_allowed
from ..._q_learning import dqn
from ..._q_learning.branches import Branches, OneBranch
from ..._q_learning.choices import takes_q_values
from ..._q_learning.elements import Elements
from ..._q_learning.enumerated import Enumerated, EnumeratedDistribution, layout_for
from ..._q_learning.transitions import Losses, Transitions
from ..candidates.networks import QNetwork
from ..config import fields
from ..config.fields import Row
from ..config.settings import ParsedConfig
from ..hooks import wrap
from ..patches import stock_exploration
from ..types import ActionHead, ModelV2, Options, Policy, SampleBatch, Space, Stock, Tree
from .value import FEED_FORWARD, REPLAY_ROWS, ValuePolicy


def _epsilon_greedy(epsilon: Any) -> dict[str, Any]:
    points = [(0, epsilon)] if isinstance(epsilon, numbers.Real) else epsilon
    points = [(int(t), float(value)) for t, value in [*points, (points[-1][0] + 1, points[-1][1])]]
    schedule = {"type": "PiecewiseSchedule", "endpoints": points, "outside_value": points[-1][1]}
    return {"type": "EpsilonGreedy", "epsilon_schedule": schedule}


_ROWS = (
    Row(
        "epsilon",
        "Use exploration=EpsilonGreedy(...), or exploration_config, alone.",
        to="exploration_config",
        convert=_epsilon_greedy,
    ),
    Row("v_min v_max", "It needs num_atoms above 1.", lambda c: c.config["num_atoms"] == 1),
    Row(
        "td_error_loss_fn",
        "With num_atoms above 1 the loss is a cross-entropy.",
        lambda c: c.config["num_atoms"] > 1,
    ),
    Row(
        "num_atoms",
        "It needs hiddens, or noisy=True.",
        lambda c: not (c.config["hiddens"] or c.config["noisy"]),
        fails=True,
    ),
    Row("sigma0", "It needs noisy=True.", lambda c: not c.config["noisy"]),
    *REPLAY_ROWS,
    FEED_FORWARD,
    fields.NEW_LOSS_SETTINGS,
    fields.DENSE_NETWORK,
)


class DQN(ValuePolicy):
    _ALGORITHM = "DQN"
    _STOCK_CONFIGS = (DQNConfig,)
    _MODEL = DistributionalQTFModel
    _ROWS = _ROWS
    _RUNS_PARAMETER_NOISE = True
    _EXPLORES_BY_DRAWING = False
    _layout: Enumerated | Branches | OneBranch

    @classmethod
    def _default_options(cls, config: ParsedConfig) -> Options:
        temperature = config["categorical_distribution_temperature"]
        return {**super()._default_options(config), "temperature": temperature}

    @classmethod
    def _check_config(cls, config: ParsedConfig) -> None:
        super()._check_config(config)
        if not config.settings.name_in(config):
            raise ValueError("DQN would ignore your custom_action_dist. Remove it, or pass dist=.")

    @classmethod
    def _suits_rllib(cls, config: ParsedConfig, head: ActionHead) -> bool:
        return isinstance(head.space, gym.spaces.Discrete)

    @classmethod
    def _check_rows(cls, config: ParsedConfig, head: ActionHead) -> None:
        super()._check_rows(config, head)
        if config["noisy"] or stock_exploration.kind_of(config) == "ParameterNoise":
            raise ValueError("picks cannot work with noisy=True or with ParameterNoise.")

    @classmethod
    def _check_head(cls, config: ParsedConfig, head: ActionHead) -> None:
        is_stock = cls._suits_rllib(config, head)
        for part in head.parts:
            family = part.family
            if not family.is_finite:
                has_bins = part.leaf.is_bounded and family.fills_box
                raise ValueError(
                    f"DQN learns a Q-value per action, so it cannot use {part.env}."
                    + " Give that dist='discretized'." * has_bins
                )
            fits = is_stock and family.has_logits and head.width == part.leaf.branches[0]
            if not (fits or takes_q_values(family)):
                chosen = f" with {part.options}" * bool(set(part.options) - {"temperature"})
                raise ValueError(
                    f"DQN gives a Q-value per action, which {part.name} does not take{chosen}."
                )
            if (
                config["categorical_distribution_temperature"] != 1
                and "temperature" not in part.options
            ):
                raise ValueError(f"{part.name} takes no categorical_distribution_temperature.")
        super()._check_head(config, head)

    @classmethod
    def _check_exploration(cls, config: ParsedConfig, head: ActionHead) -> None:
        """Also that the space has a layout, on which the exploration depends."""
        if cls._suits_rllib(config, head):
            return super()._check_exploration(config, head)
        layout, rules = layout_for(Elements(head)), config.settings.exploration
        kind, where = stock_exploration.kind_of(config), _spaces.describe(head.space, ())
        if kind == "ParameterNoise":
            raise ValueError(
                f"RLlib's ParameterNoise needs Discrete, not {where}. Use noisy=True in its place."
            )
        if isinstance(layout, Enumerated):
            if any(path for path, _ in rules):
                raise ValueError(
                    f"DQN chooses all of {where} at once, so exploration must be a single process."
                )
            super()._check_exploration(config, layout.chooser)
        elif kind not in stock_exploration.EPSILON_GREEDY:
            super()._check_exploration(config, head)

    @classmethod
    def updates(cls) -> dict[str, Stock | None]:
        def add_rate(policy: Policy, obs_space: Space, space: Space, config: ParsedConfig) -> None:
            LearningRateSchedule.__init__(policy, config["lr"], config["lr_schedule"])

        return {**super().updates(), "before_loss_init": add_rate}

    def _prepare_config(self, config: ParsedConfig, obs_space: Space) -> None:
        super()._prepare_config(config, obs_space)
        assert self._head
        self._layout = layout_for(self._elements) if self._elements else OneBranch(self._head)
        if self._enumerated:
            self._head_class = functools.partial(EnumeratedDistribution, layout=self._enumerated)
        self._acting_class, atoms = self._head_class, config["num_atoms"]
        ends = config["v_min"], config["v_max"]
        self._support = np.linspace(*ends, atoms, dtype=np.float32) if atoms > 1 else None

    @property
    def _enumerated(self) -> Enumerated | None:
        return self._layout if isinstance(self._layout, Enumerated) else None

    @property
    def _chooser(self) -> ActionHead:
        return self._enumerated.chooser if self._enumerated else super()._chooser

    @property
    def _input_width(self) -> int:
        return self._chooser.width if self._enumerated else super()._input_width

    def _make_models(self, obs_space: Space, space: Space, config: ParsedConfig) -> ModelV2:
        if self._design:
            model = config["model"]
            if config["hiddens"]:
                model = model | {"post_fcnet_hiddens": config["hiddens"]}
            online, self.target_model = (
                QNetwork(self._design, model, name, config["num_atoms"])
                for name in ("q_func", "target_q_func")
            )
            return online
        outputs = gym.spaces.Discrete(sum(self._layout.sizes)) if self._elements else space
        return dqn_tf_policy.build_q_model(self, obs_space, outputs, config)

    @property
    def _masked_models(self) -> list[ModelV2]:
        """The mask goes on the Q-values, and not on the model's features."""
        return []

    def _q_values(self, model: ModelV2, obs: Tree) -> dqn.QValues:
        layout, mask = self._layout, None
        if self._design:
            logits = model(SampleBatch({OBS: obs}), [], None)[0]
            logits = tf.reshape(logits, [-1, *layout.sizes, self.config["num_atoms"]])
            mask = is_allowed(self._design.candidates.masked(tf.zeros_like(logits[..., 0]), obs))
            return self._of_logits(logits, lambda: model.state_value, mask)
        if self._read_mask:
            mask = self._read_mask(restore_original_dimensions(obs, self.observation_space, "tf"))
        features, _ = model(SampleBatch({OBS: obs}), [], None)
        if (width := features.shape[1]) not in (None, expected := model.model_out.shape[1]):
            if width != sum(layout.sizes) or self._support is not None:
                raise ValueError(f"DQN's model must give {expected} outputs, not {width}.")
            if self._is_primary and not self._is_built:
                warnings.warn(
                    "The model gives its own Q-values, so hiddens, dueling and noisy have no "
                    "effect. Set hiddens=[] and dueling=False.",
                    stacklevel=1,
                )
            return dqn.QValues(features, None, layout.masked(features, mask, strict=False))
        scores, *rest = model.get_q_value_distributions(features)
        logits = scores[..., None] if self._support is None else rest[1]
        return self._of_logits(logits, lambda: model.get_state_value(features), mask)

    def _of_logits(
        self, logits: tf.Tensor, state_value: Callable[[], tf.Tensor], mask: Tree
    ) -> dqn.QValues:
        layout = self._layout
        if self.config["dueling"]:
            allowed = None
            if mask is not None and isinstance(layout, OneBranch):
                allowed = layout.allowed(mask, strict=False)
            logits = state_value()[:, None] + dqn.centred(logits, layout.sizes, allowed)
        terms = logits if self._support is None else self._support * tf.nn.softmax(logits)
        values = tf.reduce_sum(terms, 2)
        return dqn.QValues(values, logits, layout.masked(values, mask, strict=False))

    @staticmethod
    def _inputs_for(policy: Policy, obs: Tree) -> tf.Tensor:
        if not isinstance(policy, DQN):
            return dqn_tf_policy.compute_q_values(policy, policy.model, SampleBatch({OBS: obs}))[0]
        values, _, inputs = policy._q_values(policy.model, obs)
        is_branched = isinstance(policy._layout, Branches)
        policy.q_values = values if is_branched else inputs[:, : values.shape[1]]
        return inputs

    def _distribution_at(self, obs: tf.Tensor) -> Distribution:
        """The Q-values are its logits, which makes cloning a soft form of DQfD's margin loss."""
        assert self._acting_class
        return self._acting_class(self._q_values(self.model, obs).inputs, self.model)

    def _acting_fetches(self) -> Columns:
        return {"q_values": self.q_values, **super()._acting_fetches()}

    def _losses_of(self, batch: Transitions) -> Losses:
        return dqn.loss(
            batch,
            lambda obs: self._q_values(self.model, obs),
            lambda obs: self._q_values(self.target_model, obs),
            self._layout,
            double=self.config["double_q"],
            huber=self.config["td_error_loss_fn"] == "huber",
            support=self._support,
        )

    def _q_stats(self, batch: SampleBatch) -> Columns:
        return {"cur_lr": tf.cast(self.cur_lr, tf.float64), **super()._q_stats(batch)}

    def _processes(self, head: ActionHead) -> list[Process | None]:
        given = super()._processes(head)
        swaps: dict[object, Process] = {
            each: EachBranch(each.epsilon, random_steps=each.random_steps)
            for each in given
            if type(each) is EpsilonGreedy and isinstance(self._layout, Branches)
        }
        return [swaps.get(each, each) for each in given]

    def _make_exploration(self, head: ActionHead) -> Exploration:
        """With enumerated actions, any but a user's own exploration chooses their number."""
        kind, rules = stock_exploration.kind_of(self.config), self.settings.exploration
        layout = self._enumerated if kind or rules else None
        exploration = super()._make_exploration(head := layout.chooser if layout else head)
        if kind in stock_exploration.EPSILON_GREEDY and not rules:
            cls = EachBranch if isinstance(self._layout, Branches) else EpsilonGreedy
            stock_exploration.act_by(exploration, cls, len(head.parts))
        if layout:

            def choose(
                stock: Stock, *, action_distribution: EnumeratedDistribution, **kwargs: object
            ) -> Tree:
                inputs = action_distribution.inputs
                numbers = class_for(head)(inputs[:, : head.width], self.model)
                index, logp = stock(action_distribution=numbers, **kwargs)
                return layout.action(index, inputs), logp

            wrap(exploration, "get_exploration_action", choose)
        return exploration
