"""How a mask is written into logits, and read from them."""

from __future__ import annotations

import tensorflow as tf

from .._types import TensorLike
from .ops import IMPOSSIBLE, indicator, untransformed
from .shapes import as_tensor, dims

# Models often mask by hand with -1e8 or -1e9; no real logit or Q-value is that low.
BY_HAND = -1e8


@untransformed
def mask_logits(logits: TensorLike, mask: TensorLike) -> tf.Tensor:
    """`logits`, with the lowest finite number of its dtype wherever `mask` is false or zero.

    The distributions treat that number as masked at any temperature, and RLlib's EpsilonGreedy
    knows it too. The mask broadcasts over leading axes.

    Examples:
        >>> tf.nn.softmax(mask_logits([0.0, 0.0, 9.0], [1, 1, 0])).numpy().tolist()
        [0.5, 0.5, 0.0]
    """
    x, allowed = as_tensor(logits), as_allowed(mask)
    x = x if x.dtype.is_floating else tf.cast(x, tf.float32)
    sizes = [dims(y)[-1] if y.shape.rank else None for y in (x, allowed)]
    if None not in sizes and sizes[0] != sizes[1]:
        raise ValueError(f"The mask has {sizes[1]} entries, but there are {sizes[0]} logits.")
    return tf.where(allowed, x, tf.constant(x.dtype.min, x.dtype))


def as_allowed(mask: TensorLike) -> tf.Tensor:
    x = as_tensor(mask)
    return x if x.dtype == tf.bool else tf.cast(x, tf.float32) > 0


def is_masked(logits: tf.Tensor) -> tf.Tensor:
    """For logits that have been shifted or summed, and so are only near IMPOSSIBLE."""
    return logits <= IMPOSSIBLE / 2


def is_allowed(logits: tf.Tensor) -> tf.Tensor:
    """The opposite of `is_masked`, except that NaN is neither."""
    return logits > IMPOSSIBLE / 2


def only_masks(logits: tf.Tensor, highest: float = BY_HAND) -> tf.Tensor:
    """Equal logits, but masked where these are at most `highest`."""
    return indicator(logits <= highest, logits) * IMPOSSIBLE
