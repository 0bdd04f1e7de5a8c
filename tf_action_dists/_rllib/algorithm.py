"""What our algorithm classes add to RLlib's. Under `Tuner("PPO")` only the policies are ours."""

from __future__ import annotations

from typing import Any

from ray.rllib.connectors.agent.synced_filter import SyncedFilterAgentConnector
from ray.rllib.env.env_runner_group import EnvRunnerGroup
from ray.rllib.evaluation.rollout_worker import RolloutWorker

from .health import Watched
from .one_of import EnvActions
from .runner import adapt_runner
from .types import AlgorithmConfig, Policy


def _check_weights(policy: Policy, _: str) -> None:
    if isinstance(policy, Watched):
        policy._check_weights(now=True)


class CorrectedAlgorithm(EnvActions):
    def setup(self, config: AlgorithmConfig) -> None:
        # A format-1 checkpoint names no runner. The config is frozen by now.
        self.config.__dict__["env_runner_cls"] = adapt_runner(self.config.env_runner_cls)
        super().setup(config)

    def step(self) -> Any:
        try:
            return super().step()
        finally:  # NaN may also have been what made RLlib raise
            self.env_runner.foreach_policy_to_train(_check_weights)

    def _sync_filters_if_needed(
        self, *, central_worker: RolloutWorker, workers: EnvRunnerGroup, config: AlgorithmConfig
    ) -> None:
        super()._sync_filters_if_needed(
            central_worker=central_worker, workers=workers, config=config
        )
        # RLlib reaches only remote runners, so local evaluation would use statistics of its own.
        local = workers.local_env_runner
        is_filtered = config.observation_filter != "NoFilter" and config.update_worker_filter_stats
        if is_filtered and local not in (None, central_worker):
            local.sync_filters(central_worker.get_filters())

    def compute_single_action(self, *args: object, **kwargs: object) -> Any:
        """RLlib switches the policy's filter to evaluation here, and never back."""
        policy = self.get_policy(kwargs.get("policy_id", "default_policy"))
        connectors = getattr(policy, "agent_connectors", None)
        learning = (
            [c for c in connectors[SyncedFilterAgentConnector] if c._is_training]
            if connectors
            else []
        )
        try:
            return super().compute_single_action(*args, **kwargs)
        finally:
            for connector in learning:
                connector.in_training()
