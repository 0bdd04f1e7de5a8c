"""An action space as a list of leaves: order, shape, dtype and bounds. Needs no TensorFlow."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

import gymnasium as gym
import numpy as np

Path = tuple[Any, ...]
Kind = Literal["discrete", "multi_discrete", "int_box", "binary", "box", "simplex"]

MAX_WIDTH = 2**20
MAX_INT_BOX_VALUES = 2**16


@dataclasses.dataclass(frozen=True, eq=False)
class Leaf:
    """One space that holds no others. `low` and `high` are flat and inclusive."""

    path: Path
    space: Any
    kind: Kind
    low: np.ndarray
    high: np.ndarray
    unit: np.ndarray | float = 1.0  # env units per unit of `low` and `high`
    typed: bool = True  # whether actions are cast to the space's dtype
    rllib_clips: bool = False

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
    def needs_float64(self) -> bool:
        """Whether some element has no float32 value, as a float64 Box fixed at 0.1."""
        if self.kind != "box" or self.dtype != np.float64:
            return False
        with np.errstate(over="ignore"):
            least = self.low.astype(np.float32)
            least = np.where(least < self.low, np.nextafter(least, np.float32(np.inf)), least)
        return bool((least > self.high).any())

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

    def __str__(self) -> str:
        return describe(self.space, self.path)


def describe(space: Any, path: Path) -> str:
    text = str(space)
    text = text if len(text) <= 120 else text[:117] + "..."
    return f"{text} at '{path_name(path)}'" if path else text


def path_name(path: Path) -> str:
    return "/".join(str(key) for key in path)


def children(space: Any) -> dict[Any, Any] | None:
    """The parts of a Tuple or Dict in RLlib's order (keys sorted); None for a leaf."""
    if isinstance(space, gym.spaces.Dict):
        return {key: space[key] for key in sorted(space.spaces)}
    if isinstance(space, gym.spaces.Tuple):
        return dict(enumerate(space.spaces))
    return None


def walk(space: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    parts = children(space)
    if parts is None:
        yield path, space
    else:
        for key, part in parts.items():
            yield from walk(part, (*path, key))


def leaves(space: Any) -> list[Leaf]:
    found = [leaf(part, path) for path, part in walk(space)]
    if not found:
        raise ValueError(f"The action space {space} holds no action.")
    return found


def leaf(space: Any, path: Path = ()) -> Leaf:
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
        found = _counted_leaf(space, path, "binary", np.zeros(space.shape), 2)
    elif any(base.__name__ == "Simplex" for base in type(space).__mro__):  # spares Ray's import
        zero = np.zeros(size)
        found = Leaf(path, space, "simplex", zero, zero + 1)
    else:
        raise ValueError(
            f"No distribution serves {describe(space, path)}. Use Discrete, MultiDiscrete, "
            "MultiBinary, Box or RLlib's Simplex, alone or nested in Tuple and Dict."
        )
    return found


def _counted_leaf(space: Any, path: Path, kind: Kind, start: Any, count: Any) -> Leaf:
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


def typeless_box(low: Any, high: Any, size: int) -> Leaf:
    """A flat float leaf whose actions take the float type they were computed in."""
    low, high = (np.full(size, bound, np.float64) for bound in (low, high))
    return Leaf((), gym.spaces.Box(low, high, dtype=np.float64), "box", low, high, typed=False)


def pack(space: Any, values: Iterable[Any]) -> Any:
    """Arrange one value per leaf as a nest like the space."""
    remaining = iter(values)

    def build(part: Any) -> Any:
        parts = children(part)
        if parts is None:
            return next(remaining)
        built = {key: build(child) for key, child in parts.items()}
        return built if isinstance(part, gym.spaces.Dict) else tuple(built.values())

    return build(space)


def unpack(space: Any, nest: Any, what: str = "action", path: Path = ()) -> list[Any]:
    """The inverse of `pack`, for a nest that must have the space's structure."""
    parts = children(space)
    if parts is None:
        return [nest]
    where = f"The {what} at '{path_name(path)}'" if path else f"The {what}"
    if isinstance(space, gym.spaces.Dict):
        if not isinstance(nest, Mapping):
            raise ValueError(f"{where} is a {type(nest).__name__}; expected keys {list(parts)}.")
        if set(nest) != set(parts):
            raise ValueError(f"{where} has keys {list(nest)}, but the space has {list(parts)}.")
    elif not isinstance(nest, (tuple, list)):
        raise ValueError(f"{where} is a {type(nest).__name__}; expected a tuple of {len(parts)}.")
    elif len(nest) != len(parts):
        raise ValueError(f"{where} has {len(nest)} parts, but the space has {len(parts)}.")
    return [v for key, part in parts.items() for v in unpack(part, nest[key], what, (*path, key))]


def check_width(width: int, owner: Any) -> None:
    if width > MAX_WIDTH:
        raise ValueError(
            f"{owner} is too large: it needs {width} model outputs, over the limit of {MAX_WIDTH}."
        )
