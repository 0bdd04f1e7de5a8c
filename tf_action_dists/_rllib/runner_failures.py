"""Remote env runners that fail.

RLlib restarts them without end and in silence, and waits for a lost one before every training step.
"""

from __future__ import annotations

import functools
import time
import traceback
from typing import Any

from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.env.env_runner_group import EnvRunnerGroup
from ray.rllib.evaluation.rollout_worker import RolloutWorker

from .types import Stock

MOST_RESTARTS = 2  # of each runner, with no step sampled by any
_PAUSE = 10  # times as long as the last vain wait for a lost runner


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

    def restore_env_runners(self, env_runner_group: EnvRunnerGroup) -> list[int]:
        return self._restore_if_due(super().restore_env_runners, env_runner_group)

    def restore_workers(self, workers: EnvRunnerGroup) -> None:  # Ray 2.40
        self._restore_if_due(super().restore_workers, workers)

    @functools.cached_property
    def _next_probes(self) -> dict[int, float]:
        return {}

    def _restore_if_due(self, restore: Stock, group: EnvRunnerGroup | None) -> list[int]:
        """While other runners can sample, lost ones get only a small share of the time."""
        start, healthy = time.monotonic(), group.num_healthy_remote_workers() if group else 0
        if healthy and start < self._next_probes.get(id(group), start):
            return []
        restored = restore(group)
        if group and healthy == group.num_healthy_remote_workers():
            self._next_probes[id(group)] = (now := time.monotonic()) + _PAUSE * (now - start)
        return restored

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
