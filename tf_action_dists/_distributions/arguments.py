"""Checks and conversions of constructor arguments."""

from __future__ import annotations

import functools
import math
import numbers
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from .. import _spaces
from .._numerics.batch import Plan
from .._numerics.family import Family
from .._numerics.interval import Bounds
from .._numerics.pinned import Pinned
from .._numerics.shapes import Coding, dims
from .._spaces import Leaf
from .caches import RECENT, by_value

LARGEST_BOUND = 1e37


def as_tensor(x: Any) -> tf.Tensor:
    return x if isinstance(x, tf.Tensor) else tf.convert_to_tensor(x)


def as_inputs(inputs: Any, width: int | None = None) -> tf.Tensor:
    """A float tensor `[..., width]` whose rank and width are static."""
    x = as_tensor(inputs)
    if x.dtype.is_integer:
        x = tf.cast(x, tf.float32)
    if not x.dtype.is_floating:
        raise TypeError(f"inputs must be real numbers, not {x.dtype.name}.")
    shape = [None, None] if x.shape.rank is None else dims(x)
    if not shape or shape[-1] == 0:
        raise ValueError(f"inputs must have shape [..., width] with width >= 1, not {shape}.")
    if shape[-1] is not None:
        return x
    if width is None:
        raise ValueError("The width of inputs is unknown. State it with tf.ensure_shape.")
    return tf.ensure_shape(x, [*shape[:-1], width])


def width_of(inputs: tf.Tensor) -> int:
    return int(inputs.shape[-1])


def check_positive(value: Any, name: str) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be finite and greater than 0, not {value}.")


def as_scale(value: Any, name: str) -> tf.Tensor | None:
    """A temperature or the like, as a tensor, so that annealing it retraces nothing. None for 1."""
    if tf.is_tensor(value):
        value = as_tensor(value)
        if value.shape.rank != 0:
            raise ValueError(f"{name} must be a scalar, not of shape {value.shape}.")
        if (known := tf.get_static_value(value)) is not None:
            check_positive(float(known), name)
        return value
    check_positive(value, name)
    limits = np.finfo(np.float32)
    return None if value == 1 else tf.constant(np.clip(np.float64(value), limits.tiny, limits.max))


def bounds_of(leaf: Leaf) -> Bounds:
    return tuple(leaf.low.tolist()), tuple(leaf.high.tolist())


def finite_bounds(leaf: Leaf, owner: str) -> Bounds:
    if not leaf.is_bounded:
        raise ValueError(f"{owner} needs finite bounds, but {leaf} has infinite ones.")
    if np.abs([leaf.low, leaf.high]).max() > LARGEST_BOUND:
        raise ValueError(
            f"{owner} needs bounds within ±{LARGEST_BOUND:g}, or float32 overflows on {leaf}. If "
            "they stand for infinity, use diag_gaussian."
        )
    if leaf.fixed.all():
        raise ValueError(f"{owner} needs low < high in some dimension, unlike {leaf}.")
    return bounds_of(leaf)


leaf_of = by_value(_spaces.leaf)


def box_leaf(low: Any, high: Any, size: int) -> Leaf:
    """The leaf of a class that was given bounds and no space."""
    ends = (
        b if isinstance(b, (int, float)) else tuple(np.asarray(b, np.float64).ravel().tolist())
        for b in (low, high)
    )
    return _box_leaf(*ends, size)


@functools.lru_cache(RECENT)
def _box_leaf(low: Any, high: Any, size: int) -> Leaf:
    if {np.size(low), np.size(high)} - {1, size}:
        raise ValueError(
            f"low has {np.size(low)} entries and high {np.size(high)}, but the inputs' width "
            f"gives {size} dimensions."
        )
    if not (np.all(np.less_equal(low, high)) and np.any(np.less(low, high))):
        raise ValueError(f"Expected low < high, or equal in some dimensions, not {low} and {high}.")
    return _spaces.typeless_box(low, high, size)


_plans: weakref.WeakValueDictionary[Any, Plan] = weakref.WeakValueDictionary()


def make_plan(leaf: Leaf, family: Callable[..., Family], *args: Any) -> Plan:
    """The one shared Plan for these arguments, whichever equal space they came from."""
    if leaf.kind == "box" and leaf.fixed.any():
        pins = tuple(
            low if low == high else None for low, high in zip(*bounds_of(leaf), strict=True)
        )
        family, args = Pinned, (pins, not leaf.rllib_clips, family, *args)
    dtype = leaf.dtype if leaf.typed else None
    ends = bounds_of(leaf) if leaf.is_discrete or (leaf.typed and leaf.needs_float64) else None
    key = family, args, leaf.shape, dtype, ends
    if (plan := _plans.get(key)) is None:
        if leaf.is_discrete:
            coding = Coding(leaf.shape, dtype, leaf.low).wrapping_at(leaf.high.max())
        else:
            coding = Coding(leaf.shape, dtype, bounds=ends)
        plan = _plans[key] = Plan(family(*args), coding)
    return plan
