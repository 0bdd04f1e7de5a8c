"""CQL."""

from __future__ import annotations

import numbers

import numpy as np
from ray.rllib.algorithms import cql as stock

from ... import _spaces
from ..._q_learning import cql
from ..._q_learning.transitions import Losses, Transitions
from ..config import fields
from ..config.fields import Row, is_schedule
from ..config.settings import ParsedConfig
from ..recorded_actions import as_emitted
from ..types import ActionHead
from .sac import SAC, SOFT_ROWS


def _spare_tfp() -> None:
    """CQL refuses to build if TensorFlow Probability does not import, though it never uses it."""
    stock.cql.tfp = stock.cql.tfp or NotImplemented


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
        "CQL does not have it in TensorFlow; leave it False.",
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


class CQL(SAC):
    _ALGORITHM = "CQL"
    _STOCK_CONFIGS = (stock.CQLConfig,)
    _ROWS = _ROWS
    _IS_OFFLINE, _TAKES_DEMONSTRATIONS = True, False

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

    @property
    def _alpha_shape(self) -> list[int]:
        return []

    def update_target(self, tau: float | None = None) -> None:
        super().update_target(tau)
        if self._is_built and tau is None:  # CQL's training step sets no global variables
            self.health.check_weights()

    def _losses_of(self, batch: Transitions) -> Losses:
        config, leaves = self.config, self._leaves or _spaces.leaves(self.action_space)
        return cql.loss(
            Transitions(batch.obs, as_emitted(self._head, batch.actions), *batch[2:]),
            self._networks,
            self._drawn(),
            bounds=np.concatenate([[x.low, x.high] for x in leaves], 1, dtype=np.float32),
            draws=config["num_actions"],
            temperature=config["temperature"],
            weight=config["min_q_weight"],
            is_cloning=self.global_step + 1 < config["bc_iters"],
        )
