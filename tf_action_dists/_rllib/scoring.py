"""Score recorded steps under a policy."""

from __future__ import annotations

import contextlib

import gymnasium as gym
import numpy as np
import tensorflow as tf

from .. import _spaces
from .._action_tuple import ActionTuple, LogProbsTuple
from .._agent import DIST_INPUTS, OBS
from .._demonstrations.provider import DemonstrationProvider
from .._demonstrations.sources import Demonstrations, as_provider
from .._demonstrations.spec import BehaviorSpec
from .._demonstrations.trajectory import Columns
from .._heads import head_for
from .._numerics.ops import IMPOSSIBLE
from .._spaces import INNER
from .._spaces.masks import flat_sizes
from .adapter import adapter_of
from .agents import agent_of
from .config.settings import ParsedConfig
from .loading import unwrapped
from .recordings import Translator, full_mask
from .types import Array, Policy


def _policy_of(given: Policy) -> Policy:
    return given.get_policy() if hasattr(given, "get_policy") else unwrapped(given)


def provider_for(given: Policy, source: Demonstrations) -> DemonstrationProvider:
    """Arrays are read in the policy's spaces. Its mask may lie in their observations, or beside."""
    policy = _policy_of(given)
    agent = agent_of(policy)
    observed, mask = agent.encoding.space, agent.mask_key
    limits = [offer.name for offer in agent.offers if offer.name != mask]
    if mask and isinstance(observed, gym.spaces.Dict):
        rest = gym.spaces.Dict([(key, x) for key, x in observed.items() if key != mask])
        if limits or list(rest) == [INNER]:
            with contextlib.suppress(ValueError):
                own = rest if limits else rest[INNER]
                return as_provider(source, (own, policy.action_space), mask, limits)
    return as_provider(source, (observed, policy.action_space), mask, limits)


class Scorer:
    def __init__(self, policy: Policy, spec: BehaviorSpec) -> None:
        self._policy = policy = _policy_of(policy)
        self._translator, self._spec = Translator(policy, spec), spec.action_spec
        if (head_spec := adapter_of(policy)._head_spec(ParsedConfig(policy.config))) is None:
            raise ValueError(
                "Scoring needs a policy with this package's distributions, or RLlib's."
            )
        self._head = head_for(policy.action_space, head_spec)
        self._distribution = getattr(policy, "_enumerated", None) or self._head

    def __call__(self, c: Columns) -> tuple[np.ndarray, LogProbsTuple, ActionTuple]:
        inputs, mask, agent = self._inputs(c), full_mask(c, self._spec), self._translator.agent
        mask = mask | bool(agent.constraints and agent.mask_key)  # The inputs hold it then.
        space, leaves = self._policy.action_space, self._translator.leaves
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:  # works in either mode
            size = sum(flat_sizes(self._head.space, self._head.mask_sizes).values())
            if not mask.all() and size != mask.shape[1]:
                raise ValueError(
                    f"The recorded masks have {mask.shape[1]} entries, but the policy's classes "
                    f"take {size}."
                )
            dist = self._distribution(inputs, None if mask.all() else mask, validate=False)
            parts = dist.log_probs_tuple(_spaces.pack(space, self._translator.actions(c)))
            greedy = self._translator.action_tuple(session.run(dist.deterministic_sample()))
        units = [  # only a density over the whole Box depends on them
            np.broadcast_to(own.unit if part.family.fills_box else 1.0, own.size)
            for (_, own), part in zip(leaves, self._head.parts, strict=True)
            if not own.is_discrete
        ]
        unit = np.concatenate([[], *units])
        parts.add_continuous(parts.continuous - np.log(np.where(unit, unit, 1)))
        return (
            np.maximum(parts.continuous.sum(1) + parts.discrete.sum(1), IMPOSSIBLE),
            parts,
            greedy,
        )

    def _inputs(self, c: Columns) -> np.ndarray:
        policy, agent = self._policy, self._translator.agent
        timestep = policy.global_timestep
        before = int(timestep)
        inputs: list[Array] = [
            agent.step({OBS: agent.filtered(chunk)}, explore=False)[DIST_INPUTS]
            for chunk in self._translator.observation_chunks(c)
        ]
        if isinstance(timestep, tf.Variable):  # scoring must not advance the policy's schedules
            timestep.assign(before)
        else:
            policy.global_timestep = before
        return np.concatenate(inputs)
