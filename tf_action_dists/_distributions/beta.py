from __future__ import annotations

from typing import Any

from .._numerics import beta
from .._numerics.batch import Plan
from .._spaces import Leaf
from .arguments import box_leaf, finite_bounds, make_plan
from .base import import_tfp, on_demand
from .leaf import LeafDistribution, half_width


class Beta(LeafDistribution):
    """Independent Betas stretched over `[low, high]`. Inputs are `[alphas, betas]`.

    Each shape is `1 + softplus(clip(input, ±13.8155))`, and the greedy action is the mean.
    """

    low: Any
    high: Any
    _KINDS = ("box",)

    def __init__(
        self,
        inputs: Any,
        model: Any = None,
        low: Any = 0.0,
        high: Any = 1.0,
        *,
        seed: Any = None,
        validate: bool = False,
    ) -> None:
        inputs = self._inputs(inputs)
        leaf = self._bound_leaf or box_leaf(low, high, half_width(inputs, "[alphas, betas]"))
        self.low, self.high = (leaf.low, leaf.high) if self._bound_leaf else (low, high)
        self._start(inputs, model, leaf, self._plan(leaf), seed=seed, validate=validate)

    @classmethod
    def _make_plan(cls, leaf: Leaf, **options: Any) -> Plan:
        return make_plan(leaf, beta.Beta, finite_bounds(leaf, "Beta"))

    @on_demand
    def dist(self) -> Any:
        """The Beta on [0, 1], in TensorFlow Probability."""
        tfp = import_tfp()
        return tfp.distributions.Beta(
            self._parameter(lambda p: p.alpha), self._parameter(lambda p: p.beta)
        )
