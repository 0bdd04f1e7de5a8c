"""A CSV file, a Parquet file or a DataFrame, as a header and a way to read its rows."""

from __future__ import annotations

import csv
import itertools
import pathlib
import re
import statistics
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from .reading import Reading, check_size

if TYPE_CHECKING:
    import pandas as pd

TEXT_SUFFIXES, PARQUET_SUFFIXES = (".csv", ".tsv", ".txt"), (".parquet", ".pq")
_SEPARATORS = ",;\t|"
_FIRST_ROWS, _MOST_ROWS_ABOVE, _LONGEST_LINE = 1000, 50, 2**22
# Text in another encoding stays distinct, so it matters only in the name of a used column.
_ESCAPES = "backslashreplace"
_NUMBER = re.compile(r"[-+−]?[\d.,]+([eE][-+]?\d+)?")
_COUNT = re.compile(r"0?|[1-9]\d{0,14}")
_MAY_BE_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")


class Rows(NamedTuple):
    frame: pd.DataFrame  # Its columns go by their places in the header.
    decimals: dict[int, str]  # It has the decimal mark of each column of numbers.
    first: int = 0  # A user knows the first row by this number.


class Sheet(NamedTuple):
    names: list[str]
    read: Callable[[list[int], list[int]], Rows]  # It takes the columns of numbers and of labels.


def of_frame(frame: pd.DataFrame) -> Sheet:
    """A named index is a column like any other."""
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    names = ["/".join(filter(None, map(str, x))) if type(x) is tuple else str(x) for x in frame]
    frame = frame.set_axis(range(len(names)), axis=1)
    return Sheet(names, lambda numbers, labels: Rows(frame, dict.fromkeys(numbers, ".")))


def of_parquet(path: pathlib.Path) -> Sheet:
    import pyarrow.parquet as pq

    about = pq.read_metadata(path)
    names = about.schema.to_arrow_schema().names

    def read(numbers: list[int], labels: list[int]) -> Rows:
        wanted = [names[i] for i in numbers + labels]
        values = sum(
            column.num_values
            for group in map(about.row_group, range(about.num_row_groups))
            for column in map(group.column, range(group.num_columns))
            if column.path_in_schema.partition(".list.")[0] in wanted
        )
        check_size(8 * values, f"its {about.num_rows:,} rows take")
        with pq.ParquetFile(path, metadata=about) as file:
            table = file.read(wanted).select(wanted)
        frame = table.to_pandas(ignore_metadata=True, split_blocks=True, self_destruct=True)
        frame.columns = numbers + labels
        return Rows(frame, dict.fromkeys(numbers, "."))

    return Sheet(names, read)


def of_text(path: pathlib.Path, reading: Reading, fits: Callable[[list[str]], bool]) -> Sheet:
    """The header is the first row that `fits`, with the separator that gives it the most names."""
    import pandas as pd

    check_size(path.stat().st_size, "it takes")
    codec = reading.encoding or "utf-8-sig"
    with path.open(encoding=codec, errors=_ESCAPES, newline="") as file:
        lines = list(itertools.islice(iter(lambda: file.readline(_LONGEST_LINE), ""), _FIRST_ROWS))
    if any("\0" in line for line in lines[:1]):
        raise ValueError("it is not UTF-8 text. Give its --encoding, such as utf-16")
    candidates = [
        (separator, i, row)
        for separator in _SEPARATORS
        for i, row in enumerate(_split(lines[:_MOST_ROWS_ABOVE], separator))
        if _count_names(row)
    ]
    if not candidates:
        raise ValueError("it has no header. Name its columns in a row above them, between commas")
    candidates.sort(key=lambda each: -_count_names(each[2]))
    separator, above, names = next((x for x in candidates if fits(x[2])), candidates[0])
    first = _split(lines, separator)[above + 1 :]

    def read(numbers: list[int], labels: list[int]) -> Rows:
        if reading.decimal:
            marks = dict.fromkeys(numbers, reading.decimal)
        else:
            marks = _decimal_marks(first, names, numbers, separator)
        # A spare column shows which rows have more cells than the header has.
        width = max(map(len, [names, *first])) + 1
        # Labels are text, so that 1.10 is not 1.1. Plain counts are read faster as numbers.
        texts = {
            i for i in labels for row in first if not _COUNT.fullmatch("".join(row[i : i + 1]))
        }
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # Each cell is checked later.
            frame = pd.read_csv(
                path,
                sep=separator,
                decimal=statistics.mode(marks.values()),
                encoding=codec,
                encoding_errors=_ESCAPES,
                header=None,
                names=range(width),
                index_col=False,
                skiprows=above + 1,
                skip_blank_lines=False,
                skipinitialspace=any(f"{separator} " in line for line in lines),  # It is slower.
                keep_default_na=False,
                na_values=[""],
                dtype=dict.fromkeys(texts, str) or None,
            )
        return Rows(frame, marks, above + 2)

    return Sheet(names, read)


def _split(lines: list[str], separator: str) -> list[list[str]]:
    if not any(separator in line for line in lines):
        return []  # A whole line may be longer than the longest cell that `csv` takes.
    return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))


def _count_names(row: list[str]) -> int:
    cells = (cell.strip() for cell in row)
    return sum(any(map(str.isalpha, x)) and not _NUMBER.fullmatch(x) for x in cells)


def _decimal_marks(
    first: list[list[str]], names: list[str], numbers: list[int], separator: str
) -> dict[int, str]:
    """Tell each column's from its first cells. One that does not tell has that of the others."""
    sure, unsure = dict[int, str](), dict[int, str]()
    for i in numbers:
        for cell in (row[i].strip() for row in first if i < len(row)):
            if (end := max(cell.rfind(","), cell.rfind("."))) < 0 or not _NUMBER.fullmatch(cell):
                continue
            is_usual = (mark := cell[end]) == "." and separator != ";"
            if cell.count(mark) == 1 and (is_usual or not _MAY_BE_THOUSANDS.fullmatch(cell)):
                sure[i] = mark
                break
            unsure.setdefault(i, cell)
    found = set(sure.values())
    for i in (i for i in unsure if i not in sure and len(found) != 1):
        raise ValueError(
            f"the mark of {unsure[i]!r} in column {names[i]!r} may set off decimals or thousands. "
            "Give --decimal . or --decimal ,"
        )
    usual = min(found, default="," if separator == ";" else ".")
    return {i: sure.get(i, usual) for i in numbers}
