"""Tensors with an entry for each joint value of some steps, along a single axis.

An axis for each step would soon pass the ranks that TensorFlow can broadcast.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import tensorflow as tf

from .._spaces.conditions import is_among
from .steps import Condition, Scope, Steps, size


def values_of(steps: Steps, scope: Scope) -> dict[int, np.ndarray]:
    """Give each step's indices at every point of the grid, `[joint values, elements]`."""
    joint, found = np.arange(size(steps, scope)), {}
    for i in reversed(scope):
        joint, own = np.divmod(joint, steps[i].count)
        found[i] = np.stack(np.unravel_index(own, steps[i].leaf.branches), 1).astype(np.int32)
    return found


def regrid(steps: Steps, x: tf.Tensor, scope: Scope, to: Scope, axis: int) -> tf.Tensor:
    """Move from the grid of `scope` to that of `to`, which has those steps and perhaps more."""
    if scope == to:
        return x
    own = np.arange(size(steps, scope), dtype=np.int32).reshape([steps[i].count for i in scope])
    own = own.transpose([scope.index(i) for i in to if i in scope])
    spread = own.reshape([steps[i].count if i in scope else 1 for i in to])
    return tf.gather(x, np.broadcast_to(spread, [steps[i].count for i in to]).ravel(), axis=axis)


def satisfies(steps: Steps, conditions: Iterable[Condition], scope: Scope) -> np.ndarray:
    """Tell at each point of the grid whether all of the conditions hold."""
    values, found = values_of(steps, scope), np.ones(size(steps, scope), bool)
    for deciders, listed in conditions:
        found &= is_among(np.hstack([values[i] for i in deciders]), listed)
    return found
