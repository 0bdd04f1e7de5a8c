"""Corrections to the connectors that RLlib hands a policy, when it builds or restores one."""

from __future__ import annotations

import collections
from typing import Any

import gymnasium as gym
import numpy as np
from ray.rllib.connectors.agent.obs_preproc import ObsPreprocessorConnector

from .. import _spaces
from .hooks import PolicyMixin, wrap
from .observations import original


class CorrectedConnectors(PolicyMixin):
    @property
    def agent_connectors(self) -> Any:
        return vars(self).get("_agent_connectors")

    @agent_connectors.setter
    def agent_connectors(self, connectors: Any) -> None:
        if connectors is not None:
            _keep_key_order(connectors, self.observation_space)
        self._agent_connectors = connectors

    @property
    def action_connectors(self) -> Any:
        return vars(self).get("_action_connectors")

    @action_connectors.setter
    def action_connectors(self, connectors: Any) -> None:
        def transform(stock: Any, data: Any) -> Any:
            data = stock(data)
            data.output = (_with_float16(self.action_space, data.output[0]), *data.output[1:])
            return data

        if connectors is not None and self._has_float16:
            wrap(connectors.connectors[0], "transform", transform)
        self._action_connectors = connectors

    @property
    def _has_float16(self) -> bool:
        return any(part.dtype == np.float16 for _, part in _spaces.walk(self.action_space))

    def compute_single_action(self, *args: Any, **kwargs: Any) -> Any:
        action, *rest = super().compute_single_action(*args, **kwargs)
        return _with_float16(self.action_space, action) if self._has_float16 else action, *rest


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


def _with_float16(space: Any, action: Any) -> Any:
    """RLlib makes every float action float32, which a float16 Box does not contain."""
    pairs = zip(_spaces.walk(space), _spaces.unpack(space, action), strict=True)
    return _spaces.pack(
        space, (x.astype(np.float16) if part.dtype == np.float16 else x for (_, part), x in pairs)
    )
