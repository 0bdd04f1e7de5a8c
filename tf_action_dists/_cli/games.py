"""Play episodes of an env with several agents: a run by itself, or against an opponent."""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Callable, Hashable, Sequence

import numpy as np
import tree
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from .._rllib.teams import members
from .._rllib.teams.game import Game, Player
from .._types import Tree
from .chance import Chance
from .episodes import MOST_STEPS, Played, Terms, with_error
from .lineup import Lineup

Seats = Callable[[Hashable], Player]


@dataclasses.dataclass
class _Table:
    env: MultiAgentEnv
    terms: Terms

    def game(self, seats: Seats, seed: int, moves: list[Tree] | None = None) -> Game:
        game, players = Game(self.env, seed=seed), dict[Hashable, Player]()
        self.terms.watch(self.env)
        while not game.is_over and game.steps < (self.terms.most_steps or MOST_STEPS):
            players |= {agent: seats(agent) for agent in game.to_move if agent not in players}
            game.step(actions := game.moves(players))
            self.terms.watch(self.env)
            if moves is not None:
                moves.append([np.asarray(x).tolist() for x in tree.flatten(list(actions.values()))])
        return game

    def games(self, deal: Callable[[int], tuple[Seats, int]]) -> list[Game]:
        games, steps = list[Game](), 0
        while len(games) < self.terms.episodes and steps < max(self.terms.enough_steps, 1):
            games.append(self.game(*deal(len(games))))
            steps += games[-1].steps
        return games

    def played(self, games: list[Game], returns: Sequence[float], remarks: list[str]) -> Played:
        lengths, cut_off = [game.steps for game in games], sum(not x.is_over for x in games)
        return Played(np.array(returns), np.array(lengths), cut_off, self.terms.explore, remarks)


def together(env: MultiAgentEnv, run: Lineup, terms: Terms, only: str | None = None) -> Played:
    """The return is the sum over all agents, as in training, or that of each of `only`'s agents."""
    table = _Table(env, terms)
    games = table.games(lambda i: (lambda a: run.player(a, explore=terms.explore), terms.seed + i))
    by_policy = collections.defaultdict[str, list[float]](list)
    for game in games:
        for name, agents in _by_policy(run, list(game.returns)).items():
            by_policy[name].append(_mean(game, agents))
    if only and only not in by_policy:
        raise ValueError(f"The policy {only!r} played no agent in these episodes.")
    remarks = [
        f"Policy {name}: mean return {with_error(np.array(own))} for each agent."
        for name, own in by_policy.items()
    ]
    totals = by_policy[only] if only else [sum(game.returns.values()) for game in games]
    return table.played(games, totals, remarks)


def against(
    env: MultiAgentEnv, run: Lineup, other: Lineup | Chance, terms: Terms, only: str | None = None
) -> Played:
    """The run takes each side in turn, with the same seed. The higher mean return wins."""
    agents = members.agents_of(env)
    if len(agents) < 2:
        raise ValueError("--against needs an env that lists at least two agents.")
    teams = _by_policy(run, agents)
    sides = [x for name, x in teams.items() if only in (None, name)]
    sides = sides if len(teams) > 1 else [[agent] for agent in agents]
    if not sides:
        raise ValueError(f"The policy {only!r} plays none of the agents {agents}.")

    def seats(side: list[Hashable]) -> Seats:
        return lambda a: (run if a in side else other).player(a, explore=terms.explore)

    table, remarks, opening = _Table(env, terms), [], None
    if isinstance(other, Lineup) and not terms.explore and _repeats(env, seats(sides[0]), terms):
        opening = Chance(env, run, terms.seed)
        remarks.append("Every game would be the same, so each player's first move was drawn.")

    def deal(i: int) -> tuple[Seats, int]:
        own, seed = seats(sides[i % len(sides)]), terms.seed + i // len(sides)
        return (lambda a: _opened(opening.player(a), own(a))) if opening else own, seed

    games = table.games(deal)
    ours = np.array([_mean(game, sides[i % len(sides)]) for i, game in enumerate(games)])
    theirs = [
        _mean(game, [a for a in game.returns if a not in sides[i % len(sides)]])
        for i, game in enumerate(games)
    ]
    counts = {"Wins": ours > theirs, "draws": ours == theirs, "losses": ours < theirs}
    shares = ", ".join(f"{name} {_share(int(x.sum()), len(x))}" for name, x in counts.items())
    played = table.played(games, list(ours), [f"{shares}, with 95% intervals.", *remarks])
    return played._replace(lead=float(np.mean(ours - theirs)) / 2)


def _by_policy(run: Lineup, agents: list[Hashable]) -> dict[str, list[Hashable]]:
    teams = collections.defaultdict[str, list[Hashable]](list)
    for agent in agents:
        teams[run.name_for(agent)].append(agent)
    return teams


def _mean(game: Game, agents: list[Hashable]) -> float:
    return sum(game.returns.get(agent, 0.0) for agent in agents) / max(len(agents), 1)


def _repeats(env: MultiAgentEnv, seats: Seats, terms: Terms) -> bool:
    """Whether games are alike under any seed, and long enough to be more than their openings."""
    table = _Table(env, dataclasses.replace(terms, watch=lambda env: None))
    moves: list[list[Tree]] = [[], [], []]
    for i, own in enumerate(moves):
        table.game(seats, terms.seed + i, own)
    count = sum(map(len, moves[0]))
    return moves[0] == moves[1] == moves[2] and count > 2 * len(members.agents_of(env))


def _opened(first: Player, then: Player) -> Player:
    """`then` sees the first step too, for the sake of its memory."""
    firsts = [first]

    def move(obs: Tree, reward: float) -> Tree:
        own = then(obs, reward)
        return firsts.pop()(obs, reward) if firsts else own

    return move


def _share(count: int, total: int) -> str:
    """With Wilson's interval, which stays honest at none and at all."""
    z, share = 1.959964, count / total
    half = z * math.sqrt(share * (1 - share) / total + (z / total) ** 2 / 4)
    low, high = ((share + z * z / total / 2 + x) / (1 + z * z / total) for x in (-half, half))
    return f"{count} ({share:.0%}, {abs(low):.0%} to {high:.0%})"
