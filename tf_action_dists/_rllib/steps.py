"""An agent's step, in `tf` and in `tf2`.

RLlib joins the agent's network, head and exploration into one graph, along with whatever a user's
subclass adds. These classes call that graph without RLlib's bookkeeping.
"""

from __future__ import annotations

import numpy as np
import tensorflow as tf
import tree

from .._agent import ACTIONS, NOISE_IN, NOISE_OUT, OBS
from .._agent.columns import Columns, rows_of
from .._calls import Compiler, Function
from . import private
from .exploration import Sampling
from .types import Policy, SampleBatch, Tree

_OWN = -1  # This stands for the policy's own `explore` or timestep, which are variables in `tf2`.


def _with_lengths(inputs: Columns) -> Columns:
    if "state_in_0" not in inputs or SampleBatch.SEQ_LENS in inputs:
        return inputs
    return {**inputs, SampleBatch.SEQ_LENS: np.ones(rows_of(inputs), np.int32)}


def _named(policy: Policy, actions: Tree, states: list[tf.Tensor], extras: Columns) -> Columns:
    outputs = {**extras, ACTIONS: actions, **{f"state_out_{i}": x for i, x in enumerate(states)}}
    if isinstance(policy.exploration, Sampling) and policy.exploration.noise_width:
        outputs[NOISE_OUT] = policy.exploration.noise_out
    return outputs


class GraphStep:
    def __init__(self, policy: Policy) -> None:
        self._policy, self._session = policy, policy.get_session()
        self._inputs, self._explore, self._timestep = private.acting_inputs(policy)
        if isinstance(policy.exploration, Sampling):
            self._inputs[NOISE_IN] = policy.exploration.noise_in
        extras = policy.extra_compute_action_fetches()
        self._outputs = _named(policy, *private.acting_outputs(policy), extras)

    def __call__(
        self, inputs: Columns, explore: bool | None = None, timestep: int | None = None
    ) -> Columns:
        policy = self._policy
        explore = policy.config["explore"] if explore is None else explore
        timestep = policy.global_timestep if timestep is None else timestep
        policy.exploration.before_compute_actions(
            timestep=timestep, explore=explore, tf_sess=self._session
        )
        feeds = {self._explore: explore, self._timestep: timestep}
        feeds.update(policy.extra_compute_action_feed_dict())
        for name, x in _with_lengths(inputs).items():
            if isinstance(fed := self._inputs.get(name), tf.Tensor):
                feeds[fed] = x
            elif fed is not None:
                feeds.update(zip(tree.flatten(fed), tree.flatten(x), strict=True))
        outputs = self._session.run(self._outputs, feeds)
        policy.global_timestep += rows_of(inputs)
        return outputs


class EagerStep:
    def __init__(self, policy: Policy, compiler: Compiler) -> None:
        self._policy = policy
        self._call = Function(self._source, compiler, traces=policy.config["eager_tracing"])

    def __call__(
        self, inputs: Columns, explore: bool | None = None, timestep: int | None = None
    ) -> Columns:
        policy = self._policy
        policy.exploration.before_compute_actions(
            timestep=policy.global_timestep if timestep is None else timestep,
            explore=policy.explore if explore is None else explore,
            tf_sess=None,
        )
        is_own = timestep is None or timestep is policy.global_timestep
        flags = [_OWN if explore is None else bool(explore), _OWN if is_own else timestep]
        return self._call(_with_lengths(inputs), np.array(flags, np.int64))

    def _source(self, inputs: Columns, flags: tf.Tensor) -> Columns:
        policy = self._policy
        explore = tf.where(tf.equal(flags[0], _OWN), policy.explore, flags[0] > 0)
        timestep = tf.where(tf.equal(flags[1], _OWN), policy.global_timestep, flags[1])
        if isinstance(policy.exploration, Sampling):
            policy.exploration.noise_in = inputs.pop(NOISE_IN, None)
        outputs = _named(policy, *private.act_eagerly(policy, inputs, explore, timestep))
        policy.global_timestep.assign_add(tf.shape(tree.flatten(inputs[OBS])[0], tf.int64)[0])
        return outputs
