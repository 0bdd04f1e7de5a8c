"""One call that updates every network and optimizer of a policy, and gives its next action."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
import tree
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.policy.sample_batch import DEFAULT_POLICY_ID
from ray.rllib.utils import metrics
from ray.rllib.utils.exploration import Exploration
from ray.rllib.utils.metrics.learner_info import LEARNER_STATS_KEY

from ..._agent import ACTIONS, NOISE_IN, NOISE_OUT, OBS
from ..._agent.columns import Columns
from ..._calls import Function
from .. import private
from ..algorithms.guided import CLONING_COLUMNS
from ..algorithms.value import LOSS_COLUMNS, ValuePolicy
from ..hooks import is_users, is_watched
from ..sampler.batched import BatchedSampler
from ..types import Config, SampleBatch, Tree

_BATCH_EVENTS = ("on_postprocess_trajectory", "on_sample_end", "on_learn_on_batch")


def suits(algo: Algorithm) -> bool:
    """Whether one process has one policy, and nothing needs to see its batches."""
    config, runner, policy = algo.config, algo.env_runner, algo.get_policy()
    if not (isinstance(runner.input_reader, BatchedSampler) and isinstance(policy, ValuePolicy)):
        return False
    explorer, session = type(policy.exploration), policy.get_session()
    obstacles = [
        runner.input_reader.has_teams,
        algo.env_runner_group.num_remote_workers() or policy._towers,
        not getattr(algo.local_replay_buffer, "has_arrays", False),
        not (session or config.eager_tracing),
        session and set(policy._loss_input_dict) - {*LOSS_COLUMNS, *CLONING_COLUMNS},
        config.batch_mode != "truncate_episodes" or config.num_epochs > 1,
        (config.minibatch_size or np.inf) < config.total_train_batch_size,
        config.output or config.compress_observations or config.fake_sampler,
        config.get("before_learn_on_batch") or algo.reward_estimators,
        config.replay_buffer_config.get("worker_side_prioritization"),
        DEFAULT_POLICY_ID not in runner.get_policies_to_train(),
        explorer.postprocess_trajectory is not Exploration.postprocess_trajectory,
        explorer.before_compute_actions is not Exploration.before_compute_actions,
        is_watched(runner.callbacks, *_BATCH_EVENTS) or is_users(algo, "training_step"),
        is_users(runner, "sample", "learn_on_batch"),
        is_users(algo.local_replay_buffer, "add", "sample", "update_priorities"),
        is_users(policy, "postprocess_trajectory", "learn_on_batch", "update_target"),
    ]
    return not any(obstacles)


def update_of(policy: ValuePolicy) -> Update:
    """It is kept with the policy, since a restore may build that anew."""
    policy.fused = getattr(policy, "fused", None) or Update(policy)
    return policy.fused


class Update:
    """It moves the target networks too, if they follow every update."""

    def __init__(self, policy: ValuePolicy) -> None:
        self._policy, self._session = policy, policy.get_session()
        self.moves_target = not policy.config["target_network_update_freq"]
        self._names: list[str] = []
        self._columns = LOSS_COLUMNS + CLONING_COLUMNS * policy.clones
        if self._session is None:
            self._call: Callable[..., Any] = Function(self._eager, policy._compiler)
            return
        with self._session.graph.as_default():
            known, placeholder = private.acting_inputs(policy)[0], tf.compat.v1.placeholder
            inputs = {OBS: tree.map_structure(lambda x: placeholder(x.dtype, x.shape), known[OBS])}
            if NOISE_IN in policy.agent.history.recalled:
                inputs[NOISE_IN] = placeholder(tf.float32, [None, policy.exploration.noise_width])
            flags, (applied, learned) = placeholder(tf.int64, [2]), private.update_fetches(policy)
            with tf.control_dependencies([applied]):
                fetches = self._after_update(learned, inputs, flags)
        columns = [policy._loss_input_dict[name] for name in self._columns]
        fed, is_nested = tree.flatten([columns, inputs, flags]), any(map(tree.is_nested, columns))

        def call(rows: list[Tree], inputs: Columns, flags: np.ndarray) -> Tree:
            own = [*rows, *(inputs[name] for name in sorted(inputs)), flags]
            values = tree.flatten(own) if is_nested else own
            return self._session.run(fetches, dict(zip(fed, values, strict=True)))

        self._call = call

    def _eager(self, rows: list[Tree], inputs: Columns, flags: tf.Tensor) -> Tree:
        batch = dict(zip(self._columns, rows, strict=True))
        return self._after_update(private.learn_eagerly(self._policy, batch), inputs, flags)

    def _after_update(self, learned: Any, inputs: Columns, flags: tf.Tensor) -> Tree:
        policy, exploration, moves = self._policy, self._policy.exploration, []
        pairs = zip(policy.model.variables(), policy.target_model.variables(), strict=True)
        for ours, target in pairs if self.moves_target else ():
            if is_learned := ours.ref() in policy._valued:
                ours = target + policy.config["tau"] * (ours - target)
            if is_learned or not ours.trainable:
                moves.append(target.assign(ours, read_value=False))

        if NOISE_IN in inputs:
            exploration.noise_in = inputs[NOISE_IN]
        dist = policy._acting_class(policy._inputs_for(policy, inputs[OBS]), policy.model)
        actions, logp = exploration.get_exploration_action(
            action_distribution=dist, timestep=flags[1], explore=flags[0] > 0
        )
        found = {SampleBatch.ACTION_LOGP: logp, SampleBatch.ACTION_PROB: tf.exp(logp)}
        found |= {SampleBatch.ACTION_DIST_INPUTS: dist.inputs, **policy._acting_fetches()}
        outputs = {ACTIONS: actions} | {k: found[k] for k in found if k in policy.view_requirements}
        outputs |= {NOISE_OUT: exploration.noise_out} if NOISE_IN in inputs else {}

        # Each output of a call has a cost, so the statistics ride behind the errors.
        stats = dict(learned[LEARNER_STATS_KEY])
        others = {"model": stats.pop("model")} if "model" in stats else {}
        self._names, numbers = list(stats), [[tf.cast(x, tf.float32)] for x in stats.values()]
        with tf.control_dependencies(moves):
            return outputs, tf.concat([learned["td_error"], *numbers], 0), others

    def __call__(self, rows: Columns, inputs: Columns, timestep: int) -> tuple[Columns, np.ndarray]:
        """Give the outputs of the agent's step, and the TD errors."""
        self._policy.agent.check(inputs)
        flags = np.array([self._policy.config["explore"], timestep], np.int64)
        columns = [rows[name] for name in self._columns]
        outputs, self._numbers, self._others = self._call(columns, inputs, flags)
        return outputs, self._numbers[: -len(self._names)]

    def results(self, latest: list[Columns]) -> Config:
        """Those of the last update, as RLlib reports them."""
        policy, count = self._policy, len(self._numbers) - len(self._names)
        for batch in map(SampleBatch, latest):
            policy.health.inspect(batch)
            if policy.diagnosis:
                policy.diagnosis.note(batch, self._session and private.update_feeds(policy, batch))
        stats = dict(zip(self._names, self._numbers[count:], strict=True)) | self._others
        return {
            LEARNER_STATS_KEY: stats,
            "td_error": self._numbers[:count],
            "mean_td_error": stats["mean_td_error"],
            "custom_metrics": {},
            metrics.NUM_AGENT_STEPS_TRAINED: count,
            metrics.NUM_GRAD_UPDATES_LIFETIME: policy.num_grad_updates,
        }
