"""Leaves that count only when another takes certain values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._types import Space
from . import one_of
from .leaf import Leaf
from .tree import walk

Values = frozenset[tuple[int, ...]]  # actions of a discrete leaf, each as flat indices from zero


class Proviso(NamedTuple):
    """The leaves go by their places in the space."""

    children: list[int]
    decider: int
    values: Values


def of_one_ofs(space: Space) -> list[Proviso]:
    paths, found = [path for path, _ in walk(space)], []
    for root, n in one_of.find(space):
        for index in range(n):
            below = [i for i, p in enumerate(paths) if p[: len(root) + 1] == (*root, index + 1)]
            found.append(Proviso(below, paths.index((*root, 0)), frozenset([(index,)])))
    return found


def counted(
    leaves: Sequence[Leaf], provisos: Sequence[Proviso], discrete: np.ndarray
) -> np.ndarray:
    """Whether each leaf counts, `[rows, leaves]`, given the discrete half of an `ActionTuple`."""
    indices = np.split(discrete, np.cumsum([len(leaf.branches) for leaf in leaves]), 1)
    counts = np.ones((len(discrete), len(leaves)), bool)
    for children, decider, values in provisos:
        is_listed = (indices[decider][:, None] == np.array(list(values))).all(2).any(1)
        counts[:, children] &= is_listed[:, None]
    before = counts[:, :0]
    while not np.array_equal(counts, before):  # along chains, in any order
        before = counts.copy()
        for children, decider, _ in provisos:
            counts[:, children] &= counts[:, [decider]]
    return counts
