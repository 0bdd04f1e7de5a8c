"""What `given=`, `only_if=`, `picks=` and `for_each=` say, as plain data and of some leaves."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _spaces
from .._spaces import Leaf, one_of
from .._spaces.conditions import OnlyIf, Values
from .._types import Space

Keys = tuple[str, ...]
Rule = tuple[Keys, Any]  # It has the keys of nested mappings, and the value that they lead to.

OVER_ROWS = ("picks", "for_each")
_EXAMPLES = {"given": '{"order": "unit"}', "only_if": '{"power": {"kind": [1, 2]}}'}


class Unknown(ValueError):
    """A rule names something that a space lacks."""


def as_rules(
    what: str, value: Any, keys: Keys = (), is_pending: Callable[[object], bool] = lambda _: False
) -> list[Rule]:
    """Flatten nested mappings. What `is_pending` accepts is listed like a value, for now."""
    if is_pending(value):
        return [(keys, value)]
    if isinstance(value, Mapping):
        if keys and not value:
            raise ValueError(f"{what} has an empty mapping for '{'/'.join(keys)}'.")
        below = (as_rules(what, v, (*keys, _name(k)), is_pending) for k, v in value.items())
        return [rule for found in below for rule in found]
    if value is None and len(keys) < 2:
        return []
    if what in OVER_ROWS:
        if not isinstance(value, (str, int, tuple)) or isinstance(value, bool):
            raise TypeError(f"{what} needs a key of the observation for each leaf, not {value!r}.")
        return [(keys, _name(value))]
    if len(keys) < (2 if what == "only_if" else 1):
        found = f"{value!r} for '{keys[0]}'" if keys else repr(value)
        raise TypeError(f"{what} must be a mapping such as {_EXAMPLES[what]}, not {found}.")
    if isinstance(value, (set, frozenset, range)) and what == "only_if":
        value = sorted(value)
    return [(keys, value.tolist() if isinstance(value, (np.ndarray, np.generic)) else value)]


def as_mapping(rules: Sequence[Rule]) -> dict[str, Any]:
    """Invert `as_rules`, for a message."""
    found: dict[str, Any] = {}
    for keys, value in ((keys or ("action",), value) for keys, value in rules):
        inner = functools.reduce(lambda outer, key: outer.setdefault(key, {}), keys[:-1], found)
        inner[keys[-1]] = value
    return found


def _name(path: object) -> str:
    return _spaces.path_name(path if isinstance(path, tuple) else (str(path),))


class Leaves:
    """The leaves of a space, with the places of those at or under each path."""

    def __init__(self, space: Space) -> None:
        """`space` has Tuples for its OneOfs. A Box with no elements has a name, and no place."""
        self.each, self.below = _spaces.leaves(space), dict[str, list[int]]()
        places = [(leaf.path, [place]) for place, leaf in enumerate(self.each)]
        for path, own in places + [(path, []) for path, _ in one_of.empties(space)]:
            keys = _spaces.path_name(path).split("/")
            for end in range(len(keys)):
                self.below.setdefault("/".join(keys[: end + 1]), []).extend(own)

    def elements(self, what: str, name: str) -> tuple[list[int], range | None]:
        """Give the leaves under a name, and the elements if it goes on with indices into one."""
        for place, leaf in enumerate(self.each if name not in self.below else ()):
            own = _spaces.path_name(leaf.path)
            rest = name.removeprefix(f"{own or 'action'}/").split("/")
            if (own and not name.startswith(f"{own}/")) or not all(map(str.isdecimal, rest)):
                continue
            index, shape = list(map(int, rest)), leaf.shape
            if len(index) > len(shape) or any(i >= n for i, n in zip(index, shape, strict=False)):
                raise Unknown(f"{what} names '{name}', but {leaf} has the shape {list(shape)}.")
            count = math.prod(shape[len(index) :])
            first = int(np.ravel_multi_index(index, shape[: len(index)])) * count
            return [place], None if count == leaf.size else range(first, first + count)
        return self.named(what, name), None

    def knows(self, name: str) -> bool:
        try:
            self.elements("", name)
        except Unknown:
            return False
        return True

    def named(self, what: str, name: str) -> list[int]:
        if name not in self.below:
            known = [_spaces.path_name(leaf.path) for leaf in self.each if leaf.path]
            has = f"has the leaves {known}" if known else f"is the single leaf {self.each[0]}"
            raise Unknown(f"{what} names '{name}', but the space {has}.")
        return self.below[name]

    def fit(self, what: str, rule: Rule) -> bool:
        """Tell whether the space has all that the rule names."""
        try:
            {"given": given, "only_if": only_if}.get(what, _places)(rule, self)
        except Unknown:
            return False
        return True


class Over(NamedTuple):
    """A leaf picks among the rows under a key of the observation, or has an element for each."""

    key: str
    is_pick: bool


def _places(rule: Rule, leaves: Leaves) -> list[int]:
    name, key = "/".join(rule[0]), rule[1]
    if name in ("", "action") and len(leaves.each) == 1:
        return [0]
    if not name:
        known = [leaf.name for leaf in leaves.each]
        raise Unknown(
            f"The action has the leaves {known}. Say which one is over the rows {key!r}, as in "
            f"{ {known[0]: key} }."
        )
    return leaves.named(f"The rule for the rows {key!r}", name)


def over_rows(
    picks: Sequence[Rule], for_each: Sequence[Rule], leaves: Leaves, *, is_strict: bool
) -> dict[int, Over]:
    """Give the leaves that are over rows, by their places."""
    found: dict[int, Over] = {}
    for what, own in zip(OVER_ROWS, (picks, for_each), strict=True):
        for rule in (rule for rule in own if is_strict or leaves.fit(what, rule)):
            for place in _places(rule, leaves):
                if place in found:
                    raise ValueError(
                        f"picks and for_each name {leaves.each[place]} twice, with the rows "
                        f"{found[place].key!r} and {rule[1]!r}."
                    )
                found[place] = Over(rule[1], what == "picks")
    return found


def said(leaf: Leaf, over: Over) -> str:
    """Begin a message about a leaf over rows."""
    return f"{OVER_ROWS[not over.is_pick]}={ {leaf.name: over.key} }, for {leaf.space},"


class Given(NamedTuple):
    children: list[int]
    parents: list[int]


def given(rule: Rule, leaves: Leaves) -> Given:
    """A list holds several parents. So does a tuple, unless it is a path of the space."""
    child, value = "/".join(rule[0]), rule[1]
    children = leaves.named("given", child)
    is_several = isinstance(value, list) or (
        isinstance(value, tuple) and _name(value) not in leaves.below
    )
    paths = value if is_several else [value]
    if not paths or not all(isinstance(path, (str, int, np.integer, tuple)) for path in paths):
        raise TypeError(f"given needs a path or a list of paths for '{child}', not {value!r}.")
    what = f"given, for '{child}',"
    return Given(children, [i for path in paths for i in leaves.named(what, _name(path))])


def only_if(rule: Rule, leaves: Leaves) -> OnlyIf:
    """Mappings may nest on either side. The deciding leaf's path is as short as it can be."""
    keys, value = rule
    cuts = [("/".join(keys[:i]), "/".join(keys[i:])) for i in range(len(keys) - 1, 0, -1)]
    child, name = next((cut for cut in cuts if all(map(leaves.knows, cut))), cuts[0])
    (children, elements), what = leaves.elements("only_if", child), f"only_if, for '{child}',"
    places, deciding = leaves.elements(what, name)
    if len(places) != 1 or not leaves.each[places[0]].is_discrete:
        found = f"'{name}' holds {'several' if places else 'none'}"
        found = f"{leaves.each[places[0]]} is continuous" if len(places) == 1 else found
        raise ValueError(f"{what} needs a single discrete leaf to decide, but {found}.")
    if deciding and len(deciding) > 1:
        raise ValueError(f"{what} needs one element or a whole leaf to decide, not '{name}'.")
    leaf = leaves.each[places[0]]
    values = _indices(what, value, leaf.element(deciding[0]) if deciding else leaf)
    return OnlyIf(children, places[0], values, elements, deciding)


def _indices(what: str, value: object, leaf: Leaf) -> Values:
    try:
        x = np.asarray(value)
    except ValueError:  # The rows have unequal lengths.
        x = np.asarray(None)
    fits = x.shape[x.ndim - len(leaf.shape) :] == leaf.shape if leaf.size > 1 else True
    if x.dtype.kind not in "biuf" or not (fits and x.size):
        raise ValueError(f"{what} needs an action of {leaf}, or a list of them, not {value!r}.")
    rows = x.reshape(-1, leaf.size).astype(np.float64 if x.dtype.kind == "f" else np.int64)
    is_legal = ((rows >= leaf.low) & (rows <= leaf.high) & (np.floor(rows) == rows)).all(1)
    if not is_legal.all():
        raise ValueError(f"{what} names {rows[~is_legal][0].squeeze()}, which is not in {leaf}.")
    return frozenset(map(tuple, (rows.astype(np.int64) - leaf.low).tolist()))
