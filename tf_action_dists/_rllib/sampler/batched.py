"""The input of a runner: our rollout wherever it serves, and else RLlib's sampler."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any

from ray.rllib.env.multi_agent_env import MultiAgentEnvWrapper
from ray.rllib.evaluation.rollout_worker import RolloutWorker
from ray.rllib.offline.input_reader import InputReader
from ray.rllib.policy.sample_batch import MultiAgentBatch

from . import eligibility
from .episode import NeedsCollectors
from .rollout import Rollout
from .team_rollout import TeamRollout

_logger = logging.getLogger(__name__)


def _until_batch(rollout: Rollout | TeamRollout) -> None:
    while not rollout.batches:
        rollout.step()


class BatchedSampler(InputReader):
    """It decides anew for each round of batches, since programs change a policy that is built."""

    def __init__(self, worker: RolloutWorker) -> None:
        self._worker = worker
        self.has_teams = isinstance(worker.async_env, MultiAgentEnvWrapper)
        self.rollout: Rollout | TeamRollout | None = None
        self.obstacle: str | None = None

    def next(self) -> MultiAgentBatch:
        if self.rollout and self.rollout.batches:
            return self.rollout.batches.popleft()
        if self.drive(_until_batch):
            assert self.rollout
            return self.rollout.batches.popleft()
        return self._worker.sampler.next()

    def drive(self, steps: Callable[[Any], None]) -> bool:
        """Let `steps` step the rollout, and say whether it could."""
        if not self.obstacle:
            self._give_up(eligibility.obstacle(self._worker))
        if self.obstacle:
            return False
        # If a step raises, or a restore has rebuilt the agent, new episodes begin.
        rollout, self.rollout = self.rollout, None
        if not (rollout and rollout.is_current()):
            rollout = (TeamRollout if self.has_teams else Rollout)(self._worker)
        rollout.follow_worker()
        try:
            steps(rollout)
            self.rollout = rollout
        except NeedsCollectors as error:
            rollout.abandon()
            self._give_up(f"your code reads the episode's {error}")
        return not self.obstacle

    def _give_up(self, obstacle: str | None) -> None:
        if obstacle:
            if self.rollout:
                self.rollout.abandon()
            self.obstacle, self.rollout, worker = obstacle, None, self._worker
            speaks = worker.worker_index == min(1, worker.num_workers)
            _logger.log(
                logging.WARNING if speaks and not worker.config.in_evaluation else logging.INFO,
                "Sampling with RLlib's slower sampler, because %s.",
                obstacle,
            )
