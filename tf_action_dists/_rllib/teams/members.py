"""The agents of an env, and the base of our wrappers around one."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import gymnasium as gym
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.rllib.env.wrappers.pettingzoo_env import PettingZooEnv

from ..types import Space

ALL = "__all__"  # the key that says whether the whole episode has ended
ByAgent = Mapping[Hashable, Any]  # The values are whatever the env gives.


class UnfitEnv(ValueError):
    """Unlike a failure to make the env, it is sure to happen on the runners too."""


class Spaces(NamedTuple):
    observed: Space
    acted: Space


def agents_of(env: MultiAgentEnv) -> list[Hashable]:
    """In an order that is the same in every process. An env need not list any."""
    return sorted(env.possible_agents or env.get_agent_ids(), key=str)


def spaces_of(env: object) -> dict[Hashable, Spaces]:
    """By agent, or under None if all have the same. A vector or external env gives none."""
    if isinstance(env, MultiAgentEnv) and (agents := agents_of(env)):
        return {a: Spaces(env.get_observation_space(a), env.get_action_space(a)) for a in agents}
    if isinstance(env, gym.Env):
        return {None: Spaces(env.observation_space, env.action_space)}
    return {}


def first_movers(env: object) -> int:
    """How many agents act in an episode's first step."""
    return len(env.reset()[0]) if isinstance(env, MultiAgentEnv) else 1


def reset(env: MultiAgentEnv, **kwargs: object) -> tuple[ByAgent, ByAgent]:
    """RLlib's wrapper of a turn-based PettingZoo env drops the first infos."""
    obs, infos = env.reset(**kwargs)
    if isinstance(env, PettingZooEnv) and not infos:
        infos = {agent: env.env.infos[agent] for agent in obs}
    return obs, infos


class SeeThrough:
    """Programs reach their envs through the runner, and must find their attributes there."""

    env: MultiAgentEnv
    _is_ready = False

    def __getattr__(self, name: str) -> Any:
        if name == "env" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.env, name)

    def __setattr__(self, name: str, value: object) -> None:
        if self._is_ready and name not in vars(self) and not hasattr(type(self), name):
            setattr(self.env, name, value)
        else:
            super().__setattr__(name, value)


class TeamWrapper(SeeThrough, MultiAgentEnv):
    """A subclass sets its own attributes first, since later ones go to the wrapped env."""

    def __init__(self, env: MultiAgentEnv, spaces: Mapping[Hashable, Spaces]) -> None:
        self.env, self.metadata = env, getattr(env, "metadata", {})
        if None in spaces:
            self.observation_space, self.action_space = spaces[None]
        else:
            self.observation_spaces = {agent: each.observed for agent, each in spaces.items()}
            self.action_spaces = {agent: each.acted for agent, each in spaces.items()}
        self.possible_agents = [agent for agent in spaces if agent is not None]
        self.agents, self._agent_ids = list(self.possible_agents), set(self.possible_agents)
        super().__init__()
        self._is_ready = True

    def render(self) -> object:
        return self.env.render()

    def close(self) -> None:
        self.env.close()
