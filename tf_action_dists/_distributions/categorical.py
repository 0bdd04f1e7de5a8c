from __future__ import annotations

import functools
from typing import Any

import gymnasium as gym

from .. import _spaces
from .._numerics.batch import Plan
from .._numerics.categorical import Branches
from .._spaces import Leaf
from .arguments import as_scale, check_positive, make_plan, width_of
from .base import stock
from .caches import RECENT
from .leaf import LeafDistribution


@functools.lru_cache(RECENT)
def discrete_leaf(n: int) -> Leaf:
    return _spaces.leaf(gym.spaces.Discrete(n))


class Categorical(LeafDistribution, stock.Categorical):  # SoftQ demands RLlib's as a base
    """One of n actions, with probabilities softmax(inputs / temperature)."""

    _KINDS = ("discrete",)
    _OPTIONS = ("temperature",)

    def __init__(
        self,
        inputs: Any,
        model: Any = None,
        temperature: Any = 1.0,
        *,
        seed: Any = None,
        validate: bool = False,
    ) -> None:
        inputs = self._inputs(inputs)
        leaf = self._bound_leaf or discrete_leaf(width_of(inputs))
        self.temperature, scale = temperature, as_scale(temperature, "temperature")
        self._start(inputs, model, leaf, self._plan(leaf), scale, seed=seed, validate=validate)

    @classmethod
    def _make_plan(cls, leaf: Leaf, **options: Any) -> Plan:
        return make_plan(leaf, Branches, leaf.branches)


def get_categorical_class_with_temperature(t: float) -> type[Categorical]:
    """A `Categorical` whose temperature defaults to `t`."""
    check_positive(t, "temperature")

    class CategoricalWithTemperature(Categorical):
        def __init__(
            self, inputs: Any, model: Any = None, temperature: Any = t, **options: Any
        ) -> None:
            super().__init__(inputs, model, temperature, **options)

    return CategoricalWithTemperature
