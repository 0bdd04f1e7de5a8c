"""RLlib seeds each policy's graph alike, so agents with like networks would draw alike."""

from __future__ import annotations

import zlib

import tensorflow as tf


def give_own_seed(policy_id: str) -> None:
    graph = tf.compat.v1.get_default_graph()
    if graph.seed is not None and policy_id != "default_policy":
        graph.seed += zlib.crc32(str(policy_id).encode())
