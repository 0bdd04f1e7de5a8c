"""The steps in which an action is chosen, and the model outputs that belong to each.

A step is a leaf, or one element of an autoregressive leaf. Steps are numbered in the order of
their turns, and their outputs lie in the order of the leaves.
"""

from __future__ import annotations

import dataclasses
import graphlib
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from ... import _spaces
from ..._families.categorical import Categorical
from ..._spaces import Leaf
from ..._spaces.provisos import Proviso, Values
from ..choice import Part
from ..rules import Parentage

# Both are part of the checkpoint format.
LARGEST_TABLE = 4096
RANK = 8

Scope = tuple[int, ...]  # some discrete steps, whose joint values are listed in row-major order


class Condition(NamedTuple):
    steps: Scope  # of the deciding leaf
    values: Values


@dataclasses.dataclass(frozen=True)
class Step:
    """
    Attributes:
        place: of its leaf in the space.
        conditions: all must hold for it to count. They include those of the deciding leaves.
        rows: in its table, one for each joint value of the parents; 0 if it has the low-rank form.
        is_embedded: a step of the low-rank form is given it.
    """

    place: int
    part: Part
    parents: tuple[int, ...]
    conditions: tuple[Condition, ...]
    rows: int
    is_embedded: bool = False

    @property
    def leaf(self) -> Leaf:
        return self.part.leaf

    @property
    def count(self) -> int:
        """Of its actions, if it is discrete."""
        return math.prod(self.leaf.branches)

    @property
    def features(self) -> int:
        return sum(self.leaf.branches) or self.leaf.size

    @property
    def blocks(self) -> list[int]:
        """The widths of its table or base, its slopes, its bias, and its embedding."""
        width, low = self.part.family.width, not self.rows
        embedding = self.features * RANK * self.is_embedded
        return [width * (self.rows or 1), RANK * width * low, RANK * low, embedding]

    @property
    def deciders(self) -> Scope:
        return union(*(condition.steps for condition in self.conditions))

    @property
    def is_choice(self) -> bool:
        """Whether a mask can rule out any one of its actions."""
        family = self.part.family
        return self.leaf.size == 1 and family.mask_size == self.count and not family.distinct

    def counts_whenever(self, other: Step) -> bool:
        theirs = dict(other.conditions)
        return all(key in theirs and theirs[key] <= values for key, values in self.conditions)


Steps = tuple[Step, ...]


def union(*scopes: Iterable[int]) -> Scope:
    return tuple(dict.fromkeys(i for scope in scopes for i in scope))


def size(steps: Steps, scope: Iterable[int]) -> int:
    return math.prod(steps[i].count for i in scope)


def by_leaf(steps: Steps) -> list[Scope]:
    found: dict[int, list[int]] = {}
    for i, step in enumerate(steps):
        found.setdefault(step.place, []).append(i)
    return [tuple(found[place]) for place in sorted(found)]


def origins(step: Step) -> np.ndarray:
    """For each of its outputs, the input of its family that this is, or else -1.

    The slopes of an input count on from the family's width.
    """
    own, (table, slopes, *rest) = np.arange(step.part.family.width), step.blocks
    return np.concatenate(
        [np.resize(own, table), np.resize(own + len(own), slopes), np.full(sum(rest), -1)]
    )


def plan(parts: Sequence[Part], parentages: Sequence[Parentage], said: Sequence[Proviso]) -> Steps:
    """Empty if the leaves are independent, and every mask can be written into their inputs."""
    parents, provisos = _by_child(len(parts), parentages, said)
    needs_steps = any(part.is_chained or part.family.appends_mask for part in parts)
    if not (any(parents) or any(provisos) or needs_steps):
        return ()
    steps: list[Step] = []
    scopes: dict[int, Scope] = {}
    for place in _order(parts, [[*a, *b] for a, b in zip(parents, provisos, strict=True)]):
        inherited = [c for i in provisos[place] for c in steps[scopes[i][0]].conditions]
        own = [Condition(scopes[i], values) for i, values in provisos[place].items()]
        conditions, first = _together(inherited + own, parts[place]), len(steps)
        for part in _elements(parts[place]):
            given = union(*(scopes[i] for i in parents[place]), range(first, len(steps)))
            rows = math.prod(steps[i].count * steps[i].leaf.is_discrete for i in given)
            is_table = not given or rows * part.family.width <= LARGEST_TABLE
            steps.append(Step(place, part, given, conditions, rows * is_table))
        scopes[place] = tuple(range(first, len(steps)))
    embedded = {i for step in steps if not step.rows for i in step.parents}
    steps = [dataclasses.replace(s, is_embedded=i in embedded) for i, s in enumerate(steps)]
    widest = max(steps, key=lambda step: sum(step.blocks))
    _spaces.check_width(sum(sum(step.blocks) for step in steps), f"The action with {widest.leaf}")
    return tuple(steps)


def _by_child(
    count: int, parentages: Sequence[Parentage], said: Sequence[Proviso]
) -> tuple[list[list[int]], list[dict[int, Values]]]:
    """For each leaf, its parents, and the values that other leaves must take."""
    parents: list[list[int]] = [[] for _ in range(count)]
    provisos: list[dict[int, Values]] = [{} for _ in range(count)]
    for children, given in sorted(parentages, key=lambda found: -len(found.children)):
        for child in children:
            parents[child] += given
    for children, decider, values in said:
        for child in children:
            provisos[child][decider] = values & provisos[child].get(decider, values)
    return parents, provisos


def _order(parts: Sequence[Part], needs: list[list[int]]) -> list[int]:
    """Those that need no other leaf, then those that need only these, and so on."""
    depths: dict[int, int] = {}
    try:
        for place in graphlib.TopologicalSorter(dict(enumerate(needs))).static_order():
            depths[place] = 1 + max((depths[i] for i in needs[place]), default=0)
    except graphlib.CycleError as error:
        names = (f"'{_spaces.path_name(parts[i].leaf.path)}'" for i in reversed(error.args[1]))
        cycle = " depends on ".join(names)
        raise ValueError(f"given and only_if must form no cycle, but {cycle}.") from None
    return sorted(depths, key=lambda place: (depths[place], place))


def _together(conditions: list[Condition], part: Part) -> tuple[Condition, ...]:
    found: dict[Scope, Values] = {}
    for scope, values in conditions:
        found[scope] = values & found.get(scope, values)
    if not all(found.values()):
        raise ValueError(f"{part.env} would never count: its conditions contradict each other.")
    return tuple(Condition(scope, found[scope]) for scope in sorted(found))


def _elements(part: Part) -> list[Part]:
    if not part.is_chained:
        return [part]
    options = {k: v for k, v in part.options.items() if k in Categorical.option_names()}
    found = []
    for i, (n, low) in enumerate(zip(part.leaf.branches, part.leaf.low, strict=True)):
        leaf = _spaces.leaf(gym.spaces.Discrete(n, start=low), (*part.leaf.path, i))
        found.append(Part(part.name, Categorical, part.options, leaf, Categorical(leaf, **options)))
    return found
