"""A game as the learner sees it in self-play: an env with a single agent."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import gymnasium as gym
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from ..types import Config, Tree
from . import members
from .game import Game, Player

Opponents = Callable[[Sequence[Hashable]], dict[Hashable, Player]]
_MOST_TRIES = 100


def obstacle(spaces: Mapping[Hashable, members.Spaces]) -> str | None:
    """Why one policy cannot take every seat."""
    if len(spaces) < 2:
        return "self_play needs an env that lists at least two agents."
    first, *others = spaces
    if differing := [agent for agent in others if spaces[agent] != spaces[first]]:
        return f"self_play changes seats, but {first!r} and {differing[0]!r} have other spaces."
    return None


def is_duel(env: object) -> bool:
    """Whether two players take turns, and one policy could take both seats."""
    spaces = members.spaces_of(env)
    return len(spaces) == 2 and not obstacle(spaces) and members.first_movers(env) == 1


class Seat(members.SeeThrough, gym.Env):
    """The learner takes the next seat in each episode, and opponents take the others.

    A step is the learner's move and the replies to it. What it earns before its first move, such
    as a blind in poker, counts with that move.

    Attributes:
        seat: the agent that the learner plays now.
    """

    def __init__(self, env: MultiAgentEnv, opponents: Opponents) -> None:
        if found := obstacle(members.spaces_of(env)):
            raise members.UnfitEnv(found)
        self.env, self.metadata, self._opponents = env, env.metadata, opponents
        self._seats = members.agents_of(env)
        self.seat = self._seats[-1]
        self.observation_space, self.action_space = members.spaces_of(env)[self.seat]
        self._game: Game | None = None
        self._others: dict[Hashable, Player] = {}
        self._is_ready = True

    def reset(self, *, seed: int | None = None, options: object = None) -> tuple[Tree, Config]:
        for _ in range(_MOST_TRIES):
            self.seat = self._seats[(self._seats.index(self.seat) + 1) % len(self._seats)]
            self._others = self._opponents([agent for agent in self._seats if agent != self.seat])
            game = self._game = Game(self.env, seed=seed, options=options)
            if not self._others:  # RLlib seeds an env with a reset, before there is a policy.
                self.seat = game.to_move[0]
            self._until_own_turn(game)
            if self.seat in game.to_move:
                return game.obs[self.seat], game.infos.get(self.seat, {})
            seed = None
        raise RuntimeError(f"{_MOST_TRIES} games ended before the learner had a move.")

    def step(self, action: Tree) -> tuple[Tree, float, bool, bool, Config]:
        game, seat = self._game, self.seat
        assert game
        game.step(game.moves(self._others) | {seat: action})
        self._until_own_turn(game)
        terminated, truncated = game.ends.get(seat, (False, False))
        return game.obs[seat], game.collect(seat), terminated, truncated, game.infos.get(seat, {})

    def _until_own_turn(self, game: Game) -> None:
        while not (game.is_over or self.seat in game.to_move or self.seat in game.ends):
            game.step(game.moves(self._others))

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()
