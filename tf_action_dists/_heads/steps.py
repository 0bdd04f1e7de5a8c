"""The steps in which an action is chosen, and the model outputs that belong to each.

A step is a leaf, or one element of an autoregressive leaf. Steps are numbered in the order in
which they are chosen, and their outputs lie in the order of the leaves.
"""

from __future__ import annotations

import dataclasses
import functools
import graphlib
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from .. import _spaces
from .._families import option_names
from .._families.categorical import Categorical
from .._spaces import Leaf
from .._spaces.conditions import OnlyIf, Values
from .choice import Part
from .rules import Given

# These three are part of the checkpoint format.
LARGEST_TABLE = 4096
MOST_BESIDE_ROWS = 16  # A table with an axis of rows has at most this many other joint values.
RANK = 8

MAX_CHAIN = 256  # This many steps may each depend on the one before.

Scope = tuple[int, ...]  # These are steps. A grid lists their joint values in row-major order.
Group = tuple[int, ...]  # These are like steps, which are computed together.


class Condition(NamedTuple):
    steps: Scope  # They are those of the deciding leaf.
    values: Values


@dataclasses.dataclass(frozen=True)
class Step:
    """
    Attributes:
        place: of its leaf in the space.
        conditions: it is active where all hold. They include those of the deciding leaves.
        rows: in its table, one for each joint value of the parents; 0 if it has the low-rank form.
        is_embedded: whether it is a parent of a step that has the low-rank form.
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

    @functools.cached_property
    def count(self) -> int:
        """The number of its actions, if it is discrete."""
        return math.prod(self.leaf.branches)

    @property
    def features(self) -> int:
        return sum(self.leaf.branches) or self.leaf.size

    @property
    def terms(self) -> int:
        """The number of terms in its embedding. A subset counts as one, however many its rows."""
        return 1 if self.part.over and self.leaf.kind == "binary" else self.leaf.size

    @functools.cached_property
    def blocks(self) -> list[int]:
        """The widths of its table or base, its slopes, its bias, and its embedding."""
        width, low = self.part.family.width, not self.rows
        embedding = self.features * RANK * self.is_embedded
        return [width * (self.rows or 1), RANK * width * low, RANK * low, embedding]

    @functools.cached_property
    def deciders(self) -> Scope:
        return union(*(condition.steps for condition in self.conditions))

    @property
    def is_choice(self) -> bool:
        """Whether a mask can rule out any one of its actions."""
        family = self.part.family
        return self.leaf.size == 1 and family.mask_size == self.count and not family.distinct

    def is_active_under(self, required: Mapping[Scope, Values]) -> bool:
        """Tell whether another step's conditions imply its own."""
        return all(key in required and required[key] <= values for key, values in self.conditions)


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
    """Tell for each of its outputs which input of its family it is, or else give -1.

    The slopes of the inputs are numbered on from the family's width.
    """
    own, (table, slopes, *rest) = np.arange(step.part.family.width), step.blocks
    return np.concatenate(
        [np.resize(own, table), np.resize(own + len(own), slopes), np.full(sum(rest), -1)]
    )


def plan(parts: Sequence[Part], given: Sequence[Given], only_if: Sequence[OnlyIf]) -> Steps:
    parents, required = _by_child(len(parts), given, only_if)
    _check_rows(parts, parents, required)
    steps: list[Step] = []
    scopes: dict[int, Scope] = {}
    for place in _order(parts, [[*a, *b] for a, b in zip(parents, required, strict=True)]):
        inherited = [c for i in required[place] for c in steps[scopes[i][0]].conditions]
        own = [Condition(scopes[i], values) for i, values in required[place].items()]
        conditions, first = _together(inherited + own, parts[place]), len(steps)
        for part in _elements(parts[place]):
            scope = union(*(scopes[i] for i in parents[place]), range(first, len(steps)))
            rows = math.prod(steps[i].count * steps[i].leaf.is_discrete for i in scope)
            is_table = _is_table(part, [steps[i] for i in scope], rows)
            steps.append(Step(place, part, scope, conditions, rows * is_table))
        scopes[place] = tuple(range(first, len(steps)))
    embedded = {i for step in steps if not step.rows for i in step.parents}
    steps = [dataclasses.replace(s, is_embedded=i in embedded) for i, s in enumerate(steps)]
    widest = max(steps, key=lambda step: sum(step.blocks))
    _spaces.check_width(sum(sum(step.blocks) for step in steps), f"The action with {widest.leaf}")
    return tuple(steps)


