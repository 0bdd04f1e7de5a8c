"""Share a table's columns out among the leaves of a space."""

from __future__ import annotations

import math
import warnings

import gymnasium as gym
import numpy as np

from .. import _names, _spaces
from .._types import Space
from .cells import Block
from .headers import folded, listed
from .reading import flag
from .tables import Tree

Blocks = dict[tuple[str, ...], Block]  # They go by the path of a part.


def _size(space: Space) -> int:
    parts = [part for _, part in _spaces.walk(space) if not isinstance(part, gym.spaces.Text)]
    for part in (part for part in parts if part.shape is None):
        raise ValueError(f"its rows have a fixed size, which {part} has not")
    return sum(math.prod(part.shape or ()) for part in parts)


class Fitter:
    """It gives a nest of arrays, and notes in `columns` which of them each leaf has."""

    def __init__(self, title: str, columns: dict[str, list[str]]) -> None:
        self._title, self._columns = title, columns

    def __call__(self, space: Space | None, name: str, role: str, blocks: Blocks) -> Tree:
        parts = _spaces.children(space)
        if parts is None and list(blocks) == [()]:
            return self._leaf(space, name, role, blocks[()])
        below: dict[str, Blocks] = {}
        for (key, *path), block in ((path, x) for path, x in blocks.items() if path):
            below.setdefault(key, {})[tuple(path)] = block
        if space is None:
            if () in blocks:
                raise ValueError(f"{flag(role)} gives {listed(blocks[()].names)} to no part")
            return {key: self(None, f"{name}/{key}", role, own) for key, own in below.items()}
        keys = space.spaces if isinstance(space, gym.spaces.Dict) else parts or {}
        spaces = {str(key): (parts or {})[key] for key in keys}
        for key in sorted(below.keys() - spaces):
            raise ValueError(f"in {flag(role)}: {_names.unknown('part', key, spaces or ['none'])}")
        if () in blocks:
            sizes = {k: n for k, x in spaces.items() if k not in below and (n := _size(x))}
            is_dict = isinstance(space, gym.spaces.Dict) and len(sizes) > 1
            own = self._shared(blocks[()], sizes, name, role, is_dict)
            below |= {key: {(): block} for key, block in own.items()}
        return {key: self(spaces[key], f"{name}/{key}", role, own) for key, own in below.items()}

    def _shared(
        self, block: Block, sizes: dict[str, int], name: str, role: str, is_dict: bool
    ) -> dict[str, Block]:
        """A Dict's parts take the columns that are named for them. Others take them in order."""
        if is_dict and all(owners := _owners(block.names, list(sizes))):
            named = {k: [i for i, owner in enumerate(owners) if owner == k] for k in sizes}
            return {key: block.part(places) for key, places in named.items() if places}
        self._check_count(block, sum(sizes.values()), name, role)
        ends = np.cumsum(list(sizes.values()))
        found = {
            k: block.part(range(end - sizes[k], end)) for k, end in zip(sizes, ends, strict=True)
        }
        if is_dict:
            said = ",".join(f"{key}={','.join(dict.fromkeys(x.names))}" for key, x in found.items())
            message = (
                f"{self._title}: the parts of {name!r} take their columns in the space's order"
            )
            warnings.warn(f"{message}. {flag(role)} {said} says so too.", stacklevel=1)
        return found

    def _check_count(self, block: Block, size: int, name: str, role: str) -> None:
        if len(block.names) != size:
            raise ValueError(
                f"the env's {name!r} have {size} value{'s' * (size != 1)}, but the columns "
                f"{listed(dict.fromkeys(block.names))} have {len(block.names)}. Name the right "
                f"ones with {flag(role)}"
            )

    def _leaf(self, space: Space | None, name: str, role: str, block: Block) -> np.ndarray:
        x, self._columns[name] = block
        if space is not None:
            self._check_count(block, _size(space), name, role)
            return x.reshape(len(x), *space.shape or ())
        if x.shape[1] > 1:
            return x
        is_guessed = role.endswith("observations") and np.abs(x).max() < 2**24 and not (x % 1).any()
        return x[:, 0].astype(int) if is_guessed else x[:, 0]


def _owners(names: list[str], keys: list[str]) -> list[str | None]:
    """Give the longest key among each name's words, with or without a number at its end."""
    words = {key: f"_{folded(key)}_" for key in keys}
    texts = (f"_{name}_{name.rstrip('0123456789')}_" for name in map(folded, names))
    return [max((k for k in keys if words[k] in text), key=len, default=None) for text in texts]
