"""Keep the checkpoint that scores best as `evaluate` plays it: greedily, on the same episodes."""

from __future__ import annotations

import functools
import math
import pathlib
from typing import TextIO

import gymnasium as gym
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from .._rllib import reading
from .._rllib.teams.pool import Snapshot
from .._rllib.types import Policy
from . import envs, games
from .arguments import GAMES
from .chance import Chance
from .episodes import Played, Terms, play
from .evaluate import FIRST_SEED
from .lineup import Lineup
from .outputs import Outputs
from .text import shown

_MOST_TRIALS = 10  # in a run
_ENOUGH_STEPS = 10_000  # in a trial


class Best:
    """The schedule counts steps and never seconds, so that a seeded run repeats.

    Attributes:
        score: the mean return of the best checkpoint, once it has been played.
        steps: the env steps that it was trained for.
    """

    _STEPS_PER_PLAYED_STEP = 16  # A played step costs about as much as four steps of training.

    def __init__(
        self, outputs: Outputs, episodes: int, start: int, goal: int, terminal: TextIO
    ) -> None:
        self._outputs, self._terminal = outputs, terminal
        self._terms = Terms(episodes, FIRST_SEED, enough_steps=_ENOUGH_STEPS)
        self._goal, self._gap = goal, (goal - start) // _MOST_TRIALS
        self._due, self._tried = start + self._gap, -1
        self._env: gym.Env | None = None
        self._can_play = True
        self.score, self.steps = -math.inf, -1

    def begin_with(self, checkpoint: pathlib.Path) -> None:
        if self._terms.episodes:
            self._outputs.keep_as_best(checkpoint)

    def consider(self, steps: int, *, now: bool = False) -> float | None:
        """Play the last checkpoint if that is due, and give its score."""
        outputs, is_due = self._outputs, now or steps >= min(self._due, self._goal)
        if not (is_due and steps > self._tried and self._terms.episodes and self._is_ready()):
            return None
        if self._tried < 0 and outputs.best.exists():  # It comes from an earlier run.
            self.score, _ = self._score(outputs.best)
            _, self.steps = reading.algorithm_of(outputs.best)
        score, played = self._score(outputs.checkpoint)
        self._due, self._tried = steps + max(self._gap, self._STEPS_PER_PLAYED_STEP * played), steps
        if self._is_better(score):
            outputs.keep_as_best(outputs.checkpoint)
            self.score, self.steps = score, steps
        return score if math.isfinite(score) else None

    @functools.cached_property
    def _run(self) -> Lineup:
        return Lineup(self._outputs.checkpoint)

    def _is_ready(self) -> bool:
        if self._can_play and self._env is None:
            run = self._run
            try:
                self._env = run.fitted(envs.of_policy(run.env_settings, run.settings.wrappers))
            except (ValueError, RuntimeError) as error:
                cause = "the env cannot be played, so no best checkpoint is kept"
                print(f"\nwarning: {cause}. {shown(error)}", file=self._terminal)
                self._can_play = False
        return self._can_play

    def _score(self, checkpoint: pathlib.Path) -> tuple[float, int]:
        """The mean return, and the steps that it took."""
        self._run.load(checkpoint)
        played = self._play(self._terms)
        mean = float(played.returns.mean())
        return -math.inf if math.isnan(mean) else mean, int(played.lengths.sum())

    def _play(self, terms: Terms) -> Played:
        assert self._env
        is_team = isinstance(self._env, MultiAgentEnv)
        return (games.together if is_team else play)(self._env, self._run, terms)

    def _is_better(self, score: float) -> bool:
        return score >= self.score

    def close(self) -> None:
        if self._env:
            self._env.close()


class Champion(Best):
    """In self-play a score is that against random play, and a challenger meets the best so far."""

    _STEPS_PER_PLAYED_STEP = 4  # A step of training is a move and its reply.

    def sample(self, learner: Policy, steps: int, new_steps: int) -> list[float]:
        """The returns of some new games against random play, for the curve."""
        if not self._is_ready():
            return []
        Snapshot.of(learner).load_into(self._run.policy_for(None))
        terms = Terms(GAMES, 2 * FIRST_SEED + steps, enough_steps=new_steps / 8)
        return self._play(terms).returns.tolist()

    @functools.cached_property
    def _chance(self) -> Chance:
        assert self._env
        return Chance(self._env, self._run, FIRST_SEED)

    @functools.cached_property
    def _holder(self) -> Lineup:
        return Lineup(self._outputs.best)

    def _play(self, terms: Terms) -> Played:
        return games.against(self._env, self._run, self._chance, terms)

    def _is_better(self, score: float) -> bool:
        if not self._outputs.best.exists():
            return True
        self._holder.load(self._outputs.best)
        ours = games.against(self._env, self._run, self._holder, self._terms)
        return score - self.score + ours.lead >= 0
