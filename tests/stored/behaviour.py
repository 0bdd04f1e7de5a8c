"""What a policy does, as plain data that an archive can hold beside its checkpoint."""

import contextlib
from unittest import mock

import numpy as np
import tensorflow as tf
import tree
from ray.rllib.utils.typing import AgentConnectorDataType

from tf_action_dists._heads.batch import Batch
from tf_action_dists._rllib.loading import LoadedPolicy

NORMAL, UNIFORM = 0.6, 0.3


def plain(nest):
    return tree.map_structure(lambda x: np.asarray(x).tolist(), nest)


def columns(nest, rows):
    if not tree.is_nested(nest):
        return np.asarray(nest)
    return np.hstack([np.reshape(x, (rows, -1)) for x in tree.flatten(nest)], dtype=np.float32)


def scores(policy, obs, actions=None):
    """Greedy actions, model outputs, and the logp of `actions` (by default, of fresh draws)."""
    greedy, _, extra = policy.compute_actions(obs, explore=False)
    if actions is None:
        actions = columns(policy.compute_actions(obs)[0], len(obs))
    found = {
        "greedy": columns(greedy, len(obs)),
        "inputs": extra["action_dist_inputs"],
        "actions": np.array(actions),
        "logp": policy.compute_log_likelihoods(np.array(actions), obs),
    }
    return plain(found)


def model_inputs(policy, observations):
    """The env's observations as a rollout would show them to the model."""
    rows = []
    policy.agent_connectors.in_eval()
    for obs in observations:
        policy.agent_connectors.reset(0)
        data = {"new_obs": obs, "rewards": 0.0, "t": -1, "agent_index": 0}
        (seen,) = policy.agent_connectors([AgentConnectorDataType(0, 0, data)])
        rows.append(seen.data.sample_batch["obs"])
    return np.concatenate(rows)


def behaviour(policy, observations, actions=None):
    """`scores` of raw observations, and the greedy actions that the env would get for them."""
    found = scores(policy, model_inputs(policy, observations), actions)
    loaded, sent = LoadedPolicy(policy), []
    for obs in observations:
        loaded.reset()
        sent += np.hstack([np.ravel(x) for x in tree.flatten(loaded(obs))]).tolist()
    return {**found, "sent": sent}


@contextlib.contextmanager
def fixed_draws():
    """Every normal draw is NORMAL, every uniform one is UNIFORM, and a choice is the likeliest.

    A loss then depends neither on a seed nor on the order and shapes in which it draws.
    """

    def filled(value):
        return lambda shape, dtype=tf.float32, **_: tf.fill(shape, tf.constant(value, dtype))

    def between(shape, minval=0.0, maxval=1.0, dtype=tf.float32, **_):
        return minval + (maxval - minval) * filled(UNIFORM)(shape, dtype)

    def likeliest(logits, **_):
        return tf.argmax(logits, 1, tf.int32)[:, None]

    with (
        mock.patch.object(Batch, "run", lambda self, job, *args: job(self, *args)),  # untraced
        mock.patch.object(tf.raw_ops, "StatelessRandomNormal", filled(NORMAL)),
        mock.patch.object(tf.raw_ops, "StatelessRandomUniform", filled(UNIFORM)),
        mock.patch.object(tf.raw_ops, "StatelessMultinomial", likeliest),
        mock.patch.object(tf.random, "uniform", between),
    ):
        yield


def update(policy, observations, actions):
    """The losses and gradients of a `tf2` Q-learning policy, with `fixed_draws`.

    Each observation is followed by the next, and the last by the first. Every third step is
    terminal. The gradients are those of the loss's parts, each for its own network, before any
    clipping.
    """
    obs, rows = model_inputs(policy, observations), len(observations)
    actions = np.array(actions)
    batch = {
        "obs": obs,
        "actions": actions.astype(np.float32) if actions.dtype.kind == "f" else actions,
        "rewards": np.linspace(-1, 2, rows, dtype=np.float32),
        "new_obs": np.roll(obs, -1, 0),
        "terminateds": np.arange(rows) % 3 == 2,
        "weights": np.linspace(0.5, 1, rows, dtype=np.float32),
    }
    with fixed_draws(), tf.GradientTape(persistent=True) as tape:
        losses = policy._losses_of(policy._transitions(tree.map_structure(tf.constant, batch)))
    found = {"td_error": losses.td_errors}
    for name, loss in losses.parts.items():
        found[f"{name}/loss"] = loss
        gradients = tape.gradient(loss, policy._trained_by(name), unconnected_gradients="zero")
        found |= {f"{name}/gradient/{i}": x for i, x in enumerate(gradients)}
    return plain(found)