def _is_table(part: Part, parents: Sequence[Step], rows: int) -> bool:
    """Where there are leaves over rows, the answer must not depend on how many rows they have."""
    picked = [step for step in parents if step.part.over]
    if not (part.over or picked):
        return not parents or rows * part.family.width <= LARGEST_TABLE
    is_one_axis = len(picked) + bool(part.over) == 1
    if not is_one_axis or any(step.leaf.kind != "discrete" for step in picked):
        return False
    return rows <= MOST_BESIDE_ROWS * math.prod(step.count for step in picked)


def _check_rows(
    parts: Sequence[Part], parents: list[list[int]], required: list[dict[int, Values]]
) -> None:
    for child, own, deciders in zip(parts, parents, required, strict=True):
        for part in (parts[i] for i in own if parts[i].over and not parts[i].is_pick):
            raise ValueError(f"{part.rule} cannot be a parent, but {child.env} is given it.")
        for part in (parts[i] for i in deciders if parts[i].over):
            raise ValueError(
                f"{part.rule} cannot decide only_if for {child.env}, since its values are only the "
                "places of rows. Let a leaf of its own decide."
            )


def _by_child(
    count: int, given: Sequence[Given], only_if: Sequence[OnlyIf]
) -> tuple[list[list[int]], list[dict[int, Values]]]:
    """Give each leaf's parents, and the values that other leaves must take for it to be active."""
    parents: list[list[int]] = [[] for _ in range(count)]
    required: list[dict[int, Values]] = [{} for _ in range(count)]
    for children, own in sorted(given, key=lambda rule: -len(rule.children)):
        for child in children:
            parents[child] += own
    for children, decider, values in only_if:
        for child in children:
            required[child][decider] = values & required[child].get(decider, values)
    return parents, required


def _order(parts: Sequence[Part], needs: list[list[int]]) -> list[int]:
    """List the leaves that need no other, then those that need only these, and so on."""
    lengths = [part.leaf.size if part.is_chained else 1 for part in parts]
    depths: dict[int, int] = {}
    chains: dict[int, int] = {}
    try:
        for place in graphlib.TopologicalSorter(dict(enumerate(needs))).static_order():
            depths[place] = 1 + max((depths[i] for i in needs[place]), default=0)
            chains[place] = lengths[place] + max((chains[i] for i in needs[place]), default=0)
    except graphlib.CycleError as error:
        names = (f"'{_spaces.path_name(parts[i].leaf.path)}'" for i in reversed(error.args[1]))
        cycle = " depends on ".join(names)
        raise ValueError(f"given and only_if must form no cycle, but {cycle}.") from None
    if chains[last := max(chains, key=chains.__getitem__)] > MAX_CHAIN:
        raise ValueError(
            f"{parts[last].leaf} ends a chain of {chains[last]} choices that each depend on the "
            f"one before, over the limit of {MAX_CHAIN}."
        )
    if sum(lengths) > _spaces.MAX_LEAVES:
        raise ValueError(
            f"The action has {sum(lengths)} leaves and autoregressive elements, over the limit of "
            f"{_spaces.MAX_LEAVES}."
        )
    return sorted(depths, key=lambda place: (depths[place], place))


def _together(conditions: list[Condition], part: Part) -> tuple[Condition, ...]:
    found: dict[Scope, Values] = {}
    for scope, values in conditions:
        found[scope] = values & found.get(scope, values)
    if not all(found.values()):
        raise ValueError(f"{part.env} would never be active: its conditions contradict each other.")
    return tuple(Condition(scope, found[scope]) for scope in sorted(found))


def _elements(part: Part) -> list[Part]:
    if not part.is_chained:
        return [part]
    options = {k: v for k, v in part.options.items() if k in option_names(Categorical)}
    found = []
    for i, (n, low) in enumerate(zip(part.leaf.branches, part.leaf.low, strict=True)):
        leaf = _spaces.leaf(gym.spaces.Discrete(n, start=low), (*part.leaf.path, i))
        found.append(Part(part.name, Categorical, part.options, leaf, Categorical(leaf, **options)))
    return found
