"""A CSV file, a Parquet file or a DataFrame, as a header and chunks of rows."""

from __future__ import annotations

import csv
import itertools
import pathlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from .reading import Reading, check_size

if TYPE_CHECKING:
    import pandas as pd

TEXT_SUFFIXES, PARQUET_SUFFIXES = (".csv", ".tsv", ".txt"), (".parquet", ".pq")
_SEPARATORS = ",;\t|"
_FIRST_ROWS, _MOST_ROWS_ABOVE, _LONGEST_LINE = 1000, 50, 2**22
_CELLS_PER_CHUNK = 2**19
_NUMBER = re.compile(r"[-+−]?[\d.,]+([eE][-+]?\d+)?")
_MAY_BE_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")


class Rows(NamedTuple):
    """The columns of a chunk go by their places in the header, and its index numbers the rows."""

    chunks: Iterator[pd.DataFrame]
    decimal: str = "."


class Sheet(NamedTuple):
    names: list[str]
    read: Callable[[list[int], list[int]], Rows]  # It takes the columns of numbers and of labels.


def of_frame(frame: pd.DataFrame) -> Sheet:
    """A named index is a column like any other."""
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    names = ["/".join(filter(None, map(str, x))) if type(x) is tuple else str(x) for x in frame]
    frame = frame.set_axis(range(len(names)), axis=1).set_axis(range(len(frame)))
    size = _CELLS_PER_CHUNK // max(len(names), 1) + 1
    chunks = (frame.iloc[start : start + size] for start in range(0, len(frame), size))
    return Sheet(names, lambda numbers, labels: Rows(chunks))


def of_parquet(path: pathlib.Path) -> Sheet:
    import pyarrow.parquet as pq

    file = pq.ParquetFile(path)
    names, groups = file.schema_arrow.names, file.metadata

    def chunks(places: list[int]) -> Iterator[pd.DataFrame]:
        wanted, start = [names[i] for i in places], 0
        with file:
            for batch in file.iter_batches(_CELLS_PER_CHUNK // len(places) + 1, columns=wanted):
                frame = batch.select(wanted).to_pandas(ignore_metadata=True, split_blocks=True)
                frame.columns, frame.index = places, range(start, start := start + len(frame))
                yield frame

    def read(numbers: list[int], labels: list[int]) -> Rows:
        wanted = {names[i] for i in numbers + labels}
        values = sum(
            column.num_values
            for group in map(groups.row_group, range(groups.num_row_groups))
            for column in map(group.column, range(group.num_columns))
            if {column.path_in_schema, column.path_in_schema.partition(".list.")[0]} & wanted
        )
        check_size(8 * values, f"its {groups.num_rows:,} rows take")
        return Rows(chunks(numbers + labels))

    return Sheet(names, read)


def of_text(path: pathlib.Path, reading: Reading, fits: Callable[[list[str]], bool]) -> Sheet:
    """The header is the first row that `fits`, with the separator that gives it the most names."""
    import pandas as pd

    check_size(path.stat().st_size, "it takes")
    # Text in another encoding stays distinct, so it matters only in the name of a used column.
    codec = reading.encoding or "utf-8-sig"
    with path.open(encoding=codec, errors="backslashreplace", newline="") as file:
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
        raise ValueError("it has no header. Put the names of its columns in a row above them")
    candidates.sort(key=lambda each: -_count_names(each[2]))
    separator, above, names = next((x for x in candidates if fits(x[2])), candidates[0])
    first = _split(lines, separator)[above + 1 :]

    def read(numbers: list[int], labels: list[int]) -> Rows:
        cells = [(row[i].strip(), names[i]) for row in first for i in numbers if i < len(row)]
        decimal = reading.decimal or _decimal_mark(cells, separator)
        # A spare column shows which rows have more cells than the header has.
        width = max(map(len, [names, *first])) + 1

        def chunks() -> Iterator[pd.DataFrame]:
            with pd.read_csv(
                path,
                sep=separator,
                decimal=decimal,
                encoding=codec,
                encoding_errors="backslashreplace",
                header=None,
                names=range(width),
                index_col=False,
                skiprows=above + 1,
                skip_blank_lines=False,
                skipinitialspace=True,
                keep_default_na=False,
                na_values=[""],
                dtype=dict.fromkeys(labels, "category"),
                chunksize=_CELLS_PER_CHUNK // width + 1,
                low_memory=False,
            ) as reader:
                for chunk in reader:
                    chunk.index += above + 2  # A spreadsheet numbers them so.
                    yield chunk

        return Rows(chunks(), decimal)

    return Sheet(names, read)


def _split(lines: list[str], separator: str) -> list[list[str]]:
    return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))


def _count_names(row: list[str]) -> int:
    cells = (cell.strip() for cell in row)
    return sum(any(map(str.isalpha, x)) and not _NUMBER.fullmatch(x) for x in cells)


def _decimal_mark(cells: Sequence[tuple[str, str]], separator: str) -> str:
    """Tell it from the first cells. Each comes with the name of its column."""
    marked = [(x, name) for x, name in cells if ("," in x or "." in x) and _NUMBER.fullmatch(x)]
    sure: dict[str, str] = {}
    for cell, name in marked:
        mark = cell[max(cell.rfind(","), cell.rfind("."))]
        is_usual = mark == "." and separator != ";"
        if cell.count(mark) == 1 and (is_usual or not _MAY_BE_THOUSANDS.fullmatch(cell)):
            sure.setdefault(mark, f"{cell!r} in column {name!r}")
    if len(sure) > 1:
        raise ValueError(f"it has both {sure['.']} and {sure[',']}. Give the --decimal mark")
    if marked and not sure:
        raise ValueError(
            f"the mark of {marked[0][0]!r} in column {marked[0][1]!r} may set off decimals or "
            "thousands. Give --decimal . or --decimal ,"
        )
    return next(iter(sure), "," if separator == ";" else ".")
