"""Replay buffers that the old API stack can build, and that gather a batch at once."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

from ray.rllib.algorithms.dqn import dqn
from ray.rllib.policy.sample_batch import MultiAgentBatch
from ray.rllib.utils import replay_buffers

from ..hooks import wrapped
from ..types import Stock
from . import buffers


class _Searchable(type(replay_buffers.ReplayBuffer)):  # type: ignore[misc]
    """Algorithm.setup tests `"EpisodeReplayBuffer" in buffer_type`, by then a class, not a name."""

    def __contains__(cls, text: str) -> bool:
        return text in cls.__name__


@functools.cache
def searchable(cls: type) -> type:
    if isinstance(cls, _Searchable):
        return cls
    return _Searchable(cls.__name__, (cls,), {"__module__": __name__})


# Checkpoints pickle the next two classes by their names.


class MultiAgentReplayBuffer(replay_buffers.MultiAgentReplayBuffer, metaclass=_Searchable):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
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


def asked_once(buffer: object) -> contextlib.AbstractContextManager[None]:
    """The training step of DQN and SAC asks for one step at a time, and joins them.

    Within this, it asks `buffer` once for the whole batch.
    """

    def sample(stock: Stock, asked: object, steps: int, **kwargs: object) -> MultiAgentBatch:
        is_ours = asked is buffer and isinstance(asked, MultiAgentReplayBuffer)
        return (is_ours and asked.sample_steps(steps)) or stock(asked, steps, **kwargs)  # type: ignore[attr-defined]

    if not isinstance(buffer, MultiAgentReplayBuffer):
        return contextlib.nullcontext()
    return wrapped(dqn, "sample_min_n_steps_from_buffer", sample)
