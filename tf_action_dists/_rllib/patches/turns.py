"""Let RLlib's sampler cut fragments from a game whose players take turns, or leave.

A player's step is complete only at its next turn. A fragment that is full before any step is
complete grows on, and RLlib then fails an assertion about its length. And the last steps of a
player that has left would be in every later fragment of the episode.
"""

from __future__ import annotations

from typing import Any

from ray.rllib.evaluation.episode_v2 import EpisodeV2
from ray.rllib.evaluation.sampler import SyncSampler

from ..hooks import replaced, wrap
from ..types import Stock, Tree


def allow_waiting(sampler: SyncSampler) -> None:
    runner = sampler._env_runner_obj

    def build(stock: Stock, builder: Any, episode: EpisodeV2) -> Tree:
        if not builder.agent_steps + episode.active_agent_steps:
            return None
        steps, length = (
            builder.env_steps + episode.active_env_steps,
            runner._rollout_fragment_length,
        )
        if steps <= length or runner._count_steps_by != "env_steps":
            return stock(builder, episode)
        with replaced(vars(runner), _rollout_fragment_length=steps):
            return stock(builder, episode)

    def forget(stock: Stock, builder: Any, episode: EpisodeV2) -> Tree:
        batch = stock(builder, episode)
        for collector in () if episode.active_agent_steps else episode._agent_collectors.values():
            collector.agent_steps = 0
        return batch

    for wrapper in (build, forget):
        wrap(runner, "_try_build_truncated_episode_multi_agent_batch", wrapper)
