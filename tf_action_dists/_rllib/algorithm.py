"""What our algorithm classes add to RLlib's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from ray.rllib.algorithms.dqn import DQN
from ray.rllib.algorithms.ppo import PPO
from ray.rllib.env.env_runner_group import EnvRunnerGroup
from ray.rllib.evaluation.rollout_worker import RolloutWorker
from ray.rllib.policy.sample_batch import DEFAULT_POLICY_ID

from .._agent import OBS, Agent, Decoding
from . import epochs
from .algorithms.guided import Guided
from .checkpoints.state import guarded
from .connectors import first_row
from .envs import id_and_creator
from .off_policy.loop import Loop
from .patches import learner_thread
from .policy import Configured
from .runner import adapt_runner
from .runner_failures import RunnerWatch
from .teams.pool import Pool, Snapshot
from .types import AlgorithmConfig, Config, Nest, Policy, Tree


def _check_weights(policy: Policy, _: str) -> None:
    if isinstance(policy, Configured):
        policy.health.check_weights(now=True)


def _diagnosis(policy: Policy, name: str) -> tuple[str, object]:
    return name, isinstance(policy, Configured) and policy.diagnosis and policy.diagnosis.report()


def _guidance(policy: Policy, _: str) -> Config | None:
    return policy.guidance() if isinstance(policy, Guided) and policy.is_guided else None


def _with_offers(agent: Agent, obs: Nest, info: Config | None) -> Nest:
    """What the observation holds goes before what the info has."""
    held = obs if isinstance(obs, Mapping) else {}
    lacking = [offer.name for offer in agent.offers if offer.name not in held]
    return agent.joined(obs, {name: (info or {}).get(name) for name in lacking}) if lacking else obs


def _decoding(agent: Agent, rescales: bool | None, clips: bool | None) -> Decoding:
    """The agent's own, unless a caller asks for other units."""
    own = agent.decoding
    if rescales is None and clips is None:
        return own
    return Decoding(
        own.space,
        rescales=own.rescales if rescales is None else rescales,
        clips=own.clips and not own.rescales if clips is None else clips,
        flattens=own.flattens,
        kept=own.kept,
    )


