"""MARWIL, whose policy BC runs too."""

from __future__ import annotations

from typing import Any

import tensorflow as tf
from ray.rllib.algorithms.bc import BCConfig
from ray.rllib.algorithms.marwil import MARWILConfig

from ..._heads import Part
from ..config import fields
from ..config.fields import Row, is_schedule
from ..config.settings import ParsedConfig
from ..hooks import replaced
from ..patches.towers import Towers
from ..recorded_actions import as_emitted
from ..types import ActionHead, ModelV2, SampleBatch, Stock
from .gradient import GradientPolicy

_ROWS = (
    Row("lr", "It takes no schedule; give a number.", is_schedule, fails=True),
    Row(
        "vf_coeff moving_average_sqd_adv_norm_*",
        "It needs MARWIL with beta above 0.",
        lambda c: c.value and not c.config["beta"],
    ),
    fields.GLOBAL_NORM,
    fields.NEW_LOSS_SETTINGS,
    fields.OFFLINE_FILTER,
    fields.VISION_NETWORK,
    fields.DENSE_NETWORK,
)
_NORM = "moving_average_sqd_adv_norm"
_NORM_RATE = f"{_NORM}_update_rate"


class MARWIL(GradientPolicy):
    _ALGORITHM = "MARWIL"
    _STOCK_CONFIGS = (MARWILConfig, BCConfig)
    _ROWS = _ROWS
    _IS_OFFLINE = _NEEDS_LOGP = True

    @classmethod
    def _takes_limits(cls, config: ParsedConfig, part: Part) -> bool:
        return not config["beta"]

    @classmethod
    def _check_head(cls, config: ParsedConfig, head: ActionHead) -> None:
        super()._check_head(config, head)
        has_log_std = head.is_one_leaf and head.parts[0].family.log_stds
        if config["bc_logstd_coeff"] > 0 and not has_log_std:
            raise ValueError(
                "bc_logstd_coeff needs a log_std, so diag_gaussian or squashed_gaussian on a Box."
            )

    def _tower_settings(self) -> dict[str, Any]:
        return {**super()._tower_settings(), _NORM_RATE: 0.0}

    def _prepare_towers(self, towers: Towers) -> Any:
        """Move the advantages' running norm once, by the whole minibatch."""
        if not self.config["beta"]:
            return None
        square = towers.mean([2 * copy._marwil_loss.v_loss for copy in towers.copies])
        norm = self._moving_average_sqd_adv_norm
        return norm.assign_add(self.config[_NORM_RATE] * (square - norm))

    def stats_fn(self, train_batch: SampleBatch) -> dict[str, Any]:
        """RLlib's graph reports the running norm before or after its update, as threads fall."""
        stats = super().stats_fn(train_batch)
        if self.framework == "tf" and _NORM in stats:
            with tf.control_dependencies([self._marwil_loss.total_loss]):
                stats[_NORM] = stats[_NORM].read_value()
        return stats

    def loss(self, model: ModelV2, dist_class: Stock, train_batch: SampleBatch) -> Any:
        actions = as_emitted(self._head, train_batch[SampleBatch.ACTIONS])
        with replaced(train_batch, actions=actions):
            return super().loss(model, dist_class, train_batch)
