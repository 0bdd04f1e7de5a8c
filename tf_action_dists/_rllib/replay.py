"""Give off-policy algorithms a replay buffer that the old API stack can build."""

from __future__ import annotations

import functools
import importlib
from typing import Any

from ray.rllib.utils import replay_buffers


class _Searchable(type(replay_buffers.ReplayBuffer)):  # type: ignore[misc]
    """Algorithm.setup tests `"EpisodeReplayBuffer" in buffer_type`, by then a class, not a name."""

    def __contains__(cls, text: str) -> bool:
        return text in cls.__name__


@functools.cache
def _searchable(cls: type) -> type:
    if isinstance(cls, _Searchable):
        return cls
    return _Searchable(cls.__name__, (cls,), {"__module__": __name__})


# Globals, so that checkpoints pickle them by reference.
MultiAgentReplayBuffer = _searchable(replay_buffers.MultiAgentReplayBuffer)
MultiAgentPrioritizedReplayBuffer = _searchable(replay_buffers.MultiAgentPrioritizedReplayBuffer)


def old_stack_buffer(buffer_config: dict[str, Any]) -> dict[str, Any]:
    """The config with an episode buffer swapped for its counterpart, and its settings kept."""
    result = dict(buffer_config)
    cls = result["type"]
    name = cls if isinstance(cls, str) else cls.__name__
    if "Episode" in name and "Prioritized" in name:
        cls = MultiAgentPrioritizedReplayBuffer
        for key in ("alpha", "beta"):
            if key in result:
                result.setdefault(f"prioritized_replay_{key}", result.pop(key))
    elif "Episode" in name:
        cls = MultiAgentReplayBuffer
    elif isinstance(cls, str):
        module, _, name = cls.rpartition(".")
        cls = getattr(importlib.import_module(module or replay_buffers.__name__), name, None)
        if cls is None:
            raise ValueError(f"Unknown replay buffer type {result['type']!r}.")
    return {**result, "type": _searchable(cls)}
