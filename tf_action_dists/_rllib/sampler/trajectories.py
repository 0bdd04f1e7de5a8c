"""From one env's rows of the table to the batches that RLlib's sampler would give."""

from __future__ import annotations

import itertools
from collections.abc import Callable

import numpy as np
from ray.rllib.policy.sample_batch import DEFAULT_POLICY_ID, MultiAgentBatch, concat_samples

from ..._agent.columns import Columns
from ..private import ONLY_AGENT
from ..types import Policy, SampleBatch, Tree
from .episode import Episode
from .table import Table

_unroll_ids = itertools.count()


class Fragment:
    """One env's steps since its last batch: some postprocessed, and the rest in the table."""

    def __init__(self) -> None:
        self.first = 0  # the table's step at which the rest begins
        self._pieces: list[SampleBatch] = []
        self._steps = 0  # of the pieces, and of those that the env kept out of training

    def steps(self, table: Table) -> int:
        return self._steps + table.end - self.first

    def close_piece(
        self,
        table: Table,
        policy: Policy,
        episode: Episode,
        store: Callable[[Columns], None] | None,
    ) -> None:
        """Given `store`, the table's columns go straight there, and no batch will hold them."""
        trains: bool = episode.last_info_for().get("training_enabled", True)
        if (count := table.end - self.first) and trains and store:
            store(table.columns(episode.env_id, self.first))
        elif count and trains:
            original = _trajectory(table, self.first, policy, episode)
            policy.exploration.postprocess_trajectory(policy, original, policy.get_session())
            original.set_get_interceptor(None)
            batch = policy.postprocess_trajectory(original, {}, episode)
            episode.callbacks.on_postprocess_trajectory(
                worker=episode.worker,
                episode=episode,
                agent_id=ONLY_AGENT,
                policy_id=DEFAULT_POLICY_ID,
                policies=episode.policy_map,
                postprocessed_batch=batch,
                original_batches={ONLY_AGENT: (DEFAULT_POLICY_ID, policy, original)},
            )
            for name, view in policy.view_requirements.items():
                if not view.used_for_training and name in batch:
                    del batch[name]
            self._pieces.append(batch)
        self.first, self._steps = table.end, self._steps + count

    def take(self, policy: Policy) -> MultiAgentBatch:
        batches = {DEFAULT_POLICY_ID: concat_samples(self._pieces)} if self._pieces else {}
        for batch in batches.values():
            batch.num_grad_updates = policy.num_grad_updates
        steps, self._pieces, self._steps = self._steps, [], 0
        return MultiAgentBatch(batches, steps)


def _trajectory(table: Table, first: int, policy: Policy, episode: Episode) -> SampleBatch:
    count, columns = table.end - first, dict[str, Tree]()
    constants = {
        SampleBatch.EPS_ID: episode.episode_id,
        SampleBatch.UNROLL_ID: next(_unroll_ids),
        SampleBatch.ENV_ID: episode.env_id,
        SampleBatch.AGENT_INDEX: 0,
    }
    for name, view in policy.view_requirements.items():
        if name in constants:
            columns[name] = np.full(count, constants[name])
        elif name == SampleBatch.T:
            columns[name] = np.arange(episode.length - count, episode.length)
        elif name in table:
            columns[name] = table.read(name, episode.env_id, first, view.batch_repeat_value)
    batch = SampleBatch(columns, _is_training=True)
    if policy.is_recurrent():
        batch.max_seq_len = longest = policy.config["model"]["max_seq_len"]
        batch[SampleBatch.SEQ_LENS] = np.minimum(np.arange(count, 0, -longest), longest)
    return batch
