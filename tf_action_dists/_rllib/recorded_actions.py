"""Bring actions from an offline dataset into the form that the policy emits."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from .. import _spaces
from .._numerics import ops
from .pairings import Pairing


def leaves_int_boxes(config: Any) -> bool:
    """Whether the input is in the env's units, and our runner is not there to convert it.

    That is so for a format-1 checkpoint that names RLlib's own algorithm class, as Tune's may.
    """
    source = config["input"]
    if not config["normalize_actions"] or config["actions_in_input_normalized"]:
        return False
    is_corrected = getattr(config["env_runner_cls"], "converts_files", False)
    return isinstance(source, (str, list)) and source != "sampler" and not is_corrected


def as_emitted(pairing: Pairing | None, config: Any, space: Any, actions: Any) -> Any:
    """Clip for the classes with bounds, and shift int Boxes if no reader has done so.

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
        if leaf.kind == "box" and (pick.name != "diag_gaussian" or not leaf.rllib_clips):
            x = x if x.dtype.is_floating else tf.cast(x, tf.float32)
            values[i] = ops.clamp(
                x, *(ops.constant(end.reshape(shape), x) for end in (leaf.low, leaf.high))
            )
        elif leaf.kind == "int_box" and leaves_int_boxes(config):
            values[i] = x - ops.constant((pick.leaf.low - leaf.low).reshape(shape), x)
    return tf.concat(values, 1) if is_flat else _spaces.pack(space, values)
