"""What a noise that is correlated over time keeps for a leaf."""

from __future__ import annotations

from typing import NamedTuple

import tensorflow as tf

from .._numerics import noise, shapes
from .._numerics.ops import select
from .._numerics.shapes import as_tensor
from .._types import TensorLike


class NoiseState(NamedTuple):
    """Each has the shape of the action, and `noise` may have further axes."""

    noise: tf.Tensor
    steps: tf.Tensor  # since the episode began


def restarted(
    fresh: NoiseState, state: NoiseState | None, is_init: TensorLike | None
) -> NoiseState:
    """`state`, but `fresh` in the rows that begin an episode."""
    rows = None if is_init is None else _align(as_tensor(is_init), fresh.steps)
    if state is None:
        return fresh
    state = NoiseState(*(tf.cast(as_tensor(x), fresh.steps.dtype) for x in state))
    if not state.noise.shape.is_compatible_with(fresh.noise.shape):
        raise ValueError(
            f"The state has shape {shapes.dims(state.noise)}, but actions have "
            f"{shapes.dims(fresh.steps)}."
        )
    if rows is None:
        return state
    return NoiseState(*(select(rows, a, b) for a, b in zip(fresh, state, strict=True)))


def aged(seed: tf.Tensor, steps: tf.Tensor) -> tf.Tensor:
    """Folding the state's age in keeps a loop that passes one seed from repeating its noise."""
    return noise.fold(seed, tf.cast(tf.reduce_sum(tf.cast(steps, tf.float64)), tf.int64))


def _align(is_init: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
    """`is_init` as bool, with axes added or dropped at the end to broadcast against the action."""
    given, wanted = shapes.dims(is_init), shapes.dims(action)
    fits = all(n == 1 for n in given[len(wanted) :]) and all(
        n in (1, m, None) or m is None for n, m in zip(given, wanted, strict=False)
    )
    if not fits:
        raise ValueError(
            f"is_init of shape {given} does not broadcast to actions of shape {wanted}."
        )
    extra = len(wanted) - len(given)
    return tf.cast(is_init, tf.bool)[(..., *([None] * extra), *([0] * -extra))]
