"""Replay buffers that the old API stack can build, and that gather a batch at once."""

from __future__ import annotations

import functools
from typing import Any, cast

import numpy as np
from ray.rllib.policy.sample_batch import MultiAgentBatch, concat_samples
from ray.rllib.utils import replay_buffers

from .. import migrate
from .._q_learning.replay.steps import Changes, Steps
from .._q_learning.transitions import NEXT_OBS, WEIGHTS
from .types import Config, SampleBatch


class _Searchable(type(replay_buffers.ReplayBuffer)):  # type: ignore[misc]
    """Algorithm.setup tests `"EpisodeReplayBuffer" in buffer_type`, by then a class, not a name."""

    def __contains__(cls, text: str) -> bool:
        return text in cls.__name__


@functools.cache
def searchable(cls: type) -> type:
    if isinstance(cls, _Searchable):
        return cls
    return _Searchable(cls.__name__, (cls,), {"__module__": __name__})


class StepBuffer:
    """One policy's `Steps`, with the methods that RLlib's multi-agent buffers call."""

    def __init__(self, capacity: int, alpha: float | None = None) -> None:
        self.steps, self._alpha = Steps(capacity, alpha), alpha

    def __len__(self) -> int:
        return len(self.steps)

    def add(self, batch: SampleBatch) -> None:
        if not isinstance(obs := dict.get(batch, SampleBatch.OBS), (np.ndarray, dict, tuple)):
            batch = batch.copy(shallow=True).decompress_if_needed()  # It was compressed in bulk.
        columns = dict(dict.items(batch))
        if isinstance(obs, np.ndarray) and obs.dtype.kind in "SU":  # Each row is compressed.
            columns |= {name: columns[name].astype(object) for name in (SampleBatch.OBS, NEXT_OBS)}
        if isinstance(infos := columns.get(SampleBatch.INFOS), list):
            columns[SampleBatch.INFOS] = np.fromiter(infos, object, len(infos))
        if len(batch):
            self.steps.add(columns)

    def sample(self, num_items: int, beta: float = 0.0, **kwargs: object) -> SampleBatch:
        if not len(self):
            raise ValueError("Trying to sample from an empty buffer.")
        return SampleBatch(self.steps.sample(num_items, beta)).decompress_if_needed()

    def update_priorities(self, rows: np.ndarray, priorities: np.ndarray) -> None:
        self.steps.prioritize(np.asarray(rows), np.asarray(priorities, float))

    def stats(self, debug: bool = False) -> Config:
        added, held = self.steps.added, len(self)
        return {"added_count": added, "num_entries": held, "eviction_started": added > held}

    def get_state(self) -> Changes:
        return self.steps.changes()

    def set_state(self, state: Config) -> None:
        self.steps = steps = Steps(self.steps.capacity, self._alpha)
        if (listed := migrate.replay_state(state)) is None:
            steps.apply(cast("Changes", state))
        elif listed[0]:
            (batch := concat_samples(listed[0])).pop(WEIGHTS, None)
            if steps.priorities and self._alpha and listed[1]:
                batch[WEIGHTS] = np.array(listed[1]) ** (1 / self._alpha)
                steps.priorities.greatest = state["max_priority"]
            self.add(batch)


# Checkpoints pickle the next two classes by their names.


class MultiAgentReplayBuffer(replay_buffers.MultiAgentReplayBuffer, metaclass=_Searchable):
    """It keeps RLlib's lists for anything but each policy's single steps."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.has_arrays = (
            self.storage_unit is replay_buffers.StorageUnit.TIMESTEPS
            and self.replay_mode is replay_buffers.ReplayMode.INDEPENDENT
            and not kwargs.get("underlying_buffer_config")
        )
        if self.has_arrays:
            alpha = self.underlying_buffer_call_args.get("alpha")
            self.replay_buffers.default_factory = functools.partial(
                StepBuffer, self.capacity, alpha
            )

    def __len__(self) -> int:
        return sum(map(len, self.replay_buffers.values()))

    def add(self, batch: SampleBatch | MultiAgentBatch, **kwargs: object) -> None:
        if not self.has_arrays or batch is None:
            return super().add(batch, **kwargs)
        for name, own in batch.as_multi_agent().policy_batches.items():
            self.replay_buffers[name].add(own)
        self._num_added += batch.count


class MultiAgentPrioritizedReplayBuffer(
    MultiAgentReplayBuffer, replay_buffers.MultiAgentPrioritizedReplayBuffer
):
    pass
