"""PettingZoo's two kinds of env, as RLlib's.

RLlib's own wrappers drop the first infos, know only the agents that are there at the start, and
never end an episode whose last agents partly terminate and partly run out of time.
"""

from __future__ import annotations

import sys
from collections.abc import Hashable
from typing import TYPE_CHECKING

import gymnasium as gym

from ..types import Tree
from .members import ALL, ByAgent, Spaces, TeamWrapper

if TYPE_CHECKING:
    from pettingzoo import AECEnv, ParallelEnv

Row = tuple[Tree, float, bool, bool, Tree]  # what `step` gives, for one agent


def adapted(env: gym.Env) -> gym.Env:
    """Any other env is given back. One of PettingZoo's cannot exist before it is imported."""
    if library := sys.modules.get("pettingzoo"):
        if isinstance(env, library.ParallelEnv):
            return _Parallel(env)
        if isinstance(env, library.AECEnv):
            return _InTurns(env)
    return env


class _Adapter(TeamWrapper):
    def __init__(self, env: AECEnv | ParallelEnv) -> None:
        if not hasattr(env, "possible_agents"):
            env.reset()
        agents = getattr(env, "possible_agents", None) or env.agents
        spaces = {a: Spaces(env.observation_space(a), env.action_space(a)) for a in agents}
        super().__init__(env, spaces)

    def _answer(self, rows: dict[Hashable, Row]) -> tuple[ByAgent, ...]:
        self.agents = list(self.env.agents)
        obs, rewards, terminateds, truncateds, infos = (
            {agent: row[i] for agent, row in rows.items()} for i in range(5)
        )
        terminateds[ALL] = not self.agents and all(terminateds.values())
        truncateds[ALL] = not self.agents and not terminateds[ALL]
        return obs, rewards, terminateds, truncateds, infos


class _InTurns(_Adapter):
    """An agent's reward is all that it has earned since its last move."""

    def reset(self, **kwargs: object) -> tuple[ByAgent, ByAgent]:
        self.env.reset(**kwargs)
        obs, *_, infos = self._until_a_move()
        return obs, infos

    def step(self, actions: ByAgent) -> tuple[ByAgent, ...]:
        self.env.step(actions[self.env.agent_selection])
        return self._until_a_move()

    def _until_a_move(self) -> tuple[ByAgent, ...]:
        rows = {}
        while self.env.agents:
            row = rows[self.env.agent_selection] = self.env.last()
            if not (row[2] or row[3]):
                break
            self.env.step(None)
        return self._answer(rows)


class _Parallel(_Adapter):
    """Envs differ in what they say of agents that leave. Each gets exactly one last step here."""

    _seen: ByAgent = {}  # noqa: RUF012  (It is replaced, and never changed.)

    def reset(self, **kwargs: object) -> tuple[ByAgent, ByAgent]:
        obs, infos = self.env.reset(**kwargs)
        self.agents = list(self.env.agents)
        self._seen = {agent: obs[agent] for agent in self.agents}
        return self._seen, {agent: infos.get(agent, {}) for agent in self.agents}

    def step(self, actions: ByAgent) -> tuple[ByAgent, ...]:
        obs, rewards, terminateds, truncateds, infos = self.env.step(actions)
        rows, present = {}, dict.fromkeys(self.env.agents)
        for agent in dict.fromkeys(self.agents) | present:
            is_cut = bool(truncateds.get(agent))
            is_over = bool(terminateds.get(agent)) or (agent not in present and not is_cut)
            seen = obs[agent] if agent in obs else self._seen[agent]
            rows[agent] = seen, rewards.get(agent, 0.0), is_over, is_cut, infos.get(agent, {})
        answer = self._answer(rows)
        self._seen = answer[0]
        return answer
