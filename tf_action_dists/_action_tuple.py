"""Hybrid actions as two NumPy tables, one continuous and one discrete. Needs no TensorFlow."""

from __future__ import annotations

import dataclasses
import functools
import numbers
from collections.abc import Sequence
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from . import _spaces
from ._spaces import Leaf, codec, one_of
from ._types import Nest


class _Halves:
    _DISCRETE_DTYPE: ClassVar[type]
    __slots__ = ("_continuous", "_discrete")

    def __init__(
        self, continuous: ArrayLike | None = None, discrete: ArrayLike | None = None
    ) -> None:
        self._continuous: np.ndarray = np.zeros((0, 0), np.float32)
        self._discrete: np.ndarray = np.zeros((0, 0), self._DISCRETE_DTYPE)
        if continuous is not None:
            self.add_continuous(continuous)
        if discrete is not None:
            agents = len(self._continuous)
            self.add_discrete(discrete)
            if continuous is not None and agents != len(self._discrete):
                raise _mismatch(agents, len(self._discrete))

    @property
    def continuous(self) -> np.ndarray:
        """`[agents, continuous_size]`."""
        return self._continuous

    @property
    def discrete(self) -> np.ndarray:
        """`[agents, branches]`."""
        return self._discrete

    def add_continuous(self, continuous: ArrayLike) -> None:
        """Set the continuous half."""
        self._set(_table(continuous, np.float32, "continuous"), self._discrete, fresh=0)

    def add_discrete(self, discrete: ArrayLike) -> None:
        """Set the discrete half."""
        self._set(self._continuous, _table(discrete, self._DISCRETE_DTYPE, "discrete"), fresh=1)

    def _set(self, *halves: np.ndarray, fresh: int) -> None:
        new, other = halves[fresh], halves[1 - fresh]
        if other.shape[1] == 0:
            other = np.zeros((len(new), 0), other.dtype)
        elif len(other) != len(new):
            raise _mismatch(*map(len, halves))
        self._continuous, self._discrete = (other, new) if fresh else (new, other)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, type(self)):
            return NotImplemented
        return np.array_equal(self.continuous, other.continuous) and np.array_equal(
            self.discrete, other.discrete
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}(continuous={self.continuous!r}, discrete={self.discrete!r})"


class ActionTuple(_Halves):
    """Actions of several agents: float32 values and zero-based int32 indices.

    A half that is left out has a width of zero.

    Examples:
        >>> ActionTuple(continuous=[[0.5, 0.0]], discrete=[[2]]).discrete
        array([[2]], dtype=int32)
    """

    _DISCRETE_DTYPE = np.int32
    __slots__ = ()


class LogProbsTuple(_Halves):
    """A float32 log-probability for each column of an `ActionTuple`.

    Examples:
        >>> Categorical([[0.0, 0.0]]).log_probs_tuple([1]).discrete.shape
        (1, 1)
    """

    _DISCRETE_DTYPE = np.float32
    __slots__ = ()


def _mismatch(continuous: int, discrete: int) -> ValueError:
    return ValueError(
        f"The continuous half has {continuous} agents, but the discrete has {discrete}."
    )


def _table(values: ArrayLike, dtype: type, half: str) -> np.ndarray:
    given = np.asarray(values)
    if given.dtype.kind not in "biuf":
        raise TypeError(f"The {half} half must hold numbers, not {given.dtype}.")
    if given.ndim != 2:
        raise ValueError(f"The {half} half must have shape [agents, columns], not {given.shape}.")
    if given.dtype == dtype:
        return given
    with np.errstate(invalid="ignore"):
        table: np.ndarray = given.astype(dtype)
    if dtype is np.int32 and (wrong := table != given).any():
        raise ValueError(f"Discrete actions must be whole numbers in int32, not {given[wrong][0]}.")
    return table


def join_columns(leaves: Sequence[Leaf], values: Sequence[np.ndarray]) -> list[np.ndarray]:
    """A continuous and a discrete table from one array per leaf; leading axes become agents."""
    tables = [np.reshape(v, (-1, leaf.size)) for leaf, v in zip(leaves, values, strict=True)]
    agents = [len(table) for table in tables]
    if len(set(agents)) > 1:
        raise ValueError(f"The parts of the action have different numbers of agents: {agents}.")
    pairs = list(zip(leaves, tables, strict=True))
    empty = np.zeros((agents[0], 0), np.int32)
    return [
        np.concatenate([empty, *(t for leaf, t in pairs if leaf.is_discrete == discrete)], axis=1)
        for discrete in (False, True)
    ]


def to_action_tuple(leaves: Sequence[Leaf], actions: Sequence[ArrayLike]) -> ActionTuple:
    values = []
    for leaf, action in zip(leaves, actions, strict=True):
        value = np.asarray(action)
        fits = leaf.size == 1 or value.shape[-1:] == (leaf.size,)
        if not fits and value.shape[max(value.ndim - len(leaf.shape), 0) :] != leaf.shape:
            raise ValueError(f"An action of shape {value.shape} does not fit {leaf}.")
        value = value.reshape(-1, leaf.size)
        if leaf.is_discrete:
            value = codec.to_indices(leaf, value)
            if ((value < 0) | (value > leaf.high - leaf.low)).any():
                raise ValueError(f"An action is out of range for {leaf}.")
        values.append(value)
    return ActionTuple(*join_columns(leaves, values))


