"""What our algorithm classes add to RLlib's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ray.rllib.connectors.agent.synced_filter import SyncedFilterAgentConnector
from ray.rllib.env.env_runner_group import EnvRunnerGroup
from ray.rllib.evaluation.rollout_worker import RolloutWorker

from . import env_masks
from .diagnosis import Diagnosed
from .envs import id_and_creator
from .health import Watched
from .observations import original
from .one_of import EnvActions
from .patches import learner_thread
from .runner import adapt_runner
from .runner_failures import RunnerWatch
from .settings import Settings
from .types import AlgorithmConfig, Nest, Policy


def _check_weights(policy: Policy, _: str) -> None:
    if isinstance(policy, Watched):
        policy._check_weights(now=True)


def _diagnosis(policy: Policy, name: str) -> tuple[str, object]:
    return name, isinstance(policy, Diagnosed) and policy._diagnosis()


class CorrectedAlgorithm(EnvActions, RunnerWatch):
    _get_env_id_and_creator = staticmethod(id_and_creator)

    def setup(self, config: AlgorithmConfig) -> None:
        # A format-1 checkpoint names no runner. The config is frozen by now.
        self.config.__dict__["env_runner_cls"] = adapt_runner(self.config.env_runner_cls)
        self.config.__dict__["algo_class"] = type(self)  # RLlib has put its own back
        super().setup(config)

    def cleanup(self) -> None:
        if learner := getattr(self, "_learner_thread", None):
            learner_thread.stop(learner)
        super().cleanup()

    def step(self) -> Any:
        try:
            result = super().step()
        finally:  # NaN may also have been what made RLlib raise
            self.env_runner.foreach_policy_to_train(_check_weights)
        if Settings.of(self.config).diagnose:
            found = self.env_runner.foreach_policy_to_train(_diagnosis)
            result["diagnosis"] = {name: report for name, report in found if report}
        return result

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

    def compute_single_action(self, observation: Nest = None, *args: object, **kwargs: Any) -> Any:
        policy = self.get_policy(kwargs.get("policy_id", "default_policy"))
        if observation is not None and (reader := getattr(policy, "_read_mask", None)):
            space, key = original(policy.observation_space), reader.key
            if not (isinstance(observation, Mapping) and key in observation):
                mask = (kwargs.get("info") or {}).get(key)
                observation = env_masks.joined(space, key, observation, mask)
        # RLlib switches the policy's filter to evaluation here, and never back.
        connectors = getattr(policy, "agent_connectors", None)
        learning = (
            [c for c in connectors[SyncedFilterAgentConnector] if c._is_training]
            if connectors
            else []
        )
        try:
            return super().compute_single_action(observation, *args, **kwargs)
        finally:
            for connector in learning:
                connector.in_training()
