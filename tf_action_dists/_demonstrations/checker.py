"""Check the arrays of a table against their spaces."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping, Sequence

import gymnasium as gym
import numpy as np

from .. import _spaces
from .._types import Space
from .spec import COUNTED
from .tables import SALVAGE, Named, Table, Tree, extremes, place

_LARGEST = np.finfo(np.float32).max
_ROUNDING = 4 * float(np.finfo(np.float32).eps)


def without_text(space: Space) -> Space:
    if not any(isinstance(part, gym.spaces.Text) for _, part in _spaces.walk(space)):
        return space
    if isinstance(space, gym.spaces.Dict):
        pairs = [(k, x) for k, x in space.spaces.items() if not isinstance(x, gym.spaces.Text)]
        return gym.spaces.Dict([(key, without_text(part)) for key, part in pairs])
    if isinstance(space, gym.spaces.Tuple):
        return gym.spaces.Tuple(
            without_text(x) for x in space if not isinstance(x, gym.spaces.Text)
        )
    raise ValueError(f"The observations are text, in {space}. A policy needs numbers.")


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [n for n in shape if n != 1]


def _is_outside(x: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """By more than rounding."""
    low, high = np.asarray([low, high], float)
    return (x < low - _ROUNDING * np.abs(low)) | (x > high + _ROUNDING * np.abs(high))


class Checker:
    """It raises at the first flawed row, or with `salvage` marks it in `flawed`.

    Attributes:
        remarks: what the user should know although it is no flaw, and in how many rows it holds.
    """

    def __init__(self, table: Table, salvage: bool) -> None:
        self._ends, self._salvage, self._origin = table.ends, salvage, table.origin
        self.flawed = table.origin.flawed.copy() if table.origin else np.zeros(table.ends[-1], bool)
        self.remarks = collections.Counter[str]()

    def _without_finals(self, x: np.ndarray) -> np.ndarray:
        """The rows of `x` that belong to steps. The others are episodes' last observations."""
        ends = self._ends
        return np.delete(x, ends + np.arange(len(ends)), 0) if len(x) > ends[-1] else x

    def _refuse(self, name: str, x: np.ndarray, wrong: np.ndarray, why: str) -> None:
        wrong = np.reshape(wrong, (len(x), -1))
        if wrong.any() and not self._salvage:
            row, element = divmod(int(wrong.argmax()), wrong.shape[1])
            value, ends = x[row].ravel()[element], self._ends
            if self._origin and len(x) > ends[-1]:  # Each episode has gained a last observation.
                row -= int(np.searchsorted(ends + np.arange(len(ends)), row, "right"))
            where = place(self._origin, name, row, element)
            raise ValueError(f"{where} holds {value}, which is {why}. {SALVAGE}")
        self.flawed |= self._without_finals(np.asarray(wrong.any(1)))

    def leaves(
        self, space: Space, named: Named, *, is_action: bool
    ) -> Iterator[tuple[Space, np.ndarray]]:
        """Each leaf with its `[rows, ...]`: in an action's order, or in an observation's."""
        name, value = named
        if (parts := _spaces.children(space)) is None:
            if isinstance(value, Mapping):
                raise ValueError(f"{name!r} has the parts {list(value)}, but its space is {space}")
            if value is None:
                raise ValueError(f"{name!r} holds text, but its space is {space}")
            yield space, self._leaf(space, name, value, is_action)
            return
        given = {str(k): x for k, x in value.items()} if isinstance(value, Mapping) else {}
        texts = {str(key) for key, part in parts.items() if isinstance(part, gym.spaces.Text)}
        if set(given) | texts != set(map(str, parts)):
            needed = ", ".join(f"'{name}/{key}'" for key in parts)
            raise ValueError(
                f"the space is a nest, which needs {needed}, not {list(given) or name!r}"
            )
        for key in space.spaces if isinstance(space, gym.spaces.Dict) and not is_action else parts:
            if str(key) in texts:
                self.remarks[f"'{name}/{key}' is text, which is left out"] += len(self.flawed)
            else:
                below = Named(f"{name}/{key}", given[str(key)])
                yield from self.leaves(parts[key], below, is_action=is_action)

    def _leaf(self, space: Space, name: str, x: np.ndarray, is_action: bool) -> np.ndarray:
        if space.shape is None or _squeezed(x.shape[1:]) != _squeezed(space.shape):
            raise ValueError(
                f"each row of {name!r} has shape {x.shape[1:]}, which does not fit {space}"
            )
        x = self.finite(Named(name, x)).reshape(len(x), *space.shape)
        if not (is_action or isinstance(space, COUNTED)):
            if isinstance(space, gym.spaces.Box):
                self._note_outliers(space, name, x, "is used as it is")
            return x
        leaf = _spaces.leaf(space)
        low, high = (end.reshape(leaf.shape) for end in (leaf.low, leaf.high))
        if isinstance(space, gym.spaces.Box) and not leaf.is_discrete:
            has_outliers = self._note_outliers(space, name, x, "is clipped, as an env clips it")
            return np.clip(x, low, high) if has_outliers else x
        if not leaf.is_discrete:
            self._refuse(name, x, _is_outside(x, low, high), f"outside {leaf}")
            return np.clip(x, low, high)
        kept = np.clip(np.round(x) if x.dtype.kind == "f" else x, low, high)
        self._refuse(name, x, x != kept, f"outside {leaf}")
        return kept.astype(np.int64, copy=False)

    def _note_outliers(self, box: gym.spaces.Box, name: str, x: np.ndarray, fate: str) -> bool:
        """Tell whether any value lies outside. It is remarked if that is more than rounding."""
        if not np.isfinite([box.low, box.high]).any():
            return False
        if _is_outside(ends := extremes(x), box.low, box.high).any():
            rows = int(_is_outside(x, box.low, box.high).reshape(len(x), -1).any(1).sum())
            self.remarks[f"{name!r} lies outside {_spaces.describe(box, ())}, and {fate}"] += rows
        return bool((ends[0] < box.low).any() or (ends[1] > box.high).any())

    def finite(self, named: Named) -> np.ndarray:
        name, x = named
        if x.dtype.kind != "f" or -_LARGEST <= x.min(initial=0) <= x.max(initial=0) <= _LARGEST:
            return x
        wrong = ~(np.abs(x) <= _LARGEST)
        self._refuse(name, x, wrong, "not a finite number")
        return np.where(wrong, 0, x)

    def of_steps(self, named: Named) -> Tree:
        """A finite nest, without the rows for episodes' last observations."""
        name, value = named
        if isinstance(value, Mapping):
            return {key: self.of_steps(Named(f"{name}/{key}", x)) for key, x in value.items()}
        if value is None:
            raise ValueError(f"{name!r} must hold numbers, not text")
        return self._without_finals(self.finite(named))