class CorrectedAlgorithm(RunnerWatch):
    _get_env_id_and_creator = staticmethod(id_and_creator)

    def setup(self, config: AlgorithmConfig) -> None:
        # The oldest checkpoints name no runner. The config is frozen by now.
        self.config.__dict__["env_runner_cls"] = adapt_runner(self.config.env_runner_cls)
        self.config.__dict__["algo_class"] = type(self)  # RLlib has put its own back.
        self.replay_loop = Loop(self)
        super().setup(config)

    def cleanup(self) -> None:
        if learner := getattr(self, "_learner_thread", None):
            learner_thread.stop(learner)
        super().cleanup()

    def __getstate__(self) -> Config:
        state = super().__getstate__()
        worker = {k: v for k, v in state.get("worker", {}).items() if k != "policy_states"}
        return guarded(state, self.config.to_dict(), type(self), worker)

    def __setstate__(self, state: Config) -> None:
        super().__setstate__(state)
        if "local_replay_buffer" in state and self.config.get("store_buffer_in_checkpoints"):
            self.replay_loop.count_restored()

    def step(self) -> Config:
        if opponents := getattr(self.env_runner, "opponents", None):
            self._grow_pool(opponents.pool)
        try:
            result = super().step()
        finally:  # NaN may also have been what made RLlib raise.
            self.env_runner.foreach_policy_to_train(_check_weights)
        if found := {k: v for k, v in self.env_runner.foreach_policy_to_train(_diagnosis) if v}:
            result["diagnosis"] = found
        return result | self.guidance()

    def guidance(self) -> Config:
        """Give what a result says about demonstrations. This reads them, if none has yet."""
        found = list(filter(None, self.env_runner.foreach_policy_to_train(_guidance)))
        return {"demonstrations": found[0]} if found else {}

    def _grow_pool(self, pool: Pool) -> None:
        if pool.is_due(self.iteration):
            (latest,) = self.env_runner.foreach_policy(lambda policy, _: Snapshot.of(policy))
            pool = pool.added(latest)
            for group in filter(None, (self.env_runner_group, self.eval_env_runner_group)):
                each = getattr(group, "foreach_env_runner", None) or group.foreach_worker  # 2.40
                each(lambda runner: runner.set_pool(pool))

    def _training_step_old_api_stack(self) -> Config:
        stock = super()._training_step_old_api_stack
        if stock.__func__ is DQN._training_step_old_api_stack:  # SAC has it too.
            return self.replay_loop.training_step()
        is_ppo = stock.__func__ is PPO._training_step_old_api_stack
        return epochs.training_step(self) if is_ppo and epochs.suit(self) else stock()

    def _sync_filters_if_needed(
        self, *, central_worker: RolloutWorker, workers: EnvRunnerGroup, config: AlgorithmConfig
    ) -> None:
        if workers.num_remote_workers():
            super()._sync_filters_if_needed(
                central_worker=central_worker, workers=workers, config=config
            )
        # RLlib reaches only remote runners, so local evaluation would use statistics of its own.
        local = workers.local_env_runner
        is_filtered = config.observation_filter != "NoFilter" and config.update_worker_filter_stats
        if is_filtered and local not in (None, central_worker):
            local.sync_filters(central_worker.get_filters())

    def compute_single_action(
        self,
        observation: Nest = None,
        state: list[np.ndarray] | None = None,
        *,
        policy_id: str = DEFAULT_POLICY_ID,
        **kwargs: Any,
    ) -> Tree:
        if not isinstance(policy := self.get_policy(policy_id), Configured):
            return super().compute_single_action(observation, state, policy_id=policy_id, **kwargs)
        agent, given, is_full = (
            policy.agent,
            kwargs.get("input_dict"),
            kwargs.pop("full_fetch", False),
        )
        if (observation is None) == (given is None):
            raise ValueError("Give compute_single_action either an observation or an input_dict.")
        flags = kwargs.pop("unsquash_action", None), kwargs.pop("clip_action", None)
        decoding, raw = _decoding(agent, *flags), observation if given is None else given[OBS]
        obs = first_row(agent.observe([_with_offers(agent, raw, kwargs.get("info"))]))
        if given is not None:
            kwargs["input_dict"] = {**given, OBS: obs}
        if kwargs.get("prev_action") is not None:
            kwargs["prev_action"] = decoding.taken(kwargs["prev_action"])
        action, state, extras = policy.compute_single_action(obs, state, **kwargs)
        return (decoding.one(action), state, extras) if state or is_full else decoding.one(action)

    def compute_actions(
        self,
        observations: Mapping[str, Nest],
        state: Mapping[str, list[np.ndarray]] | None = None,
        *,
        policy_id: str = DEFAULT_POLICY_ID,
        **kwargs: Any,
    ) -> Tree:
        if not isinstance(policy := self.get_policy(policy_id), Configured):
            return super().compute_actions(observations, state, policy_id=policy_id, **kwargs)
        agent, take = policy.agent, kwargs.pop
        decoding = _decoding(agent, take("unsquash_actions", None), take("clip_actions", None))
        infos, is_full = take("info", None), take("full_fetch", None) or state is not None
        own_info = (infos if isinstance(infos, Mapping) else {}).get
        obs = agent.observe([_with_offers(agent, x, own_info(k)) for k, x in observations.items()])
        each = [(state or {}).get(key) or policy.get_initial_state() for key in observations]
        states = [np.stack(x) for x in zip(*each, strict=True)] if state is not None else None
        previous = take("prev_action", None), take("prev_reward", None)
        actions, ends, extras = policy.compute_actions(obs, states, *previous, **kwargs)
        sent = dict(zip(observations, decoding(actions), strict=True))
        after = {key: [np.asarray(x)[i] for x in ends] for i, key in enumerate(observations)}
        return (sent, after, extras) if is_full else sent
