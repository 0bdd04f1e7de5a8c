"""Dict observations: finding the mask in one, and flattening one as RLlib does."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf
from ray.rllib.connectors.agent.synced_filter import SyncedFilterAgentConnector

from .. import _spaces
from .._heads import width_of
from .._spaces import codec, masks
from .settings import Settings
from .types import ActionHead, Config, Nest, Policy, Space


def original(obs_space: Space | None) -> Any:
    """The env's observation space, given the flattened one that a policy sees."""
    return getattr(obs_space, "original_space", obs_space)


def filters(policy: Policy) -> list[Any]:
    """The running filters, such as MeanStdFilter, that observations pass before the model."""
    connectors = policy.agent_connectors.connectors if policy.agent_connectors else []
    return [c.filter for c in connectors if isinstance(c, SyncedFilterAgentConnector)]


class MaskReader:
    """Takes the mask from a batch of observations, with `[rows, ...]` at each of its leaves."""

    def __init__(self, key: str, obs_space: Space, head: ActionHead) -> None:
        obs_space = original(obs_space)
        if not isinstance(obs_space, gym.spaces.Dict) or key not in obs_space.spaces:
            raise ValueError(
                f"action_mask={key!r} needs a Dict observation with that key, not "
                f"{_spaces.describe(obs_space, ())}; or else an env with that key in the info of "
                "its reset, or with a method of that name."
            )
        self.key, self._space = key, obs_space[key]
        self._shapes: list[tuple[int, ...]] = []
        for path, part in _spaces.walk(self._space, (key,)):
            if not isinstance(part, (gym.spaces.Box, gym.spaces.MultiBinary)):
                raise ValueError(
                    f"A mask must be a Box or MultiBinary, not {_spaces.describe(part, path)}."
                )
            # A dependent leaf tells by a mask's shape which parents it has axes for.
            self._shapes.append(part.shape if head.structure else (math.prod(part.shape),))
        self.width = self._check(head)

    def _check(self, head: ActionHead) -> int:
        """Gives the width of the masked inputs."""
        if not head.structure:
            example = _spaces.pack(self._space, map(np.ones, self._shapes))
            masks.by_leaf(head.space, head.mask_sizes, example, strict=False)
            return head.width
        with tf.Graph().as_default():  # which leaves the process free to choose its mode later
            shapes = [(head.width,), *self._shapes]
            inputs, *each = (tf.compat.v1.placeholder(tf.float32, [None, *s]) for s in shapes)
            return width_of(head.masked(inputs, _spaces.pack(self._space, each), strict=False))

    @staticmethod
    def of(config: Config, obs_space: Space | None, head: ActionHead) -> MaskReader | None:
        key, is_maskable = Settings.of(config).action_mask, any(head.mask_sizes.values())
        if len(config["policies"]) > 1 and not any(part.leaf.is_discrete for part in head.parts):
            is_maskable &= key in getattr(original(obs_space), "spaces", ())  # else another's
        return (
            MaskReader(key, obs_space, head)
            if key and is_maskable and obs_space is not None
            else None
        )

    def __call__(self, obs: Mapping[str, Nest]) -> Nest:
        pairs = zip(_spaces.unpack(self._space, obs[self.key], "mask"), self._shapes, strict=True)
        return _spaces.pack(self._space, (tf.reshape(x, [-1, *shape]) for x, shape in pairs))


def flat_leaf(space: Space, obs: tf.Tensor) -> tf.Tensor:
    """What RLlib's preprocessors do to a leaf in NumPy."""
    flat = tf.reshape(obs, [-1, math.prod(space.shape or ())])
    if isinstance(space, (gym.spaces.Discrete, gym.spaces.MultiDiscrete)):
        leaf = _spaces.leaf(space)
        index = codec.to_indices(leaf, tf.cast(flat, tf.int64))
        return tf.concat([tf.one_hot(index[:, i], n) for i, n in enumerate(leaf.branches)], 1)
    return tf.cast(flat, tf.float32)
