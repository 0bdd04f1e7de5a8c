"""Nests: the Tuples and Dicts that hold leaves, and values arranged like them."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import gymnasium as gym

from .._types import Path, Space
from .leaf import MAX_WIDTH, Leaf, leaf, path_name

MAX_DEPTH = 32
MAX_LEAVES = 4096
INNER = "observation"  # This is the key of an env's own observation, as beside a mask.


class Empty(gym.spaces.Tuple):
    """It stands for a Box with no elements, which is no leaf. A checkpoint may name this class."""

    def __init__(self, box: gym.spaces.Box) -> None:
        super().__init__(())
        self.box = box


def holds(space: Space | None, name: str | None) -> bool:
    """Whether it is a Dict with this key."""
    return isinstance(space, gym.spaces.Dict) and name in space.spaces


def children(space: Space | None) -> dict[Any, Space] | None:
    """The parts of a Tuple or Dict in RLlib's order (keys sorted); None for a leaf."""
    if isinstance(space, gym.spaces.Dict):
        return {key: space[key] for key in sorted(space.spaces)}
    if isinstance(space, gym.spaces.Tuple):
        return dict(enumerate(space.spaces))
    return None


def is_repeated(space: Space) -> bool:
    """Whether it is RLlib's `Repeated`. Asking so spares Ray's import."""
    return hasattr(space, "child_space")


def _parts(space: Space | None) -> Iterable[Space] | None:
    is_one_of = isinstance(space, gym.spaces.OneOf)
    if not (is_one_of or isinstance(space, (gym.spaces.Dict, gym.spaces.Tuple))):
        return None
    return space.spaces.values() if isinstance(space.spaces, dict) else space.spaces  # type: ignore[union-attr]


def check_depth(space: Space | None, what: str) -> None:
    """Refuse a nest that would exhaust the stack of whatever copies or prints it."""
    level = [space]
    for _ in range(MAX_DEPTH + 1):
        level = list({id(part): part for nest in level for part in _parts(nest) or ()}.values())
    if level:
        raise ValueError(f"The {what} space is nested deeper than the limit of {MAX_DEPTH} levels.")


def check_size(space: Space | None) -> None:
    """Refuse an action space that is past a limit, before anything is allocated for it."""
    check_depth(space, "action")
    pending, count, sizes = [space], 0, []
    while pending and count <= MAX_LEAVES:
        if (parts := _parts(part := pending.pop())) is None:
            sizes.append(math.prod(map(int, getattr(part, "shape", None) or ())))
        pending += parts or ()
        count += not parts
    if count > MAX_LEAVES:
        raise ValueError(f"The action space has more leaves than the limit of {MAX_LEAVES}.")
    # A single leaf that is too large is left to an error that names it.
    if (total := sum(size for size in sizes if size <= MAX_WIDTH)) > MAX_WIDTH:
        raise ValueError(f"The action space has {total} elements, over the limit of {MAX_WIDTH}.")


def walk(space: Space, path: Path = ()) -> Iterator[tuple[Path, Space]]:
    parts = children(space)
    if parts is None:
        yield path, space
    else:
        for key, part in parts.items():
            yield from walk(part, (*path, key))


def map_leaves(function: Callable[[Path, Space], Space], space: Space, path: Path = ()) -> Space:
    """The space with `function(path, leaf)` for each leaf. It is the same object if all are."""
    if (parts := children(space)) is None:
        return function(path, space)
    found = {key: map_leaves(function, part, (*path, key)) for key, part in parts.items()}
    if all(found[key] is part for key, part in parts.items()):
        return space
    nest: Any = copy.copy(space)
    is_dict = isinstance(space, gym.spaces.Dict)
    nest.spaces = {key: found[key] for key in nest.spaces} if is_dict else tuple(found.values())
    return nest


def leaves(space: Space) -> list[Leaf]:
    found = [leaf(part, path) for path, part in walk(space)]
    if not found:
        raise ValueError(f"The action space {space} holds no action.")
    return found


def pack(space: Space, values: Iterable[object], kinds: tuple[type, type] = (dict, tuple)) -> Any:
    """Arrange one value per leaf as a nest like the space, with `kinds` for Dict and Tuple."""
    remaining = iter(values)
    if (parts := children(space)) is None:
        return next(remaining)
    built = {key: pack(part, remaining, kinds) for key, part in parts.items()}
    return kinds[0](built) if isinstance(space, gym.spaces.Dict) else kinds[1](built.values())


def unpack(space: Space, nest: Any, what: str = "action", path: Path = ()) -> list[Any]:
    """The inverse of `pack`, for a nest that must have the space's structure."""
    parts = children(space)
    if parts is None:
        return [nest]
    if isinstance(space, Empty):
        return []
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
