"""The episode that callbacks get from the batched sampler."""

from __future__ import annotations

from typing import NoReturn

from ray.rllib.evaluation.episode_v2 import EpisodeV2
from ray.rllib.evaluation.rollout_worker import RolloutWorker
from ray.rllib.policy.sample_batch import DEFAULT_POLICY_ID

from ..private import ONLY_AGENT

_KEY = ONLY_AGENT, DEFAULT_POLICY_ID
_OF_RLLIBS_SAMPLER = ("_agent_collectors", "_agent_reward_history")


class NeedsCollectors(BaseException):
    """A user's code has reached into RLlib's sampler. No `except Exception` of theirs hides it."""


class Episode(EpisodeV2):
    """It has all of RLlib's attributes but the steps, which lie in the sampler's table."""

    total_env_steps: int
    total_reward: float

    def __init__(self, env_id: int, worker: RolloutWorker) -> None:
        mapping, callbacks = worker.policy_mapping_fn, worker.callbacks
        super().__init__(env_id, worker.policy_map, mapping, worker=worker, callbacks=callbacks)
        for name in _OF_RLLIBS_SAMPLER:
            delattr(self, name)

    def __getattr__(self, name: str) -> NoReturn:
        raise NeedsCollectors(name) if name in _OF_RLLIBS_SAMPLER else AttributeError(name)

    def begin(self) -> None:
        self.policy_for(ONLY_AGENT)
        self.agent_index(ONLY_AGENT)
        self._has_init_obs[ONLY_AGENT] = True
        self.step()

    def add(self, reward: float, terminated: bool, truncated: bool, info: object) -> None:
        self.total_env_steps = self.total_agent_steps = self.total_env_steps + 1
        self.total_reward = self.agent_rewards[_KEY] = self.total_reward + reward
        self._last_terminateds[ONLY_AGENT], self._last_truncateds[ONLY_AGENT] = (
            terminated,
            truncated,
        )
        self._last_infos[ONLY_AGENT] = info
