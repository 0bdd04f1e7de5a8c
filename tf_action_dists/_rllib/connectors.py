"""Corrections to the connectors that RLlib hands a policy, when it builds or restores one."""

from __future__ import annotations

import collections
import functools
from typing import Any

import gymnasium as gym
import numpy as np
from ray.rllib.connectors.agent.obs_preproc import ObsPreprocessorConnector
from ray.rllib.connectors.agent.synced_filter import SyncedFilterAgentConnector

from .. import _spaces
from .hooks import PolicyMixin, wrap
from .observations import filters, original


class CorrectedConnectors(PolicyMixin):
    @property
    def agent_connectors(self) -> Any:
        return vars(self).get("_agent_connectors")

    @agent_connectors.setter
    def agent_connectors(self, connectors: Any) -> None:
        if connectors is not None:
            _keep_key_order(connectors, self.observation_space)
            _keep_filters(self, connectors)
        self._agent_connectors = connectors

    @property
    def action_connectors(self) -> Any:
        return vars(self).get("_action_connectors")

    @action_connectors.setter
    def action_connectors(self, connectors: Any) -> None:
        def transform(stock: Any, data: Any) -> Any:
            data = stock(data)
            data.output = (self._retyped(data.output[0]), *data.output[1:])
            return data

        if connectors is not None and self._retyped_leaves:
            wrap(connectors.connectors[0], "transform", transform)
        self._action_connectors = connectors

    @functools.cached_property
    def _retyped_leaves(self) -> dict[int, _spaces.Leaf]:
        """RLlib makes every float action float32, which these leaves would not contain."""
        boxes = {
            i: _spaces.leaf(part)
            for i, (_, part) in enumerate(_spaces.walk(self.action_space))
            if isinstance(part, gym.spaces.Box) and part.dtype in (np.float16, np.float64)
        }
        is_rescaled = self.config["normalize_actions"]
        return {
            i: leaf
            for i, leaf in boxes.items()
            if leaf.dtype == np.float16
            or (leaf.needs_float64 and not (is_rescaled and leaf.is_rescaled))
        }

    def _retyped(self, action: Any) -> Any:
        values = _spaces.unpack(self.action_space, action)
        for i, leaf in self._retyped_leaves.items():
            values[i] = np.clip(values[i].astype(leaf.dtype), leaf.space.low, leaf.space.high)
        return _spaces.pack(self.action_space, values)

    def compute_single_action(self, *args: Any, **kwargs: Any) -> Any:
        action, *rest = super().compute_single_action(*args, **kwargs)
        return self._retyped(action) if self._retyped_leaves else action, *rest


def _keep_filters(policy: Any, restored: Any) -> None:
    """The runner holds the old filter objects. With new ones, runners would never sync again."""
    for old, new in zip(filters(policy), restored[SyncedFilterAgentConnector], strict=False):
        old.sync(new.filter)
        new.filter = old


def _keep_key_order(connectors: Any, obs_space: Any) -> None:
    """RLlib flattens a plain dict in sorted order but unflattens it in the space's own order.

    For `Dict(observation=..., action_mask=...)` the two differ, which scrambles the mask.
    """
    space = original(obs_space)

    def is_sorted(part: Any) -> bool:
        parts = _spaces.children(part) or {}
        own = list(part.spaces) if isinstance(part, gym.spaces.Dict) else list(parts)
        return own == list(parts) and all(map(is_sorted, parts.values()))

    def ordered(part: Any, obs: Any) -> Any:
        if isinstance(part, gym.spaces.Dict):
            return collections.OrderedDict((k, ordered(v, obs[k])) for k, v in part.spaces.items())
        if isinstance(part, gym.spaces.Tuple):
            return tuple(map(ordered, part.spaces, obs))
        return obs

    if is_sorted(space):
        return
    for connector in connectors[ObsPreprocessorConnector]:
        wrap(connector._preprocessor, "transform", lambda stock, obs: stock(ordered(space, obs)))
