"""Action masks. True means allowed."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from .._numerics import shapes
from .._numerics.categorical import Bits
from .arguments import as_tensor
from .base import untransformed
from .factory import leaf_classes


@untransformed
def mask_logits(logits: Any, mask: Any) -> tf.Tensor:
    """`logits`, with the lowest finite number of its dtype wherever `mask` is false or zero.

    The distributions treat that number as masked at any temperature, and RLlib's EpsilonGreedy
    knows it too. The mask broadcasts over leading axes.
    """
    logits, mask = as_tensor(logits), as_tensor(mask)
    if not logits.dtype.is_floating:
        logits = tf.cast(logits, tf.float32)
    sizes = [shapes.dims(x)[-1] if x.shape.rank else None for x in (logits, mask)]
    if None not in sizes and sizes[0] != sizes[1]:
        raise ValueError(f"The mask has {sizes[1]} entries, but there are {sizes[0]} logits.")
    return tf.where(_allowed(mask), logits, tf.constant(logits.dtype.min, logits.dtype))


def _allowed(mask: tf.Tensor) -> tf.Tensor:
    return mask if mask.dtype == tf.bool else tf.cast(mask, tf.float32) > 0


def mask_sizes(cls: Any) -> list[int]:
    """The mask entries that each leaf of a `distribution_for` class takes."""
    sizes = []
    for part in leaf_classes(cls):
        leaf = part._bound_leaf
        sizes.append(
            2 * leaf.size if leaf.kind == "binary" else part._bound_width * leaf.is_discrete
        )
    return sizes


def mask_inputs(cls: Any, inputs: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """Apply a flat mask over the discrete leaves of a `distribution_for` class to its inputs."""
    parts = leaf_classes(cls)
    if len(parts) == 1:
        slices, masks = [inputs], [_allowed(mask)]
    else:
        slices = tf.split(inputs, [part._bound_width for part in parts], -1)
        masks = tf.split(_allowed(mask), mask_sizes(cls), -1)
    for i, (part, allowed) in enumerate(zip(parts, masks, strict=True)):
        if part._bound_leaf.kind == "binary":
            slices[i] = Bits.mask(slices[i], allowed)
        elif part._bound_leaf.is_discrete:
            slices[i] = mask_logits(slices[i], allowed)
    return tf.concat(slices, -1)
