"""What an agent carries from step to step: recurrent states, noise, last actions and rewards."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tree

from .._spaces import arrays
from .._types import Array, Tree
from .columns import Columns


class Recalled(NamedTuple):
    source: str  # The column whose earlier values it holds.
    steps: int  # The length of its time axis, or 0 if it holds one value and has none.
    start: Tree  # One value, without a batch axis, that stands for the time before an episode.


@dataclasses.dataclass(frozen=True)
class History:
    """A past is a mapping from the names of `recalled` to a row for each env.

    Attributes:
        unknown: the columns that the network reads, and that no past holds.
    """

    recalled: Mapping[str, Recalled]
    unknown: Sequence[str] = ()

    def start(self, rows: int) -> Columns:
        def filled(entry: Recalled) -> Tree:
            lead = (rows, entry.steps) if entry.steps else (rows,)
            return tree.map_structure(lambda x: np.full((*lead, *x.shape), x), entry.start)

        return {name: filled(entry) for name, entry in self.recalled.items()}

    def after(self, past: Columns, step: Columns) -> Columns:
        """Add whichever sources `step` holds. It serves NumPy arrays and tensors alike."""
        found = dict(past)
        for name, (source, steps, _) in self.recalled.items():
            if source in step and name in past:
                new = step[source]
                found[name] = tree.map_structure(_pushed, past[name], new) if steps else new
        return found

    def restarted(self, past: Columns, rows: Sequence[int]) -> Columns:
        def restart(x: np.ndarray, start: np.ndarray) -> np.ndarray:
            x = x.copy()
            x[rows] = start.reshape(1, *x.shape[1:])
            return x

        return tree.map_structure(restart, past, self.start(1), check_types=False)


def _pushed(window: Array, new: Array) -> Array:
    module = arrays.library(window)
    new = module.reshape(arrays.cast(new, arrays.dtype_of(window)), [-1, 1, *window.shape[2:]])
    return (np.concatenate if module is np else module.concat)([window[:, 1:], new], 1)
