"""What RLlib's action connectors do, worked out once for a policy and done for many rows at a time.

The arithmetic is in RLlib's order and types, so that the env gets the same bits.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
import tree
from ray.rllib.connectors.action.clip import ClipActionsConnector
from ray.rllib.connectors.action.immutable import ImmutableActionsConnector
from ray.rllib.connectors.action.lambdas import ConvertToNumpyConnector
from ray.rllib.connectors.action.normalize import NormalizeActionsConnector
from ray.rllib.connectors.action.pipeline import ActionConnectorPipeline
from ray.rllib.utils.typing import ActionConnectorDataType

from ... import _spaces
from ..._spaces import codec, one_of
from ..types import Array, Leaf, Space, Tree
from .table import narrowed

_OPTIONAL = (NormalizeActionsConnector, ClipActionsConnector)


def is_stock(pipeline: ActionConnectorPipeline) -> bool:
    """Whether it holds only connectors that RLlib adds itself, in RLlib's order."""
    found = [type(connector) for connector in pipeline.connectors]
    expected = [ConvertToNumpyConnector, *(c for c in _OPTIONAL if c in found)]
    return found == [*expected, ImmutableActionsConnector]


def _narrowed(x: Array) -> Array:
    if x.dtype.kind == "f":
        return x.astype(np.float32, copy=False)
    return x.astype(np.int32) if x.dtype == np.int64 else x


def stored(actions: Tree, *, flatten: bool) -> Tree:
    """A batch of a policy's actions, as a sample batch holds them."""
    if isinstance(actions, np.ndarray):
        return _narrowed(actions)
    if not flatten:
        return tree.map_structure(_narrowed, actions)
    columns = [x.reshape(len(x), -1) for x in tree.flatten(actions)]
    has_floats = any(x.dtype.kind == "f" for x in columns)
    if has_floats:
        return np.concatenate(columns, 1, dtype=np.float32, casting="unsafe")
    return np.concatenate(list(map(_narrowed, columns)), 1)


def first_previous(zeros: Tree, *, flatten: bool) -> Tree:
    """The action before an episode's first, from a batch of one in the space's own dtypes."""
    if flatten and not isinstance(zeros, np.ndarray):
        zeros = np.concatenate([x.reshape(1, -1) for x in tree.flatten(zeros)], 1)
    return tree.map_structure(narrowed, zeros)


class _LeafConversion:
    def __init__(self, space: Space, retyped: Leaf | None, rescales: bool, clips: bool) -> None:
        self._retyped, self._rescales, self._shifts, self._clips = retyped, False, False, False
        if isinstance(space, gym.spaces.Box):
            self._low, self._high = space.low, space.high
            rescales = rescales and space.is_bounded()
            self._rescales = rescales and space.dtype in (np.float32, np.float64)
            self._shifts = rescales and np.issubdtype(space.dtype, np.integer)
            self._clips = clips or self._rescales
            self._span = space.high - space.low if self._rescales else None

    def __call__(self, x: Array) -> Array:
        x = _narrowed(x)
        if self._retyped is not None:
            x = codec.clip(self._retyped, x.astype(self._retyped.dtype))
        if (self._clips or self._shifts) and x.ndim <= self._low.ndim:  # a row would broadcast
            x = np.expand_dims(x, tuple(range(1, self._low.ndim + 2 - x.ndim)))
        if self._rescales:
            x = self._low + (x + 1.0) * self._span / 2.0
        elif self._shifts:
            x = self._low + x
        x = np.minimum(np.maximum(x, self._low), self._high) if self._clips else x.view()
        x.setflags(write=False)
        return x


class Conversion:
    """From a batch of a policy's actions to a list of actions for the env.

    Args:
        retyped: the leaves that must get their own float type back, by their place in the space.
    """

    def __init__(
        self, space: Space, pipeline: ActionConnectorPipeline, retyped: Mapping[int, Leaf]
    ) -> None:
        steps = [bool(pipeline[kind]) for kind in _OPTIONAL]
        leaves = enumerate(part for _, part in _spaces.walk(space))
        self._leaves = _spaces.pack(
            space, [_LeafConversion(part, retyped.get(i), *steps) for i, part in leaves]
        )
        self._one_of = space if any(one_of.find(space)) else None

    def __call__(self, actions: Tree) -> list[Any]:
        rows = _rows(self._leaves, actions)
        return rows if self._one_of is None else [one_of.to_env(self._one_of, x) for x in rows]

    def one(self, action: Tree) -> Tree:
        x = _one(self._leaves, action)
        return x if self._one_of is None else one_of.to_env(self._one_of, x)


def _rows(convert: Tree, x: Tree) -> list[Any]:
    if type(convert) is _LeafConversion:
        return list(convert(x))
    if isinstance(x, Mapping):
        parts = zip(*(_rows(convert[key], part) for key, part in x.items()), strict=True)
        return [type(x)(zip(x, values, strict=True)) for values in parts]  # type: ignore[call-arg]
    return list(zip(*map(_rows, convert, x), strict=True))


def _one(convert: Tree, x: Tree) -> Tree:
    if type(convert) is _LeafConversion:
        return convert(np.asarray(x)[None])[0]
    if isinstance(x, Mapping):
        return type(x)((key, _one(convert[key], part)) for key, part in x.items())  # type: ignore[call-arg]
    return tuple(map(_one, convert, x))


class QuickPipeline(ActionConnectorPipeline):
    """For RLlib's sampler, which converts row by row. It saves itself as a plain pipeline."""

    @classmethod
    def adopt(
        cls, pipeline: ActionConnectorPipeline, space: Space, retyped: Mapping[int, Leaf]
    ) -> None:
        if type(pipeline) is ActionConnectorPipeline and is_stock(pipeline):
            pipeline.__class__ = cls
            pipeline.conversion = Conversion(space, pipeline, retyped)
            pipeline.converts_for = list(pipeline.connectors)

    @property
    def is_unchanged(self) -> bool:
        return self.connectors == self.converts_for

    def __call__(self, data: ActionConnectorDataType) -> ActionConnectorDataType:
        if not self.is_unchanged:
            return super().__call__(data)
        output = (self.conversion.one(data.output[0]), *data.output[1:])
        return ActionConnectorDataType(data.env_id, data.agent_id, data.input_dict, output)
