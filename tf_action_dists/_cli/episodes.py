"""Play episodes with a single agent, and sum up their returns."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from .lineup import Lineup
from .text import figure

MOST_STEPS = 10_000  # of an episode without a limit: a greedy policy may go round for ever


@dataclasses.dataclass(frozen=True)
class Terms:
    """Episode i is reset with `seed + i`, so that two policies meet the same ones.

    No further episode begins once they have taken `enough_steps` in all.
    """

    episodes: int
    seed: int
    explore: bool = False
    most_steps: int | None = None
    enough_steps: float = math.inf
    watch: Callable[[gym.Env], object] = lambda env: None


def with_error(returns: np.ndarray) -> str:
    mean, n = figure(returns.mean(), 2), len(returns)
    return f"{mean} ± {figure(returns.std(ddof=1) / math.sqrt(n), 2)}" if n > 1 else mean


class Played(NamedTuple):
    returns: np.ndarray
    lengths: np.ndarray
    cut_off: int
    explore: bool
    remarks: Sequence[str] = ()
    lead: float = 0.0  # half of the mean return's margin over the opponent's

    def __str__(self) -> str:
        returns, n = self.returns, len(self.returns)
        low, high = (figure(x, 2) for x in (returns.min(), returns.max()))
        episodes = f"{n} {'exploring' if self.explore else 'greedy'} episode{'s' * (n > 1)}"
        lines = [
            f"Mean return {with_error(returns)}{' (standard error)' * (n > 1)} over {episodes}.",
            *self.remarks,
            f"Returns ran from {low} to {high}, and the mean length was "
            f"{self.lengths.mean():.1f} steps.",
        ]
        if self.cut_off:
            lines.append(
                f"{self.cut_off} were cut off at {self.lengths.max():,} steps (--max-steps)."
            )
        return "\n".join(lines)


def play(env: gym.Env, run: Lineup, terms: Terms) -> Played:
    has_limit = env.spec is not None and env.spec.max_episode_steps
    limit = terms.most_steps or (math.inf if has_limit else MOST_STEPS)
    returns, lengths, cut_off = np.zeros(terms.episodes), np.zeros(terms.episodes, int), 0
    for i in range(terms.episodes):
        obs, reward, is_over = env.reset(seed=terms.seed + i)[0], 0.0, False
        player = run.player(None, explore=terms.explore)
        terms.watch(env)
        while not is_over and lengths[i] < limit:
            obs, earned, *ends, _ = env.step(player(obs, reward))
            reward, is_over = float(np.asarray(earned).item()), any(ends)
            returns[i] += reward
            lengths[i] += 1
            terms.watch(env)
        cut_off += not is_over
        if lengths.sum() >= terms.enough_steps:
            break
    return Played(returns[: i + 1], lengths[: i + 1], cut_off, terms.explore)
