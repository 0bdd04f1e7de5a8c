"""The input of a runner: our rollout for as long as nobody could tell, and else RLlib's sampler."""

from __future__ import annotations

import logging

from ray.rllib.evaluation.rollout_worker import RolloutWorker
from ray.rllib.offline.input_reader import InputReader
from ray.rllib.policy.sample_batch import MultiAgentBatch

from . import eligibility
from .rollout import Rollout

_logger = logging.getLogger(__name__)


class BatchedSampler(InputReader):
    """It decides at the first sample, since programs add connectors to a policy that is built."""

    def __init__(self, worker: RolloutWorker) -> None:
        self._worker = worker
        self._rollout: Rollout | None = None
        self._checked: list[object] = []
        self.obstacle: str | None = None

    def next(self) -> MultiAgentBatch:
        if not (self.obstacle or (self._rollout and self._rollout.batches)):
            self._check()
        if self.obstacle:
            return self._worker.sampler.next()
        # If a step raises, the next call starts new episodes.
        rollout, self._rollout = self._rollout or Rollout(self._worker), None
        while not rollout.batches:
            rollout.step()
        self._rollout = rollout
        return rollout.batches.popleft()

    def _check(self) -> None:
        worker = self._worker
        if self._checked and self._checked == eligibility.fingerprint(worker):
            return
        if obstacle := eligibility.obstacle(worker):
            self.obstacle, self._rollout = obstacle, None
            speaks = worker.worker_index == min(1, worker.num_workers)
            _logger.log(
                logging.WARNING if speaks and not worker.config.in_evaluation else logging.INFO,
                "Sampling with RLlib's slower sampler, because %s.",
                obstacle,
            )
            return
        self._checked = eligibility.fingerprint(worker)
        if self._rollout:
            self._rollout.follow_policy()
