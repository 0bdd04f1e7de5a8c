"""Dict observations: finding the mask in one, and flattening one as RLlib does."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import gymnasium as gym
import tensorflow as tf
from ray.rllib.connectors.agent.synced_filter import SyncedFilterAgentConnector

from .. import _spaces
from .._distributions.masks import mask_sizes
from .._spaces import Path


def original(obs_space: Any) -> Any:
    """The env's observation space, given the flattened one that a policy sees."""
    return getattr(obs_space, "original_space", obs_space)


def filters(policy: Any) -> list[Any]:
    """The running filters, such as MeanStdFilter, that observations pass before the model."""
    connectors = policy.agent_connectors.connectors if policy.agent_connectors else []
    return [c.filter for c in connectors if isinstance(c, SyncedFilterAgentConnector)]


class MaskReader:
    """Takes the mask from an observation, as one flat tensor over all discrete leaves."""

    def __init__(self, key: str, obs_space: Any, action_space: Any, cls: Any) -> None:
        obs_space = original(obs_space)
        if not isinstance(obs_space, gym.spaces.Dict) or key not in obs_space.spaces:
            raise ValueError(
                f"action_mask={key!r} needs a Dict observation with that key, not "
                f"{_spaces.describe(obs_space, ())}."
            )
        paths = [path for path, _ in _spaces.walk(action_space)]
        self._sizes = dict(zip(paths, mask_sizes(cls), strict=True))
        self._key = key
        # Where each piece of the mask lies in the observation (None: all allowed), and its size.
        self._pieces: list[tuple[Path | None, int]] = []
        self._match(action_space, obs_space[key], ())

    def _match(self, actions: Any, masks: Any, path: Path) -> None:
        needed = sum(self._sizes[below] for below, _ in _spaces.walk(actions, path))
        if not needed:
            return
        if masks is None:
            self._pieces.append((None, needed))
            return
        action_parts, mask_parts = _spaces.children(actions) or {}, _spaces.children(masks) or {}
        if isinstance(masks, gym.spaces.Dict) and (extra := set(mask_parts) - set(action_parts)):
            raise ValueError(
                f"The mask has keys {sorted(extra)} that {_spaces.describe(actions, path)} lacks."
            )
        if mask_parts and (
            isinstance(masks, gym.spaces.Dict) or len(mask_parts) == len(action_parts)
        ):
            for key, part in action_parts.items():
                self._match(part, mask_parts.get(key), (*path, key))
            return
        pieces = []
        for below, mask in _spaces.walk(masks, (self._key, *path)):
            if not isinstance(mask, (gym.spaces.Box, gym.spaces.MultiBinary)):
                raise ValueError(
                    f"A mask must be a Box or MultiBinary, not {_spaces.describe(mask, below)}."
                )
            pieces.append((below, math.prod(mask.shape)))
        if (found := sum(size for _, size in pieces)) != needed:
            raise ValueError(
                f"The mask has {found} entries, but {_spaces.describe(actions, path)} needs "
                f"{needed}."
            )
        self._pieces += pieces

    def __call__(self, obs: Any) -> tf.Tensor:
        rows = tf.shape(tf.nest.flatten(obs)[0])[0]
        return tf.concat(
            [
                tf.ones([rows, size], tf.bool)
                if path is None
                else tf.reshape(
                    tf.cast(functools.reduce(operator.getitem, path, obs), tf.float32) > 0,
                    [-1, size],
                )
                for path, size in self._pieces
            ],
            1,
        )


def flat_leaf(space: Any, obs: tf.Tensor) -> tf.Tensor:
    """What RLlib's preprocessors do to a leaf in NumPy."""
    flat = tf.reshape(obs, [-1, math.prod(space.shape)])
    if isinstance(space, (gym.spaces.Discrete, gym.spaces.MultiDiscrete)):
        leaf = _spaces.leaf(space)
        index = tf.cast(flat, tf.int64) - leaf.low
        return tf.concat([tf.one_hot(index[:, i], n) for i, n in enumerate(leaf.branches)], 1)
    return tf.cast(flat, tf.float32)
