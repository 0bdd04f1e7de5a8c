from __future__ import annotations

import math
from typing import Any

from .._numerics.batch import Plan
from .._numerics.gaussian import Point
from .._spaces import Leaf
from .arguments import box_leaf, make_plan, width_of
from .base import stock
from .diag_gaussian import clipping_bounds
from .leaf import LeafDistribution


class Deterministic(LeafDistribution, stock.Deterministic):  # ParameterNoise demands RLlib's
    """The inputs are the action. It adds zero to logp, entropy and KL."""

    _KINDS = ("box",)

    def __init__(
        self, inputs: Any, model: Any = None, *, seed: Any = None, validate: bool = False
    ) -> None:
        inputs = self._inputs(inputs)
        leaf = self._bound_leaf or box_leaf(-math.inf, math.inf, width_of(inputs))
        self._start(inputs, model, leaf, self._plan(leaf), seed=seed, validate=validate)

    @classmethod
    def _make_plan(cls, leaf: Leaf, **options: Any) -> Plan:
        return make_plan(leaf, Point, clipping_bounds(cls, leaf))
