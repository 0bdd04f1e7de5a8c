"""Sample, store, replay and update, in the rounds that RLlib's settings describe."""

from __future__ import annotations

import collections

import numpy as np
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.dqn.dqn import calculate_rr_weights
from ray.rllib.execution import train_ops
from ray.rllib.execution.rollout_ops import synchronous_parallel_sample
from ray.rllib.policy.sample_batch import DEFAULT_POLICY_ID, MultiAgentBatch
from ray.rllib.utils import metrics
from ray.rllib.utils.replay_buffers import utils

from ..._agent.columns import Columns
from ..._q_learning.replay.steps import ROWS
from ..._q_learning.transitions import n_step_sums
from .. import private
from ..diagnosis import MOST_BATCHES
from ..sampler.rollout import Rollout
from ..types import Config, SampleBatch
from . import fused


def _own(batch: SampleBatch, results: Config, counts: dict[str, int]) -> tuple[SampleBatch, Config]:
    """Cut the demonstrations off a batch and its TD errors, since they have no priorities."""
    for name, count in counts.items():  # Only a lone policy has demonstrations.
        own = batch.as_multi_agent().policy_batches[name]
        if ROWS in own:
            errors = {name: results[name] | {"td_error": results[name]["td_error"][:count]}}
            return MultiAgentBatch({name: SampleBatch({ROWS: own[ROWS][:count]})}, count), errors
    return batch, results


