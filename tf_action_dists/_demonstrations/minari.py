"""A Minari dataset, through Minari's own loader, as a table for each episode."""

from __future__ import annotations

import pathlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._extras import require
from .tables import MASKS, Named, Table, Tree, as_numbers, beside

Dataset = Any  # a MinariDataset; the library is optional
_OTHERS = (".demo", ".npz", ".csv", ".tsv", ".parquet")  # A dataset's folder has none.
_ID = re.compile(r"[-\w]+(/[-\w]+)*-v\d+")


def is_dataset(source: object) -> bool:
    return hasattr(source, "iterate_episodes")


def find(path: pathlib.Path) -> Dataset | None:
    """The dataset that this is the folder, a file or the id of. Nothing is downloaded."""
    is_part = path.name in ("main_data.hdf5", "metadata.json")
    places = (path.parent,) if is_part else (path, path / "data")
    folder = next((place for place in places if (place / "metadata.json").is_file()), None)
    is_id = not path.exists() and _ID.fullmatch(path.as_posix())
    has_logs = any(file.suffix in _OTHERS for file in path.glob("*"))
    if not (is_id or (folder and path.exists() and not has_logs)):
        return None
    minari = require(
        "minari", "minari", f"{path} is no file of demonstrations. Reading Minari's data"
    )
    try:
        return minari.MinariDataset(folder) if folder else minari.load_dataset(path.as_posix())
    except FileNotFoundError:
        raise FileNotFoundError(
            f"{path} does not exist, as a file or among your Minari datasets. To fetch it, run: "
            f"minari download {path.as_posix()}"
        ) from None


def _with_dicts(nest: Tree) -> Tree:
    """Minari gives a Tuple space's arrays as a tuple."""
    if isinstance(nest, (dict, tuple)):
        pairs = nest.items() if isinstance(nest, dict) else enumerate(nest)
        return {key: _with_dicts(part) for key, part in pairs}
    return nest


def tables(dataset: Dataset, mask: str | None, limits: Sequence[str]) -> Iterator[Table]:
    for episode in dataset.iterate_episodes():
        if not (steps := len(episode.rewards)):
            continue
        infos = episode.infos or {}
        columns = {k: getattr(episode, k) for k in ("observations", "actions", "rewards")}
        columns |= {key: infos[key] for key in [k for k in (mask, *MASKS) if k and k in infos][:1]}
        obs, actions, rewards, *masks = (
            Named(key, as_numbers(key, _with_dicts(x))) for key, x in columns.items()
        )
        for name in (name for name in limits if name in infos):
            obs = beside(obs, name, as_numbers(name, _with_dicts(infos[name])), [mask, *limits])
        terminated = np.asarray(episode.terminations[-1:], bool)
        truncated = np.asarray(episode.truncations[-1:], bool) & ~terminated
        title = f"{dataset.id}, episode {episode.id}"
        found = masks[0] if masks else None
        yield Table(title, obs, actions, found, rewards, np.array([steps]), terminated, truncated)
