"""Give off-policy algorithms a replay buffer that the old API stack can build."""

from __future__ import annotations

import importlib
from typing import Any

from ray.rllib.utils import replay_buffers

from ..replay import MultiAgentPrioritizedReplayBuffer, MultiAgentReplayBuffer, searchable
from ..types import Config
from . import searches

_OURS = {
    replay_buffers.MultiAgentReplayBuffer: MultiAgentReplayBuffer,
    replay_buffers.MultiAgentPrioritizedReplayBuffer: MultiAgentPrioritizedReplayBuffer,
}


def old_stack_buffer(buffer_config: Config) -> dict[str, Any]:
    """The config with an episode buffer swapped for its counterpart, and its settings kept."""
    if not buffer_config.get("type"):
        return buffer_config
    result = {**buffer_config, "type": searches.each(_old_stack_type, buffer_config["type"])}
    types = searches.candidates(result["type"])
    if any(issubclass(cls, replay_buffers.MultiAgentPrioritizedReplayBuffer) for cls in types):
        for key in ("alpha", "beta"):
            if key in result:
                result.setdefault(f"prioritized_replay_{key}", result.pop(key))
    if result.get("worker_side_prioritization"):  # the policy has no default of its own
        result.setdefault("prioritized_replay_eps", 1e-6)
    return result


def _old_stack_type(given: str | type) -> type:
    name = given if isinstance(given, str) else given.__name__
    if "Episode" in name:
        return (
            MultiAgentPrioritizedReplayBuffer if "Prioritized" in name else MultiAgentReplayBuffer
        )
    if isinstance(given, type):
        return _OURS.get(given) or searchable(given)
    module, _, name = given.rpartition(".")
    cls = getattr(importlib.import_module(module or replay_buffers.__name__), name, None)
    if cls is None:
        raise ValueError(f"Unknown replay buffer type {given!r}.")
    return _old_stack_type(cls)
