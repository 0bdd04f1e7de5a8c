"""`self_play=True`: who takes the other seats in a runner's games."""

from __future__ import annotations

import functools
import random
from collections.abc import Hashable, Sequence

from ray.rllib.evaluation.rollout_worker import RolloutWorker

from .checkpoints.state import twin_of
from .players import player_of
from .teams.game import Player
from .teams.pool import Pool, Snapshot
from .types import Policy, Stock, Tree

_LATEST_SHARE = 0.25  # of the games are against the learner as it is
_FIRST_SHARE = 0.25  # are against its first self, whose odd moves no later one would show it
_MOVES_PER_DRAW = 512  # Games that begin together share an opponent, so its weights stay loaded.


class Opponents:
    """They draw their moves, with a twin of the learner's policy."""

    def __init__(self, runner: RolloutWorker) -> None:
        self.pool, self._runner, self._moves = Pool(), runner, 0
        self._drawn: Snapshot | None = None
        self._loaded: Snapshot | None = None
        self._twin: Policy = None
        self._twinned: object = None  # A restore may build the learner anew.

    def __call__(self, agents: Sequence[Hashable]) -> dict[Hashable, Player]:
        """The players of one game. There are none while the runner has no policy yet."""
        if not (policies := getattr(self._runner, "policy_map", None)):
            return {}
        learner = policies[next(iter(policies))]
        if self._twinned is not learner.agent:
            observed, _, config = learner.given
            self._twin = twin_of(learner, observed, {**config, "num_gpus": 0}, reseeded=1)
            self._twinned, self._drawn = learner.agent, None
        if self._drawn is None or self._moves >= _MOVES_PER_DRAW:
            self._drawn = self._draw(learner)
        twin, move = self._twin, functools.partial(self._move, self._drawn)
        return {agent: functools.partial(move, player_of(twin, twin.agent)) for agent in agents}

    def _draw(self, learner: Policy) -> Snapshot:
        self._moves = 0
        self._twin.on_global_var_update({"timestep": int(learner.global_timestep)})
        selves, draw = self.pool.selves, random.random()
        if not selves or draw < _LATEST_SHARE:
            return Snapshot.of(learner)
        return selves[0] if draw < _LATEST_SHARE + _FIRST_SHARE else random.choice(selves)

    def _move(self, who: Snapshot, play: Stock, obs: Tree, reward: float) -> Tree:
        if who is not self._loaded:
            who.load_into(self._twin)
        self._loaded, self._moves = who, self._moves + 1
        return play(obs, reward, explore=True)
