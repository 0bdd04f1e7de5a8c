"""From an env's steps to the batches that RLlib's sampler would give."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Hashable, Mapping

import numpy as np
import tree
from ray.rllib.policy.sample_batch import MultiAgentBatch, concat_samples

from ..._agent import PREV_ACTIONS, Agent, History
from ..._agent.agent import narrowed
from ..types import Policy, SampleBatch, Tree
from .episode import Episode

_unroll_ids = itertools.count()


def stored_actions(agent: Agent, history: History, actions: Tree) -> Tree:
    """RLlib stacks an episode's actions together with the zeros before its first."""
    stored = agent.decoding.stored(actions)
    if PREV_ACTIONS not in history.recalled:
        return stored
    return tree.map_structure(
        lambda x, zeros: narrowed(x.astype(np.result_type(x, zeros), copy=False)),
        stored,
        history.recalled[PREV_ACTIONS].start,
        check_types=False,
    )


def trajectory(
    episode: Episode, agent: Hashable, count: int, read: Callable[[str, int], Tree | None]
) -> SampleBatch:
    """`read` gives every so many of a column's rows, or None if it has no such column."""
    policy, columns = episode.policy_map[episode.policy_for(agent)], dict[str, Tree]()
    constants = {
        SampleBatch.EPS_ID: episode.episode_id,
        SampleBatch.UNROLL_ID: next(_unroll_ids),
        SampleBatch.ENV_ID: episode.env_id,
        SampleBatch.AGENT_INDEX: episode.agent_index(agent),
    }
    for name, view in policy.view_requirements.items():
        if name in constants:
            columns[name] = np.full(count, constants[name])
        elif (column := read(name, view.batch_repeat_value)) is not None:
            columns[name] = column
    batch = SampleBatch(columns, _is_training=True)
    if policy.is_recurrent():
        batch.max_seq_len = longest = policy.config["model"]["max_seq_len"]
        batch[SampleBatch.SEQ_LENS] = np.minimum(np.arange(count, 0, -longest), longest)
    return batch


class Fragment:
    """One env's postprocessed steps since its last batch.

    Attributes:
        env_steps: it counts those that the env kept out of training too, as `agent_steps` does.
    """

    def __init__(self) -> None:
        self._pieces: dict[str, list[SampleBatch]] = collections.defaultdict(list)
        self.env_steps = self.agent_steps = 0

    def add(self, episode: Episode, trajectories: Mapping[Hashable, SampleBatch]) -> None:
        originals = {
            agent: (name := episode.policy_for(agent), episode.policy_map[name], batch)
            for agent, batch in trajectories.items()
        }
        for agent, (name, policy, original) in originals.items():
            if not episode.trains(agent):
                continue
            policy.exploration.postprocess_trajectory(policy, original, policy.get_session())
            original.set_get_interceptor(None)
            others = {other: each for other, each in originals.items() if other != agent}
            batch = policy.postprocess_trajectory(original, others, episode)
            episode.callbacks.on_postprocess_trajectory(
                worker=episode.worker,
                episode=episode,
                agent_id=agent,
                policy_id=name,
                policies=episode.policy_map,
                postprocessed_batch=batch,
                original_batches=originals,
            )
            for column, view in policy.view_requirements.items():
                if not view.used_for_training and column in batch:
                    del batch[column]
            self._pieces[name].append(batch)

    def take(self, policies: Mapping[str, Policy]) -> MultiAgentBatch:
        batches = {name: concat_samples(pieces) for name, pieces in self._pieces.items()}
        for name, batch in batches.items():
            batch.num_grad_updates = policies[name].num_grad_updates
        steps, self.env_steps, self.agent_steps = self.env_steps, 0, 0
        self._pieces.clear()
        return MultiAgentBatch(batches, steps)
