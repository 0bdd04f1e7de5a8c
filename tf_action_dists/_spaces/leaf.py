"""A leaf of an action space: its shape, dtype and bounds."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from .._types import Path, Space

Kind = Literal["discrete", "multi_discrete", "int_box", "binary", "box", "simplex"]

MAX_WIDTH = 2**20
MAX_INT_BOX_VALUES = 2**16


@dataclasses.dataclass(frozen=True, eq=False)
class Leaf:
    """One space that holds no others. `low` and `high` are flat and inclusive.

    Two are equal if their actions have one form and one range, wherever they lie in a nest.
    """

    path: Path
    space: Any  # the env's own
    kind: Kind
    low: np.ndarray
    high: np.ndarray
    unit: np.ndarray | float = 1.0  # env units per unit of `low` and `high`
    typed: bool = True  # whether actions are cast to the space's dtype
    rllib_clips: bool = False
    loose: bool = False  # whether a Gaussian may leave the bounds although nobody clips it
    is_kept: bool = False  # whether it stays in the env's units, although others are normalised

    @functools.cached_property
    def _key(self) -> tuple[object, ...]:
        flags = self.kind, self.typed, self.rllib_clips, self.loose, self.is_kept
        return *flags, self.shape, self.dtype, self.low.tobytes(), self.high.tobytes()

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Leaf) and self._key == other._key

    @property
    def name(self) -> str:
        """In statistics, reports and settings."""
        return path_name(self.path) or "action"

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(int(n) for n in self.space.shape)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.space.dtype)

    @property
    def size(self) -> int:
        return self.low.size

    @property
    def is_discrete(self) -> bool:
        return self.kind not in ("box", "simplex")

    @property
    def is_bounded(self) -> bool:
        return bool(np.isfinite(self.low).all() and np.isfinite(self.high).all())

    @property
    def branches(self) -> tuple[int, ...]:
        """The number of choices in each discrete element."""
        return tuple((self.high - self.low + 1).tolist()) if self.is_discrete else ()

    @property
    def is_rescaled(self) -> bool:
        """Whether RLlib's `normalize_actions` maps [-1, 1] onto this leaf, and clips it."""
        return self.kind == "box" and self.is_bounded and self.dtype != np.float16

    @property
    def has_start(self) -> bool:
        """Whether it is a Discrete or MultiDiscrete that does not count from zero."""
        return self.kind in ("discrete", "multi_discrete") and bool(self.low.any())

    @property
    def fixed(self) -> np.ndarray:
        """Which elements have a single value."""
        return self.low == self.high

    @property
    def blank(self) -> np.ndarray:
        """What stands for no action: the lowest choices, or the floats nearest to zero."""
        return self.low if self.is_discrete else np.clip(0, self.low, self.high)

    @property
    def log_volume(self) -> float:
        """The entropy of a uniform draw from a bounded Box, to which fixed elements add nothing."""
        return np.log((self.high - self.low)[~self.fixed]).sum()

    @property
    def needs_float64(self) -> bool:
        """Whether some element has no float32 value, as a float64 Box fixed at 0.1."""
        if self.kind != "box" or self.dtype != np.float64:
            return False
        with np.errstate(over="ignore"):
            least = self.low.astype(np.float32)
            least = np.where(least < self.low, np.nextafter(least, np.float32(np.inf)), least)
        return bool((least > self.high).any())

    @property
    def wraps(self) -> bool:
        """Whether its values outgrow a signed dtype, and go on from that dtype's lowest.

        RLlib adds an int Box's `low` in the Box's own dtype, which wraps them back.
        """
        return self.dtype in (np.int8, np.int16) and self.high.max() > np.iinfo(self.dtype).max

    @property
    def shown(self) -> Space:
        """The space with the bounds `low` and `high`."""
        if not isinstance(self.space, gym.spaces.Box):
            return self.space
        dtype = np.int32 if self.wraps else self.dtype.type
        low, high = (end.astype(dtype).reshape(self.shape) for end in (self.low, self.high))
        return gym.spaces.Box(low, high, dtype=dtype)

    def normalized(self, *, pin: bool = True) -> Leaf:
        """The leaf as a policy must emit it when RLlib's `normalize_actions` is on.

        A fixed element becomes 0, unless `pin` is false.
        """
        if self.is_rescaled:
            one = 1.0 - (self.fixed & pin)
            unit = (self.high - self.low) / 2
            return dataclasses.replace(self, low=-one, high=one, unit=unit, rllib_clips=True)
        if self.kind == "int_box" and self.dtype != np.bool_:  # RLlib adds `low`
            return dataclasses.replace(self, low=0 * self.low, high=self.high - self.low)
        return self

    def element(self, i: int) -> Leaf:
        """Give the leaf of one element, in the same units."""
        path, own = (*self.path, i), slice(i, i + 1)
        if self.is_discrete:
            return leaf(gym.spaces.Discrete(self.branches[i], start=self.low[i]), path)
        low, high = (np.array(end.flat[i]) for end in (self.space.low, self.space.high))
        box, unit = gym.spaces.Box(low, high, (), self.dtype.type), np.resize(self.unit, self.size)
        return dataclasses.replace(
            self, path=path, space=box, low=self.low[own], high=self.high[own], unit=unit[own]
        )

    def __str__(self) -> str:
        return describe(self.space, self.path)