@dataclasses.dataclass(frozen=True)
class ActionSpec:
    """The number of continuous actions, and the number of choices in each discrete branch.

    Examples:
        >>> space = spaces.Dict(move=spaces.Box(-1, 1, (2,)), fire=spaces.Discrete(3, start=-1))
        >>> ActionSpec.from_space(space).to_tuple({"move": [0.5, 0.0], "fire": 1}).discrete.tolist()
        [[2]]
    """

    continuous_size: int
    discrete_branches: tuple[int, ...]
    _space: gym.Space | None = dataclasses.field(
        default=None, init=False, compare=False, repr=False
    )

    def __post_init__(self) -> None:
        branches = tuple(self.discrete_branches)
        whole = all(isinstance(n, numbers.Integral) for n in (self.continuous_size, *branches))
        if not whole or self.continuous_size < 0 or any(n < 1 for n in branches):
            raise ValueError(
                "Expected a whole continuous_size of at least 0 and whole branch sizes of at "
                f"least 1, not {self.continuous_size!r} and {branches!r}."
            )
        object.__setattr__(self, "continuous_size", int(self.continuous_size))
        object.__setattr__(self, "discrete_branches", tuple(int(n) for n in branches))

    @classmethod
    def from_space(cls, space: gym.Space) -> ActionSpec:
        """The spec of any action space. It remembers the space, for `to_space` and conversions."""
        leaves = _spaces.leaves(one_of.as_tuples(space))
        spec = cls(
            sum(leaf.size for leaf in leaves if not leaf.is_discrete),
            tuple(n for leaf in leaves for n in leaf.branches),
        )
        object.__setattr__(spec, "_space", space)
        return spec

    def to_space(self) -> gym.Space:
        """The space it came from; else Box(-1, 1), (Multi)Discrete, or a Tuple of the two."""
        if self._space is not None:
            return self._space
        parts: list[gym.Space] = []
        if self.continuous_size:
            parts.append(gym.spaces.Box(-1, 1, (self.continuous_size,), np.float32))
        if len(self.discrete_branches) == 1:
            parts.append(gym.spaces.Discrete(self.discrete_branches[0]))
        elif self.discrete_branches:
            parts.append(gym.spaces.MultiDiscrete(list(self.discrete_branches)))
        if not parts:
            raise ValueError(f"{self} holds no action, so it has no space.")
        return parts[0] if len(parts) == 1 else gym.spaces.Tuple(parts)

    @functools.cached_property
    def _nest(self) -> gym.Space:
        return one_of.as_tuples(self.to_space())

    @functools.cached_property
    def _leaves(self) -> list[Leaf]:
        return _spaces.leaves(self._nest)

    def empty_action(self, n: int) -> ActionTuple:
        """Zeros for `n` agents."""
        return ActionTuple(
            np.zeros((n, self.continuous_size), np.float32),
            np.zeros((n, len(self.discrete_branches)), np.int32),
        )

    def random_action(self, n: int, seed: int | np.random.Generator | None = None) -> ActionTuple:
        """Uniform actions for `n` agents; normal ones where a bound is infinite."""
        rng = np.random.default_rng(seed)

        def draw(leaf: Leaf) -> np.ndarray:
            size = (n, leaf.size)
            if leaf.is_discrete:
                return rng.integers(leaf.branches, size=size)
            if leaf.kind == "simplex":
                return rng.dirichlet(np.ones(leaf.shape[-1]), (n, *leaf.shape[:-1]))
            finite = np.isfinite(leaf.high - leaf.low)
            even = rng.uniform(np.where(finite, leaf.low, 0), np.where(finite, leaf.high, 1), size)
            return np.where(finite, even, np.clip(rng.normal(size=size), leaf.low, leaf.high))

        return ActionTuple(*join_columns(self._leaves, [draw(leaf) for leaf in self._leaves]))

    def to_tuple(self, action: Nest) -> ActionTuple:
        """One nested action, or a nest of batches, as an `ActionTuple`. Floats become float32."""
        if one_of.is_from_env(self._nest, action):
            action = one_of.from_env(self._nest, action)
        return to_action_tuple(self._leaves, _spaces.unpack(self._nest, action))

    def from_tuple(self, action: ActionTuple, *, batched: bool = True) -> Any:
        """The nested action, with a leading agent axis unless `batched` is false."""
        found = action.continuous.shape[1], action.discrete.shape[1]
        if found != (self.continuous_size, len(self.discrete_branches)):
            raise ValueError(
                f"{found[0]} continuous and {found[1]} discrete columns do not fit {self}."
            )
        if not batched and len(action.continuous) != 1:
            raise ValueError(f"batched=False needs one agent, not {len(action.continuous)}.")
        if ((action.discrete < 0) | (action.discrete >= self.discrete_branches)).any():
            raise ValueError(f"A discrete action is out of range for {self}.")
        rest, values = [action.continuous, action.discrete], []
        for leaf in self._leaves:
            half = int(leaf.is_discrete)
            value, rest[half] = rest[half][:, : leaf.size], rest[half][:, leaf.size :]
            value = codec.to_action(leaf, value).reshape(-1, *leaf.shape)
            values.append(value if batched else value[0])
        nest = _spaces.pack(self._nest, values)
        if not batched:
            return one_of.to_env(self._nest, nest)
        n = len(action.discrete)
        return one_of.with_empties(self._nest, nest, lambda x: np.zeros((n, *x.shape), x.dtype))
