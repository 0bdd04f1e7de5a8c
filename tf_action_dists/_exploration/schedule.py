"""Settings that may change with the timestep."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

Schedule = float | Sequence[tuple[float, float]] | Callable[[Any], Any]


def check_number(value: object, name: str, low: float = 0.0, high: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        is_search = isinstance(value, dict) or hasattr(value, "sample")
        hint = " In Tune, search over whole processes: exploration=grid_search([...])." * is_search
        raise TypeError(f"{name} must be a number, not {value!r}.{hint}")
    if not (low <= float(value) <= high and math.isfinite(value)):
        raise ValueError(f"{name} must be finite and within [{low:g}, {high:g}], not {value}.")
    return float(value)


def check_schedule(
    setting: Schedule, name: str, low: float = 0.0, high: float = math.inf
) -> Schedule:
    """A number, a function of the timestep, or `(timestep, value)` points to interpolate."""
    if callable(setting):
        return setting
    if not isinstance(setting, (list, tuple)):
        return check_number(setting, name, low, high)
    if not setting or not all(isinstance(p, (list, tuple)) and len(p) == 2 for p in setting):
        raise ValueError(f"A schedule for {name} is a list of (timestep, value), not {setting!r}.")
    points = [(check_number(t, "a timestep"), check_number(v, name, low, high)) for t, v in setting]
    if any(a[0] >= b[0] for a, b in itertools.pairwise(points)):
        raise ValueError(f"The timesteps of the schedule for {name} must increase: {setting!r}.")
    return points


def value_at(setting: Schedule, timestep: tf.Tensor) -> tf.Tensor:
    """The setting at an int64 timestep, as a float64 scalar."""
    if isinstance(setting, float):
        return tf.constant(setting, tf.float64)
    if isinstance(setting, list):
        t, value = tf.cast(timestep, tf.float64), tf.constant(setting[0][1], tf.float64)
        for (t0, v0), (t1, v1) in itertools.pairwise(setting):
            value = tf.where(
                t >= t1,
                tf.constant(v1, tf.float64),
                value + (v1 - v0) * tf.nn.relu(t - t0) / (t1 - t0),
            )
        return value
    assert callable(setting)
    # Keras schedules, and RLlib's when made for TensorFlow, take tensors. Others may not.
    if hasattr(setting, "get_config") or getattr(setting, "framework", None) in ("tf", "tf2"):
        return tf.cast(setting(timestep), tf.float64)
    value = tf.numpy_function(lambda t: np.float64(setting(int(t))), [timestep], tf.float64)
    return tf.reshape(value, [])
