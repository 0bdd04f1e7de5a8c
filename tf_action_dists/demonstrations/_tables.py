"""Arrays under the names that people give them, from memory or a .npz file, as tables of steps."""

from __future__ import annotations

import pathlib
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import tree

Tree = Any  # an array, or nested dicts of them: which of the two is checked as they are read
MASKS = ("action_mask", "action_masks")
_SPELLINGS = {
    "observations": ("observations", "observation", "obs", "states", "state"),
    "actions": ("actions", "action", "acts", "act"),
    "rewards": ("rewards", "reward", "rews", "rew"),
    "terminations": ("terminations", "terminals", "terminal", "terminated", "terminateds"),
    "truncations": ("truncations", "truncated", "truncateds", "timeouts"),
    "dones": ("dones", "done"),
    "episode_starts": ("episode_starts", "episode_start"),
    "indices": ("indices",),  # of each episode's first action, as the imitation library saves them
    "masks": MASKS,
}


class Named(NamedTuple):
    name: str  # as it was given, for messages
    value: Tree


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


def arrays_in(named: Named) -> Iterator[tuple[str, np.ndarray]]:
    """Each array of a nest of dicts, with its whole name."""
    if isinstance(named.value, Mapping):
        for key, value in named.value.items():
            yield from arrays_in(Named(f"{named.name}/{key}", value))
    else:
        yield named


def as_numbers(name: str, value: Tree) -> Tree:
    """A nest of dicts of arrays with rows. It may be given as a list of nests, one for each row."""
    if isinstance(value, (list, tuple)) and value and isinstance(value[0], Mapping):
        value = tree.map_structure_up_to(dict.fromkeys(value[0]), lambda *x: list(x), *value)
    if isinstance(value, Mapping):
        return {key: as_numbers(f"{name}/{key}", part) for key, part in value.items()}
    try:
        x = np.asarray(value)
    except ValueError:
        odd = next(i for i, row in enumerate(value) if np.shape(row) != np.shape(value[0]))
        raise ValueError(f"row {odd} of {name!r} has another shape than row 0") from None
    if x.dtype.kind not in "biuf" or not x.ndim:
        raise ValueError(f"{name!r} must hold rows of numbers, not {x.dtype} of shape {x.shape}")
    return x


def _gathered(arrays: Mapping[str, Any], mask: str | None) -> tuple[dict[str, Named], list[str]]:
    """By their roles. A key such as "obs/speed" is a part of a nest."""
    roles = {name: role for role, names in _SPELLINGS.items() for name in names}
    roles |= {mask.lower(): "masks"} if mask else {}
    found: dict[str, Named] = {}
    unused = []
    for key in arrays:
        name, *path = str(key).split("/")
        if (role := roles.get(name.strip().lower())) is None:
            unused.append(str(key))
            continue
        if role in found and (found[role].name != name or not path):
            raise ValueError(f"both {found[role].name!r} and {key!r} hold the {role}. Keep one")
        try:
            value = arrays[key]
        except ValueError as error:
            raise ValueError(
                f"{key!r} is not a plain array, and is never unpickled ({error}). Save each part "
                f"of a nest as an array of its own, such as '{name}/speed'"
            ) from None
        nest = found.setdefault(role, Named(name, {} if path else as_numbers(key, value))).value
        for step in path[:-1]:
            nest = nest.setdefault(step, {})
        if path:
            nest[path[-1]] = as_numbers(key, value)
    for role in ("observations", "actions"):
        if role not in found:
            raise ValueError(
                f"it has no {role}, under any of the names {', '.join(_SPELLINGS[role])}. It has: "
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
    if isinstance(x, Mapping) or x.size != len(x):
        raise ValueError(f"{named.name!r} must have one number in each row")
    return x.ravel()


def _flags(named: Named | None, rows: int, of: str) -> np.ndarray:
    if named is None:
        return np.zeros(rows, bool)
    check_length(named, rows, of)
    if len(wrong := np.flatnonzero(~np.isin(x := column(named), (0, 1)))):
        raise ValueError(f"row {wrong[0]} of {named.name!r} is {x[wrong[0]]}, not true or false")
    return x > 0


def _episodes(found: dict[str, Named], rows: int, of: str) -> tuple[np.ndarray, ...]:
    if "indices" in found:
        ends = np.append(column(found["indices"]).astype(int), rows)
        if len(wrong := np.flatnonzero(np.diff(ends, prepend=0) <= 0)):
            raise ValueError(f"row {min(wrong[0], len(ends) - 2)} of 'indices' begins no episode")
        terminated = _flags(found.get("terminations"), len(ends), "its episodes")
        return ends, terminated, ~terminated
    terminated, truncated, done, starts = (
        _flags(found.get(role), rows, of)
        for role in ("terminations", "truncations", "dones", "episode_starts")
    )
    terminated |= (done | np.append(starts[1:], False)) & ~truncated
    last = np.union1d(np.flatnonzero(terminated | truncated), [rows - 1])
    return last + 1, terminated[last], truncated[last] & ~terminated[last]


def from_arrays(title: str, arrays: Mapping[str, Any], mask: str | None) -> Table:
    try:
        found, unused = _gathered(arrays, mask)
        of, rows = next(((n, len(x)) for n, x in arrays_in(found["actions"])), ("actions", 0))
        if not rows:
            raise ValueError(f"{of!r} has no rows")
        ends, terminated, truncated = _episodes(found, rows, of)
        # Without known ends, one more observation than actions may as well be a lost action.
        finals = len(ends) if terminated[-1] or truncated[-1] else 0
        check_length(found["observations"], rows, of, or_else=rows + finals)
        for role, spare in (("actions", 0), ("rewards", 0), ("masks", finals)):
            if role in found:
                check_length(found[role], rows, of, or_else=rows + spare if spare else -1)
    except ValueError as error:
        raise ValueError(f"{title}: {error}.") from None
    parts = found["observations"], found["actions"], found.get("masks"), found.get("rewards")
    return Table(title, *parts, ends, terminated, truncated, tuple(unused))


def from_npz(path: pathlib.Path, mask: str | None) -> Table:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            return from_arrays(str(path), arrays, mask)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(f"{path} is damaged, or is not a .npz file: {error}.") from None
