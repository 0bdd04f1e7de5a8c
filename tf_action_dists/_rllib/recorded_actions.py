"""Bring actions from an offline dataset into the form that the policy emits."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from .. import _spaces
from .._numerics import ops
from .pairings import Pairing, normalizes_recordings


def as_emitted(pairing: Pairing | None, config: Any, space: Any, actions: Any) -> Any:
    """Clip for the bounded classes, and shift int Boxes, which RLlib's readers forget to do.

    A Gaussian policy's recordings lie beyond the bounds, although its env received them clipped.
    """
    if pairing is None:
        return actions
    is_flat = bool(_spaces.children(space)) and not tf.nest.is_nested(actions)
    if is_flat:
        values = tf.split(actions, [leaf.size for leaf in pairing.leaves], 1)
    else:
        values = _spaces.unpack(space, actions)
    for i, (pick, leaf) in enumerate(zip(pairing.picks, pairing.leaves, strict=True)):
        x, shape = values[i], [-1] if is_flat else leaf.shape
        if pick.name in ("beta", "squashed_gaussian"):
            x = x if x.dtype.is_floating else tf.cast(x, tf.float32)
            values[i] = ops.clamp(
                x, *(ops.constant(end.reshape(shape), x) for end in (leaf.low, leaf.high))
            )
        elif leaf.kind == "int_box" and normalizes_recordings(config):
            values[i] = x - ops.constant((pick.leaf.low - leaf.low).reshape(shape), x)
    return tf.concat(values, 1) if is_flat else _spaces.pack(space, values)
