"""From an env's observations to a network's inputs, in the layout that RLlib's models expect.

A nest becomes one float32 vector, in its space's own order, with a one-hot for each choice.
"""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import tree

from .. import _spaces
from .._spaces import arrays
from .._types import Array, Path, Space, Tree

_COUNTED = (gym.spaces.Discrete, gym.spaces.MultiDiscrete)


def parts_of(space: Space, path: Path = ()) -> Iterator[tuple[Path, Space]]:
    """The leaves in the order of the space's own keys, where `_spaces.walk` sorts them."""
    if (children := _spaces.children(space)) is None:
        yield path, space
        return
    for key in space.spaces if isinstance(space, gym.spaces.Dict) else children:
        yield from parts_of(children[key], (*path, key))


def check_space(space: Space) -> None:
    """Refuse text, sequences, graphs and nests that are too deep. Rows are `Repeated` by now."""
    _spaces.check_depth(space, "observation")
    unfit = {
        path: part
        for path, part in parts_of(space)
        if (part.shape is None or part.dtype is None) and not _spaces.is_repeated(part)
    }
    for path, part in unfit.items():
        kept = [k for k in _spaces.children(space) or () if all(p[0] != k for p in unfit)]
        example = f', as in --wrapper "gymnasium.wrappers.FilterObservation({kept})"' * bool(kept)
        where = f"The observation's part '{_spaces.path_name(path)}'" if path else "The observation"
        is_rows = isinstance(part, (gym.spaces.Sequence, gym.spaces.Graph))
        raise ValueError(
            f"{where} is a {type(part).__name__}, and a network needs numbers of a fixed shape. "
            f"Wrap the env to encode it or to leave it out{example}."
            + " If it holds rows, name it in picks, for_each or max_rows."
            * is_rows
        )


def non_finite(nest: object) -> str | None:
    """The word "NaN" or "infinite", if some float in the nest is so."""
    for x in [nest] if type(nest) is np.ndarray else map(np.asarray, tree.flatten(nest)):
        if x.dtype.kind == "f" and not np.isfinite(x).all():
            return "NaN" if np.isnan(x).any() else "infinite"
    return None


class Part:
    """A leaf of the observation. Its `width` counts its encoded values, which are over `scale`."""

    def __init__(
        self, path: Path, space: Space, *, is_centred: bool = False, scale: float = 1.0
    ) -> None:
        self.path, self.space, self.is_centred, self.scale = path, space, is_centred, scale
        self.leaf = _spaces.leaf(space, path) if isinstance(space, _COUNTED) else None
        self.shape: tuple[int, ...] = space.shape or ()
        self.width = sum(self.leaf.branches) if self.leaf else math.prod(self.shape)

    def __str__(self) -> str:
        return _spaces.describe(self.space, self.path)

    def stacked(self, values: Sequence[Tree]) -> np.ndarray:
        """A checked copy. A value beyond a Box's bounds is kept, as Gymnasium keeps it."""
        try:
            x = np.array(values)
        except ValueError:  # The envs disagree about an axis of length 1, or one is wrong.
            x = np.stack([self._shaped(np.array([value]))[0] for value in values])
        if x.shape[1:] != self.shape:
            x = self._shaped(x)
        if x.dtype.kind not in "biuf":
            raise ValueError(f"The observation for {self} is {values[0]!r}, which is no number.")
        if (leaf := self.leaf) is not None:
            flat = x.reshape(len(x), -1)
            is_wrong = (flat < leaf.low) | (flat > leaf.high) | (flat % 1 != 0)
            if is_wrong.any():
                raise ValueError(f"The observation {x[is_wrong.any(1)][0]} is not in {self}.")
        return x

    def _shaped(self, x: np.ndarray) -> np.ndarray:
        if [n for n in x.shape[1:] if n != 1] != [n for n in self.shape if n != 1]:
            raise ValueError(f"An observation of shape {x.shape[1:]} does not fit {self}.")
        return x.reshape(len(x), *self.shape)

    def typed(self, x: Array) -> Array:
        """In the space's dtype, where a whole number past its range must not wrap round."""
        dtype = self.space.dtype
        if not isinstance(x, np.ndarray) or x.dtype == dtype:
            return x
        assert dtype is not None
        if dtype.kind in "iu" and x.dtype.kind != "b":
            if x.dtype.kind == "f" and ((whole := np.rint(x)) != x).any():
                warnings.warn(
                    f"Observations have fractions, and are rounded to fit {self}.", stacklevel=1
                )
                x = whole
            limits = np.iinfo(dtype.name)
            x = np.clip(x.astype(np.float64), limits.min, limits.max)
        return x.astype(dtype)

    @functools.cached_property
    def _one_hots(self) -> tuple[np.ndarray, np.ndarray]:
        """The element and the value that each encoded column stands for."""
        assert self.leaf
        values = map(np.arange, self.leaf.low, self.leaf.high + 1)
        return np.repeat(np.arange(self.leaf.size), self.leaf.branches), np.hstack(list(values))

    def flat(self, x: Array) -> Array:
        """Give `[rows, width]` in float32, from NumPy arrays and tensors alike."""
        module = arrays.library(x)
        x = module.reshape(x, [-1, math.prod(self.shape)])
        if self.leaf:
            elements, values = self._one_hots
            x = arrays.cast(x, np.int64)
            if self.leaf.size > 1:
                x = arrays.take(x, elements, 1)
            x = module.equal(x, values)
        x = arrays.cast(x, np.float32)
        if self.is_centred:
            return (x - 128) / 128
        return x if self.scale == 1 else x / self.scale


