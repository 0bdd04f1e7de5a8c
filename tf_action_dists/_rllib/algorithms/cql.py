"""CQL."""

from __future__ import annotations

import contextlib
import functools
import numbers
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf
from ray.rllib.algorithms.cql import CQLConfig, cql, cql_tf_policy
from ray.rllib.models import ModelCatalog

from ..._heads import Elements
from ..config import fields
from ..config.fields import Row, is_schedule
from ..config.settings import ParsedConfig
from ..hooks import replaced, wrapped
from ..recorded_actions import as_emitted
from ..types import ActionHead, ModelV2, Nest, Policy, SampleBatch, Space, Stock
from . import entropy_targets
from .sac import SAC, SOFT_ROWS


def _spare_tfp() -> None:
    """CQL refuses to build if TensorFlow Probability does not import, though it never uses it."""
    cql.tfp = cql.tfp or NotImplemented


_spare_tfp()
_ROWS = (
    *SOFT_ROWS,
    Row(
        "n_step",
        "It needs offline_data(postprocess_inputs=True).",
        lambda c: not (c.config["postprocess_inputs"] or is_schedule(c)),
    ),
    Row(
        "lagrangian _deterministic_loss",
        "RLlib's TensorFlow CQL fails with it; leave it False.",
        fails=True,
    ),
    Row("lagrangian_thresh", "TensorFlow's CQL has no Lagrangian; set min_q_weight."),
    Row(
        "replay_buffer_config.* training_intensity num_steps_sampled_before_learning_starts "
        "store_buffer_in_checkpoints",
        "CQL learns straight from its input; set offline_data(shuffle_buffer_size=...).",
        lambda c: c.key != "type",
    ),
    fields.NEW_LOSS_SETTINGS,
    fields.OFFLINE_FILTER,
)


class _InColumns:
    """A head's distribution as the stock loss is shown it: over one flat Box."""

    def __init__(
        self, elements: Elements, cls: Stock, inputs: tf.Tensor, model: ModelV2 | None
    ) -> None:
        self.inputs, self._elements, self._dist = inputs, elements, cls(inputs, model)

    def sample_logp(self) -> tuple[tf.Tensor, tf.Tensor]:
        action, logp = self._dist.sample_logp()
        return self._elements.features(action), logp

    def deterministic_sample(self) -> tf.Tensor:
        return self._elements.features(self._dist.deterministic_sample())

    def required_model_output_shape(self, *_: object) -> int:
        return self._elements.head.width


class CQL(SAC):
    actor_loss: tf.Tensor
    _head_class: Stock
    _ALGORITHM = "CQL"
    _stock_stats = cql_tf_policy.cql_stats
    _STOCK_CONFIGS = (CQLConfig,)
    _ROWS = _ROWS
    _IS_OFFLINE = True

    @classmethod
    def _check_head(cls, config: ParsedConfig, head: ActionHead) -> None:
        for part in head.parts:
            if not (part.leaf.kind == "box" and part.leaf.is_bounded):
                raise ValueError(
                    f"CQL draws uniform actions from bounded float Boxes, not from {part.env}."
                )
        super()._check_head(config, head)
        for part in (part for part in head.parts if not part.family.fills_box):
            raise ValueError(
                f"CQL draws uniform actions from a Box, which {part.name} does not fill."
            )

    @classmethod
    def _chosen_targets(cls, config: ParsedConfig, head: ActionHead) -> list[tuple[float, float]]:
        """It has one alpha, and one target, for the whole action."""
        if cls._suits_rllib(config, head):
            return super()._chosen_targets(config, head)
        if (target := config["target_entropy"]) in (None, "auto"):
            return []
        if not isinstance(target, numbers.Real):
            raise ValueError(f"CQL's target_entropy must be 'auto' or a number, not {target!r}.")
        return [(float(target), sum(part.family.max_entropy for part in head.parts))]

    def _initial_alpha(self, alpha: float) -> float:
        return alpha

    def _adapt_networks(self, head: ActionHead) -> None:
        super()._adapt_networks(head)
        if self._elements:
            chosen = self._chosen_targets(self.given.config, head)
            automatic = sum(entropy_targets.reachable(part.family) for part in head.parts)
            self.model.target_entropy = chosen[0][0] if chosen else automatic

    @classmethod
    def updates(cls) -> dict[str, Any]:
        def before_init(
            policy: Policy, obs_space: Space, space: Space, config: ParsedConfig
        ) -> None:
            # It draws its random actions within the bounds of this space, normalised or not.
            if policy._head:
                ends = [[leaf.low, leaf.high] for leaf in policy._leaves]
                low, high = np.concatenate(ends, 1, dtype=np.float32)
                space = gym.spaces.Box(low, high)
            cql_tf_policy.setup_early_mixins(policy, obs_space, space, config)

        return {**super().updates(), "before_init": before_init, "before_loss_init": None}

    def update_target(self, tau: float | None = None) -> None:
        super().update_target(tau)
        if self._is_built and tau is None:  # CQL's training step sets no global variables
            self.health.check_weights()

    @contextlib.contextmanager
    def _true_uniform_density(self, model: ModelV2) -> Iterator[None]:
        """The loss takes its uniform actions to have the density of [-1, 1] in every dimension.

        It subtracts that log-density from their Q-values, so the difference is added to those.
        """
        space = self._random_action_generator.action_space
        drawn: list[tf.Tensor] = []
        span = space.high.astype(np.float64) - space.low
        gap = float(np.log(span[span > 0]).sum() - span.size * np.log(2))

        def draw(original: Stock, **kwargs: object) -> Any:
            drawn[:] = original(**kwargs)
            return drawn

        def q_values(original: Stock, obs: Nest, actions: tf.Tensor | None = None) -> Any:
            values, state = original(obs, actions)
            return values + gap if drawn and actions is drawn[0] else values, state

        with (
            wrapped(self._random_action_generator, "get_exploration_action", draw),
            wrapped(model, "get_q_values", q_values),
            wrapped(model, "get_twin_q_values", q_values),
        ):
            yield

    def _q_loss(self, model: ModelV2, batch: SampleBatch) -> tf.Tensor:
        self.cur_iter = self.config["bc_iters"]  # so the stock loss is past its cloning phase
        actions = as_emitted(self._head, batch[SampleBatch.ACTIONS])
        shown, columns = self.dist_class, actions
        if self._elements:
            shown = functools.partial(_InColumns, self._elements, self._head_class)
            columns = self._elements.features(actions)
        with (
            replaced(batch, actions=columns),
            replaced(self.__dict__, dist_class=shown),
            self._true_uniform_density(model),
        ):
            total = cql_tf_policy.cql_loss(self, model, None, batch)
        return self._with_cloning_phase(total, batch[SampleBatch.OBS], actions)

    def _with_cloning_phase(self, total: tf.Tensor, obs: Nest, actions: Nest) -> tf.Tensor:
        """The stock loss counts that phase in Python, so a graph would never leave it."""
        cls = ModelCatalog.get_action_dist(self.action_space, self.config["model"])[0]
        logp = cls(self._inputs_for(self, obs), self.model).logp(actions)
        cloning = tf.stop_gradient(self.alpha_value) * tf.reduce_mean(
            self.log_pis_t
        ) - tf.reduce_mean(logp)
        improving = self.actor_loss
        self.actor_loss = tf.where(
            self.global_step + 1 < self.config["bc_iters"], cloning, improving
        )
        return total - improving + self.actor_loss
