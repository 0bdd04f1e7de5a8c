"""One policy's replay buffer, which gathers a batch and sets its priorities in NumPy.

Given the same state of `random`, it draws the steps that RLlib's would. It saves RLlib's state.
"""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import Any

import numpy as np
from ray.rllib.utils.replay_buffers import PrioritizedReplayBuffer, ReplayBuffer

from ..types import Array, SampleBatch
from .rows import Rows

_TREES = ("sum_segment_tree", "min_segment_tree")


class Uniform(ReplayBuffer):
    """Once it is given anything but like steps, it goes back to RLlib's list."""

    _storage: Rows | list[SampleBatch]

    @property
    def is_in_arrays(self) -> bool:
        return isinstance(self._storage, Rows)

    def _make_room(self, item: SampleBatch) -> None:
        if not self._storage and Rows.can_hold(item):
            self._storage = Rows(item, self.capacity)
        elif isinstance(self._storage, Rows) and not self._storage.fits(item):
            self._storage = list(self._storage)

    def _add_single_batch(self, item: SampleBatch, **kwargs: object) -> None:
        self._make_room(item)
        super()._add_single_batch(item, **kwargs)

    def _encode_sample(self, idxes: Sequence[int]) -> SampleBatch:
        if not (isinstance(self._storage, Rows) and len(idxes)):
            return super()._encode_sample(idxes)
        np.add.at(self._hit_count, rows := np.asarray(idxes), 1)
        batch = self._storage.take(rows)
        observations = dict.get(batch, SampleBatch.OBS)
        is_plain = isinstance(observations, np.ndarray) and observations.dtype != object
        return batch if is_plain else batch.decompress_if_needed()

    def get_state(self) -> dict[str, Any]:
        return {**super().get_state(), "_storage": list(self._storage)}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        if len(steps := state["_storage"]) <= self.capacity:
            self._storage = []
            for step in steps:
                self._make_room(step)
                self._storage.append(step)


class Prioritized(Uniform, PrioritizedReplayBuffer):
    """RLlib's two segment trees hold arrays here, so that a batch walks them level by level."""

    _max_priority: float

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._adopt_trees()

    def _adopt_trees(self) -> None:
        for tree in (self._it_sum, self._it_min):
            tree.value = np.array(tree.value, np.float64)

    def _sample_proportional(self, num_items: int) -> Array:
        sums, leaves = self._it_sum.value, self._it_sum.capacity
        mass = np.array([random.random() for _ in range(num_items)]) * sums[1]
        nodes = np.ones(num_items, np.int64)
        for _ in range(leaves.bit_length() - 1):
            nodes *= 2
            is_right = (left := sums[nodes]) <= mass
            mass -= left * is_right
            nodes += is_right
        return np.minimum(nodes - leaves, len(self) - 1)  # rounding may pass the last step

    def sample(self, num_items: int, beta: float, **kwargs: object) -> SampleBatch:
        if not self.is_in_arrays or beta < 0:
            return super().sample(num_items, beta, **kwargs)
        rows = self._sample_proportional(num_items)
        batch = self._encode_sample(rows)
        priorities = self._it_sum.value[rows + self._it_sum.capacity]
        batch["weights"] = (priorities / self._it_min.value[1]) ** -beta
        batch["batch_indexes"] = rows
        self._num_timesteps_sampled += num_items
        return batch

    def update_priorities(self, idxes: Sequence[int], priorities: Sequence[float]) -> None:
        rows, given = np.asarray(idxes, np.int64), np.asarray(priorities, np.float64)
        if rows.shape != given.shape or ((rows < 0) | (rows >= len(self))).any():
            raise ValueError(f"Expected a priority for each of some of the {len(self)} steps held.")
        if not (given > 0).all():
            raise ValueError(f"A priority must be above zero, not {given.min()}.")
        sums, least, nodes = self._it_sum.value, self._it_min.value, rows + self._it_sum.capacity
        powers = given**self._alpha
        for change in (powers - sums[nodes]).tolist():
            self._prio_change_stats.push(change)
        sums[nodes] = least[nodes] = powers
        for _ in range(self._it_sum.capacity.bit_length() - 1):
            siblings, parents = nodes ^ 1, nodes >> 1
            sums[parents] = sums[nodes] + sums[siblings]
            least[parents] = np.minimum(least[nodes], least[siblings])
            nodes = parents
        self._max_priority = float(given.max(initial=self._max_priority))

    def get_state(self) -> dict[str, Any]:
        state = super().get_state()
        return state | {key: state[key].tolist() for key in _TREES}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self._adopt_trees()
