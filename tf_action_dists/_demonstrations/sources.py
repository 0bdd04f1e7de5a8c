"""`load_demonstrations`: choose the reader for what a user gives."""

from __future__ import annotations

import contextlib
import os
import pathlib
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym

from .. import _names
from .._spaces import holds
from . import minari, npz
from .arrays import ArrayProvider, Spaces
from .local import LocalDemonstrationProvider, files_in
from .provider import DemonstrationProvider
from .tables import from_arrays

# The last may also be a MinariDataset.
Demonstrations = str | os.PathLike | DemonstrationProvider | Mapping[str, Any]


def load_demonstrations(
    source: Demonstrations,
    env: gym.Env | str | None = None,
    *,
    action_mask: str | None = None,
    salvage: bool = False,
) -> DemonstrationProvider:
    """Read demonstrations of any kind.

    Args:
        source: a .demo or .npz file, or a folder of either; a Minari dataset, or its id or
            folder; or a dict of arrays such as `{"observations": ..., "actions": ...}`.
        env: an env or its id, whose spaces arrays must fit. Without it they are guessed.
        action_mask: the name of the arrays' masks, if that is not "action_mask".
        salvage: leave flawed steps out, with a warning, instead of raising.
    """
    with gym.make(env) if isinstance(env, str) else contextlib.nullcontext(env) as made:
        spaces = (None, None) if made is None else (made.observation_space, made.action_space)
    return as_provider(source, spaces, action_mask, salvage=salvage)


def has_own_spaces(source: Demonstrations) -> bool:
    """Whether it is a provider or .demo files, which no env need be made for."""
    if not isinstance(source, (str, os.PathLike)):
        return isinstance(source, DemonstrationProvider)
    path = pathlib.Path(source).expanduser()
    return bool(files_in(path, ".demo")) if path.is_dir() else path.suffix.lower() == ".demo"


def as_provider(
    source: Demonstrations,
    spaces: Spaces = (None, None),
    mask: str | None = None,
    *,
    limits: Sequence[str] = (),
    salvage: bool = False,
    alignment: str = "auto",
) -> DemonstrationProvider:
    """A .demo file and a provider have spaces and masks of their own.

    Args:
        limits: the names of bounds and totals. Arrays under those become parts of the observations.
    """
    if isinstance(source, DemonstrationProvider):
        return source
    dataset: Any = source if minari.is_dataset(source) else None
    files: list[pathlib.Path] = []
    if isinstance(source, (str, os.PathLike)):
        path = pathlib.Path(source).expanduser()
        dataset = minari.find(path)
        if dataset is None and not (files := _npz_files(path)):
            return LocalDemonstrationProvider(path, alignment=alignment, salvage=salvage)
    if alignment != "auto":
        raise ValueError(f"An alignment is for .demo files only, and {source} is none.")
    if dataset is not None:
        title, tables = dataset.id, list(minari.tables(dataset, mask, limits))
        observed = dataset.observation_space  # Limits from the infos make it another.
        is_whole = all(holds(observed, name) for name in limits)
        own = observed if is_whole else None, dataset.action_space
        spaces = (
            own[0] if spaces[0] is None else spaces[0],
            own[1] if spaces[1] is None else spaces[1],
        )
    elif files:
        title, tables = str(source), [npz.read(file, mask, limits) for file in files]
    elif isinstance(source, Mapping):
        title = "The arrays"
        tables = [from_arrays(title, source, mask, limits)]
    else:
        raise TypeError(
            "Expected a path or a DemonstrationProvider, a Minari dataset or a dict of arrays, not "
            f"{type(source).__name__}."
        )
    return ArrayProvider(title, tables, spaces, mask, salvage)


def _npz_files(path: pathlib.Path) -> list[pathlib.Path]:
    if not path.exists():
        beside = (str(p) for p in path.parent.glob("*") if p.suffix in (".npz", ".demo", ""))
        raise FileNotFoundError(f"{path} does not exist.{_names.hint(path, beside)}")
    if path.is_dir():
        return [] if files_in(path, ".demo") else files_in(path, ".npz")
    return [path] if path.suffix.lower() == ".npz" else []
