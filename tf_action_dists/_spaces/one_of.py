"""A OneOf as `Tuple(Discrete(n), *spaces)`, since no batch can hold its `(index, action)`.

A Box with no elements likewise becomes an empty Tuple, which takes no room in a batch.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from .._types import Nest, Path, Space
from .leaf import describe, leaf
from .tree import Empty, check_size, children, pack, walk


class Alternatives(gym.spaces.Tuple):
    """A Tuple that stands for a OneOf. A checkpoint may name this class."""


def as_tuples(space: Space, marked: Collection[Path] = (), path: Path = ()) -> Space:
    """With `Alternatives` for each OneOf, and for the Tuples at the paths `marked`."""
    if not path:
        check_size(space)
    if isinstance(space, gym.spaces.OneOf):
        space = Alternatives([gym.spaces.Discrete(len(space)), *space.spaces])
    if path and isinstance(space, gym.spaces.Box) and not space.low.size:
        return Empty(space)
    if (parts := children(space)) is None:
        return space
    found = {key: as_tuples(part, marked, (*path, key)) for key, part in parts.items()}
    is_marked = path in marked and parts.get(0) == gym.spaces.Discrete(max(len(parts) - 1, 1))
    if not is_marked and all(found[key] is part for key, part in parts.items()):
        return space
    if isinstance(space, gym.spaces.Dict):
        return gym.spaces.Dict([(key, found[key]) for key in space.spaces])
    is_one_of = is_marked or isinstance(space, Alternatives)
    return (Alternatives if is_one_of else gym.spaces.Tuple)(list(found.values()))


def find(space: Space, path: Path = ()) -> Iterator[tuple[Path, int]]:
    """The path of each `Alternatives`, and how many it has."""
    if isinstance(space, Alternatives):
        yield path, len(space) - 1
    for key, part in (children(space) or {}).items():
        yield from find(part, (*path, key))


def empties(space: Space, path: Path = ()) -> Iterator[tuple[Path, gym.spaces.Box]]:
    if isinstance(space, Empty):
        yield path, space.box
    for key, part in (children(space) or {}).items():
        yield from empties(part, (*path, key))


def with_empties(space: Space, nest: Any, zeros: Callable[[gym.spaces.Box], object]) -> Any:
    """Put `zeros(box)` in the place of each Box with no elements."""
    if isinstance(space, Empty):
        return zeros(space.box)
    if (parts := children(space)) is None:
        return nest
    found = {key: with_empties(part, nest[key], zeros) for key, part in parts.items()}
    return found if isinstance(space, gym.spaces.Dict) else tuple(found.values())


def to_env(space: Space, action: Any) -> Any:
    """One action, with Gymnasium's `(index, action)` at each OneOf."""
    if isinstance(space, Empty):
        return np.zeros(space.box.shape, space.box.dtype)
    if isinstance(space, Alternatives):
        index = np.int64(action[0])  # OneOf contains no narrower integer
        return index, to_env(space[int(index) + 1], action[index + 1])
    if isinstance(space, gym.spaces.Tuple):
        return tuple(map(to_env, space, action))
    if isinstance(space, gym.spaces.Dict):
        return type(action)({key: to_env(space[key], x) for key, x in action.items()})
    return action


def is_from_env(space: Space, action: Nest) -> bool:
    """Whether it has an `(index, action)` where a batch would have every alternative."""
    if isinstance(space, Alternatives) and len(space) > 2 and _is_pair(action):
        return True
    given = _by_key(action)
    return any(is_from_env(part, given.get(key)) for key, part in (children(space) or {}).items())


def from_env(space: Space, action: Nest) -> Any:
    """The inverse of `to_env`, with a blank for each alternative that was not taken.

    Whatever is not shaped like the space stays as it is, for `unpack` to name.
    """
    parts, given = children(space), _by_key(action)
    if isinstance(space, Alternatives) and _is_pair(action) and np.ndim(given[0]) == 0:
        if given[0] not in range(len(space) - 1):
            raise ValueError(f"{given[0]} is no index of the OneOf that is {describe(space, ())}.")
        taken = int(given[0]) + 1
        rest = (from_env(s, given[1]) if i == taken else blank(s) for i, s in enumerate(space) if i)
        return given[0], *rest
    if parts is None or set(given) != set(parts):
        return action
    kind: Callable[..., Any] = dict if isinstance(action, Mapping) else lambda x: tuple(x.values())
    return kind({key: from_env(part, given[key]) for key, part in parts.items()})


def blank(space: Space) -> Any:
    values = [
        own.blank.astype(own.dtype).reshape(own.shape) for own in (leaf(x) for _, x in walk(space))
    ]
    return pack(space, values)


def _is_pair(action: Nest) -> bool:
    return isinstance(action, (tuple, list)) and len(action) == 2


def _by_key(action: Nest) -> Mapping[Any, Any]:
    if isinstance(action, (tuple, list)):
        return dict(enumerate(action))
    return action if isinstance(action, Mapping) else {}
