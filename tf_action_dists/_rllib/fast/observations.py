"""What RLlib's agent connectors do to observations and rewards, for many rows at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import tree
from ray.rllib.connectors.agent import mean_std_filter
from ray.rllib.connectors.agent.clip_reward import ClipRewardAgentConnector
from ray.rllib.connectors.agent.obs_preproc import ObsPreprocessorConnector
from ray.rllib.connectors.agent.pipeline import AgentConnectorPipeline
from ray.rllib.connectors.agent.state_buffer import StateBufferConnector
from ray.rllib.connectors.agent.view_requirement import ViewRequirementAgentConnector
from ray.rllib.utils.filter import MeanStdFilter, RunningStat
from ray.rllib.utils.numpy import SMALL_NUMBER

from ..patches import filtered_masks
from ..types import Array, Tree
from .table import narrowed

_FILTER = mean_std_filter.MeanStdObservationFilterAgentConnector
_OPTIONAL = (
    ClipRewardAgentConnector,
    ObsPreprocessorConnector,
    _FILTER,
    mean_std_filter.ConcurrentMeanStdObservationFilterAgentConnector,
)
# A RunningStat's count, mean and sum of squared deviations. Later Rays also keep their changes.
_FIELDS = (
    [("num_pushes", "mean_array", "std_array")],
    [
        ("num_pushes", "mean_array", "sum_sq_diff_array"),
        ("num_pushes_delta", "mean_delta_array", "sum_sq_diff_delta_array"),
    ],
)
_OWN_FIELDS = next((f for f in _FIELDS if set(vars(RunningStat(()))) == set(sum(f, ()))), None)


def is_stock(pipeline: AgentConnectorPipeline) -> bool:
    """Whether it holds only connectors that RLlib adds itself, in RLlib's order."""
    found = [type(connector) for connector in pipeline.connectors]
    expected = [kind for kind in _OPTIONAL if kind in found]
    return found == [*expected, StateBufferConnector, ViewRequirementAgentConnector]


def _stacked(rows: Sequence[Tree]) -> Tree:
    if not isinstance(rows[0], (dict, tuple)):
        return np.array(rows)
    return tree.map_structure(lambda *parts: np.array(parts), *rows, check_types=False)


def _push(stat: RunningStat, x: Array) -> tuple[Array, Array, Array]:
    """Welford's update for each row in turn. Gives the count, mean and squares after each."""
    assert _OWN_FIELDS
    count, mean, squares = (getattr(stat, name) for name in _OWN_FIELDS[0])
    counts = np.arange(count + 1.0, count + len(x) + 1.0).reshape(-1, *[1] * mean.ndim)
    deviations = x - mean
    moves = deviations.cumsum(0) / counts
    deviations -= moves
    gains = (deviations * deviations * (counts / (counts - 1))).cumsum(0)
    after = counts, mean + moves, squares + gains
    for names in _OWN_FIELDS:
        for name, change in zip(names, (len(x), moves[-1], gains[-1]), strict=True):
            vars(stat)[name] += change
    return after


def _filtered(filter_: MeanStdFilter, rows: Sequence[Tree], update: bool) -> Tree:
    """As RLlib's: each row is scaled by the statistics up to and including itself."""
    stats = filter_.running_stats, filter_.buffer
    is_plain = _OWN_FIELDS and filtered_masks.is_plain(filter_) and type(stats[0]) is RunningStat
    if not is_plain or len(rows) < 3 or (update and not all(s.n for s in stats)):
        return _stacked([filter_(row, update=update) for row in rows])
    x = np.array(rows)
    if x.shape[1:] != stats[0].shape:  # RLlib has the error for it
        return _stacked([filter_(row, update=update) for row in rows])
    if update:
        _push(stats[1], x)
        counts, mean, squares = _push(stats[0], x)
        std = np.sqrt((squares / (counts - 1)).astype(np.float32))
    else:
        mean, std = stats[0].mean, stats[0].std
    scaled = x - mean if filter_.demean else x
    scaled = scaled / (std + SMALL_NUMBER) if filter_.destd else scaled
    if filter_.clip:
        scaled = np.minimum(np.maximum(scaled, -filter_.clip), filter_.clip)
    return filtered_masks.with_raw_mask(filter_, scaled.astype(x.dtype), x)


class Preparation:
    """It works with the pipeline's own preprocessor and filter, which RLlib syncs and saves."""

    def __init__(self, pipeline: AgentConnectorPipeline) -> None:
        self._clipper, preprocessor, self._filter = (
            next(iter(pipeline[kind]), None) for kind in _OPTIONAL[:3]
        )
        self.preprocess = preprocessor._preprocessor.transform if preprocessor else lambda x: x

    def rewards(self, rewards: Sequence[Any]) -> Sequence[Any] | Array:
        if self._clipper is None:
            return rewards
        if limit := self._clipper.limit:
            return np.clip(rewards, -limit, limit)
        return np.sign(rewards) if self._clipper.sign else rewards

    def observations(self, rows: Sequence[Tree]) -> Tree:
        """One batch from rows that have been through `preprocess`."""
        if self._filter is None:
            x = _stacked(rows)
        else:
            x = _filtered(self._filter.filter, rows, self._filter._is_training)
        return narrowed(x) if type(x) is np.ndarray else tree.map_structure(narrowed, x)
