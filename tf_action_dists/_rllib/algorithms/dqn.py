"""DQN."""

from __future__ import annotations

import numbers
from typing import Any

import gymnasium as gym
import tensorflow as tf
from ray.rllib.algorithms.dqn import DQNConfig, dqn_tf_policy
from ray.rllib.algorithms.dqn.distributional_q_tf_model import DistributionalQTFModel

from ... import _spaces
from ..._agent import MaskReader
from ..._distributions.binding import with_arguments
from ..._exploration.process import Process
from ..._heads import Branches, Elements, ListedDistribution, Listing
from ..._numerics.masks import as_allowed
from ..._spaces import masks
from ..config import fields
from ..config.fields import Row
from ..config.settings import ParsedConfig
from ..hooks import replaced, wrap
from ..patches import stock_exploration
from ..types import ActionHead, ModelV2, Nest, Options, Policy, SampleBatch, Space, Stock
from . import branch_loss, q_layouts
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
    Row("sigma0", "It needs noisy=True.", lambda c: not c.config["noisy"]),
    *REPLAY_ROWS,
    FEED_FORWARD,
    fields.NEW_LOSS_SETTINGS,
    fields.DENSE_NETWORK,
)


class DQN(ValuePolicy):
    _ALGORITHM = "DQN"
    _stock_stats = dqn_tf_policy.build_q_stats
    _STOCK_CONFIGS = (DQNConfig,)
    _MODEL = DistributionalQTFModel
    _ROWS = _ROWS
    _RUNS_PARAMETER_NOISE = True
    _EXPLORES_BY_DRAWING = False
    _layout: q_layouts.Layout | None = None  # for any space but Discrete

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
    def _check_head(cls, config: ParsedConfig, head: ActionHead) -> None:
        is_stock = cls._suits_rllib(config, head)
        is_masked = config.settings.action_mask
        if is_stock and is_masked and config["num_atoms"] > 1 and config["dueling"]:
            raise ValueError(
                "Distributional DQN drops masks in its dueling head. Set dueling=False."
            )
        for part in head.parts:
            family = part.family
            if not family.is_finite:
                has_bins = part.leaf.is_bounded and family.fills_box
                raise ValueError(
                    f"DQN learns a Q-value per action, so it cannot use {part.env}."
                    + " Give that dist='discretized'." * has_bins
                )
            fits = is_stock and family.has_logits and head.width == part.leaf.branches[0]
            if not (fits or family.takes_q_values):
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
        layout, rules = q_layouts.layout_for(Elements(head)), config.settings.exploration
        kind, where = stock_exploration.kind_of(config), _spaces.describe(head.space, ())
        if kind == "ParameterNoise":
            raise ValueError(
                f"RLlib's ParameterNoise needs Discrete, not {where}. Use noisy=True in its place."
            )
        if isinstance(layout, Listing):
            if any(path for path, _ in rules):
                raise ValueError(
                    f"DQN chooses all of {where} at once, so exploration must be a single process."
                )
            super()._check_exploration(config, layout.chooser)
        elif kind not in stock_exploration.EPSILON_GREEDY:
            super()._check_exploration(config, head)

    @staticmethod
    def _inputs_for(policy: Policy, obs: Nest) -> tf.Tensor:
        return DQN._q_values(policy, SampleBatch({SampleBatch.OBS: obs}, _is_training=False))[1]

    @staticmethod
    def _q_values(policy: Policy, batch: SampleBatch) -> tuple[tf.Tensor, tf.Tensor]:
        """And the distribution's inputs."""
        if layout := getattr(policy, "_layout", None):
            found = branch_loss.q_values(layout, policy.config, policy.model, batch)
            return found.inputs if policy._listing else found.values, found.inputs
        values = dqn_tf_policy.compute_q_values(policy, policy.model, batch)[0]
        return values, values

    @classmethod
    def updates(cls) -> dict[str, Any]:
        def distribution(
            policy: Policy, model: ModelV2, input_dict: SampleBatch, **kwargs: object
        ) -> Any:
            # The stock function ignores custom_action_dist.
            policy.q_values, inputs = cls._q_values(policy, input_dict)
            return inputs, policy._head_class, []

        def before_loss_init(policy: Policy, *args: object) -> None:
            dqn_tf_policy.setup_mid_mixins(policy, *args)
            policy._use_own_td_error()

        return {
            **super().updates(),
            "action_distribution_fn": distribution,
            "before_loss_init": before_loss_init,
            "extra_action_out_fn": lambda policy: {
                "q_values": policy.q_values,
                **policy._part_fetches(),
            },
        }

    def _prepare_config(self, config: ParsedConfig, obs_space: Space) -> None:
        super()._prepare_config(config, obs_space)
        if self._elements:
            self._layout = q_layouts.layout_for(self._elements)
        if self._listing:
            self._head_class = with_arguments(ListedDistribution, {"listing": self._listing})

    @property
    def _listing(self) -> Listing | None:
        return self._layout if isinstance(self._layout, Listing) else None

    @property
    def _chooser(self) -> ActionHead:
        return self._listing.chooser if self._listing else super()._chooser

    @property
    def _input_width(self) -> int:
        return self._listing.chooser.width if self._listing else super()._input_width

    def _make_models(self, obs_space: Space, space: Space, config: ParsedConfig) -> ModelV2:
        shown = gym.spaces.Discrete(sum(self._layout.sizes)) if self._layout else space
        return dqn_tf_policy.build_q_model(self, obs_space, shown, config)

    def _processes(self, head: ActionHead) -> list[Process | None]:
        given = super()._processes(head)
        return q_layouts.by_branch(given) if isinstance(self._layout, Branches) else given

    def _make_exploration(self, head: ActionHead) -> Any:
        kind, rules = stock_exploration.kind_of(self.config), self.settings.exploration
        if self._listing and (kind or rules):
            exploration = super()._make_exploration(self._listing.chooser)
            q_layouts.choose_from(self._listing, exploration)
        elif self._layout and kind in stock_exploration.EPSILON_GREEDY and not rules:
            exploration = super()._make_exploration(ActionHead(gym.spaces.Discrete(1)))
            q_layouts.explore_each_branch(head, exploration)
        else:
            exploration = super()._make_exploration(head)
        return exploration

    def _apply_mask(self, head: ActionHead, read_mask: MaskReader) -> None:
        for model in self._models:
            _carry_mask(model, read_mask)
            if not self._layout:
                _mask_q_values(model, head)

    @property
    def _td_errors(self) -> tf.Tensor:
        return self.q_loss.td_error

    def _q_loss(self, model: ModelV2, batch: SampleBatch) -> tf.Tensor:
        if layout := self._layout:
            self.q_loss = branch_loss.loss(layout, self.config, model, self.target_model, batch)
            return self.q_loss.loss
        with replaced(batch, actions=self._from_zero(batch[SampleBatch.ACTIONS])):
            return dqn_tf_policy.build_q_losses(self, model, None, batch)


def _carry_mask(model: ModelV2, read_mask: MaskReader) -> None:
    """The Q-head sees no observation, so the mask travels on the tensor that it does see."""

    def forward(original: Stock, input_dict: SampleBatch, *rest: object) -> Any:
        mask = read_mask(input_dict[SampleBatch.OBS])
        out, state = original(input_dict, *rest)
        out.tfad_mask = mask
        return out, state

    wrap(model, "forward", forward)


def _mask_q_values(model: ModelV2, head: ActionHead) -> None:
    def q_head(original: Stock, model_out: tf.Tensor) -> Any:
        scores, *rest = original(model_out)
        mask = as_allowed(masks.by_leaf(head.space, head.mask_sizes, model_out.tfad_mask)[()])
        # A final observation often allows nothing, and the dueling mean would then be 0 / 0.
        return [head.masked(scores, mask | ~tf.reduce_any(mask, 1, keepdims=True)), *rest]

    wrap(model, "get_q_value_distributions", q_head)
