"""What a central critic sees. It travels in the infos, so that no actor can come to need it."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable

import gymnasium as gym
import numpy as np
import tree
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from ..types import Tree
from . import members
from .members import ALL, ByAgent, TeamWrapper, UnfitEnv

VIEWS = "tfad_views"  # in an info: the view when the agent last moved, and the view now
_MOST_VALUES = 20_000


class WholeView(TeamWrapper):
    """A view is the env's state or all observations, then who is looking, and what it observes.

    Attributes:
        width: the size of a view.
    """

    def __init__(self, env: MultiAgentEnv, expected_width: int | None = None) -> None:
        spaces = members.spaces_of(env)
        if len(spaces) < 2:
            raise UnfitEnv("central_critic needs an env that lists at least two agents.")
        self._spaces = {agent: each.observed for agent, each in spaces.items()}
        self._places = {agent: i for i, agent in enumerate(spaces)}
        self._longest = max(map(gym.spaces.flatdim, self._spaces.values()))
        self._seen: dict[Hashable, Tree] = {}  # the latest observation of each agent that plays
        self._views: dict[Hashable, np.ndarray] = {}
        self._rows = np.zeros((len(spaces), 1 + self._longest), np.float32)
        self.env, self._has_state = env, False
        env.reset()
        with contextlib.suppress(NotImplementedError):  # PettingZoo's default
            self._has_state = callable(getattr(env, "state", None)) and env.state() is not None
        self.width = len(self._shared()) + len(spaces) + self._longest
        if self.width > _MOST_VALUES:
            raise UnfitEnv(
                f"central_critic is a dense network for at most {_MOST_VALUES:,} values, and would "
                f"see {self.width:,}. Give the env a smaller state()."
            )
        if expected_width not in (None, self.width):
            raise UnfitEnv(
                f"The central critic sees {expected_width} values, but this env gives {self.width}."
            )
        super().__init__(env, spaces)

    def _shared(self) -> np.ndarray:
        if not self._has_state:
            return self._rows.ravel()
        return np.concatenate([np.ravel(x) for x in tree.flatten(self.env.state())])

    def _look(self, obs: ByAgent) -> dict[Hashable, np.ndarray]:
        self.agents, count = list(self.env.agents), len(self._places)
        for agent, own in obs.items():
            flat, row = (
                gym.spaces.flatten(self._spaces[agent], own),
                self._rows[self._places[agent]],
            )
            row[0], row[1 : 1 + len(flat)] = 1, flat
        self._seen.update(obs)
        shared, views = self._shared(), {}
        for agent in obs:
            view = views[agent] = np.zeros(self.width, np.float32)
            view[: len(shared)], view[len(shared) + self._places[agent]] = shared, 1
            view[len(shared) + count :] = self._rows[self._places[agent], 1:]
        return views

    def reset(self, **kwargs: object) -> tuple[ByAgent, ByAgent]:
        obs, infos = members.reset(self.env, **kwargs)
        self._rows[:], self._seen = 0, {}
        self._views = self._look(obs)
        return obs, infos

    def step(self, actions: ByAgent) -> tuple[ByAgent, ...]:
        obs, rewards, terminateds, truncateds, infos = self.env.step(actions)
        if terminateds[ALL] or truncateds[ALL]:  # RLlib ends the others' steps with no info.
            absent = {agent: x for agent, x in self._seen.items() if agent not in obs}
            obs, terminateds = {**obs, **absent}, {**terminateds, **dict.fromkeys(absent, True)}
        views, infos = self._look(obs), dict(infos)
        for agent, view in views.items():
            infos[agent] = {**infos.get(agent, {}), VIEWS: (self._views.get(agent), view)}
            if terminateds.get(agent) or truncateds.get(agent):
                self._rows[self._places[agent]] = 0
                del self._seen[agent]
        self._views.update(views)
        return obs, rewards, terminateds, truncateds, infos