class Listed(Part):
    """A leaf that is encoded row by row in Python, so that it cannot be exported."""

    def __init__(
        self, path: Path, space: Space, shape: tuple[int, ...], encode: Callable[..., np.ndarray]
    ) -> None:
        super().__init__(path, space)
        self.shape, self.width, self._encode = shape, math.prod(shape), encode

    def stacked(self, values: Sequence[Tree]) -> np.ndarray:
        return np.array(list(map(self._encode, values)), np.float32)


class Repeated(Listed):
    """RLlib's `Repeated` is the number of its items, and then those, padded with zeros.

    It also takes the items stacked, as a `Sequence` may give them.
    """

    def __init__(self, path: Path, space: Space, items: Encoding, most: int) -> None:
        super().__init__(path, space, (1 + most * items.width,), self._encoded)
        self.items, self.most = items, most

    @classmethod
    def of(cls, space: Space) -> Repeated:
        child, most = vars(space)["child_space"], vars(space)["max_len"]
        items = Encoding(child, [Part(*each) for each in parts_of(child)], flattens=True)
        return cls((), space, items, most)

    def _columns(self, value: Array) -> list[Array] | None:
        """Give the values of each of the items' parts, if they are stacked in a nest."""
        is_tuple = isinstance(self.items.space, gym.spaces.Tuple) and isinstance(value, tuple)
        are_columns = is_tuple and value and not isinstance(value[0], (tuple, list))
        if are_columns or isinstance(value, Mapping):
            return [functools.reduce(item, part.path, value) for part in self.items.parts]
        return None

    def count(self, value: Array) -> int:
        """A graph without edges has None for them."""
        return 0 if value is None else len((self._columns(value) or [value])[0])

    def _encoded(self, value: Array) -> np.ndarray:
        items, found = self.items, np.zeros(self.width, np.float32)
        if (count := self.count(value)) > self.most:
            where = f" at '{_spaces.path_name(self.path)}'" * bool(self.path)
            raise ValueError(
                f"An observation has {count} items{where}, but its space holds {self.most}. For a "
                "Sequence or a Graph, the action's size or max_rows sets that."
            )
        if count:
            pairs = zip(items.parts, self._columns(value) or items.by_part(value), strict=True)
            x = np.ravel(np.asarray(items.of_leaves([part.stacked(own) for part, own in pairs])))
            found[0], found[1 : 1 + len(x)] = count, x
        return found


