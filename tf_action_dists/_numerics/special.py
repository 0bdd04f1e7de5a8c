"""Special functions, in forms that are vectorised and do not cancel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from .ops import is_portable, with_gradient

HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


def tanh_log_slope(z: tf.Tensor) -> tf.Tensor:
    """log(1 - tanh(z)**2), finite where tanh(z) has already rounded to ±1."""
    return 2 * (math.log(2) - z - tf.nn.softplus(-2 * z))


# log(2 cosh z) = E|z + L| for L logistic with scale 1/2, and a logistic is a scale mixture of
# normals. These five are a least-squares fit on [0, 14]; the error is below 5e-7 for every z.
_MIXTURE_STD = np.array([0.46398020452, 0.65682617629, 0.92435991488, 1.29538697773, 1.81027447388])
_MIXTURE_WEIGHT = [0.06620214395, 0.35298378916, 0.41191240557, 0.15604854079, 0.01285312054]


def mean_tanh_log_slope(mean: tf.Tensor, std: tf.Tensor) -> tf.Tensor:
    """E[tanh_log_slope(z)] for normal z of shape `[rows, d]`, within 1e-6 at any mean and std."""
    dtype = mean.dtype.as_numpy_dtype
    spread = tf.sqrt(std * std + (_MIXTURE_STD**2).astype(dtype)[:, None, None])
    u = mean / (math.sqrt(2) * spread)
    mean_abs = math.sqrt(2 / math.pi) * spread * tf.exp(-u * u) + mean * tf.math.erf(u)
    weight = np.array(_MIXTURE_WEIGHT, dtype)[:, None, None]
    return 2 * (math.log(2) - tf.reduce_sum(weight * mean_abs, 0))


def log_normal_cdf(z: tf.Tensor) -> tf.Tensor:
    """log Φ(z), by its asymptotic series where erfc would underflow."""
    edge = -10.0 if z.dtype == tf.float32 or is_portable() else -35.0
    far = z < edge
    near = tf.math.log(0.5 * tf.math.erfc(tf.where(far, 0 * z, z) * -math.sqrt(0.5)))
    t = tf.minimum(z, edge)
    series = _horner([1, -1, 3, -15, 105], 1 / (t * t))
    return tf.where(far, -0.5 * t * t - HALF_LOG_2PI + tf.math.log(series / -t), near)


# The asymptotic series of κ (1 - I₁ / I₀), in 1 / κ.
_FALL = [1 / 2, 1 / 8, 1 / 8, 25 / 128, 13 / 32, 1073 / 1024, 103 / 32]


def circle_sums(log_kappa: tf.Tensor, kappa: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """log i0e(κ), and κ (1 - I₁(κ) / I₀(κ)), which as written would cancel for a large κ."""
    edge = 12.0 if kappa.dtype == tf.float32 else 100.0
    is_small, small, v = kappa < edge, tf.minimum(kappa, edge), 1 / tf.maximum(kappa, edge)
    i0, i1 = tf.math.bessel_i0e(kappa), tf.math.bessel_i1e(small)
    plain = tf.where(is_small, small * (1 - i1 / i0), _horner(_FALL, v))

    def backward(g: tf.Tensor) -> list[tf.Tensor]:
        series = _horner([-i * term for i, term in enumerate(_FALL)], v)
        return [g * tf.where(is_small, small * (1 - 2 * plain) + plain * plain, series)]

    fall = with_gradient(plain, [log_kappa], backward)
    return with_gradient(tf.math.log(i0), [log_kappa], lambda g: [-g * fall]), fall


class Stirling(NamedTuple):
    """What is left of log Γ and its derivatives once the terms that grow are taken out."""

    r: tf.Tensor  # log Γ(a) - (a - ½) log a + a - ½ log 2π
    d: tf.Tensor  # a (ψ(a) - log a), between -1 and -½
    t: tf.Tensor  # a² ψ'(a) - a, between ½ and 1


# Minimax fits in v = 1/a over a >= 1, within 2e-7, to r / v, (d + ½) / v and (t - ½) / v.
# TensorFlow's own lgamma and digamma are scalar loops, several times slower than these.
_R = [0.0833333993, 3.29184723e-05, -0.00304467296, 0.000739987089]
_D = [-0.083326921, -0.000129959411, 0.00919663977, -0.00250416063, -0.00101092152, 0.000559756512]
_T = [
    0.166657794, 0.000214853759, -0.0349993428, 0.00521145887,
    0.0201089214, -0.0165960069, 0.00433650248,
]  # fmt: skip


def stirling_above_one(a: tf.Tensor, precision: tf.DType | None = None) -> Stirling:
    """With the accuracy of `precision`, which by default is the type of `a`."""
    if (precision or a.dtype) == tf.float64:
        return _stirling_float64(a)
    v = tf.math.reciprocal(a)
    return Stirling(v * _horner(_R, v), v * _horner(_D, v) - 0.5, v * _horner(_T, v) + 0.5)


def stirling(a: tf.Tensor) -> Stirling:
    """For any positive `a`, by Γ(a + 1) = a Γ(a)."""
    b = a + 1
    r, d, t = stirling_above_one(b)
    step, ratio = tf.math.log1p(tf.math.reciprocal(a)), a / b
    shift = a * step - 1
    return Stirling(r + shift + 0.5 * step, ratio * d + shift, 1 + ratio * (ratio * t - 1))


def _stirling_float64(a: tf.Tensor) -> Stirling:
    """The definitions below 30, and Bernoulli's series above, where those would cancel."""
    small = a < 30
    x = tf.where(small, a, 30)
    log_x, v = tf.math.log(x), tf.math.reciprocal(a)
    exact = (
        tf.math.lgamma(x) - (x - 0.5) * log_x + x - HALF_LOG_2PI,
        x * (tf.math.digamma(x) - log_x),
        x * x * tf.math.polygamma(tf.constant(1, x.dtype), x) - x,
    )
    series = (
        v * _horner([1 / 12, -1 / 360, 1 / 1260, -1 / 1680], v * v),
        v * _horner([-1 / 12, 1 / 120, -1 / 252, 1 / 240], v * v) - 0.5,
        v * _horner([1 / 6, -1 / 30, 1 / 42, -1 / 30], v * v) + 0.5,
    )
    return Stirling(*(tf.where(small, *pair) for pair in zip(exact, series, strict=True)))


def log_gamma_and_digamma(a: tf.Tensor, precision: tf.DType) -> tuple[tf.Tensor, tf.Tensor]:
    """log Γ(a) and ψ(a), for `a` of at least 1."""
    r, d, t = stirling_above_one(a, precision)
    log_a = tf.math.log(a)
    digamma = with_gradient(log_a + d / a, [a], lambda g: [g * (a + t) / (a * a)])
    log_gamma = (a - 0.5) * log_a - a + (r + HALF_LOG_2PI)
    return with_gradient(log_gamma, [a], lambda g: [g * digamma]), digamma


def _horner(coefficients: Sequence[float], x: tf.Tensor) -> tf.Tensor:
    result = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        result = x * result + coefficient
    return result
