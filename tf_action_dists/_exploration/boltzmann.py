from __future__ import annotations

from typing import Any

import tensorflow as tf

from .._distributions.leaf import LeafDistribution
from .._numerics import noise
from .._spaces import Leaf
from .process import Moment, Process, Step
from .schedule import check_schedule, value_at

_COLDEST = 1e-30


class Boltzmann(Process):
    """Samples discrete leaves with their logits divided by `temperature`. Masks hold."""

    def __init__(self, temperature: Any = 1.0, *, random_steps: int = 0) -> None:
        super().__init__(random_steps=random_steps)
        self.temperature = check_schedule(temperature, "temperature", _COLDEST)

    def _suits(self, leaf: Leaf) -> bool:
        return leaf.is_discrete

    def _act(self, parts: list[LeafDistribution], states: list[Any], now: Moment) -> Step:
        temperature = tf.maximum(value_at(self.temperature, now.timestep), _COLDEST)
        heated = []
        for i, part in enumerate(parts):
            own = part._batch.scale
            scale = temperature if own is None else temperature * tf.cast(own, tf.float64)
            heated.append(part._variant(part.inputs, scale, noise.fold(now.seed, i)))
        return super()._act(heated, states, now)
