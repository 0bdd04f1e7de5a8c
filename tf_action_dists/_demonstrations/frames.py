"""A log with a row for each step, as a table of steps."""

from __future__ import annotations

import csv
import pathlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

import gymnasium as gym
import numpy as np

from .. import _spaces
from .._spaces import INNER, one_of
from .._types import Space
from . import sheets
from .cells import Block, read_cells
from .fitting import Blocks, Fitter
from .headers import Header, folded, listed
from .masks import mask_size
from .reading import Reading, flag
from .spec import Spaces
from .tables import MASKS, SPELLINGS, Origin, Table, Tree, apart, from_arrays, limit_role

if TYPE_CHECKING:
    import pandas as pd

_ENDS = ("terminations", "truncations", "dones")
_ONE_COLUMN = (*_ENDS, "rewards", "episode_starts", "episode_ids")


def _leaf_names(space: Space | None, prefixes: Sequence[str]) -> list[str]:
    """Columns may be named for the leaves of a Dict, as `gear` or `action_gear`."""
    paths = [path for path, _ in _spaces.walk(space)] if isinstance(space, gym.spaces.Dict) else []
    return ["_".join(map(str, (prefix, *path))) for path in paths for prefix in prefixes]


def _mask_space(acted: Space | None) -> Space | None:
    def entries(path: object, part: Space) -> Space:
        return gym.spaces.Box(0, 1, (mask_size(part),))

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
        self._offers = {limit_role(name): name for name in limits}
        for name in [mask] if mask else MASKS:
            self._offers |= {"masks": name} if _spaces.holds(observed, name) else {}
        self._stems = {"masks": [mask] if mask else [], **{k: [v] for k, v in self._offers.items()}}
        self._stems["masks"] += _leaf_names(acted, [mask] if mask else MASKS)
        self._stems["actions"] = _leaf_names(acted, ("", "action", "actions", "act"))
        own, self._is_wrapped = observed, False
        if isinstance(observed, gym.spaces.Dict):
            parts = {k: x for k, x in observed.items() if k not in self._offers.values()}
            self._is_wrapped = list(parts) == [INNER]  # The env's own lies beside its offers.
            own = parts[INNER] if self._is_wrapped else gym.spaces.Dict(list(parts.items()))
        self._stems["observations"] = _leaf_names(own, ("", "obs", "observation", "state"))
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
        blocks: dict[str, Blocks] = {}
        for (role, path), block in zip(groups, cells.blocks, strict=True):
            blocks.setdefault(role, {})[path] = Block(block.values[order], block.names)
        origin = Origin(cells.rows[order], cells.flawed[order], {})
        arrays = self._nested(blocks, Fitter(title, origin.columns))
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

    def _nested(self, blocks: dict[str, Blocks], fitted: Fitter) -> dict[str, Tree]:
        if self._is_wrapped:
            given = blocks["observations"].items()
            blocks["observations"] = {
                p if p[:1] in [(), (INNER,)] else (INNER, *p): x for p, x in given
            }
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
