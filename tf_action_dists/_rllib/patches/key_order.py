"""RLlib flattens a plain dict in sorted order but unflattens it in the space's own order.

For `Dict(observation=..., action_mask=...)` the two differ, which scrambles the mask.
"""

from __future__ import annotations

import collections
from typing import Any

import gymnasium as gym
from ray.rllib.connectors.agent.obs_preproc import ObsPreprocessorConnector
from ray.rllib.connectors.connector import ConnectorPipeline
from ray.rllib.policy.policy import PolicySpec

from ... import _spaces
from ..hooks import wrap
from ..observations import original
from ..types import Space

_deserialize = PolicySpec.deserialize.__func__


def _order_as_saved(space: Space, saved: dict[str, Any]) -> None:
    if isinstance(space, gym.spaces.Dict) and "spaces" in saved:
        space.spaces = {key: space[key] for key in saved["spaces"]}
    for key, part in (_spaces.children(space) or {}).items():
        _order_as_saved(part, saved.get("spaces", saved)[key])  # a FlexDict saves no "spaces"


def _read_spec(cls: type, saved: dict[str, Any]) -> PolicySpec:
    spec, space = _deserialize(cls, saved), saved["observation_space"]
    space = space.get("original_space", space)
    # Early checkpoints of RLlib's have one level fewer.
    space = space if isinstance(space["space"], str) else space["space"]
    _order_as_saved(original(spec.observation_space), space)
    return spec


def install() -> None:
    """Gymnasium 1.0 sorts the keys of a space that RLlib reads from a policy's checkpoint.

    That precedes any extension point, so the call is wrapped. It changes no other space.
    """
    PolicySpec.deserialize = classmethod(_read_spec)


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
