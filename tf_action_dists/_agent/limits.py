"""Find the bounds and the totals of a step in its encoded observation."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping

import gymnasium as gym
import numpy as np
import tensorflow as tf
import tree

from .. import _spaces
from .._heads import ActionHead, limits
from .._heads.limits import Limit, Limits
from .._heads.rules import Leaves
from .._numerics.interval import finite_ends, inward
from .._spaces import Leaf, arrays, holds
from .._types import Array, Nest, Path, Space
from .encoding import Encoding
from .mask import columns_by_leaf, nest_of, traced_width

Present = Mapping[str, Array]  # For each key whose rows vary, it has `[batch, rows]`.


def _boxes(observed: Space, key: str, setting: str) -> tuple[Space, list[Path]]:
    if not holds(observed, key):
        raise ValueError(
            f"{setting}={key!r} needs a Dict observation with that key, not "
            f"{_spaces.describe(observed, ())}; or else an env with that key in the info of its "
            "reset, or with a method of that name."
        )
    found = list(_spaces.walk(space := observed[key], (key,)))  # type: ignore[index]
    for path, part in (each for each in found if not isinstance(each[1], gym.spaces.Box)):
        raise ValueError(
            f"{setting} must be observed as a Box, not {_spaces.describe(part, path)}."
        )
    return space, [path for path, _ in found]


def bounds_in(observed: Space, leaves: Leaves, key: str) -> dict[int, list[Path]]:
    """For each leaf with bounds, give the path of their array, or those of the low and the high."""
    space, paths = _boxes(observed, key, "action_bounds")
    numbers = _spaces.pack(space, range(len(paths)))
    found = limits.by_leaf(f"The observation's {key!r}", leaves, numbers)
    return {place: [paths[i] for i in tree.flatten(own)] for place, own in found}


def totals_in(observed: Space, head: ActionHead) -> dict[int, list[Path]]:
    found = {}
    for place, part in enumerate(head.parts):
        if isinstance(name := part.family.budget, str):
            setting = "at_most" if part.family.has_slack else "total"
            space, found[place] = _boxes(observed, name, setting)
            if not isinstance(space, gym.spaces.Box) or space.low.size != 1:
                raise ValueError(f"{setting}={name!r} must be one number, not {space}.")
    return found


def scales(observed: Space, head: ActionHead, key: str | None) -> dict[Path, float]:
    """Limits are encoded over a power of two near their leaf's size.

    No filter may touch them. This way a network sees numbers near 1, and no digit is lost.
    """

    def scale(leaf: Leaf) -> float:
        largest = np.nan_to_num(np.abs([leaf.low, leaf.high]), posinf=0).max()
        return 2.0 ** math.ceil(math.log2(largest)) if largest else 1.0

    found = [*(bounds_in(observed, head.leaves, key) if key else {}).items()]
    found += totals_in(observed, head).items()
    return {path: scale(head.parts[place].env) for place, paths in found for path in paths}


def _are_in_order(x: np.ndarray, at: np.ndarray, least: np.ndarray, most: np.ndarray) -> bool:
    """A policy asks this in every step, so it takes as few calls as it can."""
    low, high = x.take(at[0], 1), x.take(at[1], 1)
    return bool(((least <= low) & (low <= high) & (high <= most)).all())


class LimitReader:
    """It reads NumPy arrays and tensors alike. It also reads the mask, on which a total depends.

    Attributes:
        columns: where the limits of each leaf lie.
        keys: those of the observation that hold limits.
        row_axes: for each array of bounds that has an axis of rows, their key and that axis.
    """

    def __init__(
        self, encoding: Encoding, head: ActionHead, mask_key: str | None, key: str | None
    ) -> None:
        self._head, self._encoding, self.bounds_key = head, encoding, key
        bounds = bounds_in(encoding.space, head.leaves, key) if key else {}
        totals, at = totals_in(encoding.space, head), encoding.columns()
        self.totals = list(dict.fromkeys(str(path[0]) for (path,) in totals.values()))
        self.keys = {*self.totals, *[key] * bool(key)}
        self._masks = columns_by_leaf(encoding, head, mask_key) if mask_key else {}
        self._scales = {
            int(x): part.scale
            for part in encoding.parts
            if part.scale != 1
            for x in at[part.path].flat
        }
        self.columns, self.row_axes = dict[int, Limit](), dict[Path, tuple[str, int]]()
        for place in sorted({*bounds, *totals}):
            part, each = head.parts[place], [at[path] for path in bounds.get(place, ())]
            ends = limits.ends_of(part.env, each[0] if len(each) == 1 else each) if each else []
            if any(x.ndim > 1 for x in ends):
                raise ValueError(
                    f"The bounds of {part.env} are observed with the shapes "
                    f"{[list(x.shape) for x in each]}, and have too many axes."
                )
            total = at[totals[place][0]].ravel() if place in totals else None
            low, high = ends or (None, None)
            self.columns[place] = Limit(low, high, total)
            for path in bounds.get(place, ()) if part.over else ():
                if at[path].shape[(axis := 2 - len(each)) :] == part.env.shape:
                    self.row_axes[path] = part.key, axis

    @property
    def reads(self) -> bool:
        return bool(self.columns or self._masks)

    def _read(self, x: Array, present: Present) -> dict[int, Limit]:
        """The elements of an absent row are held where they add nothing."""
        module, found = arrays.library(x), {}

        def taken(at: np.ndarray | None) -> Array:
            if at is None:
                return None
            own = arrays.take(x, at, 1)
            return own * self._scales[at[0]] if at[0] in self._scales else own

        for place in self._head.checks:
            part = self._head.parts[place]
            low, high, total = map(taken, self.columns.get(place, Limit()))
            if part.key in present and (low is not None or module is np):
                leaf, is_there = part.env, self._of_elements(place, present)
                ends = finite_ends(leaf) if low is None else (low, high)
                blank = leaf.blank.astype(np.float32)
                low, high = (module.where(is_there, end, blank) for end in ends)
            if low is not None or total is not None:
                found[place] = Limit(low, high, total)
        return found

    def _of_elements(self, place: int, present: Present) -> Array:
        part = self._head.parts[place]
        rows = np.arange(part.env.size) // (part.env.size // part.length)
        there = present[part.key]
        return arrays.take(there, rows, 1) if part.env.size > part.length else there

    def limited(self, x: tf.Tensor, present: Present) -> Limits:
        """Float bounds move inward, since the env may have rounded its own to observe them."""
        found = self._read(x, present)
        for place, (low, high, total) in found.items():
            if low is not None and not self._head.parts[place].family.is_finite:
                found[place] = Limit(*inward(low, high), total)
        return found

    def masked(self, inputs: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
        """Write the mask and the limits of encoded observations into a head's inputs."""
        mask: Nest = nest_of({k: tf.gather(x, at[0], axis=1) for k, at in self._masks.items()})
        structure = self._head.structure
        return structure.masked(inputs, mask, is_observed=True, limited=self.limited(x, {}))

    @functools.cached_property
    def width(self) -> int:
        """That of the masked inputs."""
        return traced_width(self.masked, self._head, self._encoding)

    @functools.cached_property
    def _plain(self) -> list[np.ndarray] | None:
        """If all limits are bounds of floats, give their columns and the space's encoded bounds."""
        parts = [self._head.parts[place] for place in self._head.checks]
        if not all(part.family.fills_box for part in parts):
            return None
        at = np.hstack([self.columns[place][:2] for place in self._head.checks])
        ends = np.hstack([finite_ends(part.env) for part in parts])
        scales = [self._scales.get(column, 1) for column in at[0]]
        least, most = (ends / scales).astype(np.float32)
        return [at, least, most]

    def check(self, x: np.ndarray, present: Present | None = None) -> None:
        """Refuse to act on encoded observations that leave a leaf no action."""
        if self._plain and _are_in_order(x, *self._plain):
            return
        found = self._read(x, present := present or {})
        for place, check in self._head.checks.items():
            part = self._head.parts[place]
            mask: Array = None
            at, entries = self._masks.get(part.leaf.path), part.family.mask_size
            if at is not None and at.size % entries == 0:
                mask = (x[:, at.reshape(-1, entries)] > 0).any(1)
                if part.key in present:
                    mask |= np.repeat(~present[part.key], entries // part.length, 1)
            if place in found or mask is not None:
                check(found.get(place, Limit()), mask)
