"""DQN."""

from __future__ import annotations

import numbers
from typing import Any

import gymnasium as gym
import tensorflow as tf
from ray.rllib.algorithms.dqn import DQNConfig, dqn_tf_policy
from ray.rllib.algorithms.dqn.distributional_q_tf_model import DistributionalQTFModel

from ... import _spaces
from ..._numerics.masks import as_allowed
from ..._spaces import masks
from .. import fields
from ..fields import Row
from ..hooks import replaced, wrap
from ..observations import MaskReader
from ..settings import Settings
from ..types import ActionHead, Config, ModelV2, Nest, Options, Policy, SampleBatch, Stock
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

    @classmethod
    def _default_options(cls, config: Config) -> Options:
        temperature = config["categorical_distribution_temperature"]
        return {**super()._default_options(config), "temperature": temperature}

    @classmethod
    def _check_config(cls, config: Config) -> None:
        super()._check_config(config)
        settings = Settings.of(config)
        if not settings.name_in(config):
            raise ValueError("DQN would ignore your custom_action_dist. Remove it, or pass dist=.")
        if settings.action_mask and config["num_atoms"] > 1 and config["dueling"]:
            raise ValueError(
                "Distributional DQN drops masks in its dueling head. Set dueling=False."
            )

    @classmethod
    def _check_head(cls, config: Config, head: ActionHead) -> None:
        if not isinstance(head.space, gym.spaces.Discrete):
            where = _spaces.describe(head.space, ())
            raise ValueError(f"DQN learns a Q-value per action, so it needs Discrete, not {where}.")
        (part,) = head.parts
        if not (part.family.has_logits and head.width == head.space.n):
            raise ValueError(f"DQN gives a Q-value per action, which {part.name} does not take.")
        if (
            config["categorical_distribution_temperature"] != 1
            and "temperature" not in part.options
        ):
            raise ValueError(f"{part.name} takes no categorical_distribution_temperature.")
        super()._check_head(config, head)

    @staticmethod
    def _inputs_for(policy: Policy, obs: Nest) -> tf.Tensor:
        batch = SampleBatch({SampleBatch.OBS: obs}, _is_training=False)
        return dqn_tf_policy.compute_q_values(policy, policy.model, batch)[0]

    @classmethod
    def updates(cls) -> dict[str, Any]:
        def distribution(
            policy: Policy, model: ModelV2, input_dict: SampleBatch, **kwargs: object
        ) -> Any:
            # The stock function ignores custom_action_dist.
            q_values, _, state = dqn_tf_policy.get_distribution_inputs_and_class(
                policy, model, input_dict
            )
            return q_values, policy._head_class, state

        return {
            **super().updates(),
            "action_distribution_fn": distribution,
            "extra_action_out_fn": lambda policy: {
                "q_values": policy.q_values,
                **policy._part_fetches(),
            },
        }

    def _apply_mask(self, head: ActionHead, read_mask: MaskReader) -> None:
        for model in self._models:
            _mask_q_values(model, head, read_mask)

    def _q_loss(self, model: ModelV2, batch: SampleBatch) -> tf.Tensor:
        with replaced(batch, actions=self._from_zero(batch[SampleBatch.ACTIONS])):
            return dqn_tf_policy.build_q_losses(self, model, None, batch)


def _mask_q_values(model: ModelV2, head: ActionHead, read_mask: MaskReader) -> None:
    """The Q-head sees no observation, so the mask travels on the tensor that it does see."""

    def forward(original: Stock, input_dict: SampleBatch, *rest: object) -> Any:
        mask = read_mask(input_dict[SampleBatch.OBS])
        mask = as_allowed(masks.by_leaf(head.space, head.mask_sizes, mask)[()])
        out, state = original(input_dict, *rest)
        # A final observation often allows nothing, and the dueling mean would then be 0 / 0.
        out.tfad_mask = mask | ~tf.reduce_any(mask, 1, keepdims=True)
        return out, state

    def q_head(original: Stock, model_out: tf.Tensor) -> Any:
        scores, *rest = original(model_out)
        return [head.masked(scores, model_out.tfad_mask), *rest]

    wrap(model, "forward", forward)
    wrap(model, "get_q_value_distributions", q_head)
