"""Arrays under the names that people give them, as tables of steps."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tree

from .._spaces import INNER
from .ends import Marks, find_ends

Tree = Any  # an array, or nested dicts of them: which is checked as they are read; None is text
MASKS = ("action_mask", "action_masks")
SALVAGE = "salvage=True (or --salvage) leaves such steps out"
SPELLINGS = {
    "observations": ("observations", "observation", "obs", "states", "state"),
    "next_observations": (
        *("next_observations", "next_observation", "next_obs", "new_obs"),
        *("next_states", "next_state"),
    ),
    "actions": ("actions", "action", "acts", "act"),
    "rewards": ("rewards", "reward", "rews", "rew"),
    "terminations": ("terminations", "terminals", "terminal", "terminated", "terminateds"),
    "truncations": ("truncations", "truncated", "truncateds", "timeouts"),
    "dones": ("dones", "done"),
    "episode_starts": ("episode_starts", "episode_start"),
    "episode_ids": ("episode_ids", "episode_id", "eps_id", "episode", "episode_index"),
    "indices": ("indices",),  # of each episode's first action, as the imitation library saves them
    "masks": MASKS,
}


class Named(NamedTuple):
    name: str  # as it was given, for messages
    value: Tree


class Origin(NamedTuple):
    """Where the steps of a table lay in its source, and which had a cell that was no number."""

    rows: np.ndarray
    flawed: np.ndarray
    columns: dict[str, list[str]]  # For each array, it has the column of each value in a row.


def place(origin: Origin | None, name: str, row: int, element: int = 0) -> str:
    """Say where a value lay, as a user would look for it."""
    if origin and name in origin.columns:
        return f"row {origin.rows[row]}, column {origin.columns[name][element]!r},"
    return f"row {origin.rows[row] if origin else row} of {name!r}"


class Table(NamedTuple):
    """Episodes end to end. `observations` and `masks` may also have each episode's last."""

    title: str
    observations: Named
    actions: Named
    masks: Named | None
    rewards: Named | None
    ends: np.ndarray  # one past each episode's last step
    terminated: np.ndarray  # these two have an entry per episode
    truncated: np.ndarray
    unused: tuple[str, ...] = ()
    origin: Origin | None = None


def arrays_in(named: Named) -> Iterator[tuple[str, np.ndarray]]:
    """Each array of a nest of dicts, with its whole name."""
    if isinstance(named.value, Mapping):
        for key, value in named.value.items():
            yield from arrays_in(Named(f"{named.name}/{key}", value))
    elif named.value is not None:
        yield named


def as_numbers(name: str, value: Tree) -> Tree:
    """A nest of dicts of arrays with rows, and None for a part that holds text.

    It may be given as a list of nests, one for each row.
    """
    if isinstance(value, (list, tuple)) and value and isinstance(value[0], Mapping):
        value = tree.map_structure_up_to(dict.fromkeys(value[0]), lambda *x: list(x), *value)
    if isinstance(value, Mapping):
        return {key: as_numbers(f"{name}/{key}", part) for key, part in value.items()}
    try:
        x = np.asarray(value)
    except ValueError:
        odd = next(i for i, row in enumerate(value) if np.shape(row) != np.shape(value[0]))
        raise ValueError(f"row {odd} of {name!r} has another shape than row 0") from None
    if "/" in name and x.size and isinstance(x.flat[0], (str, bytes)):
        return None
    if x.dtype.kind not in "biuf" or not x.ndim:
        raise ValueError(f"{name!r} must hold rows of numbers, not {x.dtype} of shape {x.shape}")
    return x


def limit_role(name: str) -> str:
    return f"limits {name!r}"


def roles_of(mask: str | None, limits: Sequence[str]) -> dict[str, str]:
    roles = {name: role for role, names in SPELLINGS.items() for name in names}
    roles |= {mask.lower(): "masks"} if mask else {}
    return roles | {name.lower(): limit_role(name) for name in limits}


def apart(ids: np.ndarray) -> np.ndarray | slice:
    """Give the order that puts each id's rows together, with the ids as they first appear."""
    firsts = np.flatnonzero(np.append(True, ids[1:] != ids[:-1]))
    _, earliest, each = np.unique(ids[firsts], return_index=True, return_inverse=True)
    if len(earliest) == len(firsts):
        return slice(None)
    return np.argsort(np.repeat(earliest[each], np.diff(firsts, append=len(ids))), kind="stable")


