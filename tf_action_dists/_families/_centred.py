"""Floats that are measured from the middle of their range, in half ranges."""

from __future__ import annotations

import dataclasses

import numpy as np
import tensorflow as tf

from .._numerics.ops import clamp, constant, pass_through
from ._spread import Spread

LARGEST_INPUT = 1e15  # Its square is still finite.
_LARGEST_LOG_STD = 20.0


@dataclasses.dataclass(frozen=True)
class Centred(Spread):
    def _frame(self, like: tf.Tensor) -> tuple[np.ndarray, np.ndarray]:
        """The middle and the unit. The bounds as `like` rounds them are exactly -1 and 1."""
        low, high = np.array(self.interval.ends(like), np.float64)
        with np.errstate(invalid="ignore"):
            middle, half = low / 2 + high / 2, high / 2 - low / 2
        has_range = np.isfinite(half) & (half > 0)
        return np.where(has_range, middle, self.middle), np.where(has_range, half, 1.0)

    def centred(self, x: tf.Tensor, dtype: tf.DType, scale: float = 1.0) -> tf.Tensor:
        """An action within its bounds, in half ranges times `scale`, and in `dtype`.

        Grappler joins two factors in some graphs only, and a narrow peak would see the rounding.
        """
        (middle, unit), (low, high) = self._frame(x), self.interval.ends(x)
        y = tf.cast(clamp(x, np.maximum(low, x.dtype.min), np.minimum(high, x.dtype.max)), dtype)
        return (y - constant(middle, y)) / constant(unit / scale, y)

    def placed(self, y: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
        """The inverse of `centred`, in the type of `like`. NaN gives some legal action."""
        middle, unit = self._frame(like)
        x = constant(middle, y) + constant(unit, y) * y
        return self.interval.project(tf.cast(x, like.dtype))

    def limited(self, log_std: tf.Tensor) -> tf.Tensor:
        """No narrower than the gaps between the floats of an action, whose draws would all miss.

        Past a limit the gradient is that at the limit, so it can lead back inside.
        """
        eps = max(np.finfo(self.leaf.dtype).eps, np.finfo(np.float32).eps)
        least = np.log(float(eps) * (1 + np.abs(self.middle) / self.unit))
        return pass_through(clamp(log_std, constant(least, log_std), _LARGEST_LOG_STD), log_std)
