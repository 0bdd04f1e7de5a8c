"""Corrections to the connectors that RLlib hands a policy, when it builds or restores one."""

from __future__ import annotations

import functools
from typing import Any

import gymnasium as gym
import numpy as np
from ray.rllib.connectors.agent.synced_filter import SyncedFilterAgentConnector
from ray.rllib.connectors.connector import ConnectorPipeline
from ray.rllib.utils.typing import ActionConnectorDataType

from .. import _spaces
from .._spaces import codec
from . import one_of
from .fast.actions import QuickPipeline
from .hooks import PolicyMixin, wrap
from .observations import filters
from .patches.filtered_masks import spare_mask
from .patches.key_order import keep_key_order
from .patches.observation_bounds import allow_any_value
from .types import Nest, Policy, Stock


class CorrectedConnectors(PolicyMixin):
    @property
    def agent_connectors(self) -> Any:
        return vars(self).get("_agent_connectors")

    @agent_connectors.setter
    def agent_connectors(self, connectors: ConnectorPipeline | None) -> None:
        if connectors is not None:
            keep_key_order(connectors, self.observation_space)
            allow_any_value(connectors)
            _keep_filters(self, connectors)
            for each in connectors[SyncedFilterAgentConnector] if self._read_mask else ():
                spare_mask(each.filter, self.observation_space, self._read_mask.key)
        self._agent_connectors = connectors

    @property
    def action_connectors(self) -> Any:
        return vars(self).get("_action_connectors")

    @action_connectors.setter
    def action_connectors(self, connectors: ConnectorPipeline | None) -> None:
        def transform(stock: Stock, data: ActionConnectorDataType) -> Any:
            data = stock(data)
            data.output = (self._retyped(data.output[0]), *data.output[1:])
            return data

        if connectors is not None and self._retyped_leaves:
            wrap(connectors.connectors[0], "transform", transform)
        if connectors is not None and one_of.is_used(self.action_space):
            one_of.convert_last(connectors, self.action_space)
        if connectors is not None and self._is_fast:
            QuickPipeline.adopt(connectors, self.action_space, self._retyped_leaves)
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

    def _retyped(self, action: Nest) -> Any:
        values = _spaces.unpack(self.action_space, action)
        for i, leaf in self._retyped_leaves.items():
            values[i] = codec.clip(leaf, values[i].astype(leaf.dtype))
        return _spaces.pack(self.action_space, values)

    def compute_single_action(self, *args: object, **kwargs: object) -> Any:
        action, *rest = super().compute_single_action(*args, **kwargs)
        return self._retyped(action) if self._retyped_leaves else action, *rest


def _keep_filters(policy: Policy, restored: ConnectorPipeline) -> None:
    """The runner holds the old filter objects. With new ones, runners would never sync again."""
    for old, new in zip(filters(policy), restored[SyncedFilterAgentConnector], strict=False):
        old.sync(new.filter)
        new.filter = old
