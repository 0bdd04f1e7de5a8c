"""The steps that a runner's envs have taken and that no trajectory holds yet."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import tree

from ..types import Tree

Index = int | slice | tuple[int | slice, ...] | np.ndarray
Rows = list[int] | np.ndarray
_FIRST_CAPACITY = 8


def take(x: Tree, index: Index) -> Tree:
    """A copy of some rows of an array, or of a nest of arrays."""
    if type(x) is np.ndarray:
        return x[index].copy()
    return tree.map_structure(lambda part: part[index].copy(), x)


def put(target: Tree, index: Index, x: Tree) -> None:
    if type(target) is np.ndarray:
        target[index] = x
        return
    for part, values in zip(tree.flatten(target), tree.flatten(x), strict=True):
        part[index] = values


def _empty(lead: tuple[int, ...], like: np.ndarray) -> np.ndarray:
    dtype = np.float32 if like.dtype == np.float64 else like.dtype  # As in RLlib's batches.
    return np.empty((*lead, *like.shape[1:]), dtype)


class Table:
    """Named columns of shape `[steps, envs, ...]`. A column may be a nest of arrays."""

    def __init__(self, envs: int) -> None:
        self.end = 0  # This many steps have ever been added.
        self._envs, self._first, self.capacity = envs, 0, _FIRST_CAPACITY
        self._columns: dict[str, Tree] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._columns

    @property
    def is_full(self) -> bool:
        return self.end - self._first == self.capacity

    def forget(self, first: int) -> None:
        """Make room by dropping the steps before `first`, and growing if that frees too little."""
        start, stop = first - self._first, self.end - self._first
        self.capacity *= 2 if 2 * (stop - start) > self.capacity else 1

        def moved(x: np.ndarray) -> np.ndarray:
            new = x if len(x) == self.capacity else np.empty((self.capacity, *x.shape[1:]), x.dtype)
            new[: stop - start] = x[start:stop]
            return new

        self._columns, self._first = tree.map_structure(moved, self._columns), first

    def append(self, values: dict[str, Tree]) -> None:
        self.end += 1
        for name, x in values.items():
            self.write(name, x)

    def write(self, name: str, x: Tree, envs: slice = slice(None)) -> None:
        """Set a column of the latest step."""
        if (column := self._columns.get(name)) is None:
            column = self._columns[name] = tree.map_structure(
                lambda like: _empty((self.capacity, self._envs), like), x
            )
        put(column, (self.end - self._first - 1, envs), x)

    def latest(self, name: str) -> Tree:
        return take(self._columns[name], self.end - self._first - 1)

    def columns(self, env: int, first: int) -> dict[str, Tree]:
        """Views of one env's rows, from step `first` on."""
        at = slice(first - self._first, self.end - self._first), env
        return {
            k: x[at] if type(x) is np.ndarray else take(x, at) for k, x in self._columns.items()
        }

    def read(self, name: str, env: int, first: int, stride: int = 1) -> Tree:
        """One env's rows, from step `first` on."""
        rows = slice(first - self._first, self.end - self._first, stride)
        return take(self._columns[name], (rows, env))


class Slots:
    """Named columns of shape `[slots, ...]`, for steps that begin and end in any order."""

    def __init__(self) -> None:
        self._columns: dict[str, Tree] = {}
        self._free: list[int] = []
        self._capacity = 0

    def allot(self, count: int) -> list[int]:
        if count > len(self._free):
            added = max(self._capacity, count)
            self._columns = tree.map_structure(
                lambda x: np.concatenate([x, _empty((added,), x)]), self._columns
            )
            self._free += range(self._capacity, self._capacity + added)
            self._capacity += added
        slots = self._free[-count:]
        del self._free[-count:]
        return slots

    def release(self, slots: list[int]) -> None:
        self._free += slots

    def write(self, slots: Rows, values: dict[str, Tree]) -> None:
        index = np.asarray(slots)
        for name, x in values.items():
            if name not in self._columns:
                self._columns[name] = tree.map_structure(lambda y: _empty((self._capacity,), y), x)
            put(self._columns[name], index, x)

    def read(self, name: str, slots: Rows) -> Tree:
        if type(column := self._columns[name]) is np.ndarray:
            return column[slots]
        return tree.map_structure(lambda part: part[slots], column)

    def reader(self, slots: Rows) -> Callable[[str, int], Tree | None]:
        index = np.asarray(slots)
        return lambda name, stride: (
            self.read(name, index[::stride]) if name in self._columns else None
        )
