"""The *limits* of a step: the bounds of its leaves, and the totals of its allocations.

Reading them works on NumPy arrays and on tensors alike.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from .._numerics.interval import inward
from .._spaces import Leaf, arrays, codec
from .._types import Array, Nest
from .part import Part
from .rules import Leaves


class Limit(NamedTuple):
    """Bounds are `[..., size]` and a total is `[..., 1]`, in the env's units."""

    low: Array = None
    high: Array = None
    total: Array = None


Limits = Mapping[int, Limit]  # They go by the places of their leaves.


def by_leaf(what: str, leaves: Leaves, value: Nest, name: str = "") -> Iterator[tuple[int, Nest]]:
    """Give the place and the value of each leaf that a nest names. A key may be a whole path."""
    if value is None:
        return
    below = leaves.named(what, name) if name else range(len(leaves.each))
    if isinstance(value, (tuple, list)) and f"{name}/0".lstrip("/") in leaves.below:
        value = dict(enumerate(value))
    if isinstance(value, Mapping):
        for key, own in value.items():
            path = "/".join(map(str, key)) if isinstance(key, tuple) else key
            yield from by_leaf(what, leaves, own, f"{name}/{path}".lstrip("/"))
    elif below and "/".join(map(str, leaves.each[below[0]].path)) == name:
        yield below[0], value
    elif below:
        known = [leaves.each[place].name for place in below]
        raise ValueError(f"{what} must be a mapping with some of the leaves {known} as its keys.")


def _shape(x: Array) -> tuple[int | None, ...]:
    return tuple(x.shape.as_list()) if tf.is_tensor(x) else x.shape


def _ends_with(x: Array, tail: tuple[int, ...]) -> bool:
    return len(_shape(x)) >= len(tail) and _shape(x)[len(_shape(x)) - len(tail) :] == tail


def as_array(x: Nest) -> Array:
    """A graph's tensor stays one. Whatever has a value becomes a NumPy array."""
    if isinstance(x, (list, tuple)) and any(map(tf.is_tensor, tf.nest.flatten(x))):
        x = tf.convert_to_tensor(x)
    x = tf.convert_to_tensor(x) if isinstance(x, tf.Variable) else x
    return x if tf.is_symbolic_tensor(x) else np.asarray(x)


def pair_of(leaf: Leaf, value: Nest) -> list[Array]:
    """Give the low and the high, from a pair or from an array `[..., 2, *shape]`."""
    if isinstance(value, (tuple, list)) and len(value) == 2:
        return list(map(as_array, value))
    x = as_array(value)
    for tail in (leaf.shape, ()):
        if _ends_with(x, (2, *tail)) and (tail or leaf.size == 1 or len(_shape(x)) == 1):
            return [x[(..., i, *[slice(None)] * len(tail))] for i in range(2)]
    raise ValueError(
        f"The bounds of {leaf} must be a pair (low, high) or an array of shape "
        f"{[2, *leaf.shape]}, not of shape {list(_shape(x))}."
    )


def ends_of(leaf: Leaf, value: Nest) -> list[Array]:
    """Give the low and the high as `[..., size]`. A single number stands for every element."""
    found = []
    for x in map(codec.as_array, pair_of(leaf, value)):
        if arrays.dtype_of(x).kind not in "biuf":
            raise ValueError(f"The bounds of {leaf} must be numbers, not {value!r}.")
        module, rank = arrays.library(x), len(_shape(x))
        if len(leaf.shape) > 1 and _ends_with(x, leaf.shape):
            lead = [n or -1 for n in _shape(x)[: rank - len(leaf.shape)]]
            x = module.reshape(x, [*lead, leaf.size])
        elif not (leaf.shape and (_ends_with(x, leaf.shape) or _ends_with(x, (1,)))):
            if rank and leaf.size > 1:
                raise ValueError(
                    f"A bound of {leaf} must have the shape {list(leaf.shape)} or be one number, "
                    f"not of shape {list(_shape(x))}."
                )
            x = x[..., None]
        found.append(x + np.zeros(leaf.size, arrays.dtype_of(x)))
    return found


def of_caller(parts: tuple[Part, ...], leaves: Leaves, bounds: Nest, total: Nest) -> Limits:
    """Read a head's `bounds=` and `total=`. A lone allocation needs no mapping for its total."""
    found = {
        place: Limit(*ends_of(parts[place].env, value))
        for place, value in by_leaf("bounds", leaves, bounds)
    }
    places = [place for place, part in enumerate(parts) if part.family.budget is not None]
    is_lone = len(places) == 1 and not (total is None or isinstance(total, Mapping))
    for place, value in [(places[0], total)] if is_lone else by_leaf("total", leaves, total):
        if place not in places:
            raise ValueError(f"total is for dist='allocation', but {parts[place].env} has none.")
        x = as_array(value)
        x = x if len(_shape(x)) > 1 and _ends_with(x, (1,)) else x[..., None]
        found[place] = Limit(*found.get(place, Limit())[:2], x)
    return found


def as_tensors(part: Part, limit: Limit, dtype: tf.DType) -> Limit:
    """Floats that lose digits on the way move inward, so that no action passes the true bounds."""
    given: list[Array] = list(limit[:2])
    is_narrow = dtype == tf.float32 or part.env.dtype == np.float32
    if limit.low is not None and is_narrow and not part.family.is_finite:
        rounded = [tf.cast(x, tf.float32) for x in given]
        for i, moved in enumerate(inward(*rounded)):
            is_exact = tf.equal(tf.cast(rounded[i], tf.float64), tf.cast(given[i], tf.float64))
            given[i] = tf.where(is_exact, rounded[i], moved)
    return Limit(*(x if x is None else tf.cast(x, dtype) for x in (*given, limit.total)))


def values_of(part: Part) -> tuple[np.ndarray, np.ndarray]:
    """For each entry of a finite leaf's mask, give its value for the env, and its element."""
    if (listed := part.family.listed_values) is not None:
        return listed.ravel(), np.repeat(np.arange(len(listed)), listed.shape[1])
    owners = np.repeat(np.arange(part.env.size), part.env.branches)
    firsts = np.cumsum(part.env.branches) - part.env.branches
    return np.arange(len(owners)) - firsts[owners] + part.env.low[owners], owners


def as_mask(values: np.ndarray, owners: np.ndarray, low: Array, high: Array) -> Array:
    low, high = (arrays.take(x, owners, -1) if owners[-1] else x for x in (low, high))
    values = values.astype(np.float32).astype(arrays.dtype_of(low))
    return (low <= values) & (high >= values)
