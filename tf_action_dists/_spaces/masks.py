"""Share a mask out among the leaves of a space."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping

import numpy as np

from .._types import Array, Nest, Path, Space
from . import arrays
from .codec import as_array
from .leaf import describe, leaf
from .tree import children, leaves, walk


def by_leaf(
    space: Space,
    sizes: Mapping[Path, int],
    mask: Nest,
    path: Path = (),
    *,
    strict: bool,
    any_shape: bool,
) -> dict[Path, Array]:
    """Give the `[..., size]` mask of each leaf that has one.

    Args:
        sizes: the entries that each leaf takes.
        mask: flat or a nest, at any level. A tuple that is no nest is joined end to end, as
            Gymnasium's masks for a MultiDiscrete must be.
        strict: false for the mask in an observation. That has one axis of rows, and then its
            entries in any shape. It may also hold masks for leaves that take none.
        any_shape: leave it to the caller to check a single leaf's mask, which may have more axes.
    """
    taken = flat_sizes(space, sizes, path)
    needed, parts, where = sum(taken.values()), children(space) or {}, describe(space, path)
    is_maskable = any(sizes[below] for below, _ in walk(space, path))
    if mask is None or not (is_maskable or strict):
        return {}
    if isinstance(mask, (tuple, list)) and _is_nest(mask, len(parts), needed):
        mask = dict(enumerate(mask))
    if isinstance(mask, Mapping):
        if extra := [key for key in mask if key not in parts]:
            raise ValueError(f"The mask has keys {extra} that {where} lacks.")
        below = (
            by_leaf(parts[key], sizes, own, (*path, key), strict=strict, any_shape=any_shape)
            for key, own in mask.items()
        )
        return {key: piece for found in below for key, piece in found.items()}
    pieces = [arrays.cast(as_array(x), np.float32) for x in _pieces(mask)]
    if not strict and (parts or not any_shape):
        pieces = list(map(_flat_rows, pieces))
    if any(x.shape == () for x in pieces):
        raise ValueError(f"The mask for {where} is a single value. It needs an entry per choice.")
    allowed = arrays.concat(pieces)
    # A stored policy may observe a stand-in under the key of its shares, which once took no mask.
    is_spare = not strict and path and all(x.kind == "simplex" for x in leaves(space))
    if is_spare and not any_shape and allowed.shape[-1] != needed:
        warnings.warn(
            f"The mask for {where} is ignored: it needs an entry per share.", stacklevel=1
        )
        return {}
    if any_shape and needed and not parts:
        return {path: allowed}
    if (found := allowed.shape[-1]) is not None and found != needed:
        needs = f"needs {needed}" if needed else "takes no mask"
        if any(sizes[below] and below not in taken for below, _ in walk(space, path)):
            needs += " in flat form. Shares and bins are masked by key, in a nest like the space"
        needs += ", or a nest with the mask of each leaf" * bool(any_shape and needed)
        raise ValueError(f"The mask has {found} entries, but {where} {needs}.")
    return dict(zip(taken, arrays.split(allowed, list(taken.values())), strict=True))


def flat_sizes(space: Space, sizes: Mapping[Path, int], path: Path = ()) -> dict[Path, int]:
    """The entries of a flat mask. It covers the discrete leaves, or else the only leaf."""
    found = list(walk(space, path))
    return {
        below: sizes[below]
        for below, each in found
        if sizes[below] and (len(found) == 1 or leaf(each).is_discrete)
    }


def _flat_rows(x: Array) -> Array:
    return arrays.library(x).reshape(x, [-1, math.prod(tuple(x.shape)[1:] or x.shape)])


def _pieces(mask: Nest) -> list[Nest]:
    if isinstance(mask, Mapping):
        mask = tuple(mask[key] for key in sorted(mask))
    if isinstance(mask, tuple) and not all(map(np.isscalar, mask)):
        return [piece for item in mask for piece in _pieces(item)]
    return [mask]


def _is_nest(mask: tuple | list, parts: int, needed: int) -> bool:
    """Whether it has an item per part of a Tuple, and is not a flat mask or the rows of one."""
    if len(mask) != parts or all(map(np.isscalar, mask)):
        return False
    if isinstance(mask, tuple) or any(item is None or isinstance(item, Mapping) for item in mask):
        return True
    return any(tuple(as_array(item).shape)[-1:] != (needed,) for item in mask)
