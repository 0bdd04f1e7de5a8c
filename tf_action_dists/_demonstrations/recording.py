"""All the episodes of a provider, end to end, as a learner holds them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .provider import DemonstrationProvider
from .trajectory import Columns, join


class Recording(NamedTuple):
    """A checkpoint may hold its fields.

    Attributes:
        ends: one past each episode's last step.
        has_finals: whether each episode's last observation is known.
        final_obs: those that are known, with an array for each part.
    """

    steps: Columns
    ends: np.ndarray
    has_rewards: bool
    has_finals: np.ndarray
    final_obs: list[np.ndarray]

    @classmethod
    def of(cls, provider: DemonstrationProvider, *, with_obs: bool = True) -> Recording:
        """This empties the provider."""
        episodes = [episode for episode in provider.pop_trajectories() if len(episode)]
        known = [episode.final_obs for episode in episodes if episode.final_obs is not None]
        return cls(
            join(episodes, with_obs=with_obs),
            np.cumsum(list(map(len, episodes))),
            getattr(provider, "has_rewards", True),
            np.array([episode.final_obs is not None for episode in episodes]),
            [np.array(x, np.float32) for x in zip(*known, strict=True) if with_obs],
        )

    @property
    def has_transitions(self) -> bool:
        """Whether some step has a reward, and a next observation or no need of one."""
        is_led_on = len(self.steps.done) > len(self.ends) or self.has_finals.any()
        return self.has_rewards and bool(is_led_on or self.terminated.any())

    @property
    def terminated(self) -> np.ndarray:
        return self.steps.done[self.ends - 1] & ~self.steps.interrupted[self.ends - 1]

    def finals(self, episodes: np.ndarray) -> Columns:
        """Give these episodes' last steps, with the observations that followed them."""
        places = np.cumsum(self.has_finals)[episodes] - 1
        last = self.steps.rows(self.ends[episodes] - 1)
        return last._replace(obs=[x[places] for x in self.final_obs])

    def returns(self) -> np.ndarray:
        return np.add.reduceat(self.steps.reward, np.append(0, self.ends[:-1]), dtype=float)

    def mean_return(self) -> float | None:
        """Give that of the episodes that ended, if any did and there are rewards."""
        ended = self.steps.done[self.ends - 1]
        return float(self.returns()[ended].mean()) if self.has_rewards and ended.any() else None

    def discounted_returns(self, gamma: float) -> np.ndarray:
        returns, ends, later = self.steps.reward.tolist(), set(self.ends.tolist()), 0.0
        for t in reversed(range(len(returns))):
            later = returns[t] = returns[t] + (0.0 if t + 1 in ends else gamma * later)
        return np.array(returns, np.float32)
