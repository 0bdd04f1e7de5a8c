"""The steps that a runner's envs have taken and that no trajectory holds yet."""

from __future__ import annotations

from typing import Any

import numpy as np
import tree

from ..types import Array, Tree

_FIRST_CAPACITY = 8


def narrowed(x: Array) -> Array:
    """RLlib's batches hold no float64."""
    return x.astype(np.float32) if x.dtype == np.float64 else x


class _Column:
    """An array `[steps, envs, ...]`."""

    def __init__(self, like: Array, capacity: int) -> None:
        self.values = np.empty((capacity, *like.shape), narrowed(like).dtype)

    def write(self, step: int, x: Array) -> None:
        if x.dtype != self.values.dtype:  # say, an env whose first observation holds ints
            wide = np.result_type(self.values, x)
            self.values = narrowed(self.values.astype(wide)) if self._lacks(wide) else self.values
        self.values[step] = x

    def _lacks(self, wide: np.dtype[Any]) -> bool:
        return self.values.dtype != (np.float32 if wide == np.float64 else wide)

    def keep(self, start: int, stop: int, capacity: int) -> None:
        kept = self.values[start:stop]
        if capacity != len(self.values):
            self.values = np.empty((capacity, *kept.shape[1:]), kept.dtype)
        self.values[: len(kept)] = kept


class Table:
    """Named columns with a row for each env at each step. A column may be a nest of arrays."""

    def __init__(self) -> None:
        self.end = 0  # the number of steps ever appended
        self._first, self._capacity = 0, _FIRST_CAPACITY
        self._columns: dict[str, Tree] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._columns

    @property
    def is_full(self) -> bool:
        return self.end - self._first == self._capacity

    def forget(self, first: int) -> None:
        """Make room by dropping the steps before `first`, and growing if that frees too little."""
        start, stop = first - self._first, self.end - self._first
        self._capacity *= 2 if 2 * (stop - start) > self._capacity else 1
        for column in tree.flatten(self._columns):
            column.keep(start, stop, self._capacity)
        self._first = first

    def append(self, values: dict[str, Tree]) -> None:
        step = self.end - self._first
        for name, x in values.items():
            if (column := self._columns.get(name)) is None:
                column = tree.map_structure(lambda like: _Column(like, self._capacity), x)
                self._columns[name] = column
            if type(column) is _Column:
                column.write(step, x)
            else:
                for part, value in zip(tree.flatten(column), tree.flatten(x), strict=True):
                    part.write(step, value)
        self.end += 1

    def read(self, name: str, env: int, first: int, stride: int = 1) -> Tree:
        """A copy of one env's rows, from step `first` on."""
        rows = slice(first - self._first, self.end - self._first, stride), env
        if type(column := self._columns[name]) is _Column:
            return column.values[rows].copy()
        return tree.map_structure(lambda part: part.values[rows].copy(), column)
