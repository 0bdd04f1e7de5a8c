"""PPO's training step, with all the epochs of a policy as one call."""

from __future__ import annotations

import numpy as np
import tree
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.execution.rollout_ops import standardize_fields, synchronous_parallel_sample
from ray.rllib.utils import metrics
from ray.rllib.utils.metrics.learner_info import LEARNER_STATS_KEY

from .._calls import QuickRun
from . import private
from .algorithms.ppo import PPO
from .calls import numeric_columns
from .diagnosis import MOST_BATCHES
from .hooks import is_users, is_watched
from .types import Config, Policy, SampleBatch, Tree

_FOR_EACH_MINIBATCH = (
    *("learn_on_batch", "learn_on_loaded_batch", "load_batch_into_buffer"),
    "extra_compute_grad_feed_dict",
)


def suit(algo: Algorithm) -> bool:
    """Whether every policy can do without RLlib's loop over minibatches."""
    runner = algo.env_runner
    can = runner.foreach_policy_to_train(lambda policy, _: _learns_at_once(policy))
    return all(can) and not (algo.reward_estimators or is_users(runner, "learn_on_batch"))


def _learns_at_once(policy: Policy) -> bool:
    if not isinstance(policy, PPO) or policy.is_recurrent() or policy._towers:
        return False
    session = policy.get_session()
    is_quick = isinstance(session.run, QuickRun) if session else "update" in vars(policy)
    is_seen = is_watched(policy.callbacks, "on_learn_on_batch")
    return is_quick and not (is_seen or is_users(policy, *_FOR_EACH_MINIBATCH))


def training_step(algo: Algorithm) -> Config:
    config, runner, counters, timers = algo.config, algo.env_runner, algo._counters, algo._timers
    with timers[metrics.SAMPLE_TIMER]:
        size = {f"max_{config.count_steps_by}": config.total_train_batch_size}
        batch = synchronous_parallel_sample(
            worker_set=algo.env_runner_group, sample_timeout_s=config.sample_timeout_s, **size
        )
        if not batch:
            return {}
        batch = standardize_fields(batch.as_multi_agent(), ["advantages"])
    with timers[metrics.LEARN_ON_BATCH_TIMER]:
        to_train = runner.get_policies_to_train(batch)
        results = {
            name: _learn(runner.policy_map[name], own.decompress_if_needed(), config)
            for name, own in batch.policy_batches.items()
            if name in to_train
        }
    timers[metrics.LEARN_ON_BATCH_TIMER].push_units_processed(batch.count)
    for name in (metrics.NUM_ENV_STEPS_SAMPLED, metrics.NUM_ENV_STEPS_TRAINED):
        counters[name] += batch.env_steps()
    for name in (metrics.NUM_AGENT_STEPS_SAMPLED, metrics.NUM_AGENT_STEPS_TRAINED):
        counters[name] += batch.agent_steps()

    updates = {name: runner.policy_map[name].num_grad_updates for name in results}
    steps = counters[metrics.NUM_AGENT_STEPS_SAMPLED]
    shared = {"timestep": steps, "num_grad_updates_per_policy": updates}
    with timers[metrics.SYNCH_WORKER_WEIGHTS_TIMER]:
        if algo.env_runner_group.num_remote_workers():
            algo.env_runner_group.sync_weights(policies=list(results), global_vars=shared)
    for name, result in results.items():
        runner.policy_map[name].update_kl(result[LEARNER_STATS_KEY]["kl"])
    runner.set_global_vars(shared)
    return results


def minibatch_rows(rows: int, size: int, epochs: int, *, shuffles: bool) -> np.ndarray:
    """The rows of each update. Each epoch leaves out those that fill no whole minibatch."""
    count, size = max(rows // size, 1), min(size, rows)
    pieces = np.arange(count * size).reshape(count, size)
    each = [
        np.random.permutation(rows)[pieces] if shuffles else np.random.permutation(pieces)
        for _ in range(epochs)
    ]
    return np.concatenate(each, dtype=np.int32)


def _learn(policy: PPO, batch: SampleBatch, config: Config) -> Config:
    shuffles = config["shuffle_batch_per_epoch"] or config["simple_optimizer"]
    rows = minibatch_rows(
        len(batch), config["minibatch_size"], config["num_epochs"], shuffles=shuffles
    )
    policy.health.inspect(batch)
    policy.absorb_targets(policy.add_cloning_columns(batch), len(rows))
    columns = numeric_columns(batch)
    with policy._lock:
        if session := policy.get_session():
            feeds = private.update_feeds(policy, batch)
            results = session.run.repeat(private.update_fetches(policy), feeds, rows)[1]
        else:
            results = policy.update.repeat(columns, rows)
    for index in rows[-MOST_BATCHES:] if policy.diagnosis else ():
        part = SampleBatch(tree.map_structure(lambda x, i=index: x[i], columns))
        policy.diagnosis.note(part, {k: x[index] for k, x in feeds.items()} if session else None)  # type: ignore[union-attr]
    middle = policy.num_grad_updates + (len(rows) + 1) / 2  # RLlib reports means over the updates.
    policy.num_grad_updates += len(rows)
    return tree.map_structure_with_path(_over_updates, results) | {
        "custom_metrics": {},
        metrics.NUM_AGENT_STEPS_TRAINED: float(rows.shape[1]),
        metrics.NUM_GRAD_UPDATES_LIFETIME: middle,
        metrics.DIFF_NUM_GRAD_UPDATES_VS_SAMPLER_POLICY: middle - 1 - (batch.num_grad_updates or 0),
    }


def _over_updates(path: tuple[str | int, ...], values: np.ndarray | None) -> Tree:
    if values is None or not (known := values[~np.isnan(values)]).size:
        return values if values is None else np.nan
    reductions = {"min_": np.min, "max_": np.max}
    return reductions.get(str(path[-1])[:4], np.mean)(known)
