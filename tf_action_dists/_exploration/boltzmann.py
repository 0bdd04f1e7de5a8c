from __future__ import annotations

import tensorflow as tf

from .._families import FullFamily
from .._heads import Conditional
from .._numerics import noise
from .process import Context, LeafResult, Process, State
from .schedule import Schedule, check_schedule, value_at

_COLDEST = 1e-30


class Boltzmann(Process):
    """Samples discrete leaves with their logits divided by `temperature`. Masks hold.

    Examples:
        >>> Boltzmann(0.01)([[0.0, 1.0]]).action.numpy().tolist()
        [1]
    """

    def __init__(self, temperature: Schedule = 1.0, *, random_steps: int = 0) -> None:
        super().__init__(random_steps=random_steps)
        self.temperature = check_schedule(temperature, "temperature", _COLDEST)

    def _suits(self, family: FullFamily) -> bool:
        return family.is_finite and (family.has_logits or family.annealed == "temperature")

    def _act(self, node: Conditional, state: State, context: Context, stream: int) -> LeafResult:
        temperature = tf.maximum(value_at(self.temperature, context.timestep), _COLDEST)
        tempered = node.tempered(temperature, noise.fold(context.seed, stream))
        return super()._act(tempered, state, context, stream)
