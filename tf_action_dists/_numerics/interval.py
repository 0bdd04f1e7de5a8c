"""Bounds of continuous actions, as the float type at hand can represent them."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from .._spaces import Leaf
from .ops import clamp, constant, positive, replace_nan, same, with_gradient

_EPS = float(np.finfo(np.float32).eps)
LARGEST_BOUND = 1e37  # Beyond it, a range overflows in float32.


class Interval:
    def __init__(self, low: np.ndarray, high: np.ndarray) -> None:
        self.low, self.high = low, high
        self.span = self.high - self.low

    def ends(self, like: tf.Tensor) -> tuple[np.ndarray, np.ndarray]:
        """The bounds, rounded inward so that a clipped action is inside the true ones."""
        dtype = like.dtype.as_numpy_dtype
        with np.errstate(over="ignore"):
            low, high = self.low.astype(dtype), self.high.astype(dtype)
        return (
            np.where(low < self.low, np.nextafter(low, dtype(np.inf)), low),
            np.where(high > self.high, np.nextafter(high, dtype(-np.inf)), high),
        )

    def project(self, x: tf.Tensor) -> tf.Tensor:
        """The nearest action inside; NaN becomes the one nearest to zero."""
        low, high = self.ends(x)
        x = replace_nan(x)
        if np.isinf(low).all() and np.isinf(high).all():
            return x
        return clamp(x, constant(low, x), constant(high, x))

    def outside(self, x: tf.Tensor) -> tf.Tensor:
        """1.0 where `x` is past a bound by more than rounding can explain, else 0.0."""
        span = np.where(np.isfinite(self.span), self.span, 1.0)
        size = np.nan_to_num(np.abs([self.low, self.high]), posinf=0).max(0)
        slack = 1e-4 * span + 4 * _EPS * size
        largest = x.dtype.max  # An infinite end would give NaN for an infinite action.
        low, high = np.clip([self.low - slack, self.high + slack], -largest, largest)
        return positive(tf.maximum(constant(low, x) - x, x - constant(high, x)))

    def log_gaps(
        self, x: tf.Tensor, *, even: bool, rounding: tf.DType | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """log(x - low) and log(high - x), finite on the bounds and past them.

        A gap counts as at least the rounding error at its bound, or, if `even`, at the coarser
        of the two bounds. `rounding` is the type that `x` had before, if it has been widened.
        """
        eps = float(np.finfo((rounding or x.dtype).as_numpy_dtype).eps)
        at_low, at_high = abs(self.low), abs(self.high)
        if even:
            at_low = at_high = np.maximum(at_low, at_high)

        def log_gap(gap: tf.Tensor, magnitude: np.ndarray, sign: float) -> tf.Tensor:
            margin = np.maximum(np.maximum(magnitude, eps * self.span) * eps / 4, 1e-37)
            kept = clamp(gap, constant(margin, x), constant(2 * self.span, x))
            return with_gradient(
                tf.math.log(kept),
                [x],
                lambda g: [g * same(gap, kept) / (sign * kept)],
            )

        return (
            log_gap(x - constant(self.low, x), at_low, 1.0),
            log_gap(constant(self.high, x) - x, at_high, -1.0),
        )


def finite_ends(leaf: Leaf) -> np.ndarray:
    """Give its low and its high as `[2, size]`, no further out than `LARGEST_BOUND`."""
    return np.clip([leaf.low, leaf.high], -LARGEST_BOUND, LARGEST_BOUND)


def within(leaf: Leaf, low: tf.Tensor, high: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Make a row's bounds sound, as those of padding or of a last observation may not be."""
    ends = Interval(*finite_ends(leaf))
    low = ends.project(low)
    return low, tf.maximum(ends.project(high), low)


def beyond(x: tf.Tensor, low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
    """`Interval.outside`, for the bounds of each row."""
    slack = 1e-4 * (high - low) + 4 * _EPS * tf.maximum(tf.abs(low), tf.abs(high))
    return positive(tf.stop_gradient(tf.maximum(low - x, x - high) - slack))


def inward(low: tf.Tensor, high: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Move float32 bounds one step inward, so that they keep within those that were rounded."""
    half = 0.5 * (high - low)
    return low + tf.minimum(_EPS * tf.abs(low), half), high - tf.minimum(_EPS * tf.abs(high), half)
