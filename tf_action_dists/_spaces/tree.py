"""Nests: the Tuples and Dicts that hold leaves, and values arranged like them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import gymnasium as gym

from .._types import Path, Space
from .leaf import Leaf, leaf, path_name


def children(space: Space | None) -> dict[Any, Space] | None:
    """The parts of a Tuple or Dict in RLlib's order (keys sorted); None for a leaf."""
    if isinstance(space, gym.spaces.Dict):
        return {key: space[key] for key in sorted(space.spaces)}
    if isinstance(space, gym.spaces.Tuple):
        return dict(enumerate(space.spaces))
    return None


def walk(space: Space, path: Path = ()) -> Iterator[tuple[Path, Space]]:
    parts = children(space)
    if parts is None:
        yield path, space
    else:
        for key, part in parts.items():
            yield from walk(part, (*path, key))


def map_boxes(function: Callable[[gym.spaces.Box], Space], space: Space) -> Space:
    """The space with `function(box)` for each Box. It is the same object if no Box changes."""
    if isinstance(space, gym.spaces.Box):
        return function(space)
    parts = children(space) or {}
    found = {key: map_boxes(function, part) for key, part in parts.items()}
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
