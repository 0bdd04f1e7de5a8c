"""Independent bits, each a categorical with logits `[0, z]`: logp is x z - log(1 + exp z)."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from .._numerics.masks import only_masks
from .._numerics.ops import IMPOSSIBLE, clip, indicator
from .categorical import Categorical, Softmax


class Bernoulli(Categorical):
    kinds = ("binary",)

    @property
    def width(self) -> int:
        return self.size

    @property
    def mask_size(self) -> int:
        return 2 * self.size

    def logits(self, inputs: tf.Tensor) -> tf.Tensor:
        # A huge logit is a mask that forces 1, but +inf counts as NaN, as in any branch.
        inputs = tf.where(tf.equal(inputs, np.inf), tf.constant(np.nan, inputs.dtype), inputs)
        pairs = tf.stack([tf.zeros_like(inputs), clip(inputs, IMPOSSIBLE, -IMPOSSIBLE)], 2)
        return tf.reshape(pairs, [-1, 2 * self.size])

    def probs(self, p: Softmax) -> tf.Tensor:
        return super().probs(p)[:, 1::2]

    def uniform_inputs(self, inputs: tf.Tensor) -> tf.Tensor:
        return only_masks(inputs) - only_masks(-inputs)

    def mask(self, inputs: tf.Tensor, allowed: tf.Tensor) -> tf.Tensor:
        """A mask has two entries per bit: whether it may be 0, and whether it may be 1."""
        zero, one = allowed[..., 0::2], allowed[..., 1::2]
        forced = (indicator(one, inputs) - indicator(zero, inputs)) * inputs.dtype.max
        return tf.where(zero & one, inputs, forced)
