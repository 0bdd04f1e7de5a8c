"""Keep the checkpoint that scores best as `evaluate` plays it: greedily, on the same episodes."""

from __future__ import annotations

import math
import pathlib
from typing import TextIO

import gymnasium as gym

from .._rllib import reading
from .._rllib.loading import LoadedPolicy
from .._rllib.types import Policy
from . import envs
from .episodes import fitted, play
from .evaluate import FIRST_SEED
from .outputs import Outputs
from .text import shown

_MOST_TRIALS = 10  # in a run
_STEPS_PER_PLAYED_STEP = 16  # A played step costs about as much as four steps of training.
_ENOUGH_STEPS = 10_000  # in a trial


class Best:
    """The schedule counts steps and never seconds, so that a seeded run repeats.

    Attributes:
        score: the mean return of the best checkpoint, once it has been played.
        steps: the env steps that it was trained for.
    """

    def __init__(
        self, outputs: Outputs, episodes: int, start: int, goal: int, terminal: TextIO
    ) -> None:
        self._outputs, self._episodes, self._terminal = outputs, episodes, terminal
        self._goal, self._gap = goal, (goal - start) // _MOST_TRIALS
        self._due, self._tried = start + self._gap, -1
        self._player: tuple[gym.Env, Policy] | None = None
        self.score, self.steps = -math.inf, -1

    def begin_with(self, checkpoint: pathlib.Path) -> None:
        if self._episodes:
            self._outputs.keep_as_best(checkpoint)

    def consider(self, steps: int, *, now: bool = False) -> float | None:
        """Play the last checkpoint if that is due, and give its score."""
        outputs, is_due = self._outputs, now or steps >= min(self._due, self._goal)
        if not (is_due and steps > self._tried and self._is_ready()):
            return None
        if self._tried < 0 and outputs.best.exists():  # It comes from an earlier run.
            self.score, _ = self._play(outputs.best)
            _, self.steps = reading.algorithm_of(outputs.best)
        score, played = self._play(outputs.checkpoint)
        self._due, self._tried = steps + max(self._gap, _STEPS_PER_PLAYED_STEP * played), steps
        if score >= self.score:
            outputs.keep_as_best(outputs.checkpoint)
            self.score, self.steps = score, steps
        return score if math.isfinite(score) else None

    def _is_ready(self) -> bool:
        if self._episodes and not self._player:
            state = reading.policy_state(self._outputs.checkpoint)
            policy = reading.policy_from(state)
            loaded, config = LoadedPolicy(policy), reading.env_settings(self._outputs.checkpoint)
            try:
                self._player = (
                    fitted(envs.of_policy(config, policy.settings.wrappers), loaded),
                    policy,
                )
            except (ValueError, RuntimeError) as error:
                self._episodes, cause = 0, "the env cannot be played, so no best checkpoint is kept"
                print(f"\nwarning: {cause}. {shown(error)}", file=self._terminal)
        return bool(self._episodes)

    def _play(self, checkpoint: pathlib.Path) -> tuple[float, int]:
        """The mean return, and the steps that it took."""
        assert self._player
        env, policy = self._player
        policy.set_state(reading.policy_state(checkpoint))
        loaded = LoadedPolicy(policy)
        played = play(env, loaded, self._episodes, FIRST_SEED, enough_steps=_ENOUGH_STEPS)
        mean = float(played.returns.mean())
        return -math.inf if math.isnan(mean) else mean, int(played.lengths.sum())

    def close(self) -> None:
        if self._player:
            self._player[0].close()
