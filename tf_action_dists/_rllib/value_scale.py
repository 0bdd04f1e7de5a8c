"""`normalize_values=True`: the critic learns returns in units of their running standard deviation.

The statistics are a variable of the model, so they reach workers and checkpoints with its weights.
Rewards, reported returns and value predictions all stay in the env's units.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf
from ray.rllib.evaluation.postprocessing import Postprocessing

from .hooks import PolicyMixin, replaced, wrap, wrapped
from .settings import Settings
from .types import ActionHead, ModelV2, SampleBatch, Stock

_LEAST_VARIANCE = 1e-12
_TARGETS = Postprocessing.VALUE_TARGETS


def _mean_and_std(model: ModelV2) -> tuple[tf.Tensor, tf.Tensor]:
    _, mean, variance = tf.unstack(model.value_moments, 3)
    return mean, tf.sqrt(variance + _LEAST_VARIANCE)


def _in_env_units(model: ModelV2, value: tf.Tensor) -> tf.Tensor:
    mean, std = _mean_and_std(model)
    return mean + std * value


def _absorb(moments: tf.Variable, new: tf.Tensor) -> tf.Tensor:
    """Every minibatch so far has the same weight. `new` is the mean and variance of another."""
    (count, mean, variance), (new_mean, new_variance) = tf.unstack(moments, 3), tf.unstack(new, 2)
    share, shift = 1 / (count + 1), new_mean - mean
    variance = (1 - share) * (variance + share * shift * shift) + share * new_variance
    return moments.assign([count + 1, mean + share * shift, variance]).value()


class ScaledValues(PolicyMixin):
    @property
    def _scales_values(self) -> bool:
        return Settings.of(self.config).normalize_values

    def _adapt_networks(self, head: ActionHead) -> None:
        super()._adapt_networks(head)
        if not self._scales_values:
            return
        model, unscaled = self.model, self.model.value_function
        moments = tf.Variable([0.0, 0.0, 1.0], trainable=False, name="value_moments")
        model.value_moments, model.unscaled_value = moments, lambda: unscaled()
        if getattr(model, "var_list", None):  # a model that lists its variables by hand
            model.var_list.append(moments)
        wrap(model, "value_function", lambda original: _in_env_units(model, original()))
        if self.framework == "tf":
            feed = tf.compat.v1.placeholder(tf.float32, [2])
            update = _absorb(moments, feed)
            self._absorb = lambda new: self.get_session().run(update, {feed: new})
        else:
            self._absorb = tf.function(lambda new: _absorb(moments, new), autograph=False)

    def learn_on_batch(self, postprocessed_batch: SampleBatch) -> Any:
        if hasattr(self, "_absorb"):
            targets = np.asarray(postprocessed_batch[_TARGETS])
            self._absorb(np.array([targets.mean(), targets.var()], np.float32))
        return super().learn_on_batch(postprocessed_batch)

    def loss(self, model: ModelV2, dist_class: Stock, train_batch: SampleBatch) -> Any:
        if not self._scales_values:
            return super().loss(model, dist_class, train_batch)
        mean, std = _mean_and_std(model)
        with (
            replaced(train_batch, **{_TARGETS: (train_batch[_TARGETS] - mean) / std}),
            wrapped(model, "value_function", lambda _: model.unscaled_value()),
        ):
            loss = super().loss(model, dist_class, train_batch)
        self._value_fn_out: tf.Tensor = _in_env_units(model, self._value_fn_out)
        return loss
