"""The steps in which an action is chosen, and the model outputs that belong to each.

A step is a leaf, or one element of a leaf that is autoregressive or of which `only_if` names
elements. Steps are numbered in the order in which they are chosen, and their outputs lie in the
order of the leaves and their elements.
"""

from __future__ import annotations

import dataclasses
import functools
import graphlib
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .. import _spaces
from .._spaces import Leaf
from .._spaces.conditions import OnlyIf, Values
from .part import Part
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
    return [
        tuple(sorted(found[place], key=lambda i: steps[i].leaf.path[-1:]))
        for place in sorted(found)
    ]


def origins(step: Step, elements: int) -> np.ndarray:
    """Tell for each of its outputs which input of its leaf's family it is, or else give -1.

    The slopes of the inputs are numbered on from the family's width. If the leaf has steps for
    several `elements`, each has one input in each run of the family's.
    """
    own, (table, slopes, *rest) = np.arange(2 * step.part.family.width), step.blocks
    inputs, sloped = np.split(own * elements + (int(step.leaf.path[-1]) if elements > 1 else 0), 2)
    return np.concatenate(
        [np.resize(inputs, table), np.resize(sloped, slopes), np.full(sum(rest), -1)]
    )


def plan(parts: Sequence[Part], given: Sequence[Given], only_if: Sequence[OnlyIf]) -> Steps:
    """Rules are about *units*, which are the leaves, or the elements of those that are split."""
    each = [part.elements() if part.is_split else [part] for part in parts]
    units, places = [x for own in each for x in own], [p for p, own in enumerate(each) for _ in own]
    ends = np.cumsum([0, *map(len, each)]).tolist()
    parents, required = _by_child(list(map(range, ends, ends[1:])), given, only_if)
    for unit, place in enumerate(places):
        parents[unit] += range(ends[place], unit) if parts[place].is_chained else ()
    _check_rows(units, parents, required)
    steps: list[Step] = []
    scopes: dict[int, Scope] = {}
    for unit in _order(units, [union(a, *b) for a, b in zip(parents, required, strict=True)]):
        inherited = [c for i in union(*required[unit]) for c in steps[scopes[i][0]].conditions]
        own = [Condition(union(*map(scopes.__getitem__, k)), x) for k, x in required[unit].items()]
        conditions, first = _together(inherited + own, whole := units[unit]), len(steps)
        for part in whole.elements() if whole.is_chained else [whole]:
            scope = union(*(scopes[i] for i in parents[unit]), range(first, len(steps)))
            rows = math.prod(steps[i].count * steps[i].leaf.is_discrete for i in scope)
            is_table = _is_table(part, [steps[i] for i in scope], rows)
            steps.append(Step(places[unit], part, scope, conditions, rows * is_table))
        scopes[unit] = tuple(range(first, len(steps)))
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
    parts: Sequence[Part], parents: list[list[int]], required: list[dict[Scope, Values]]
) -> None:
    for child, own, deciders in zip(parts, parents, required, strict=True):
        for part in (parts[i] for i in own if parts[i].over and not parts[i].is_pick):
            raise ValueError(f"{part.rule} cannot be a parent, but {child.env} is given it.")
        for part in (parts[i] for i in union(*deciders) if parts[i].over):
            raise ValueError(
                f"{part.rule} cannot decide only_if for {child.env}, since its values are only the "
                "places of rows. Let a leaf of its own decide."
            )


def _by_child(
    units: Sequence[range], given: Sequence[Given], only_if: Sequence[OnlyIf]
) -> tuple[list[list[int]], list[dict[Scope, Values]]]:
    """Give each unit's parents, and the values that other units must take for it to be active."""

    def among(places: Iterable[int], elements: range | None = None) -> Scope:
        found = [unit for place in places for unit in units[place]]
        return tuple(found[elements.start : elements.stop] if elements else found)

    parents: list[list[int]] = [[] for _ in range(units[-1].stop)]
    required: list[dict[Scope, Values]] = [{} for _ in parents]
    for children, own in sorted(given, key=lambda rule: -len(rule.children)):
        for child in among(children):
            parents[child] += among(own)
    for children, decider, values, elements, deciding in only_if:
        key = among([decider], deciding)
        for child in among(children, elements):
            required[child][key] = values & required[child].get(key, values)
    return parents, required


def _order(parts: Sequence[Part], needs: list[Scope]) -> list[int]:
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
