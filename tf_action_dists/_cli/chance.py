"""An opponent that draws legal moves."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import gymnasium as gym
import tensorflow as tf

from .. import _spaces
from .._agent import Agent, MaskReader
from .._heads import ActionHead
from .._rllib import env_offers
from .._rllib.agents import agent_of
from .._rllib.teams import members
from .._rllib.teams.game import Player
from .._types import Tree
from .lineup import Lineup


class Chance:
    """It obeys the run's mask, or else one that the env has in its observations."""

    def __init__(self, env: gym.Env, run: Lineup, seed: int) -> None:
        name, place = env_offers.offered(env) or ("", "observation")
        if not (run.settings.action_mask or "observation" in place):
            raise ValueError(f"Legal moves need the mask {name!r}. Train with --mask {name}.")
        self._mask, self._players = run.settings.action_mask or name, dict[Hashable, Player]()
        self._spaces, self._run, self._seed = members.spaces_of(env), run, seed

    def player(self, agent: Hashable, *, explore: bool = True) -> Player:
        if agent not in self._players:
            spaces = self._spaces.get(agent) or next(iter(self._spaces.values()))
            own, seed = agent_of(self._run.policy_for(agent)), self._seed + len(self._players)
            if own.limits or any(leaf.is_discrete for leaf in _spaces.leaves(own.decoding.space)):
                self._players[agent] = _drawing(own, spaces.observed, self._mask, seed)
            else:
                spaces.acted.seed(seed)
                self._players[agent] = lambda *_: spaces.acted.sample()
        return self._players[agent]


def _drawing(agent: Agent, observed: gym.Space, key: str, seed: int) -> Player:
    """The agent's own head knows which actions are legal. With inputs of zero it favours none."""
    head = agent.head or ActionHead(agent.decoding.space)
    parts = _spaces.children(observed) or {}
    with tf.Graph().as_default():
        tf.compat.v1.set_random_seed(seed)
        inputs, fed = tf.zeros([1, head.width]), []
        if constraints := agent.limits and agent.constraints:
            fed = [tf.compat.v1.placeholder(tf.float32, [1, agent.encoding.width])]
            inputs = constraints.masked(inputs, fed[0])
        elif key in parts:
            fed = [tf.compat.v1.placeholder(tf.float32) for _ in _spaces.walk(parts[key])]
            mask = MaskReader(key, observed, head)({key: _spaces.pack(parts[key], fed)})
            inputs = head.masked(inputs, mask, strict=False)
        drawn, session = head(inputs).sample(), tf.compat.v1.Session()

    def move(obs: Any, _: float) -> Tree:
        if constraints:
            given = [agent.encoding([obs])]
        else:
            given = _spaces.unpack(parts[key], obs[key], "mask") if fed else []
        return agent.decoding(session.run(drawn, dict(zip(fed, given, strict=True))))[0]

    return move
