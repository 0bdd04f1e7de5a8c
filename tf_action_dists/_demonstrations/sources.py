"""`load_demonstrations`: choose the reader for what a user gives."""

from __future__ import annotations

import contextlib
import os
import pathlib
import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import gymnasium as gym

from .. import _names
from .._spaces import holds
from . import hdf5, minari, npz, sheets
from .arrays import ArrayProvider
from .frames import LogReader
from .headers import listed
from .local import LocalDemonstrationProvider, files_in
from .provider import DemonstrationProvider
from .reading import Choice, Reading
from .spec import Spaces
from .tables import from_arrays

if TYPE_CHECKING:
    import pandas as pd

# It may also be a MinariDataset.
Demonstrations: TypeAlias = (
    "str | os.PathLike[str] | DemonstrationProvider | Mapping[str, Any] | pd.DataFrame"
)
_KINDS = {
    ".demo": "demo",
    **dict.fromkeys((".npz", *hdf5.SUFFIXES), "arrays"),
    **dict.fromkeys(sheets.PARQUET_SUFFIXES, "table"),
    **dict.fromkeys(sheets.TEXT_SUFFIXES, "text"),
}


class Saved(NamedTuple):
    """A path, with the way to read it."""

    path: pathlib.Path
    reading: Reading


def load_demonstrations(
    source: Demonstrations,
    env: gym.Env | str | None = None,
    *,
    action_mask: str | None = None,
    salvage: bool = False,
    observations: Choice | None = None,
    actions: Choice | None = None,
    rewards: str | None = None,
    terminations: str | None = None,
    truncations: str | None = None,
    episode_ids: str | None = None,
    next_observations: Choice | None = None,
    mask_columns: Choice | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> DemonstrationProvider:
    """Read demonstrations of any kind.

    The keywords from `observations` to `mask_columns` name a table's columns, where those do not
    have the usual names.

    Args:
        source: a CSV, TSV, Parquet, .npz, HDF5 or .demo file, or a folder of them; a DataFrame; a
            Minari dataset, or its id or folder; or a dict such as `{"obs": ..., "actions": ...}`.
        env: an env or its id, whose spaces the steps must fit. Without it they are guessed.
        action_mask: the name of the masks, if that is not "action_mask".
        salvage: leave flawed steps out, with a warning, instead of raising.
        observations: names and patterns in order, as `["cos", "sin", "joint_*"]` or
            `"cos,sin,joint_*"`. For a nest it may be a mapping, with those of each part.
        decimal: "." or ",", if a CSV file's numbers do not tell which.
        encoding: that of a CSV file, if it is not UTF-8.
    """
    reading = Reading.of(locals())
    with gym.make(env) if isinstance(env, str) else contextlib.nullcontext(env) as made:
        spaces = (None, None) if made is None else (made.observation_space, made.action_space)
    return as_provider(source, spaces, action_mask, (), reading)


def has_own_spaces(source: Demonstrations | Saved) -> bool:
    """Whether it is a provider or .demo files, which no env need be made for."""
    if not isinstance(source, (str, os.PathLike)):
        return isinstance(source, DemonstrationProvider)
    path = pathlib.Path(source).expanduser()
    return bool(files_in(path, ".demo")) if path.is_dir() else path.suffix.lower() == ".demo"


def as_provider(
    source: Demonstrations,
    spaces: Spaces = (None, None),
    mask: str | None = None,
    limits: Sequence[str] = (),
    reading: Reading | None = None,
) -> DemonstrationProvider:
    """A .demo file and a provider have spaces and masks of their own.

    Args:
        limits: the names of bounds and totals. Arrays under those become parts of the observations.
    """
    reading = reading or Reading()
    dataset: minari.Dataset = source if minari.is_dataset(source) else None
    if isinstance(source, (str, os.PathLike)):
        dataset = minari.find(path := pathlib.Path(source).expanduser())
    if isinstance(source, DemonstrationProvider):
        reading.refuse_unused("a provider", "arrays")
        return source
    if dataset is not None:
        reading.refuse_unused(title := dataset.id, "arrays")
        tables = list(minari.tables(dataset, mask, limits))
        observed = dataset.observation_space  # Limits from the infos make it another.
        own = observed if all(holds(observed, name) for name in limits) else None
        spaces = (
            own if spaces[0] is None else spaces[0],
            dataset.action_space if spaces[1] is None else spaces[1],
        )
    elif isinstance(source, (str, os.PathLike)):
        files, kind = _files(path, "text" if reading.columns else "demo")
        reading.refuse_unused(title := str(source), kind)
        if kind == "demo":
            options = {"alignment": reading.alignment, "salvage": reading.salvage}
            return LocalDemonstrationProvider(path, **options)  # type: ignore[arg-type]
        if kind == "arrays":
            tables = [
                (npz if file.suffix.lower() == ".npz" else hdf5).read(file, mask, limits)
                for file in files
            ]
        else:
            tables = list(map(LogReader(spaces, mask, limits, reading), files))
    elif isinstance(source, Mapping):
        reading.refuse_unused("a dict of arrays", "arrays")
        tables = [from_arrays(title := "The arrays", source, mask, limits)]
    elif isinstance(source, getattr(sys.modules.get("pandas"), "DataFrame", ())):
        reading.refuse_unused("a DataFrame", "table")
        tables = [LogReader(spaces, mask, limits, reading)(source)]
        title = tables[0].title
    else:
        raise TypeError(
            "Expected a path or a DemonstrationProvider, a DataFrame, a Minari dataset or a dict "
            f"of arrays, not {type(source).__name__}."
        )
    return ArrayProvider(title, tables, spaces, mask, reading.salvage)


def _files(path: pathlib.Path, otherwise: str) -> tuple[list[pathlib.Path], str]:
    """Give the files to read and their kind. Of a folder's kinds, the first in `_KINDS` is read.

    Args:
        otherwise: the kind of a file whose suffix is unknown.
    """
    if not path.exists():
        beside = (str(p) for p in path.parent.glob("*") if p.suffix in (*_KINDS, ""))
        raise FileNotFoundError(f"{path} does not exist.{_names.hint(path, beside)}")
    if not path.is_dir():
        if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
            raise ValueError(f"{path} is a workbook. Save its sheet as CSV.")
        return [path], _KINDS.get(path.suffix.lower(), otherwise)
    found: dict[str, list[pathlib.Path]] = {}
    for suffix in (suffix for suffix in _KINDS if suffix != ".txt"):  # That would be a note.
        for file in files_in(path, suffix):
            found.setdefault(_KINDS[suffix], []).append(file)
    if not found:
        raise ValueError(
            f"{path} holds no .demo file, and no other that is read: {', '.join(_KINDS)}."
        )
    if "text" in found:  # The files of a log may be of both kinds.
        found["text"] += found.pop("table", [])
    (kind, files), *others = found.items()
    if left := [file.name for _, each in others for file in each]:
        warnings.warn(
            f"{path} holds files of several kinds. Not read: {listed(left)}.", stacklevel=4
        )
    return sorted(files), kind
