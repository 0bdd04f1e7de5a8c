"""Give off-policy algorithms a replay buffer that the old API stack can build, and a quick one."""

from __future__ import annotations

import functools
import importlib
from typing import Any

from ray.rllib.policy.sample_batch import MultiAgentBatch
from ray.rllib.utils import replay_buffers

from . import searches
from .fast import buffers
from .patches import whole_batches
from .types import Config


class _Searchable(type(replay_buffers.ReplayBuffer)):  # type: ignore[misc]
    """Algorithm.setup tests `"EpisodeReplayBuffer" in buffer_type`, by then a class, not a name."""

    def __contains__(cls, text: str) -> bool:
        return text in cls.__name__


@functools.cache
def _searchable(cls: type) -> type:
    if isinstance(cls, _Searchable):
        return cls
    return _Searchable(cls.__name__, (cls,), {"__module__": __name__})


# Checkpoints pickle the next two classes by their names.


class MultiAgentReplayBuffer(replay_buffers.MultiAgentReplayBuffer, metaclass=_Searchable):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        whole_batches.install()
        self._use_arrays()

    def _use_arrays(self) -> None:
        if not self.underlying_buffer_config:
            self.replay_buffers.default_factory = functools.partial(
                buffers.Uniform, self.capacity, replay_buffers.StorageUnit.FRAGMENTS
            )

    def sample_steps(self, steps: int) -> MultiAgentBatch | None:
        """What drawing one item at a time would come to. None unless each item is a step."""
        each = self.replay_buffers.values()
        if each and all(getattr(own, "is_in_arrays", False) for own in each):
            return self.sample(-(-steps // len(each)))
        return None


class MultiAgentPrioritizedReplayBuffer(
    MultiAgentReplayBuffer, replay_buffers.MultiAgentPrioritizedReplayBuffer
):
    def _use_arrays(self) -> None:
        given = self.underlying_buffer_config
        if given["type"] is replay_buffers.PrioritizedReplayBuffer:
            defaults = {"capacity": self.capacity, "storage_unit": "fragments"}
            self.replay_buffers.default_factory = functools.partial(
                buffers.Prioritized, **(defaults | given)
            )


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
        return _OURS.get(given) or _searchable(given)
    module, _, name = given.rpartition(".")
    cls = getattr(importlib.import_module(module or replay_buffers.__name__), name, None)
    if cls is None:
        raise ValueError(f"Unknown replay buffer type {given!r}.")
    return _old_stack_type(cls)