def _gathered(
    arrays: Mapping[str, Any], mask: str | None, limits: Sequence[str]
) -> tuple[dict[str, Named], list[str]]:
    """By their roles. A key such as "obs/speed" is a part of a nest."""
    roles = roles_of(mask, limits)
    found: dict[str, Named] = {}
    unused, keys = [], {role: list[list[str]]() for role in roles.values()}
    for key in arrays:
        name, *path = str(key).split("/")
        if (role := roles.get(name.strip().lower())) is None:
            unused.append(str(key))
            continue
        for other in keys[role]:
            shared = min(len(other), len(path) + 1)
            if other[0] != name or other[:shared] == [name, *path][:shared]:
                raise ValueError(f"both {'/'.join(other)!r} and {key!r} hold the {role}. Keep one")
        keys[role].append([name, *path])
        value = arrays[key]
        if role == "episode_ids" and np.asarray(value).dtype.kind in "OSU":
            value = np.unique(np.asarray(value), return_inverse=True)[1]
        value = as_numbers(key, value)
        nest = found.setdefault(role, Named(name, {} if path else value)).value
        for step in path[:-1]:
            nest = nest.setdefault(step, {})
        if path:
            nest[path[-1]] = value
    for role in ("observations", "actions"):
        if role not in found:
            raise ValueError(
                f"it has no {role}, under any of the names {', '.join(SPELLINGS[role])}. It has: "
                f"{', '.join(map(str, arrays)) or 'nothing'}"
            )
    return found, unused


def check_length(named: Named, rows: int, of: str, *, or_else: int = -1) -> None:
    for name, x in arrays_in(named):
        if len(x) not in (rows, or_else):
            hint = ". If it holds each episode's last observation, give the episodes' ends too"
            raise ValueError(
                f"{name!r} has {len(x)} rows, but {of!r} has {rows}, so row {min(len(x), rows)} "
                f"has no partner{hint if len(x) > rows == or_else else ''}"
            )


def column(named: Named) -> np.ndarray:
    x = named.value
    if not isinstance(x, np.ndarray) or x.size != len(x):
        raise ValueError(f"{named.name!r} must have one number in each row")
    return x.ravel()


