"""`normalize_values=True`: the critic learns returns in units of their running standard deviation.

The statistics are a variable of the model, so they reach workers and checkpoints with its weights.
Rewards, reported returns and value predictions all stay in the env's units.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import numpy as np
import tensorflow as tf
from ray.rllib.evaluation.postprocessing import Postprocessing
from ray.rllib.utils.tf_utils import make_tf_callable

from ..hooks import replaced, wrap, wrapped
from ..types import ModelV2, SampleBatch, Stock

_LEAST_VARIANCE = 1e-12
_TARGETS = Postprocessing.VALUE_TARGETS


def new_moments(name: str, shape: tuple[int, ...] = ()) -> tf.Variable:
    """A count, a mean and a variance, along the first axis."""
    start = np.stack([np.full(shape, x, np.float32) for x in (0, 0, 1)])
    return tf.Variable(start, trainable=False, name=name)


def install(model: ModelV2) -> None:
    unscaled = model.value_function
    moments = new_moments("value_moments")
    model.value_moments, model.unscaled_value = moments, lambda: unscaled()
    if getattr(model, "var_list", None):  # The model lists its variables by hand.
        model.var_list.append(moments)
    wrap(model, "value_function", lambda original: in_env_units(model, original()))


def mean_and_std(moments: tf.Variable) -> tuple[tf.Tensor, tf.Tensor]:
    _, mean, variance = tf.unstack(moments, 3)
    return mean, tf.sqrt(variance + _LEAST_VARIANCE)


def in_env_units(model: ModelV2, value: tf.Tensor) -> tf.Tensor:
    mean, std = mean_and_std(model.value_moments)
    return mean + std * value


@contextlib.contextmanager
def in_critics_units(model: ModelV2, batch: SampleBatch) -> Iterator[None]:
    mean, std = mean_and_std(model.value_moments)
    with (
        replaced(batch, **{_TARGETS: (batch[_TARGETS] - mean) / std}),
        wrapped(model, "value_function", lambda _: model.unscaled_value()),
    ):
        yield


def absorber(moments: tf.Variable, column: str, session: tf.compat.v1.Session | None) -> Stock:
    """A function that adds a batch's column to the moments, with the weight of its updates."""

    def absorb(new: tf.Tensor) -> tf.Tensor:
        count, mean, variance = tf.unstack(moments, 3)
        updates, new_mean, new_variance = tf.unstack(new, 3)
        share, shift = updates / (count + updates), new_mean - mean
        variance = (1 - share) * (variance + share * shift * shift) + share * new_variance
        return moments.assign([count + updates, mean + share * shift, variance]).value()

    run = make_tf_callable(session)(absorb) if session else tf.function(absorb, autograph=False)

    def add(batch: SampleBatch, updates: int) -> None:
        x = np.asarray(batch[column])
        run(np.array([np.full(x.shape[1:], updates), x.mean(0), x.var(0)], np.float32))

    return add
