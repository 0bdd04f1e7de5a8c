"""Assemble the agent of a TensorFlow policy that RLlib has built."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable

import gymnasium as gym
import numpy as np
import tensorflow as tf
import tree
from ray.rllib.connectors.agent.synced_filter import SyncedFilterAgentConnector
from ray.rllib.utils.spaces.space_utils import get_dummy_batch_for_space

from .. import _spaces
from .._agent import (
    NOISE_IN,
    NOISE_OUT,
    OBS,
    Agent,
    Decoding,
    Encoding,
    Filter,
    History,
    MaskReader,
    Recalled,
)
from .._agent.agent import narrowed
from .._agent.columns import Columns
from .._calls import Compiler
from .._heads import Distribution
from .._numerics.ops import is_portable
from . import observations
from .adapter import adapter_of
from .config.settings import ParsedConfig
from .exploration import Sampling
from .networks.single_steps import single_steps
from .steps import EagerStep, GraphStep
from .types import ActionHead, Policy, SampleBatch, Space, Tree

_LATEST = (SampleBatch.PREV_ACTIONS, SampleBatch.PREV_REWARDS)


def assemble(
    policy: Policy,
    encoding: Encoding,
    filter_: Filter | None,
    head: ActionHead | None,
    mask: MaskReader | None,
    compiler: Compiler,
) -> Agent:
    config, limit = policy.config, policy.config["clip_rewards"]
    decoding = Decoding(
        policy.action_space,
        rescales=bool(config["normalize_actions"]),
        clips=bool(config["clip_actions"]),
        flattens=not config["_disable_action_flattening"],
        kept=[part.leaf.path for part in (head.parts if head else ()) if part.leaf.is_kept],
    )
    return Agent(
        encoding=encoding,
        filter=filter_,
        reward_limit=_is_atari(config["env"], encoding.space) if limit is None else limit,
        history=history_of(policy, _read_columns(policy)),
        network=functools.partial(_network, policy),
        mask=mask,
        head=head,
        distribution=functools.partial(_distribution, policy),
        step=GraphStep(policy) if policy.get_session() else EagerStep(policy, compiler),
        decoding=decoding,
    )


def agent_of(policy: Policy) -> Agent:
    """A configured policy's own, or else a new one that acts as a stock policy does now."""
    if isinstance(agent := getattr(policy, "agent", None), Agent):
        return agent
    is_tensorflow = getattr(policy, "framework", None) in ("tf", "tf2")
    if not (is_tensorflow and getattr(policy, "dist_class", None)):
        raise TypeError(f"Expected a TensorFlow policy, such as algo.get_policy(), not {policy!r}.")
    config = ParsedConfig(policy.config)
    encoding = observations.encoding_for(config, policy.observation_space)
    filter_ = observations.filter_for(config, encoding, scales_images=False)
    if filter_ and policy.agent_connectors:
        filter_.sync(policy.agent_connectors[SyncedFilterAgentConnector][0].filter)
    return assemble(policy, encoding, filter_, None, None, Compiler("stock", is_allowed=False))


def _is_atari(env: object, space: Space) -> bool:
    """RLlib clips the rewards of these games by default."""
    spec = gym.registry.get(env.rpartition(":")[2]) if isinstance(env, str) else None
    return bool(spec and str(spec.entry_point).startswith("ale_py") and len(space.shape or ()) > 2)


def _read_columns(policy: Policy) -> list[str]:
    """Those that the model declares, and those that RLlib has seen a user's model read."""
    names = list(policy.model.view_requirements)
    if policy.config["model"].get("custom_model"):
        views = policy.view_requirements
        names += [
            name for name in _LATEST if name in views and views[name].used_for_compute_actions
        ]
    return list(dict.fromkeys(names))


def history_of(policy: Policy, names: Iterable[str]) -> History:
    """The states come first, then the previous actions, the previous rewards and the noise."""
    views, names = policy.view_requirements | policy.model.view_requirements, list(names)
    firsts, count = policy.get_initial_state(), sum(name.startswith("state_in_") for name in names)
    starts: dict[str, Tree] = {
        f"state_in_{i}": narrowed(
            np.asarray(firsts[i])
            if i < len(firsts)
            else np.zeros(views[f"state_in_{i}"].space.shape)
        )
        for i in range(count)
    }
    if SampleBatch.PREV_ACTIONS in names:
        starts[SampleBatch.PREV_ACTIONS] = _no_action(policy)
    if SampleBatch.PREV_REWARDS in names:
        starts[SampleBatch.PREV_REWARDS] = np.zeros((), np.float32)
    recalled = {}
    for name, start in starts.items():
        view, source = views[name], name.removeprefix("prev_").replace("_in_", "_out_")
        shifts = view.shift_arr.tolist()
        if view.data_col == source and shifts == list(range(-len(shifts), 0)):
            recalled[name] = Recalled(
                source, len(shifts) * isinstance(view.shift, (str, list)), start
            )
    if isinstance(policy.exploration, Sampling) and (width := policy.exploration.noise_width):
        recalled[NOISE_IN] = Recalled(NOISE_OUT, 0, np.zeros(width, np.float32))
    present = [(name, [0]) for name in (OBS, *(entry.source for entry in recalled.values()))]
    unknown = [
        name
        for name in names
        if views[name].used_for_compute_actions
        and name not in recalled
        and (name, views[name].shift_arr.tolist()) not in present
    ]
    return History(recalled, unknown)


def _no_action(policy: Policy) -> Tree:
    """Zeros, in the form and the dtype that RLlib gives the action before an episode's first."""
    zeros = get_dummy_batch_for_space(space := policy.action_space, 1, fill_value=0.0)
    if _spaces.children(space) and not policy.config["_disable_action_flattening"]:
        zeros = np.concatenate([x.reshape(1, -1) for x in tree.flatten(zeros)], 1)
    return tree.map_structure(lambda x: narrowed(x).reshape(x.shape[1:]), zeros)


def _distribution(policy: Policy, inputs: tf.Tensor) -> Distribution:
    """In `tf2`, RLlib learns the class of DQN and SAC only when they first act."""
    return (policy.dist_class or policy._acting_class)(inputs, policy.model)


def _network(policy: Policy, columns: Columns) -> tuple[tf.Tensor, list[tf.Tensor]]:
    model = policy.model
    if list(columns) == [OBS]:
        return adapter_of(policy)._inputs_for(policy, columns[OBS]), []
    states = [x for name, x in columns.items() if name.startswith("state_in_")]
    others = {name: x for name, x in columns.items() if not name.startswith("state_in_")}
    lengths = tf.ones(tf.shape(tree.flatten(columns[OBS])[0])[:1], tf.int32)
    with single_steps(model, states) if is_portable() else contextlib.nullcontext():
        return model(SampleBatch(others, _is_training=False), states, lengths)
