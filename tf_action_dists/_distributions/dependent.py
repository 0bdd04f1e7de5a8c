"""The class that RLlib calls for a head whose leaves depend on each other."""

from __future__ import annotations

from typing import ClassVar

from .._heads import ActionHead, DependentDistribution, Model
from .._types import Options, Seed, Space, TensorLike
from .base import TFActionDistribution


class DependentActionDistribution(DependentDistribution, TFActionDistribution):
    """Each leaf is drawn in its turn, from a distribution that the earlier leaves select."""

    _head: ClassVar[ActionHead]
    _DRAWS_COME_FIRST = False  # as in RLlib

    def __init__(
        self,
        inputs: TensorLike,
        model: Model = None,
        *,
        seed: Seed = None,
        validate: bool | None = None,
    ) -> None:
        head = self._head
        assert head.structure
        super().__init__(head.structure, head.masked(inputs, None), model, seed, validate)

    @classmethod
    def required_model_output_shape(
        cls, action_space: Space, model_config: Options | None = None
    ) -> int:
        return cls._head.width
