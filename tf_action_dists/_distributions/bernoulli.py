from __future__ import annotations

import functools
from typing import Any

import gymnasium as gym

from .. import _spaces
from .._numerics.batch import Plan
from .._numerics.categorical import Bits
from .._spaces import Leaf
from .arguments import as_scale, make_plan, width_of
from .caches import RECENT
from .leaf import LeafDistribution


class Bernoulli(LeafDistribution):
    """Independent int8 bits, each 1 with probability sigmoid(input / temperature)."""

    _KINDS = ("binary",)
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
        leaf = self._bound_leaf or _binary_leaf(width_of(inputs))
        self.temperature, scale = temperature, as_scale(temperature, "temperature")
        self._start(inputs, model, leaf, self._plan(leaf), scale, seed=seed, validate=validate)

    @classmethod
    def _make_plan(cls, leaf: Leaf, **options: Any) -> Plan:
        return make_plan(leaf, Bits, leaf.size)


@functools.lru_cache(RECENT)
def _binary_leaf(n: int) -> Leaf:
    return _spaces.leaf(gym.spaces.MultiBinary(n))
