"""Ordered values with one peak: a normal's curve, read off at each value and normalised."""

from __future__ import annotations

import dataclasses
import functools
import math

import numpy as np
import tensorflow as tf
from scipy import special

from .._numerics.layouts import Even
from .._numerics.masks import mask_logits
from .._numerics.ops import clamp, clip, constant, indicator, pass_through
from .._numerics.shapes import broadcast_rows
from .._spaces import MAX_WIDTH
from ._spread import Spread, log_scale_for
from .categorical import Categorical

_FARTHEST = 1e3  # A peak lies at most this many half ranges from the middle.
_LOG_STD_RANGE = (math.log(0.05), 20.0)  # in steps; a neighbour of the narrowest peak has e^-200


@dataclasses.dataclass(frozen=True)
class Ordinal(Categorical, Spread):
    """Inputs are `[peaks, log_stds]`, where the lowest value is -1 and the highest is 1."""

    kinds = ("discrete", "multi_discrete", "int_box")
    has_logits = False
    appends_mask = True
    input_blocks = 2

    @property
    def width(self) -> int:
        return 2 * self.size

    @property
    def mask_size(self) -> int:
        return sum(self.sizes)

    def check(self) -> None:
        if self.mask_size > MAX_WIDTH:
            raise ValueError(f"It has {self.mask_size} values, over the limit of {MAX_WIDTH}.")
        # A uniform has the widest spread, and the longest element the narrowest uniform.
        if (n := max(self.sizes)) > 1:
            self.check_initial_std(math.sqrt((n + 1) / (3 * (n - 1))) - 1e-4)

    @functools.cached_property
    def _half(self) -> np.ndarray:
        return (np.array(self.sizes) - 1) / 2

    @functools.cached_property
    def _log_scale(self) -> np.ndarray:
        """In steps, at an input of zero. Without `initial_std` it is a quarter of the range."""

        @functools.cache
        def solved(half: float) -> float:
            squares = (np.arange(2 * half + 1) - half) ** 2
            wanted = (self.initial_std or 0) * half
            # It cannot be narrower, as between two middle values.
            if wanted <= math.sqrt(squares.min()) + 1e-3:
                return math.log(max(wanted or half / 2, 0.5))
            return log_scale_for(
                wanted, lambda s: math.sqrt(special.softmax(-0.5 * squares / s**2) @ squares)
            )

        return np.array(list(map(solved, self._half.tolist())))

    def _curve(self, inputs: tf.Tensor) -> tf.Tensor:
        """-(i - peak)² / (2 std²), less that of the nearest value, so that no digits are lost."""
        peak, log_std = tf.split(inputs, 2, 1)
        half = constant(self._half, inputs)
        peak = half * clip(peak, -_FARTHEST, _FARTHEST)
        log_std += constant(self._log_scale, inputs)
        bend = -0.5 * tf.exp(-2 * pass_through(clamp(log_std, *_LOG_STD_RANGE), log_std))
        nearest = tf.stop_gradient(tf.floor(clamp(peak, -half, half) + (half + 0.5)))
        slope = 2 * bend * ((nearest - half) - peak)
        if isinstance(layout := self.layout, Even):
            d = constant(np.arange(layout.n), inputs) - nearest[..., None]
            logits = d * (slope[..., None] + bend[..., None] * d)
            return tf.reshape(logits, [-1, self.mask_size])
        # tf.repeat would build far more ops.
        nearest, slope, bend = (tf.gather(x, layout.owner, axis=1) for x in (nearest, slope, bend))
        d = constant(layout.position[:, 0], inputs) - nearest
        return tf.ensure_shape(d * (slope + bend * d), [None, self.mask_size])

    def logits(self, inputs: tf.Tensor) -> tf.Tensor:
        if inputs.shape[1] == self.width:
            return self._curve(inputs)
        own, ruled_out = tf.split(inputs, [self.width, self.mask_size], 1)
        return mask_logits(self._curve(own), ruled_out < 0.5)

    def mask(self, inputs: tf.Tensor, allowed: tf.Tensor) -> tf.Tensor:
        """Two inputs have no room for a mask, so it follows them, as 1 where it rules out."""
        return tf.concat(broadcast_rows(inputs, indicator(~allowed, inputs)), -1)

    def uniform_inputs(self, inputs: tf.Tensor) -> tf.Tensor:
        """At the widest std, the curve is flat."""
        own = tf.zeros_like(inputs[..., : self.width]) + constant(
            np.repeat([0, 99], self.size), inputs
        )
        return tf.concat([own, inputs[..., self.width :]], -1)
