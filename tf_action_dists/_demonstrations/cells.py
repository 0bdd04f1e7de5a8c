"""Turn the cells of a table into numbers and labels, and find those that are neither."""

from __future__ import annotations

import functools
import math
import numbers
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .sheets import Rows
from .tables import SALVAGE

if TYPE_CHECKING:
    import pandas as pd

_WORDS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_GROUPED = r"[-+]?[1-9]\d{{0,2}}([{}\s']\d{{3}})+([{}]\d+)?"  # Its thousands are set off.


class Block(NamedTuple):
    """Some columns, side by side. One whose cells are lists has a name for each of their values."""

    values: np.ndarray
    names: list[str]

    def part(self, places: Sequence[int]) -> Block:
        is_whole = list(places) == list(range(len(self.names)))
        return self if is_whole else Block(self.values[:, places], [self.names[i] for i in places])


class Cells(NamedTuple):
    blocks: list[Block]
    labels: np.ndarray | None  # They are numbered in the order in which they first appear.
    rows: np.ndarray  # These are the numbers by which a user finds them.
    flawed: np.ndarray


@functools.lru_cache(256)
def _parsed(text: str, decimal: str) -> float:
    text, other = text.strip().lower().replace("−", "-"), "," if decimal == "." else "."
    if re.fullmatch(_GROUPED.format(other, decimal), text):
        text = re.sub(rf"[{other}\s']", "", text)
    try:
        return math.nan if other in text else float(_WORDS.get(text, text.replace(decimal, ".")))
    except ValueError:
        return math.nan


def _number(cell: object, decimal: str) -> float:
    if isinstance(cell, str):
        return _parsed(cell, decimal)
    return float(cell) if isinstance(cell, (numbers.Real, np.bool_, Decimal)) else math.nan


def _numbers(cells: pd.Series, decimal: str) -> np.ndarray:
    """Give `[rows, values]`, with NaN wherever a cell holds no number."""
    if cells.dtype.kind in "biuf":
        return cells.to_numpy(float, na_value=np.nan)[:, None]
    if not isinstance(first := next(iter(cells.dropna()), None), (list, tuple, np.ndarray)):
        return np.array([_number(x, decimal) for x in cells.to_numpy(object)])[:, None]
    found = np.empty((len(cells), len(_flat(first))))
    for row, x in zip(found, map(_flat, cells), strict=True):
        row[:] = x if len(x) == len(row) and x.dtype.kind in "biuf" else np.nan
    return found


def _flat(x: object) -> np.ndarray:
    """Parquet gives a list of lists as an array of arrays."""
    x = np.ravel(np.asarray(x))
    is_nested = x.dtype == object and len(x) and isinstance(x[0], np.ndarray)
    return np.concatenate(list(map(_flat, x))) if is_nested else x


def _complaint(chunk: pd.DataFrame, row: int, place: int, names: Sequence[str]) -> str:
    import pandas as pd

    cell, where = chunk[place].iloc[row], f"row {chunk.index[row]}"
    if place >= len(names):
        return f"{where} has more cells than the header has names. Quote a cell with a separator"
    where += f", column {names[place]!r},"
    if pd.isna(cell) is True:
        return f"{where} is empty. {SALVAGE}"
    shown = repr(cell[:40]) if isinstance(cell, str) else str(cell)[:40]
    hint = " If that is its decimal mark, give --decimal." * bool(re.search(r"\d[.,]\d+'$", shown))
    return f"{where} holds {shown}, which is not a finite number.{hint} {SALVAGE}"


def read_cells(
    rows: Rows,
    names: Sequence[str],
    groups: Sequence[tuple[list[int], type]],
    label: int | None,
    salvage: bool,
) -> Cells:
    """Give a block of each group of columns, in its dtype. Empty rows are passed over."""
    pieces: list[list[np.ndarray]] = []
    codes, widths = dict[str, int](), dict[int, int]()
    for chunk in rows.chunks:
        columns = {i: _numbers(chunk[i], mark) for i, mark in rows.decimals.items()}
        if label is not None:
            columns[label] = _coded(chunk[label], codes)
        faults = {i: ~np.isfinite(x).all(1) for i, x in columns.items() if not np.isfinite(x).all()}
        faults |= {i: chunk[i].notna().to_numpy() for i in chunk if i >= len(names)}
        flawed = np.any([np.zeros(len(chunk), bool), *faults.values()], 0)
        kept = ~chunk.isna().all(axis=1).to_numpy() if flawed.any() else slice(None)
        if not salvage and flawed[kept].any():
            row = int((flawed & kept).argmax())
            place = max(faults, key=lambda i: (faults[i][row], i >= len(names), -i))
            raise ValueError(_complaint(chunk, row, place, names))
        if not len(flawed[kept]):
            continue
        for i, x in columns.items():
            if widths.setdefault(i, x.shape[1]) != x.shape[1]:
                raise ValueError(f"the lists in column {names[i]!r} differ in length")
        own = [_side_by_side(columns, *group) for group in groups]
        own += [_side_by_side(columns, [label], np.float64)] if label is not None else []
        pieces.append([x[kept] for x in (*own, chunk.index.to_numpy(np.uint32), flawed)])
    if not pieces:
        raise ValueError("it has no rows")
    *values, places, flawed = (np.concatenate(each) for each in zip(*pieces, strict=True))
    if flawed.all():
        raise ValueError(f"each of its {len(flawed)} steps is flawed")
    for x in values if flawed.any() else ():
        _fill(x)
    labels = None if label is None else values.pop()[:, 0]
    titles = [[names[i] for i in each for _ in range(widths[i])] for each, _ in groups]
    return Cells(list(map(Block, values, titles)), labels, places, flawed)


def _side_by_side(columns: Mapping[int, np.ndarray], places: list[int], dtype: type) -> np.ndarray:
    with np.errstate(over="ignore"):  # The checks of the steps name what float32 cannot hold.
        return np.concatenate([columns[i] for i in places], 1, dtype=dtype)


def _coded(cells: pd.Series, codes: dict[str, int]) -> np.ndarray:
    import pandas as pd

    own, labels = pd.factorize(cells)
    known = [codes.setdefault(str(x).strip().removesuffix(".0"), len(codes)) for x in labels]
    return np.append(known, np.nan)[own, None]


def _fill(x: np.ndarray) -> None:
    """A flawed cell takes the value above it, so that it widens no space and moves no row."""
    for column in x.T:
        is_sound = np.isfinite(column)
        above = np.maximum.accumulate(np.where(is_sound, np.arange(len(x)), is_sound.argmax()))
        column[:] = column[above]
