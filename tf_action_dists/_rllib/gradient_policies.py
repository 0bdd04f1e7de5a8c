"""Mixins for the policies that learn through logp: PPO, IMPALA, APPO, MARWIL and BC."""

from __future__ import annotations

import threading
from typing import Any

import gymnasium as gym
import tensorflow as tf
from ray.rllib.policy.sample_batch import SampleBatch

from .. import _spaces
from .hooks import replaced
from .policy import Configured
from .recorded_actions import as_emitted


class GradientPolicy(Configured):
    def extra_action_out_fn(self) -> dict[str, Any]:
        return {**super().extra_action_out_fn(), **self._part_fetches()}

    def stats_fn(self, train_batch: Any) -> dict[str, Any]:
        parts = self._part_stats(self.model.last_output, train_batch) if self._records_parts else {}
        return {**super().stats_fn(train_batch), **parts}


class PPO(GradientPolicy):
    _ALGORITHM = "PPO"


_vtrace = threading.local()  # the learner has a thread of its own


class IMPALA(GradientPolicy):
    """Makes V-trace score whole actions with the policy's own class.

    For a MultiDiscrete space it would cut the inputs up and use RLlib's Categorical instead. It
    does no such thing for a Tuple, so that is what the loss is shown.
    """

    _ALGORITHM = "IMPALA"

    @property
    def action_space(self) -> Any:
        space = self._action_space
        return gym.spaces.Tuple([space]) if getattr(_vtrace, "policy", None) is self else space

    @action_space.setter
    def action_space(self, space: Any) -> None:
        self._action_space = space

    def loss(self, model: Any, dist_class: Any, train_batch: Any) -> Any:
        actions = train_batch[SampleBatch.ACTIONS]
        if self._pairing and tf.nest.is_nested(actions):  # V-trace takes only one tensor
            pairs = zip(
                self._pairing.leaves, _spaces.unpack(self.action_space, actions), strict=True
            )
            actions = tf.concat(
                [tf.reshape(tf.cast(x, tf.float32), [-1, leaf.size]) for leaf, x in pairs], 1
            )
        _vtrace.policy = self
        try:
            with replaced(train_batch, actions=actions):
                return super().loss(model, dist_class, train_batch)
        finally:
            _vtrace.policy = None


class APPO(IMPALA):
    _ALGORITHM = "APPO"


class MARWIL(GradientPolicy):
    _ALGORITHM = "MARWIL"

    def loss(self, model: Any, dist_class: Any, train_batch: Any) -> Any:
        actions = as_emitted(
            self._pairing, self.config, self.action_space, train_batch[SampleBatch.ACTIONS]
        )
        with replaced(train_batch, actions=actions):
            return super().loss(model, dist_class, train_batch)
