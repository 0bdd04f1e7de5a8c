"""Between an env with some numbers of rows and an agent that has room for more.

Masks and actions are converted as NumPy arrays and as tensors alike.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from .._heads import Part, limits
from .._numerics import shapes
from .._spaces import arrays
from .._types import Array, Nest
from .candidates import Candidates, LeafMask, Sizes
from .mask import nest_of


def padded(x: Array, axis: int, more: int | tf.Tensor) -> Array:
    """Append zeros. A negative number fails in every runtime, where ONNX's `Pad` would crop."""
    if isinstance(x, np.ndarray):
        return np.pad(x, [(0, more if i == axis else 0) for i in range(x.ndim)])
    shape = [more if i == axis else n for i, n in enumerate(shapes.sizes(x))]
    return tf.concat([x, tf.zeros(shape, x.dtype)], axis)


def _entries(mask: LeafMask, sizes: Sizes) -> int:
    return math.prod(axis.length(sizes) for axis in mask.axes)


def mask_width(trained: Candidates, sizes: Sizes) -> int:
    return trained.mask_width + sum(_entries(m, sizes) - m.columns.size for m in trained.masks)


def grown_mask(trained: Candidates, flat: Array, sizes: Sizes, room: Sizes) -> Nest:
    """Turn `[batch, entries]` of an env's masks into a mask for each leaf of the larger agent."""
    module, shift, found = arrays.library(flat), 0, []
    for mask in trained.masks:
        start, entries = mask.start + shift, _entries(mask, sizes)
        shift = shift + entries - mask.columns.size
        batch = len(flat) if module is np else tf.shape(flat)[0]
        shape = [batch, *(axis.length(sizes) for axis in mask.axes)]
        x = module.reshape(flat[:, start : start + entries], shape)
        for i, axis in enumerate(mask.axes, 1):
            if not axis.key:
                continue
            before, cut = (slice(None),) * i, axis.per_row * sizes[axis.key]
            grown = padded(x[(*before, slice(cut))], i, axis.per_row * room[axis.key] - cut)
            join = np.concatenate if module is np else tf.concat
            x = join([grown, x[(*before, slice(cut, None))]], i) if axis.fixed else grown
        found.append(module.reshape(x, [-1, *(axis.length(room) for axis in mask.axes)]))
    return trained.nest(found)


def bounds_by_leaf(trained: Candidates, obs: Mapping[str, Nest]) -> dict[int, list[np.ndarray]]:
    """Give the low and the high of each leaf, for an env with any number of rows."""
    if not (key := trained.limits and trained.limits.bounds_key):
        return {}
    given = limits.by_leaf(f"The value of {key!r}", trained.head.leaves, obs[key])
    return {place: [np.asarray(x) for x in pair] for place, pair in given}  # type: ignore[union-attr]


def rows_of_bounds(trained: Candidates, bounds: Mapping[int, list[np.ndarray]]) -> Sizes:
    each = ((trained.head.parts[place], x) for place, pair in bounds.items() for x in pair)
    return {part.key: len(x) for part, x in each if part.over and x.size > 1}


def grown_bounds(room: Candidates, bounds: Mapping[int, list[np.ndarray]], sizes: Sizes) -> Nest:
    """Lengthen them for the larger agent, which ignores those of absent rows."""

    def grown(part: Part, x: np.ndarray) -> np.ndarray:
        if not (part.over and x.size > 1):
            return x
        if len(x) != sizes[part.key]:
            raise ValueError(f"The bounds have {len(x)} rows, but {part.key!r} {sizes[part.key]}.")
        return padded(x, 0, part.length - len(x))

    parts = room.head.parts
    return nest_of(
        {parts[i].leaf.path: [grown(parts[i], x) for x in xs] for i, xs in bounds.items()}
    )


def shrunk_action(part: Part, x: Array, sizes: Sizes, room: Sizes) -> Array:
    """Turn a batch of the larger agent's actions for one leaf into the env's."""
    if not part.over:
        return x
    rows, spare = sizes[part.key], room[part.key] - sizes[part.key]
    if not part.is_pick or part.leaf.kind == "binary":
        return x[:, :rows]
    if part.length == room[part.key]:
        return x
    module, first_fixed = arrays.library(x), int(part.env.low[0]) + room[part.key]
    return module.where(
        x >= first_fixed, x - (spare if module is np else tf.cast(spare, x.dtype)), x
    )
