"""One episode of an env with several agents."""

from __future__ import annotations

import collections
from collections.abc import Hashable, Mapping
from typing import Protocol

import numpy as np
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from ..types import Tree
from .members import ALL, ByAgent


class Player(Protocol):
    """It follows one agent through one episode. The reward is that of its last move."""

    def __call__(self, obs: Tree, reward: float, /) -> Tree: ...


class Game:
    """Agents may take turns, join and leave.

    Attributes:
        to_move: the agents whose actions the next step takes.
        ends: whether it terminated and whether it was truncated, for each agent that has left.
        returns: all that each agent has earned.
    """

    def __init__(self, env: MultiAgentEnv, **reset: object) -> None:
        obs, infos = env.reset(**reset)
        self.env, self.obs, self.infos, self.to_move = env, dict(obs), dict(infos), list(obs)
        self.ends: dict[Hashable, tuple[bool, bool]] = {}
        self.returns = collections.defaultdict[Hashable, float](float, dict.fromkeys(obs, 0.0))
        self._unpaid = collections.defaultdict[Hashable, float](float)
        self.is_over, self.steps = False, 0

    def collect(self, agent: Hashable) -> float:
        """What the agent has earned since this was last asked."""
        return self._unpaid.pop(agent, 0.0)

    def moves(self, players: Mapping[Hashable, Player]) -> dict[Hashable, Tree]:
        return {a: players[a](self.obs[a], self.collect(a)) for a in self.to_move if a in players}

    def step(self, actions: ByAgent) -> None:
        obs, rewards, terminateds, truncateds, infos = self.env.step(actions)
        self.obs.update(obs)
        self.infos.update(infos)
        self.is_over, self.steps = bool(terminateds[ALL] or truncateds[ALL]), self.steps + 1
        for agent, given in rewards.items():
            self.returns[agent] += (reward := float(np.asarray(given).item()))
            self._unpaid[agent] += reward
        for agent in self.obs.keys() - self.ends.keys():
            terminated, truncated = (
                bool(x[ALL] or x.get(agent)) for x in (terminateds, truncateds)
            )
            if terminated or truncated:
                self.ends[agent] = terminated, truncated
        self.to_move = [agent for agent in obs if agent not in self.ends]
