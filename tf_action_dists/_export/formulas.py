"""Ops that TFLite or ONNX lacks or gets wrong, from sound ones, to about float32's precision."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf
from scipy import special

from .._numerics.special import HALF_LOG_2PI, stirling_above_one
from .._types import Array

_SMALL = 0.125  # below which a series of seven terms is exact in float32
# Beyond this, exp(-x), sigmoid and tanh are constant in float32. On some processors XNNPACK's
# kernels give NaN for far larger arguments, such as a masked logit.
_SATURATED = 110.0


def _series(x: tf.Tensor, coefficients: Sequence[float], otherwise: tf.Tensor) -> tf.Tensor:
    """x (c₀ + c₁ x + ...) for a small x."""
    is_small = tf.abs(x) < _SMALL
    total = functools.reduce(lambda rest, c: x * (rest + c), reversed(coefficients), 0.0)
    return tf.where(is_small, total, otherwise)


def exp(x: tf.Tensor) -> tf.Tensor:
    return tf.exp(tf.maximum(x, -_SATURATED))


def _saturating(function: Callable[[tf.Tensor], tf.Tensor], x: tf.Tensor) -> tf.Tensor:
    return function(tf.minimum(tf.maximum(x, -_SATURATED), _SATURATED))


def log1p(x: tf.Tensor) -> tf.Tensor:
    return _series(x, [(-1) ** n / (n + 1) for n in range(7)], tf.math.log(1 + x))


def expm1(x: tf.Tensor) -> tf.Tensor:
    return _series(x, [1 / math.factorial(n + 1) for n in range(7)], exp(x) - 1)


def softplus(x: tf.Tensor) -> tf.Tensor:
    return tf.maximum(x, 0.0) + log1p(exp(-tf.abs(x)))


def _interpolated(
    function: Callable[[Array], Array], x: tf.Tensor, knee: float, degree: int
) -> tf.Tensor:
    """`function` on [0, ∞), by Clenshaw's sum of a Chebyshev series in (x - knee) / (x + knee)."""
    terms = np.polynomial.chebyshev.chebinterpolate(
        lambda t: function(knee * (1 + t) / (1 - t)), degree
    ).tolist()
    t = 1 - 2 * knee / (x + knee)
    twice, a, b = 2 * t, terms[-1], 0.0
    for term in terms[-2:0:-1]:
        a, b = twice * a - b + term, a
    return t * a - b + terms[0]


def erfc(x: tf.Tensor) -> tf.Tensor:
    z = tf.minimum(tf.abs(x), 20.0)
    scaled = _interpolated(lambda z: special.erfcx(z) * (1 + 2 * z), z, 3.0, 11)
    tail = tf.exp(-z * z) * scaled / (1 + 2 * z)
    return tf.where(x < 0, 2 - tail, tail)


def erf(x: tf.Tensor) -> tf.Tensor:
    terms = np.array([1, 0, -1 / 3, 0, 1 / 10, 0, -1 / 42]) * 2 / math.sqrt(math.pi)
    return _series(x, terms.tolist(), 1 - erfc(x))


def bessel_i0e(x: tf.Tensor) -> tf.Tensor:
    z = tf.abs(x)
    scaled = _interpolated(lambda z: special.i0e(z) * np.sqrt(1 + z), z, 4.0, 20)
    return scaled / tf.sqrt(1 + z)


def lgamma(x: tf.Tensor) -> tf.Tensor:
    """For a positive x."""
    a = x + 1
    return (a - 0.5) * tf.math.log(a) - a + stirling_above_one(a).r + HALF_LOG_2PI - tf.math.log(x)


def atan2(y: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    a, b = tf.abs(y), tf.abs(x)
    ratio = tf.minimum(a, b) / tf.maximum(tf.maximum(a, b), 1e-37)
    # atan(r) / r is a smooth function of r².
    square = ratio * ratio
    terms = np.polynomial.Chebyshev.interpolate(
        lambda s: np.arctan(np.sqrt(s)) / np.sqrt(s), 8, [0, 1]
    ).convert(kind=np.polynomial.Polynomial)
    angle = ratio * functools.reduce(lambda rest, c: square * rest + c, terms.coef[::-1].tolist())
    angle = tf.where(a > b, math.pi / 2 - angle, angle)
    angle = tf.where(x < 0, math.pi - angle, angle)
    return tf.where(y < 0, -angle, angle)


BY_OP: dict[str, Callable[..., tf.Tensor]] = {
    "Atan2": atan2,
    "BesselI0e": bessel_i0e,
    "Erf": erf,
    "Erfc": erfc,
    "Exp": exp,
    "Expm1": expm1,
    "IsFinite": lambda x: tf.abs(x) <= x.dtype.max,
    "IsNan": lambda x: tf.not_equal(x, x),
    "Lgamma": lgamma,
    "Log1p": log1p,
    "Reciprocal": lambda x: 1 / x,
    "Sigmoid": functools.partial(_saturating, tf.sigmoid),
    "Softplus": softplus,
    "Tanh": functools.partial(_saturating, tf.tanh),
}
