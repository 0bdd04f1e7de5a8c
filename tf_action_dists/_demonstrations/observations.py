"""Hold observations at about their own size, and give them as float32 when they are used."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .. import _spaces
from .._types import Space
from .spec import COUNTED


class OneHots:
    """Rows of zeros with ones at `places`. A checkpoint that holds its steps names this class."""

    def __init__(self, places: np.ndarray, width: int) -> None:
        self.places, self.width = places, width

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, rows: int | slice | np.ndarray) -> OneHots:
        return OneHots(self.places[rows], self.width)

    def __array__(self, dtype: object = None, copy: object = None) -> np.ndarray:
        hot = np.zeros((*self.places.shape[:-1], self.width), np.float32)
        np.put_along_axis(hot, self.places, 1, -1)
        return hot


Rows = np.ndarray | OneHots  # of one leaf of the observation


def compact(space: Space, x: np.ndarray) -> Rows:
    if not isinstance(space, COUNTED):
        return x if x.itemsize < 4 else x.astype(np.float32, copy=False)
    leaf = _spaces.leaf(space)
    places = x.reshape(len(x), -1) + (np.cumsum((0, *leaf.branches[:-1])) - leaf.low)
    return OneHots(places.astype(np.min_scalar_type(sum(leaf.branches))), sum(leaf.branches))


def expanded(rows: Rows) -> np.ndarray:
    return np.asarray(rows, np.float32)


def joined(parts: Sequence[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    if len(hot := [x for x in parts if isinstance(x, OneHots)]) == len(parts):
        return OneHots(np.concatenate([x.places for x in hot]), hot[0].width)
    return np.concatenate(list(map(np.asarray, parts)))
