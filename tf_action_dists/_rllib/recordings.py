"""Recorded steps in the form that a policy takes and emits."""

from __future__ import annotations

import math
from collections.abc import Iterator

import gymnasium as gym
import numpy as np

from .. import _spaces
from .._action_tuple import ActionSpec, ActionTuple
from .._spaces import codec
from ..demonstrations._spec import BehaviorSpec, encoded_shape, observation_leaves, provenance
from ..demonstrations._trajectory import Columns, flat_observations, side_by_side
from .observations import original
from .settings import Settings
from .types import Leaf, Nest, Policy, Space

_VALUES_PER_CHUNK = 2**22


def with_mask(spec: BehaviorSpec, key: str) -> gym.Space:
    """The observation space of a policy that reads the recording's masks under `key`."""
    if provenance(spec).mask_key == key:
        return spec.observation_space
    size = sum(spec.action_spec.discrete_branches)
    return gym.spaces.Dict(
        {key: gym.spaces.Box(0, 1, (size,)), "observation": spec.observation_space}
    )


def _size(space: Space) -> int:
    return sum(math.prod(encoded_shape(leaf)) for leaf, _ in observation_leaves(space))


class Translator:
    """Checks that a policy fits a recording, and converts the recording's columns for it."""

    def __init__(self, policy: Policy, spec: BehaviorSpec) -> None:
        if policy.model.get_initial_state() or policy.config["_disable_preprocessor_api"]:
            raise ValueError(
                "Demonstrations need a feed-forward model, with RLlib's preprocessors on."
            )
        self._policy, self._spec = policy, ActionSpec.from_space(policy.action_space)
        if self._spec != spec.action_spec:
            raise ValueError(
                f"The policy has {self._spec}, but the recording has {spec.action_spec}."
            )
        space, key = original(policy.observation_space), Settings.of(policy.config).action_mask
        self._mask_at = None  # where the mask goes, if the recorded observations lack it
        size = _size(spec.observation_space)
        if key and key != provenance(spec).mask_key and key in getattr(space, "spaces", ()):
            keys = list(space.spaces)
            self._mask_at = sum(_size(space[k]) for k in keys[: keys.index(key)])
            size += sum(spec.action_spec.discrete_branches)
        if size != _size(space):
            raise ValueError(
                f"The policy observes {_size(space)} values, in {_spaces.describe(space, ())}, "
                f"but the recording gives {size}."
            )
        leaves = _spaces.leaves(policy.action_space)
        normalized = policy.config["normalize_actions"]
        self.leaves: list[tuple[Leaf, Leaf]] = [
            (x, x.normalized() if normalized else x) for x in leaves
        ]

    def observations(self, c: Columns) -> np.ndarray:
        obs = flat_observations(c.obs, len(c.reward)).reshape(len(c.reward), -1)
        if self._mask_at is not None:
            obs = side_by_side(
                [obs[:, : self._mask_at], full_mask(c, self._spec), obs[:, self._mask_at :]]
            )
        return obs.reshape(-1, *self._policy.observation_space.shape)

    def observation_chunks(self, c: Columns) -> Iterator[np.ndarray]:
        """As floats, all of them at once could take hundreds of times the recording's memory."""
        rows = max(_VALUES_PER_CHUNK // math.prod(self._policy.observation_space.shape), 1)
        for start in range(0, len(c.reward), rows):
            yield self.observations(c.rows(slice(start, start + rows)))

    def actions(self, c: Columns) -> list[np.ndarray]:
        """An array per leaf, in the policy's units. Values past a bound count as on it."""
        nest = self._spec.from_tuple(ActionTuple(c.continuous, c.discrete))
        pairs = zip(self.leaves, _spaces.unpack(self._policy.action_space, nest), strict=True)
        return [_convert(x, env, own) for (env, own), x in pairs]

    def action_tuple(self, action: Nest) -> ActionTuple:
        """The inverse of `actions`, for a nest."""
        space = self._policy.action_space
        pairs = zip(self.leaves, _spaces.unpack(space, action), strict=True)
        return self._spec.to_tuple(
            _spaces.pack(space, (_convert(x, own, env) for (env, own), x in pairs))
        )


def full_mask(c: Columns, spec: ActionSpec) -> np.ndarray:
    """A user's provider may leave the masks out."""
    return c.mask if c.mask.shape[1] else np.ones((len(c.mask), sum(spec.discrete_branches)), bool)


def _convert(x: np.ndarray, source: Leaf, target: Leaf) -> np.ndarray:
    converted = codec.convert(codec.clip(source, x), source, target)
    return converted.astype(source.dtype if source.is_discrete else np.float32)
