"""The episode that callbacks get from the batched sampler."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import NoReturn

from ray.rllib.evaluation.episode_v2 import EpisodeV2
from ray.rllib.evaluation.rollout_worker import RolloutWorker
from ray.rllib.policy.policy_map import PolicyMap

_OF_RLLIBS_SAMPLER = ("_agent_collectors", "_agent_reward_history")


class NeedsCollectors(BaseException):
    """A user's code has reached into RLlib's sampler. No `except Exception` of theirs hides it."""


class Episode(EpisodeV2):
    """It has all of RLlib's attributes but the steps, which lie in the sampler's table."""

    env_id: int
    length: int
    policy_for: Callable[[Hashable], str]
    policy_map: PolicyMap
    active_agent_steps: int
    total_agent_steps: int
    total_reward: float

    def __init__(self, env_id: int, worker: RolloutWorker) -> None:
        mapping, callbacks = worker.policy_mapping_fn, worker.callbacks
        super().__init__(env_id, worker.policy_map, mapping, worker=worker, callbacks=callbacks)
        for name in _OF_RLLIBS_SAMPLER:
            delattr(self, name)

    def __getattr__(self, name: str) -> NoReturn:
        raise NeedsCollectors(name) if name in _OF_RLLIBS_SAMPLER else AttributeError(name)

    def join(self, agent: Hashable) -> str:
        """Give the name of the agent's policy."""
        self.agent_index(agent)
        self._has_init_obs[agent] = True
        return self.policy_for(agent)

    def record(
        self,
        agent: Hashable,
        policy: str,
        reward: float,
        terminated: bool,
        truncated: bool,
        info: object,
    ) -> None:
        self.active_agent_steps += 1
        self.total_agent_steps += 1
        self.total_reward += reward
        self.agent_rewards[agent, policy] += reward
        self._last_terminateds[agent], self._last_truncateds[agent] = terminated, truncated
        self._last_infos[agent] = info

    def trains(self, agent: Hashable) -> bool:
        return self.last_info_for(agent).get("training_enabled", True)
