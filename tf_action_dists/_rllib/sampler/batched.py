"""The input of a runner: our rollout wherever it serves, and else RLlib's sampler."""

from __future__ import annotations

import logging
from collections.abc import Callable

from ray.rllib.evaluation.rollout_worker import RolloutWorker
from ray.rllib.offline.input_reader import InputReader
from ray.rllib.policy.sample_batch import MultiAgentBatch

from . import eligibility
from .episode import NeedsCollectors
from .rollout import Rollout

_logger = logging.getLogger(__name__)


def _until_batch(rollout: Rollout) -> None:
    while not rollout.batches:
        rollout.step()


class BatchedSampler(InputReader):
    """It decides anew for each round of batches, since programs change a policy that is built."""

    def __init__(self, worker: RolloutWorker) -> None:
        self._worker = worker
        self.rollout: Rollout | None = None
        self.obstacle: str | None = None

    def next(self) -> MultiAgentBatch:
        if self.rollout and self.rollout.batches:
            return self.rollout.batches.popleft()
        if self.drive(_until_batch):
            assert self.rollout
            return self.rollout.batches.popleft()
        return self._worker.sampler.next()

    def drive(self, steps: Callable[[Rollout], None]) -> bool:
        """Let `steps` step the rollout, and say whether it could."""
        if not self.obstacle:
            self._give_up(eligibility.obstacle(self._worker))
        if self.obstacle:
            return False
        # If a step raises, or a restore has rebuilt the agent, new episodes begin.
        rollout, self.rollout = self.rollout, None
        if not (rollout and rollout.agent is self._worker.get_policy().agent):
            rollout = Rollout(self._worker)
        rollout.follow_worker()
        try:
            steps(rollout)
            self.rollout = rollout
        except NeedsCollectors as error:
            self._give_up(f"your code reads the episode's {error}")
        return not self.obstacle

    def _give_up(self, obstacle: str | None) -> None:
        if obstacle:
            self.obstacle, self.rollout, worker = obstacle, None, self._worker
            speaks = worker.worker_index == min(1, worker.num_workers)
            _logger.log(
                logging.WARNING if speaks and not worker.config.in_evaluation else logging.INFO,
                "Sampling with RLlib's slower sampler, because %s.",
                obstacle,
            )
