"""End a run whose remote env runners keep failing. RLlib restarts them without end, in silence."""

from __future__ import annotations

import time
import traceback
from typing import Any

from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.evaluation.rollout_worker import RolloutWorker

MOST_RESTARTS = 2  # of each runner, with no step sampled by any


def _failure(runner: RolloutWorker) -> str:
    """The traceback of an attempt to sample. RLlib leaves it in the runner's own log."""
    try:
        runner.sample()
    except Exception:
        return traceback.format_exc()
    return ""


class RunnerWatch(Algorithm):
    _last_progress = (-1, 0, 0.0)  # the steps, the restarts and the time

    def training_step(self) -> Any:
        if self.env_runner_group.num_remote_workers():
            self._check_runners()
        return super().training_step()

    def _check_runners(self) -> None:
        group, steps = self.env_runner_group, self._counters["num_env_steps_sampled"]
        restarts, now = group.num_remote_worker_restarts(), time.monotonic()
        if steps != self._last_progress[0]:
            self._last_progress = steps, restarts, now
        _, earlier_restarts, since = self._last_progress
        if not group.num_healthy_remote_workers():
            if now - since > (patience := self.config.env_runner_restore_timeout_s):
                raise RuntimeError(
                    f"Every env runner has failed, and none has come back in {patience:g} seconds "
                    "(env_runner_restore_timeout_s). RLlib's log has their errors."
                )
        elif restarts - earlier_restarts >= MOST_RESTARTS * group.num_remote_workers():
            each = getattr(group, "foreach_env_runner", None) or group.foreach_worker  # Ray 2.40
            if all(failures := each(_failure, local_env_runner=False)):
                trace = failures[0].rstrip() if failures else "Their processes die."
                message = f"The env runners keep failing. {trace.splitlines()[-1]}"
                raise RuntimeError(message) from RuntimeError(trace)
            self._last_progress = steps, restarts, now
