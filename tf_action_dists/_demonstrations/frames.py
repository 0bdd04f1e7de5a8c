"""A log with a row for each step, as a table of steps."""

from __future__ import annotations

import csv
import math
import pathlib
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import gymnasium as gym
import numpy as np

from .. import _names, _spaces
from .._spaces import one_of
from .._types import Space
from . import sheets
from .cells import Block, read_cells
from .headers import Header, folded, listed
from .reading import Reading, flag
from .spec import Spaces
from .tables import MASKS, SPELLINGS, Origin, Table, Tree, apart, from_arrays

if TYPE_CHECKING:
    import pandas as pd

Blocks = Mapping[tuple[str, ...], Block]  # They go by the path of a part.
_ENDS = ("terminations", "truncations", "dones")
_ONE_COLUMN = (*_ENDS, "rewards", "episode_starts", "episode_ids")


def _size(space: Space) -> int:
    parts = [part for _, part in _spaces.walk(space) if not isinstance(part, gym.spaces.Text)]
    for part in (part for part in parts if part.shape is None):
        raise ValueError(f"its rows have a fixed size, which {part} has not")
    return sum(math.prod(part.shape or ()) for part in parts)


def _leaf_names(space: Space | None, prefixes: Sequence[str]) -> list[str]:
    """Columns may be named for the leaves of a Dict, as `gear` or `action_gear`."""
    paths = [path for path, _ in _spaces.walk(space)] if isinstance(space, gym.spaces.Dict) else []
    return ["_".join(map(str, (prefix, *path))) for path in paths for prefix in prefixes]


def _mask_space(acted: Space | None) -> Space | None:
    def entries(path: object, part: Space) -> Space:
        return gym.spaces.Box(0, 1, (sum(_spaces.leaf(part).branches),))

    is_nest = acted is not None and _spaces.children(acted)
    return _spaces.map_leaves(entries, acted) if is_nest else None  # type: ignore[arg-type]


class LogReader:
    """It reads the files of a folder with their columns in one order."""

    def __init__(
        self, spaces: Spaces, mask: str | None, limits: Sequence[str], reading: Reading
    ) -> None:
        observed, acted = spaces
        self._observed, self._acted = observed, None if acted is None else one_of.as_tuples(acted)
        self._mask, self._limits, self._reading = mask, limits, reading
        # These roles have columns of their own, even where the observations hold them.
        self._offers = {f"limits {name!r}": name for name in limits}
        for name in [mask] if mask else MASKS:
            self._offers |= {"masks": name} if _spaces.holds(observed, name) else {}
        self._stems = {"masks": [mask] if mask else [], **{k: [v] for k, v in self._offers.items()}}
        self._stems["masks"] += _leaf_names(acted, [mask] if mask else MASKS)
        self._stems["actions"] = _leaf_names(acted, ("", "action", "actions", "act"))
        self._stems["observations"] = _leaf_names(observed, ("", "obs", "observation", "state"))
        self._first: dict[tuple[str, tuple[str, ...]], list[str]] = {}

    def __call__(self, source: pathlib.Path | pd.DataFrame) -> Table:
        title = str(source) if isinstance(source, pathlib.Path) else "The DataFrame"
        try:
            if not isinstance(source, pathlib.Path):
                sheet = sheets.of_frame(source)
            elif source.suffix.lower() in sheets.PARQUET_SUFFIXES:
                sheet = sheets.of_parquet(source)
            else:
                sheet = sheets.of_text(source, self._reading, self._fits)
            arrays, origin, unused = self._arrays(sheet, title)
        except (ValueError, LookupError, csv.Error) as error:
            raise ValueError(f"{title}: {str(error).strip().removesuffix('.')}.") from None
        table = from_arrays(title, arrays, self._mask, self._limits, origin)
        return table._replace(unused=tuple(unused))

    def _fits(self, names: list[str]) -> bool:
        try:
            return bool(Header(names, self._stems).choose(self._reading.columns))
        except ValueError:
            return False

    def _arrays(self, sheet: sheets.Sheet, title: str) -> tuple[dict[str, Tree], Origin, list[str]]:
        chosen = (header := Header(sheet.names, self._stems)).choose(self._reading.columns)
        if chosen.keys() & self._offers and "next_observations" not in self._reading.columns:
            chosen.pop("next_observations", None)  # They would lack their masks or limits.
        groups = {(role, path): x for role, parts in chosen.items() for path, x in parts.items()}
        for (role, path), places in groups.items():
            if role in _ONE_COLUMN and (path or len(places) > 1):
                names = listed(header.names[i] for i in places)
                raise ValueError(f"{flag(role)} takes one column, not {names}")
        self._keep_order(groups, header.names)
        used = {i for places in groups.values() for i in places}
        labels = groups.pop(("episode_ids", ()), [])
        dtypes = [np.float64 if role == "actions" else np.float32 for role, _ in groups]
        cells = read_cells(
            sheet.read([i for places in groups.values() for i in places], labels),
            header.names,
            list(zip(groups.values(), dtypes, strict=True)),
            labels[0] if labels else None,
            self._reading.salvage,
        )
        order = slice(None) if cells.labels is None else apart(cells.labels)
        blocks: dict[str, dict[tuple[str, ...], Block]] = {}
        for (role, path), block in zip(groups, cells.blocks, strict=True):
            blocks.setdefault(role, {})[path] = Block(block.values[order], block.names)
        origin = Origin(cells.rows[order], cells.flawed[order], {})
        arrays = self._nested(blocks, _Fitter(title, origin.columns))
        for role in arrays.keys() & _ENDS:
            arrays[role] = np.where(origin.flawed, 0, arrays[role])
        if cells.labels is not None:
            origin.columns["episode_ids"] = [header.names[labels[0]]]
            # A label's last row ends an episode, as a time limit does, unless a flag says how.
            is_last = np.diff(cells.labels[order], append=-1) != 0
            for role in arrays.keys() & _ENDS:
                is_last &= arrays[role] == 0
            arrays["truncations"] = arrays.get("truncations", 0) + is_last
        unused = [name or f"column {i + 1}" for i, name in enumerate(header.names) if i not in used]
        return arrays, origin, unused

    def _keep_order(
        self, groups: dict[tuple[str, tuple[str, ...]], list[int]], names: Sequence[str]
    ) -> None:
        for key, places in groups.items():
            own = [folded(names[i]) for i in places]
            if (first := self._first.setdefault(key, own)) != own and len(own + first) > 2:
                if sorted(first) != sorted(own):
                    raise ValueError(
                        f"it has the {key[0]} in {listed(own)}, but an earlier file has them in "
                        f"{listed(first)}"
                    )
                places.sort(key=lambda i: first.index(folded(names[i])))

    def _nested(
        self, blocks: dict[str, dict[tuple[str, ...], Block]], fitted: _Fitter
    ) -> dict[str, Tree]:
        for role, key in self._offers.items():
            if role in blocks and _spaces.holds(self._observed, key):
                own = {(key, *path): block for path, block in blocks.pop(role).items()}
                blocks["observations"] |= own
        spaces = {"observations": self._observed, "next_observations": self._observed}
        spaces |= {"actions": self._acted, "masks": _mask_space(self._acted)}
        order = [*SPELLINGS, *self._offers]
        names = {"masks": self._mask or MASKS[0], **self._offers}
        return {
            (name := names.get(role, role)): fitted(spaces.get(role), name, role, own)
            for role, own in sorted(blocks.items(), key=lambda each: order.index(each[0]))
        }


