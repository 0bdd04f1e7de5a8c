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
    """

    children: list[int]
    decider: int
    values: Values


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


def active_leaves(
    leaves: Sequence[Leaf], conditions: Sequence[OnlyIf], discrete: np.ndarray
) -> np.ndarray:
    """Tell whether each leaf is active, `[rows, leaves]`, from an `ActionTuple`'s discrete half."""
    indices = np.split(discrete, np.cumsum([len(leaf.branches) for leaf in leaves]), 1)
    active = np.ones((len(discrete), len(leaves)), bool)
    for children, decider, values in conditions:
        active[:, children] &= is_among(indices[decider], values)[:, None]
    before = active[:, :0]
    while not np.array_equal(active, before):  # An inactive decider switches its children off.
        before = active.copy()
        for children, decider, _ in conditions:
            active[:, children] &= active[:, [decider]]
    return active
