"""Let `Policy.from_checkpoint` restore a `tf` policy in any process.

RLlib builds that policy in the default graph. If TensorFlow was imported before RLlib there is
none, and it fails with "tf.placeholder() is not compatible with eager execution". The failing
call precedes any extension point, so it is wrapped; where it worked, nothing changes.
"""

from __future__ import annotations

import functools
from typing import Any

import tensorflow as tf
from ray.rllib.policy.tf_policy import TFPolicy

_stock = TFPolicy._tf1_from_state_helper


@functools.wraps(_stock)
def _restore(state: dict[str, Any]) -> TFPolicy:
    if not tf.executing_eagerly():
        return _stock(state)
    with tf.Graph().as_default():
        return _stock(state)


def install() -> None:
    TFPolicy._tf1_from_state_helper = staticmethod(_restore)
