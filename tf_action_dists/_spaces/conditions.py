"""Leaves that are active only when another leaf takes certain values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._types import Path, Space
from . import one_of
from .leaf import Leaf
from .tree import walk

Values = frozenset[tuple[int, ...]]  # Each is an action of a discrete leaf, as indices from zero.


class OnlyIf(NamedTuple):
    """The children are active only if the decider takes one of the values.

    Leaves are numbered in the order of the space.

    Attributes:
        elements: those of the only child that it is about, or None for all.
        deciding: those of the decider that take the values, or None for all.
    """

    children: list[int]
    decider: int
    values: Values
    elements: range | None = None
    deciding: range | None = None


def of_one_ofs(space: Space) -> list[OnlyIf]:
    """Each alternative of a OneOf is active only if its index is chosen."""
    below: dict[Path, list[int]] = {}
    for place, (path, _) in enumerate(walk(space)):
        for end in range(1, len(path) + 1):
            below.setdefault(path[:end], []).append(place)
    return [
        OnlyIf(below.get((*root, index + 1), []), below[(*root, 0)][0], frozenset([(index,)]))
        for root, n in one_of.find(space)
        for index in range(n)
    ]


def is_among(indices: np.ndarray, values: Values) -> np.ndarray:
    """Tell for each row of `[rows, elements]` whether it is one of the values."""
    return (indices[:, None] == np.array(list(values))).all(2).any(1)


def active_elements(
    leaves: Sequence[Leaf], conditions: Sequence[OnlyIf], discrete: np.ndarray
) -> list[np.ndarray]:
    """Give `[rows, size]` for each leaf, from an `ActionTuple`'s discrete half."""
    indices = np.split(discrete, np.cumsum([len(leaf.branches) for leaf in leaves]), 1)
    active, count = [np.ones((len(discrete), leaf.size), bool) for leaf in leaves], -1
    # An inactive decider switches its children off, so this goes on until nothing changes.
    while count != (count := sum(int(x.sum()) for x in active)):
        for children, decider, values, elements, deciding in conditions:
            taken, is_on = (x[decider][:, deciding or slice(None)] for x in (indices, active))
            holds = is_among(taken, values) & is_on.all(1)
            for child in children:
                active[child][:, elements or slice(None)] &= holds[:, None]
    return active
