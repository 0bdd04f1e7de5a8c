"""Between an env with some numbers of rows and an agent that has room for more.

Masks and actions are converted as NumPy arrays and as tensors alike.
"""

from __future__ import annotations

import math

import numpy as np
import tensorflow as tf

from .._heads import Part
from .._numerics import shapes
from .._spaces import arrays
from .._types import Array, Nest
from .candidates import Candidates, LeafMask, Sizes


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