def describe(space: Space, path: Path) -> str:
    text = str(space).replace("\n", "")
    text = text if len(text) <= 120 else text[:117] + "..."
    return f"{text} at '{path_name(path)}'" if path else text


def path_name(path: Path) -> str:
    return "/".join(str(key) for key in path)


def leaf(space: Space, path: Path = ()) -> Leaf:
    """Describe a space that is no Tuple or Dict, or say why it cannot be served."""
    size = math.prod(int(n) for n in getattr(space, "shape", None) or ())
    if not 0 < size <= MAX_WIDTH:
        raise ValueError(f"{describe(space, path)} has {size} elements; expected 1 to {MAX_WIDTH}.")
    if isinstance(space, gym.spaces.Box):
        found = _box_leaf(space, path)
    elif isinstance(space, gym.spaces.Discrete):
        found = _counted_leaf(space, path, "discrete", space.start, space.n)
    elif isinstance(space, gym.spaces.MultiDiscrete):
        found = _counted_leaf(space, path, "multi_discrete", space.start, space.nvec)
    elif isinstance(space, gym.spaces.MultiBinary):
        found = _counted_leaf(space, path, "binary", np.zeros(size), 2)
    elif any(base.__name__ == "Simplex" for base in type(space).__mro__):  # spares Ray's import
        zero = np.zeros(size)
        found = Leaf(path, space, "simplex", zero, zero + 1)
    else:
        raise ValueError(
            f"No distribution serves {describe(space, path)}. Use Discrete, MultiDiscrete, "
            "MultiBinary, Box or RLlib's Simplex, alone or nested in Tuple, Dict and OneOf."
        )
    return found


def _counted_leaf(space: Space, path: Path, kind: Kind, start: ArrayLike, count: ArrayLike) -> Leaf:
    low = np.ravel(start).astype(np.int64)
    return Leaf(path, space, kind, low, low + np.ravel(count).astype(np.int64) - 1)


def _box_leaf(space: gym.spaces.Box, path: Path) -> Leaf:
    low, high = space.low.ravel(), space.high.ravel()
    if np.issubdtype(low.dtype, np.floating):
        return Leaf(path, space, "box", low.astype(np.float64), high.astype(np.float64))
    span = high.astype(np.float64) - low.astype(np.float64)
    if not space.is_bounded() or (span >= MAX_INT_BOX_VALUES).any():
        raise ValueError(
            f"{describe(space, path)} is unbounded or too large: an integer Box takes a logit per "
            f"value, up to {MAX_INT_BOX_VALUES} per element. Narrow it, or use a float Box."
        )
    return Leaf(path, space, "int_box", low.astype(np.int64), high.astype(np.int64))


def typeless_box(low: ArrayLike, high: ArrayLike, size: int) -> Leaf:
    """A flat float leaf whose actions take the float type they were computed in."""
    low, high = (np.full(size, bound, np.float64) for bound in (low, high))
    return Leaf((), gym.spaces.Box(low, high, dtype=np.float64), "box", low, high, typed=False)


def check_width(width: int, owner: object) -> None:
    if width > MAX_WIDTH:
        raise ValueError(
            f"{owner} is too large: it needs {width} model outputs, over the limit of {MAX_WIDTH}."
        )