class _Fitter:
    """It shares columns out among the leaves of a space, and notes which leaf has which."""

    def __init__(self, title: str, columns: dict[str, list[str]]) -> None:
        self._title, self._columns = title, columns

    def __call__(self, space: Space | None, name: str, role: str, blocks: Blocks) -> Tree:
        parts = _spaces.children(space)
        if parts is None and list(blocks) == [()]:
            return self._leaf(space, name, role, blocks[()])
        below: dict[str, dict[tuple[str, ...], Block]] = {}
        for (key, *path), block in ((path, x) for path, x in blocks.items() if path):
            below.setdefault(key, {})[tuple(path)] = block
        if space is None:
            if () in blocks:
                raise ValueError(f"{flag(role)} gives {listed(blocks[()].names)} to no part")
            return {key: self(None, f"{name}/{key}", role, own) for key, own in below.items()}
        keys = space.spaces if isinstance(space, gym.spaces.Dict) else parts or {}
        spaces = {str(key): (parts or {})[key] for key in keys}
        for key in sorted(below.keys() - spaces):
            raise ValueError(f"in {flag(role)}: {_names.unknown('part', key, spaces or ['none'])}")
        if () in blocks:
            sizes = {k: n for k, x in spaces.items() if k not in below and (n := _size(x))}
            own = self._shared(blocks[()], sizes, name, role, isinstance(keys, dict) and space)
            below |= {key: {(): block} for key, block in own.items()}
        return {key: self(spaces[key], f"{name}/{key}", role, own) for key, own in below.items()}

    def _shared(
        self, block: Block, sizes: dict[str, int], name: str, role: str, space: object
    ) -> dict[str, Block]:
        """A Dict's parts take the columns that are named for them. Others take them in order."""
        is_dict = isinstance(space, gym.spaces.Dict) and len(sizes) > 1
        owners = [
            max((k for k in sizes if f"_{folded(k)}_" in _words(x)), key=len, default=None)
            for x in block.names
        ]
        if is_dict and all(owners):
            named = {k: [i for i, owner in enumerate(owners) if owner == k] for k in sizes}
            return {key: block.part(places) for key, places in named.items() if places}
        self._check_count(block, sum(sizes.values()), name, role)
        ends = np.cumsum(list(sizes.values()))
        found = {
            k: block.part(range(end - sizes[k], end)) for k, end in zip(sizes, ends, strict=True)
        }
        if is_dict:
            said = ",".join(f"{key}={','.join(dict.fromkeys(x.names))}" for key, x in found.items())
            message = (
                f"{self._title}: the parts of {name!r} take their columns in the space's order"
            )
            warnings.warn(f"{message}. {flag(role)} {said} says so too.", stacklevel=1)
        return found

    def _check_count(self, block: Block, size: int, name: str, role: str) -> None:
        if len(block.names) != size:
            raise ValueError(
                f"the env's {name!r} have {size} value{'s' * (size != 1)}, but the columns "
                f"{listed(dict.fromkeys(block.names))} have {len(block.names)}. Name the right "
                f"ones with {flag(role)}"
            )

    def _leaf(self, space: Space | None, name: str, role: str, block: Block) -> np.ndarray:
        x, self._columns[name] = block
        if space is not None:
            self._check_count(block, _size(space), name, role)
            return x.reshape(len(x), *space.shape or ())
        if x.shape[1] > 1:
            return x
        is_guessed = role.endswith("observations") and np.abs(x).max() < 2**24 and not (x % 1).any()
        return x[:, 0].astype(int) if is_guessed else x[:, 0]


def _words(name: str) -> str:
    """Give the name with `_` around each word, both with and without a number at its end."""
    return f"_{folded(name)}_{folded(name).rstrip('0123456789')}_"
