"""One step of a policy in TensorFlow, with all that RLlib's connectors do around it in NumPy."""

from __future__ import annotations

import contextlib
from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf
from ray.rllib.models.preprocessors import NoPreprocessor, OneHotPreprocessor, get_preprocessor

from ... import _spaces
from ..._numerics.interval import Interval
from ..._numerics.ops import PORTABLE
from ..._spaces import codec
from ..adapter import adapter_for
from ..health import non_finite
from ..observations import filters, flat_leaf, original
from ..patches.filtered_masks import shift_and_scale
from ..types import Path, Policy, Space, Tree
from .history import History

_COUNTED = (gym.spaces.Discrete, gym.spaces.MultiDiscrete)


class Step:
    """A portable one takes float32 for all but Discrete and MultiDiscrete, and has no loop."""

    def __init__(self, policy: Policy, *, is_portable: bool) -> None:
        _check(policy)
        self._policy, self._is_portable = policy, is_portable
        self._space, self._history = original(policy.observation_space), History(policy)
        prefix = () if isinstance(self._space, gym.spaces.Dict) else ("observation",)
        observed = [
            (_name(prefix, path), part.shape or (), self._input_type(part))
            for path, part in _spaces.walk(self._space)
        ]
        recalled = [(name, shape, np.float32) for name, shape in self._history.shapes.items()]
        self._count = len(observed)
        self.specs = _unique(
            [
                (name, tf.TensorSpec([None, *shape], dtype, name))
                for name, shape, dtype in (*observed, *recalled)
            ]
        )

    def _input_type(self, space: Space) -> Any:
        if not self._is_portable:
            return space.dtype
        return np.int64 if isinstance(space, _COUNTED) else np.float32

    def __call__(self, explore: bool, *inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        policy, history = self._policy, self._history
        with tf.name_scope(PORTABLE) if self._is_portable else contextlib.nullcontext():
            obs, past = self._observed(inputs[: self._count]), inputs[self._count :]
            if past:
                outputs, states = history.run(obs, past, without_loops=self._is_portable)
            else:
                outputs, states = adapter_for(policy.model)._inputs_for(policy, obs), []
            dist = policy.dist_class(outputs, policy.model)
            action = dist.sample() if explore else dist.deterministic_sample()
            logp = dist.sampled_action_logp() if explore else dist.logp(_as_stored(policy, action))
            values = _spaces.unpack(policy.action_space, action)
            pairs = zip(_spaces.leaves(policy.action_space), values, strict=True)
            named = [(_name(("action",), x.path), self._for_env(x, value)) for x, value in pairs]
            named += [("logp", logp), *history.after(past, states, values).items()]
        if self._is_portable:  # whose inputs and outputs share one set of names
            _unique([*self.specs.items(), *named])
        return _unique(named)

    def _observed(self, inputs: tuple[tf.Tensor, ...]) -> Tree:
        obs = _spaces.pack(self._space, inputs)
        obs = _flatten(self._space, obs) if _is_preprocessed(self._policy) else obs
        for each in filters(self._policy):
            shift, scale = shift_and_scale(each)
            obs = (tf.cast(obs, tf.float64) - shift) / scale
            obs = tf.clip_by_value(obs, -each.clip, each.clip) if each.clip else obs
        return tf.nest.map_structure(
            lambda x: tf.cast(x, tf.float32) if x.dtype == tf.float64 else x, obs
        )

    def _for_env(self, leaf: _spaces.Leaf, x: tf.Tensor) -> tf.Tensor:
        own = leaf.normalized() if self._policy.config["normalize_actions"] else leaf
        x = tf.cast(codec.convert(tf.cast(x, leaf.dtype), own, leaf), leaf.dtype)
        if leaf.kind != "box":
            return x
        if not self._is_portable:
            return codec.clip(leaf, x)
        x = tf.cast(x, tf.float32)
        low, high = (end.reshape(leaf.shape) for end in Interval(leaf.low, leaf.high).ends(x))
        return tf.minimum(tf.maximum(x, low), high)


def _check(policy: Policy) -> None:
    if getattr(policy, "framework", None) not in ("tf", "tf2") or not getattr(
        policy, "dist_class", None
    ):
        raise TypeError(f"Expected a TensorFlow policy, such as algo.get_policy(), not {policy!r}.")
    for path, space in _spaces.walk(original(policy.observation_space)):
        if _is_preprocessed(policy) and get_preprocessor(space) not in (
            NoPreprocessor,
            OneHotPreprocessor,
        ):
            raise ValueError(
                f"RLlib preprocesses {_spaces.describe(space, path)} in Python, which cannot be "
                "exported."
            )
    if any(isinstance(f.running_stats, (dict, tuple)) for f in filters(policy)):
        raise ValueError("An observation filter over nested observations cannot be exported.")
    statistics = [(f.running_stats.mean, f.running_stats.std) for f in filters(policy)]
    for what, values in (("weights", policy.get_weights()), ("filter statistics", statistics)):
        if found := non_finite(values):
            raise ValueError(f"The policy's {what} are {found}. Export an earlier checkpoint.")


def _is_preprocessed(policy: Policy) -> bool:
    return hasattr(policy.observation_space, "original_space")


def _name(prefix: tuple[str, ...], path: Path) -> str:
    return "_".join(
        "".join(c if c.isalnum() else "_" for c in str(key)) for key in (*prefix, *path)
    )


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(dict(pairs)) < len(pairs):
        raise ValueError(
            f"Two keys of the space give the same tensor name: {[name for name, _ in pairs]}."
        )
    return dict(pairs)


def _flatten(space: Space, obs: Tree) -> tf.Tensor:
    """What RLlib's preprocessors do in NumPy."""
    if isinstance(space, gym.spaces.Dict):
        return tf.concat([_flatten(part, obs[key]) for key, part in space.spaces.items()], 1)
    if isinstance(space, gym.spaces.Tuple):
        return tf.concat([_flatten(part, x) for part, x in zip(space.spaces, obs, strict=True)], 1)
    return flat_leaf(space, obs)


def _as_stored(policy: Policy, action: Tree) -> Any:
    """An action in the form that RLlib gives a user's `logp`: for a nest, flat columns."""
    space = policy.action_space
    is_ours = getattr(policy, "_head", None) is not None
    if is_ours or _spaces.children(space) is None or policy.config["_disable_action_flattening"]:
        return action
    leaves = _spaces.leaves(space)
    dtype: type = np.int32 if all(leaf.kind == "discrete" for leaf in leaves) else np.float32
    return codec.to_columns(space, codec.by_leaf(space, action), dtype)