def extremes(x: np.ndarray) -> np.ndarray:
    """Give the least and the greatest of the rows, leaving NaN out.

    NumPy reduces short rows slowly, so many are first taken as one.
    """
    count = max(1024 // max(x[0].size, 1), 1)
    wide = x[: (whole := len(x) // count * count)].reshape(whole // count, count, *x.shape[1:])
    each = [(f, [f.reduce(wide)] if whole else []) for f in (np.fmin, np.fmax)]
    return np.stack([f.reduce(np.concatenate([*first, x[whole:]])) for f, first in each])


def _flags(named: Named, origin: Origin | None) -> np.ndarray:
    if len(wrong := np.flatnonzero(((x := column(named)) != 0) & (x != 1))):
        where = place(origin, named.name, wrong[0])
        raise ValueError(f"{where} is {x[wrong[0]]:g}, not true or false")
    return x > 0


def _marks(found: dict[str, Named], rows: int, of: str, origin: Origin | None) -> Marks | None:
    """The ends of all episodes but the last, if some array states them."""
    stated = []
    if named := found.get("indices"):
        ends = column(named).astype(int)
        steps = np.diff([0, *ends, rows])
        steps[0] += len(ends) and ends[0] == 0  # The first episode may be listed too.
        if len(wrong := np.flatnonzero(steps <= 0)):
            raise ValueError(f"row {min(wrong[0], len(ends) - 1)} of 'indices' begins no episode")
        stated.append(Marks(named.name, ends[ends > 0], are_terminal=False))
    if named := found.get("episode_starts"):
        starts = np.flatnonzero(_flags(named, origin)[1:]) + 1
        if len(named.value) == rows + len(starts) + 1:  # It has a row for each last observation.
            starts -= np.arange(len(starts)) + 1
        else:
            check_length(named, rows, of)
        stated.append(Marks(named.name, starts, are_terminal=True))
    if named := found.get("episode_ids"):
        check_length(named, rows, of)
        ids = column(named)
        stated.append(
            Marks(named.name, np.flatnonzero(ids[1:] != ids[:-1]) + 1, are_terminal=False)
        )
    for other in stated[1:]:
        if len(odd := np.setxor1d(other.ends, stated[0].ends)):
            raise ValueError(
                f"{stated[0].name!r} and {other.name!r} disagree on whether row {odd[0]} begins an "
                "episode"
            )
    return stated[0] if stated else None


def _end_flags(
    found: dict[str, Named], marks: Marks | None, rows: int, of: str, origin: Origin | None
) -> dict[str, tuple[str, np.ndarray]]:
    """The name and a flag for each step, by role. Beside marks, a flag may be an episode's."""
    flags = {}
    for role in found.keys() & {"terminations", "truncations", "dones"}:
        x = _flags(named := found[role], origin)
        if marks and rows != len(x) == len(marks.ends) + 1:
            x = np.isin(np.arange(rows) + 1, np.append(marks.ends, rows)[x])
        else:
            check_length(named, rows, of)
        flags[role] = named.name, x
    return flags


def _pairs(obs: Named, later: Named) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each array of the observations, and its twin among the next observations."""
    own, given = ({n.partition("/")[2]: x for n, x in arrays_in(each)} for each in (obs, later))
    if {k: x.shape for k, x in own.items()} != {k: x.shape for k, x in given.items()}:
        raise ValueError(f"{later.name!r} must have the parts and shapes of {obs.name!r}")
    return [(x, given[key]) for key, x in own.items()]


def _with_finals(obs: Tree, later: Tree, ends: np.ndarray) -> Tree:
    if isinstance(obs, Mapping):
        return {key: _with_finals(x, later.get(key), ends) for key, x in obs.items()}
    return None if obs is None else np.insert(obs, ends, later[ends - 1], 0)


def beside(obs: Named, name: str, limits: Tree, names: Sequence[str | None]) -> Named:
    """Put limits into observations, as a policy observes those that its env offers by `names`."""
    has_names = isinstance(obs.value, Mapping) and set(names) & set(obs.value)
    own = obs.value if has_names else {INNER: obs.value}
    return Named(obs.name, {**own, name: limits})


def _read_apart(found: dict[str, Named], rows: int, of: str) -> Origin | None:
    """Put the rows of interleaved episodes together, if every array has a row for each step."""
    if not (ids := found.get("episode_ids")) or isinstance(order := apart(column(ids)), slice):
        return None
    for role, named in found.items():
        check_length(named, rows, of)
        moved = tree.map_structure(lambda x: x if x is None else x[order], named.value)
        found[role] = Named(named.name, moved)
    return Origin(order, np.zeros(rows, bool), {})


def from_arrays(
    title: str,
    arrays: Mapping[str, Any],
    mask: str | None,
    limits: Sequence[str] = (),
    origin: Origin | None = None,
) -> Table:
    try:
        found, unused = _gathered(arrays, mask, limits)
        of, rows = next(((n, len(x)) for n, x in arrays_in(found["actions"])), ("actions", 0))
        if not rows:
            raise ValueError(f"{of!r} has no rows")
        origin = origin or _read_apart(found, rows, of)
        obs, later = found["observations"], found.get("next_observations")
        if later:
            check_length(obs, rows, of)
        marks = _marks(found, rows, of, origin)
        flags = _end_flags(found, marks, rows, of, origin)
        ends, terminated, truncated = find_ends(
            rows, marks, flags, _pairs(obs, later) if later else []
        )
        if later:
            obs = Named(obs.name, _with_finals(obs.value, later.value, ends))
        # Without known ends, one more observation than actions may as well be a lost action.
        finals = (
            len(ends) if later or marks or len(ends) > 1 or terminated[-1] or truncated[-1] else 0
        )
        check_length(obs, rows, of, or_else=rows + finals)
        for role, spare in (("actions", 0), ("rewards", 0), ("masks", finals)):
            if role in found:
                check_length(found[role], rows, of, or_else=rows + spare if spare else -1)
        for name in limits:
            if named := found.get(limit_role(name)):
                check_length(named, rows, of, or_else=rows + finals)
                obs = beside(obs, name, named.value, [mask, *limits])
    except ValueError as error:
        raise ValueError(f"{title}: {error}.") from None
    parts = obs, found["actions"], found.get("masks"), found.get("rewards")
    return Table(title, *parts, ends, terminated, truncated, tuple(unused), origin)
