"""RLlib flattens a plain dict in sorted order but unflattens it in the space's own order.

For `Dict(observation=..., action_mask=...)` the two differ, which scrambles the mask.
"""

from __future__ import annotations

import collections
from typing import Any

import gymnasium as gym
from ray.rllib.connectors.agent.obs_preproc import ObsPreprocessorConnector
from ray.rllib.connectors.connector import ConnectorPipeline

from ... import _spaces
from ..hooks import wrap
from ..observations import original
from ..types import Config, Path, Space

_ORDERS = "tfad_key_orders"


def note_key_order(obs_space: Space, config: Config) -> None:
    """Gymnasium 1.0 sorts the keys of a space that RLlib reads from a policy's checkpoint.

    So the policy's config notes their order, and this puts it back.
    """
    noted, found = {tuple(path): keys for path, keys in config.get(_ORDERS) or ()}, []

    def visit(space: Space, path: Path) -> None:
        parts = _spaces.children(space) or {}
        if isinstance(space, gym.spaces.Dict):
            if list(space.spaces) == sorted(noted.get(path, ())):
                space.spaces = {key: parts[key] for key in noted.get(path, ())}
            if list(space.spaces) != list(parts):
                found.append([list(path), list(space.spaces)])
        for key, part in parts.items():
            visit(part, (*path, key))

    visit(original(obs_space), ())
    if found:
        config[_ORDERS] = found


def keep_key_order(connectors: ConnectorPipeline, obs_space: Space) -> None:
    space = original(obs_space)

    def is_sorted(part: Space) -> bool:
        parts = _spaces.children(part) or {}
        own = list(part.spaces) if isinstance(part, gym.spaces.Dict) else list(parts)
        return own == list(parts) and all(map(is_sorted, parts.values()))

    def ordered(part: Space, obs: Any) -> Any:
        if isinstance(part, gym.spaces.Dict):
            return collections.OrderedDict((k, ordered(v, obs[k])) for k, v in part.spaces.items())
        if isinstance(part, gym.spaces.Tuple):
            return tuple(map(ordered, part.spaces, obs))
        return obs

    if is_sorted(space):
        return
    for connector in connectors[ObsPreprocessorConnector]:
        wrap(connector._preprocessor, "transform", lambda stock, obs: stock(ordered(space, obs)))
