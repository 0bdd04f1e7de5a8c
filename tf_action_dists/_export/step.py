"""An agent's whole step on tensors, under the names that an exported file has."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import gymnasium as gym
import numpy as np
import tensorflow as tf
from numpy.typing import DTypeLike

from .. import _spaces
from .._agent import ACTIONS, NOISE_IN, OBS, PREV_ACTIONS, PREV_REWARDS, Agent, non_finite
from .._agent.columns import REWARDS, Columns
from .._agent.encoding import Listed, Part
from .._numerics.interval import Interval
from .._numerics.ops import PORTABLE
from .._spaces import codec
from .._types import Array, Path, Tree

_REWARD = "prev_reward"
Value = TypeVar("Value")


class Input(NamedTuple):
    """
    Attributes:
        shape: that of one example. Its first `free` axes may have any length.
        most: the largest value that is worth a trial, if it is a count.
    """

    path: Path
    shape: tuple[int, ...]
    dtype: DTypeLike
    free: int = 0
    most: int = 0

    def spec(self, name: str) -> tf.TensorSpec:
        return tf.TensorSpec(
            [None] * (1 + self.free) + [*self.shape[self.free :]], self.dtype, name
        )


Examples = Mapping[str, Input]


class ExportedStep:
    """A portable one takes float32 for all but Discrete and MultiDiscrete, and has no loop.

    Its caller hands back what the agent recalls, as states. Each is float32, and is kept as its
    difference from its first value, so that every episode begins with zeros.
    """

    def __init__(self, agent: Agent, *, is_portable: bool) -> None:
        _check(agent)
        self._agent, self._is_portable = agent, is_portable
        self._leaves, recalled = _spaces.leaves(agent.decoding.space), agent.history.recalled
        observed = list(self._observed())
        self._paths = [each.path for each in observed]
        # The latest reward needs no state, since the caller gives it.
        self._starts: dict[str, Array] = {
            name: np.zeros(sum(x.size for x in self._leaves))
            if name == PREV_ACTIONS
            else each.start
            for name, each in recalled.items()
            if name != NOISE_IN and (each.steps or name != PREV_REWARDS)
        }
        prefix = () if isinstance(agent.encoding.space, gym.spaces.Dict) else ("observation",)
        inputs = [(_name(prefix, each.path), each) for each in observed]
        for i, (name, start) in enumerate(self._starts.items()):
            steps = recalled[name].steps
            shape = (steps,) * bool(steps) + start.shape
            inputs.append((f"state_in_{i}", Input((), shape, np.float32)))
        inputs += [(_REWARD, Input((), (), np.float32))] * (PREV_REWARDS in recalled)
        self.inputs = _unique(inputs)
        self.specs = {name: each.spec(name) for name, each in self.inputs.items()}

    def _observed(self) -> Iterator[Input]:
        for part in sorted(self._agent.encoding.parts, key=lambda part: part.path):
            if isinstance(part, Listed):
                raise ValueError(f"{part} is encoded in Python, which cannot be exported.")
            yield Input(part.path, part.shape, self._input_type(part))

    def _encoded(self, given: Mapping[Path, tf.Tensor]) -> Tree:
        return self._agent.encoding.of_leaves([given[p.path] for p in self._agent.encoding.parts])

    def _input_type(self, part: Part) -> DTypeLike:
        if not self._is_portable:
            return np.dtype(part.space.dtype)
        return np.int64 if part.leaf else np.float32

    def __call__(self, explore: bool, *inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        agent, space = self._agent, self._agent.decoding.space
        with tf.name_scope(PORTABLE) if self._is_portable else contextlib.nullcontext():
            encoded = self._encoded(dict(zip(self._paths, inputs, strict=False)))
            past = self._past(inputs[len(self._paths) :])
            outputs, states = agent.network({OBS: agent.filtered(encoded), **self._as_read(past)})
            dist = agent.distribution(outputs)
            action = dist.sample() if explore else dist.deterministic_sample()
            logp = dist.sampled_action_logp() if explore else dist.logp(self._as_scored(action))
            values = _spaces.unpack(space, action)
            step = {f"state_out_{i}": x for i, x in enumerate(states)}
            step |= {ACTIONS: codec.to_columns(space, values)} if PREV_ACTIONS in past else {}
            named = [*self._for_env(values), ("logp", logp), *self._states(past, step)]
        if self._is_portable:  # Its inputs and outputs share one set of names.
            _unique([*self.specs.items(), *named])
        return _unique(named)

    def _past(self, given: Sequence[tf.Tensor]) -> Columns:
        pairs = zip(self._starts.items(), given, strict=False)
        past = {name: x + start if start.any() else x for (name, start), x in pairs}
        if _REWARD not in self.specs:
            return past
        reward = {REWARDS: self._agent.clipped(given[-1])}
        return self._agent.history.after({PREV_REWARDS: None} | past, reward)

    def _as_read(self, past: Columns) -> Columns:
        """A network takes previous actions in the form that RLlib's batches hold them."""
        space = self._agent.decoding.space
        columns: Array = past.get(PREV_ACTIONS)
        if columns is None or (_spaces.children(space) and self._agent.decoding.flattens):
            return past
        lead = [-1, *columns.shape[1:-1]]
        values = (
            tf.reshape(tf.cast(x, tf.int64) if leaf.is_discrete else x, [*lead, *leaf.shape])
            for leaf, x in zip(self._leaves, codec.by_leaf(space, columns), strict=True)
        )
        return past | {PREV_ACTIONS: _spaces.pack(space, values)}

    def _as_scored(self, action: Tree) -> Tree:
        """RLlib gives a nest's actions to a user's `logp` as flat columns."""
        space, agent = self._agent.decoding.space, self._agent
        if agent.head or _spaces.children(space) is None or not agent.decoding.flattens:
            return action
        is_whole = all(leaf.kind == "discrete" for leaf in self._leaves)
        return codec.to_columns(
            space, codec.by_leaf(space, action), np.int32 if is_whole else np.float32
        )

    def _for_env(self, values: list[tf.Tensor]) -> list[tuple[str, tf.Tensor]]:
        named = []
        for leaf, decode, x in zip(self._leaves, self._agent.decoding.leaves, values, strict=True):
            x = tf.cast(decode(x), leaf.dtype)
            if self._is_portable and leaf.kind == "box":
                x = tf.cast(x, tf.float32)
            if self._is_portable and leaf.kind == "box" and decode.clips:
                # The float32 that is nearest to a bound may lie outside it.
                low, high = (
                    end.reshape(leaf.shape) for end in Interval(leaf.low, leaf.high).ends(x)
                )
                x = tf.minimum(tf.maximum(x, low), high)
            named.append((_name(("action",), leaf.path), x))
        return named

    def _states(self, past: Columns, step: Columns) -> list[tuple[str, tf.Tensor]]:
        after, named = self._agent.history.after(past, step), []
        for i, (name, start) in enumerate(self._starts.items()):
            x = tf.reshape(after[name], [-1, *self.specs[f"state_in_{i}"].shape[1:]])
            named.append((f"state_out_{i}", x - start if start.any() else x))
        return named


def _check(agent: Agent) -> None:
    for name in agent.history.unknown:
        raise ValueError(
            f"The model reads {name!r}, which cannot be exported. An export recalls only its "
            "states, and the latest actions and rewards."
        )
    moments = [(each.mean, each.squares) for each in agent.filter.moments] if agent.filter else []
    if found := non_finite(moments):
        raise ValueError(
            f"The policy's filter statistics are {found}. Export an earlier checkpoint."
        )


def _name(prefix: tuple[str, ...], path: Path) -> str:
    return "_".join(
        "".join(c if c.isalnum() else "_" for c in str(key)) for key in (*prefix, *path)
    )


def _unique(pairs: list[tuple[str, Value]]) -> dict[str, Value]:
    if len(dict(pairs)) < len(pairs):
        raise ValueError(
            f"Two keys of the space give the same tensor name: {[name for name, _ in pairs]}."
        )
    return dict(pairs)
