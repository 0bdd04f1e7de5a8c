"""Turn the cells of a table into numbers and labels, and find those that are neither."""

from __future__ import annotations

import functools
import math
import numbers
import re
from collections.abc import Sequence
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
    labels: np.ndarray | None  # Each has a number.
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
        is_plain = isinstance(cells.dtype, np.dtype)
        return (cells.to_numpy() if is_plain else cells.to_numpy(float, na_value=np.nan))[:, None]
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


def _is_blank(cell: object) -> bool:
    import pandas as pd

    return not cell.strip() if isinstance(cell, str) else pd.isna(cell) is True


def _complaint(rows: Rows, row: int, place: int, names: Sequence[str]) -> str:
    cell, where = rows.frame[place].iloc[row], f"row {rows.first + row}"
    if place >= len(names):
        return f"{where} has more cells than the header has names. Quote a cell with a separator"
    where += f", column {names[place]!r},"
    if _is_blank(cell):
        return f"{where} is empty. {SALVAGE}"
    shown = repr(cell[:40]) if isinstance(cell, str) else str(cell)[:40]
    hint = " If that is its decimal mark, give --decimal." * bool(re.match(r"'[-\d.,]+'$", shown))
    return f"{where} holds {shown}, which is not a finite number.{hint} {SALVAGE}"


def _labels(cells: pd.Series) -> np.ndarray:
    """Number them, with -1 for an empty cell. Spaces around a label are no part of it."""
    import pandas as pd

    codes, labels = pd.factorize(cells)
    known = {"": -1}
    texts = (x.strip() if isinstance(x, str) else str(x).removesuffix(".0") for x in labels)
    own = [known.setdefault(text, len(known)) for text in texts]
    return np.array([*own, -1], np.int32)[codes]


def _filled(x: np.ndarray, is_sound: np.ndarray) -> np.ndarray:
    """A flawed cell takes the value above it, so that it widens no space and moves no row."""
    return x[np.maximum.accumulate(np.where(is_sound, np.arange(len(x)), is_sound.argmax()))]


def read_cells(
    rows: Rows,
    names: Sequence[str],
    groups: Sequence[tuple[list[int], type]],
    label: int | None,
    salvage: bool,
) -> Cells:
    """Give a block of each group of columns, in its dtype. Empty rows are passed over."""
    frame = rows.frame
    faults = {i: frame[i].notna().to_numpy() for i in frame if i >= len(names)}

    def sound(place: int) -> np.ndarray:
        x = _numbers(frame[place], rows.decimals[place])
        if x.dtype.kind != "f" or (is_finite := np.isfinite(x)).all():
            return x
        faults[place] = ~is_finite.all(1)
        return _filled(x, ~faults[place])

    blocks, labels = [], None
    for places, dtype in groups:
        columns = list(map(sound, places))
        titles = [names[i] for i, x in zip(places, columns, strict=True) for _ in x.T]
        with np.errstate(over="ignore"):  # The checks of the steps name what float32 cannot hold.
            blocks.append(Block(np.concatenate(columns, 1, dtype=dtype), titles))
    if label is not None:
        faults[label] = (labels := _labels(frame[label])) < 0
        labels = _filled(labels, labels >= 0) if faults[label].any() else labels

    flawed = np.any([np.zeros(len(frame), bool), *faults.values()], 0)
    is_kept = ~flawed
    is_kept[flawed] = [not all(map(_is_blank, row)) for row in frame[flawed].to_numpy(object)]
    if not salvage and (wrong := flawed & is_kept).any():
        row = int(wrong.argmax())
        place = max(faults, key=lambda i: (faults[i][row], i >= len(names), -i))
        raise ValueError(_complaint(rows, row, place, names))
    if flawed.all():
        raise ValueError("each of its rows is flawed" if is_kept.any() else "it has no rows")
    kept = slice(None) if is_kept.all() else is_kept
    return Cells(
        [Block(x[kept], titles) for x, titles in blocks],
        None if labels is None else labels[kept],
        np.arange(rows.first, rows.first + len(frame), dtype=np.uint32)[kept],
        flawed[kept],
    )
