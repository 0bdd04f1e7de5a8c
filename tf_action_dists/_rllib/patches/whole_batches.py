"""The training step of DQN and SAC asks the buffer for one step at a time, and joins them.

A buffer with a `sample_steps` method is asked once. All others are asked as before.
"""

from __future__ import annotations

import functools

from ray.rllib.algorithms.dqn import dqn
from ray.rllib.policy.sample_batch import MultiAgentBatch

from ..hooks import wrap
from ..types import Stock


@functools.cache
def install() -> None:
    def sample(stock: Stock, buffer: object, steps: int, **kwargs: object) -> MultiAgentBatch:
        at_once = getattr(buffer, "sample_steps", None)
        return (at_once and at_once(steps)) or stock(buffer, steps, **kwargs)

    wrap(dqn, "sample_min_n_steps_from_buffer", sample)