class Encoding:
    """Call it with a list of observations. It gives a batch that shares no memory with them.

    Attributes:
        parts: the leaves, in the space's own order.
        shape: that of an encoded row, or None if the leaves stay as the env gave them.
    """

    def __init__(self, space: Space, parts: Sequence[Part], *, flattens: bool) -> None:
        self.space, self.parts, first = space, parts, parts[0]
        self.width = sum(part.width for part in parts)
        self.shape: tuple[int, ...] | None = None
        if flattens and (first.path or first.leaf):
            self.shape = (self.width,)
        elif first.is_centred or isinstance(first, Listed):
            self.shape = first.shape

    def __call__(self, rows: Sequence[Tree]) -> Tree:
        pairs = zip(self.parts, self.by_part(rows), strict=True)
        return self.of_leaves([part.stacked(values) for part, values in pairs])

    def by_part(self, rows: Sequence[Tree]) -> list[Sequence[Tree]]:
        try:
            return list(_split(self.space, rows))
        except (LookupError, TypeError, ValueError):
            for row in rows:  # This names the part that is wrong.
                _spaces.unpack(self.space, row, "observation")
            raise

    def of_leaves(self, values: Sequence[Array]) -> Tree:
        """Encode a batch for each of the parts, of NumPy arrays or of tensors."""
        pairs = zip(self.parts, values, strict=True)
        if self.shape is not None:
            flat = arrays.concat([part.flat(x) for part, x in pairs])
            return arrays.library(flat).reshape(flat, [-1, *self.shape])
        if not self.parts[0].path:
            return self.parts[0].typed(values[0])
        by_path = {part.path: part.typed(x) for part, x in pairs}
        return _spaces.pack(self.space, map(by_path.get, sorted(by_path)))

    def of_columns(self, x: np.ndarray) -> np.ndarray:
        """Encode rows that have all leaves side by side already, and a one-hot for each choice."""
        if self.shape is None:
            return self.parts[0].typed(x.reshape(-1, *self.parts[0].shape))
        x = x.reshape(-1, *self.shape).astype(np.float32, copy=False)
        if any(part.scale != 1 for part in self.parts):
            scales = np.array([part.scale for part in self.parts], np.float32)
            x = x / np.repeat(scales, [part.width for part in self.parts])
        if centred := [part.path for part in self.parts if part.is_centred]:
            return np.where(self.marks(centred)[0], (x - 128) / 128, x)
        return x

    def columns(self) -> dict[Path, np.ndarray]:
        """Tell where each part lies in a flat row. Those of a Box have its shape."""
        found, end = {}, 0
        for part in self.parts:
            own = np.arange(end, end := end + part.width, dtype=np.int32)
            found[part.path] = own if part.leaf else own.reshape(part.shape)
        return found

    def check_finite(self, obs: Tree) -> None:
        for part, values in zip(self.parts, self.by_part([obs]), strict=True):
            if type(part) is Listed:
                continue
            is_ready = type(part) is Part and type(values[0]) is np.ndarray
            if found := non_finite(values[0] if is_ready else part.stacked(values)):
                raise ValueError(f"The observation for {part} is {found}.")

    def marks(self, paths: Collection[Path]) -> list[np.ndarray]:
        """For each array of an encoded row, which of its values come from these parts."""
        if self.shape is None:
            parts = sorted(self.parts, key=lambda part: part.path)
            return [np.full(part.shape, part.path in paths) for part in parts]
        each = [np.full(part.width, part.path in paths) for part in self.parts]
        return [np.concatenate(each).reshape(self.shape)]


def item(nest: Any, key: str | int) -> Tree:
    return getattr(nest, str(key)) if type(nest) is gym.spaces.GraphInstance else nest[key]


def _split(space: Space, rows: Sequence[Any]) -> Iterator[Sequence[Tree]]:
    if isinstance(space, gym.spaces.Dict):
        for key, part in space.spaces.items():
            yield from _split(part, [item(row, key) for row in rows])
    elif isinstance(space, gym.spaces.Tuple):
        for part, values in zip(space.spaces, zip(*rows, strict=True), strict=True):
            yield from _split(part, values)
    else:
        yield rows