class Loop:
    def __init__(self, algo: Algorithm) -> None:
        self._algo = algo
        self._gathered = 0  # Unlike the algorithm's counters, it starts anew with an empty buffer.

    @property
    def _steps(self) -> int:
        return self._algo._counters[f"num_{self._algo.config.count_steps_by}_sampled"]

    def count_restored(self) -> None:
        """The steps of a restored buffer count towards the warm-up."""
        self._gathered = min(self._steps, len(self._algo.local_replay_buffer))

    def _count_sampled(self, env_steps: int, agent_steps: int) -> None:
        before, counters = self._steps, self._algo._counters
        counters[metrics.NUM_ENV_STEPS_SAMPLED] += env_steps
        counters[metrics.NUM_AGENT_STEPS_SAMPLED] += agent_steps
        self._gathered += self._steps - before

    @property
    def _is_warm(self) -> bool:
        return self._gathered > self._algo.config.num_steps_sampled_before_learning_starts

    def _target_is_due(self) -> bool:
        counters, steps = self._algo._counters, self._steps
        waited = steps - counters[metrics.LAST_TARGET_UPDATE_TS]
        if is_due := waited >= self._algo.config.target_network_update_freq:
            counters[metrics.NUM_TARGET_UPDATES] += 1
            counters[metrics.LAST_TARGET_UPDATE_TS] = steps
        return is_due

    def _global_vars(self) -> Config:
        return {"timestep": self._algo._counters[metrics.NUM_ENV_STEPS_SAMPLED]}

    def training_step(self) -> Config:
        results: Config = {}
        if fused.suits(self._algo):
            private.set_global_worker(runner := self._algo.env_runner)
            if runner.input_reader.drive(lambda rollout: self._run_fused(rollout, results)):
                return results
        return self._round()

    def _round(self) -> Config:
        """One round for any runners, policies and buffer, which calls every hook."""
        algo, results = self._algo, {}
        config, buffer, group = algo.config, algo.local_replay_buffer, algo.env_runner_group
        samples, updates = calculate_rr_weights(config)
        for _ in range(samples):
            with algo._timers[metrics.SAMPLE_TIMER]:
                patience = config.sample_timeout_s
                batch = synchronous_parallel_sample(worker_set=group, sample_timeout_s=patience)
            if not batch:
                return {}
            self._count_sampled(batch.env_steps(), batch.agent_steps())
            buffer.add(batch)
        if not (self._is_warm and len(buffer)):
            return {}
        is_simple, size = config.simple_optimizer is True, config.total_train_batch_size
        learn = train_ops.train_one_step if is_simple else train_ops.multi_gpu_train_one_step
        for _ in range(updates):
            if getattr(buffer, "has_arrays", False):  # The policies share the batch out.
                batch = buffer.sample(-(-size // len(buffer.replay_buffers)))
            else:
                by_agent = config.count_steps_by == "agent_steps"
                batch = utils.sample_min_n_steps_from_buffer(buffer, size, by_agent)
            if change := config.get("before_learn_on_batch"):
                batch = change(batch, group, config)
            counts = {
                name: policy.mix_in_demonstrations(own)
                for name, own in batch.as_multi_agent().policy_batches.items()
                if getattr(policy := algo.get_policy(name), "is_guided", False)
            }
            results = learn(algo, batch)
            utils.update_priorities_in_replay_buffer(buffer, config, *_own(batch, results, counts))
            if self._target_is_due():
                algo.env_runner.foreach_policy_to_train(lambda policy, _: policy.update_target())
        with algo._timers[metrics.SYNCH_WORKER_WEIGHTS_TIMER]:
            group.sync_weights(global_vars=self._global_vars())
        return results

    def _run_fused(self, rollout: Rollout, results: Config) -> None:
        """An iteration's rounds, in which an update and the next action are one call."""
        algo, policy = self._algo, self._algo.get_policy()
        config, buffer, runner = algo.config, algo.local_replay_buffer, algo.env_runner
        steps, update = buffer.replay_buffers[DEFAULT_POLICY_ID].steps, fused.update_of(policy)
        samples, updates = calculate_rr_weights(config)
        length, size = samples * runner.total_rollout_fragment_length, config.total_train_batch_size
        beta = buffer.underlying_buffer_call_args.get("beta")
        latest = collections.deque[Columns](maxlen=MOST_BATCHES)
        start, added, made, waiting = self._steps, steps.added, policy.num_grad_updates, 0

        def store(piece: Columns) -> None:
            del piece[SampleBatch.INFOS]
            steps.add(piece | n_step_sums(piece, policy.config["n_step"], policy.config["gamma"]))

        def act(inputs: Columns) -> Columns:
            nonlocal waiting
            while rollout.batches and waiting < length:
                buffer.add(batch := rollout.batches.popleft())  # The steps have gone to `store`.
                waiting += batch.count
            if waiting < length:
                return policy.agent.step(inputs, None, self._steps + waiting)
            self._count_sampled(waiting, waiting)
            waiting = 0
            if not (self._is_warm and len(steps)):
                return policy.agent.step(inputs, None, self._steps)
            if policy.config.get("lr_schedule"):
                policy.on_global_var_update(self._global_vars())
            for _ in range(updates):
                latest.append(rows := steps.sample(size, beta))
                own = policy.mix_in_demonstrations(rows)
                rows |= policy.cloning_columns(size)
                outputs, td_errors = update(rows, inputs, self._steps)
                if steps.priorities:
                    priorities = np.abs(td_errors[:own]) + buffer.prioritized_replay_eps
                    steps.prioritize(rows[ROWS][:own], priorities)
                if self._target_is_due() and not update.moves_target:
                    policy.update_target()
            policy.num_grad_updates += updates
            return outputs

        rollout.store, goal = store, start + (config.min_sample_timesteps_per_iteration or 1)
        try:
            while self._steps < goal:
                rollout.step(act)
        finally:
            rollout.store = None
            if steps.added > added:
                policy.health.inspect_data(steps.take(steps.latest(steps.added - added)))
        for name in (metrics.NUM_ENV_STEPS_TRAINED, metrics.NUM_AGENT_STEPS_TRAINED):
            algo._counters[name] += size * (policy.num_grad_updates - made)
        if latest:
            runner.set_global_vars(self._global_vars())
            results[DEFAULT_POLICY_ID] = update.results(list(latest))
