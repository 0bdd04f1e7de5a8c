"""Choose the columns of a table for each role, by their names."""

from __future__ import annotations

import collections
import csv
import fnmatch
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence

from .. import _names
from .reading import Choice, flag
from .tables import SPELLINGS

Parts = dict[tuple[str, ...], list[int]]  # It has the places of each part's columns, by its path.
_WIDE = ("actions", "masks", "next_observations", "observations")  # Patterns choose in this order.
_MOST_LISTED = 30


def folded(name: object) -> str:
    """Drop accents and letter case, and write `_` for any spaces and punctuation between words."""
    letters = "".join(
        c for c in unicodedata.normalize("NFKD", str(name)) if not unicodedata.combining(c)
    )
    return re.sub(r"[^\w*?]+|_+", "_", letters.casefold()).strip("_")


def listed(names: Iterable[str]) -> str:
    names = list(names)
    more = f" and {len(names) - _MOST_LISTED:,} more" * (len(names) > _MOST_LISTED)
    return ", ".join(map(repr, names[:_MOST_LISTED])) + more


def _entries(choice: Choice, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str]]:
    """Give each name or pattern with its part. In text, `part=` holds until the next one."""
    if isinstance(choice, Mapping):
        for key, part in choice.items():
            yield from _entries(part, (*path, *str(key).split("/")))
    elif isinstance(choice, str):
        below = path
        for word in next(csv.reader([choice], skipinitialspace=True)):
            key, _, name = word.rpartition("=")
            below = (*path, *key.strip().split("/")) if key else below
            yield below, name.strip()
    else:
        yield from ((path, str(name)) for name in choice)


class Header:
    """Its `chosen` columns fill up as roles are given theirs, and no column gets two roles.

    Args:
        stems: for a role, further names that its columns may have, before any number.
    """

    def __init__(self, names: Sequence[str], stems: Mapping[str, Sequence[str]]) -> None:
        self.names, self._folded = [name.strip() for name in names], list(map(folded, names))
        self._stems = {role: set(each) for role, each in SPELLINGS.items() if role != "indices"}
        self._further = {role: set(map(folded, each)) for role, each in stems.items()}
        for role, each in self._further.items():
            self._stems.setdefault(role, set()).update(each)
        self.chosen: dict[str, Parts] = {}
        self._taken: set[int] = set()

    def choose(self, given: Mapping[str, Choice]) -> dict[str, Parts]:
        """A name that is given goes before a usual name, and that before a pattern."""
        entries = {role: list(_entries(choice)) for role, choice in given.items()}
        exact = {
            (role, name): self._take([self._place(name, role)], role)
            for role, each in entries.items()
            for _, name in each
            if name in self.names or not re.search(r"[*?]", name)
        }
        skipped = {*given, *["next_observations"] * ("observations" in given)}
        for role in (role for role in self._stems if role not in skipped):
            if places := self._take(self._usual(role), role):
                self.chosen[role] = {(): places}
        for role in sorted(entries, key=lambda role: role in _WIDE and 1 + _WIDE.index(role)):
            for path, name in entries[role]:
                places = exact.get((role, name)) or self._take(self._matches(name, role), role)
                self.chosen.setdefault(role, {}).setdefault(path, []).extend(places)
        for role in (role for role in ("observations", "actions") if role not in self.chosen):
            raise ValueError(
                f"no column has a usual name for the {role}, such as {SPELLINGS[role][1]!r} or "
                f"'{SPELLINGS[role][2]}_0'. Name them with {flag(role)}. {self._contents()}"
            )
        if "next_observations" not in self.chosen:
            self._pair_next_observations()
        return self.chosen

    def _contents(self) -> str:
        text = f"The columns are {listed(filter(None, self.names))}"
        is_garbled = any("\\x" in name or "\0" in name for name in self.names)
        return text + ". If the text is not UTF-8, give --encoding, such as cp1252" * is_garbled

    def _take(self, places: list[int], role: str) -> list[int]:
        for place in self._taken.intersection(places):
            raise ValueError(f"{flag(role)} names {self.names[place]!r}, which is taken already")
        self._taken.update(places)
        return places

    def _place(self, name: str, role: str) -> int:
        places = [i for i, own in enumerate(self.names) if own == name] or [
            i for i, own in enumerate(self._folded) if own == folded(name)
        ]
        if not (places and name):
            hint = _names.hint(name, self.names)
            raise ValueError(
                f"{flag(role)} names {name!r}, which is no column.{hint} {self._contents()}"
            )
        return self._distinct(places, role)[0]

    def _distinct(self, places: list[int], role: str) -> list[int]:
        """Refuse a repeated name. A pattern may take both `x+` and `x-`, beside other columns."""
        names = [self.names[i] for i in places]
        if len(set(names)) < len(names) or len({self._folded[i] for i in places}) == 1 < len(names):
            raise ValueError(
                f"the columns {listed(names)} cannot be told apart. Give {flag(role)} a name that "
                "only one of them has"
            )
        return places

    def _matches(self, pattern: str, role: str) -> list[int]:
        places = [
            i
            for i, own in enumerate(self._folded)
            if own and i not in self._taken and fnmatch.fnmatchcase(own, folded(pattern))
        ]
        if not places:
            raise ValueError(f"{flag(role)} {pattern!r} matches no free column. {self._contents()}")
        return self._by_number(self._distinct(places, role))

    def _by_number(self, places: list[int]) -> list[int]:
        """Keep the table's order, but put `joint_10` after `joint_2`."""
        stems, groups = [re.sub(r"\d+", "#", self._folded[i]) for i in places], {}
        for stem in set(stems):
            own = [i for i, other in zip(places, stems, strict=True) if other == stem]
            own.sort(key=lambda i: list(map(int, re.findall(r"\d+", self._folded[i]))))
            groups[stem] = iter(own)
        return [next(groups[stem]) for stem in stems]

    def _usual(self, role: str) -> list[int]:
        """Find the columns that are named like `obs`, `obs_3`, `obs[3]` or `obs.speed`."""
        found = collections.defaultdict[str, list[int]](list)
        is_wide = role in _WIDE or role not in SPELLINGS  # The others are those of limits.
        for i, name in enumerate(self.names):
            own = self._folded[i]
            forms = [re.sub(r"[_\d]+$", "", own), folded(re.split(r"[/.]", name)[0])] * is_wide
            stem = next((x for x in (own, *forms) if x in self._stems[role]), None)
            if stem and i not in self._taken:
                found["" if stem in self._further.get(role, ()) else stem].append(i)
        if len(found) > 1:
            names = " and ".join(repr(self.names[each[0]]) for each in found.values())
            raise ValueError(f"both {names} may hold the {role}. Choose with {flag(role)}")
        return self._by_number(self._distinct(next(iter(found.values()), []), role))

    def _pair_next_observations(self) -> None:
        """Take `next_speed` or `speed_next`, if each column of the observations has such a twin."""
        free = {own: i for i, own in enumerate(self._folded) if i not in self._taken}
        for form in ("next_{}", "{}_next"):
            twins = {
                path: [free.get(form.format(self._folded[i]), -1) for i in places]
                for path, places in self.chosen["observations"].items()
            }
            if all(min(places) >= 0 for places in twins.values()):
                self.chosen["next_observations"] = twins
