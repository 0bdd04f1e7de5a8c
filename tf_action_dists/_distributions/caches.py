"""Remember results by what spaces and tables hold, since users may edit those in place."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import TypeVar

import gymnasium as gym
import numpy as np
import tensorflow as tf

from .. import _spaces
from .._spaces import Leaf, one_of

Result = TypeVar("Result")

# How many distinct spaces or bounds, given to constructors, are remembered. The classes that
# `distribution_for` makes hold on to their own, however many.
RECENT = 4096
_DEFINING = ("n", "nvec", "start", "low", "high")


def fingerprint(x: object) -> object:
    """Equal for spaces or tables that hold the same. Anything else stands for itself."""
    if x is None or isinstance(x, (int, float, str, type, Leaf, np.generic)):
        return x  # These types are common, and tf.is_tensor is slow.
    if isinstance(x, (np.ndarray, list, tuple)):
        x = np.asarray(x)
        return x.shape, x.dtype, x.tobytes()
    if isinstance(x, gym.spaces.OneOf):
        x = one_of.as_tuples(x)
    if isinstance(x, gym.Space):
        if (parts := _spaces.children(x)) is not None:
            return type(x), *((key, fingerprint(part)) for key, part in parts.items())
        return type(x), x.shape, x.dtype, *(fingerprint(getattr(x, k, None)) for k in _DEFINING)
    if tf.is_tensor(x):
        value = tf.get_static_value(x)
        return x.ref() if value is None else fingerprint(value)  # type: ignore[attr-defined]
    return x


@dataclasses.dataclass(frozen=True)
class _Arguments:
    key: tuple[object, ...]
    values: tuple[object, ...] = dataclasses.field(compare=False)


def by_value(function: Callable[..., Result]) -> Callable[..., Result]:
    """Cache a function of spaces and tables. It gets copies of the spaces, and may keep those."""

    @functools.lru_cache(RECENT)
    def cached(arguments: _Arguments) -> Result:
        return function(
            *(copy.deepcopy(x) if isinstance(x, gym.Space) else x for x in arguments.values)
        )

    return lambda *values: cached(_Arguments(tuple(map(fingerprint, values)), values))
