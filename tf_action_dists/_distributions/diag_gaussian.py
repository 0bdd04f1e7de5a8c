from __future__ import annotations

import math
from typing import Any

import tensorflow as tf

from .._numerics.batch import Plan
from .._numerics.gaussian import Gaussian
from .._numerics.interval import Bounds
from .._spaces import Leaf
from .arguments import as_scale, bounds_of, box_leaf, check_positive, leaf_of, make_plan
from .base import on_demand
from .leaf import LeafDistribution, half_width

_LOG_STD_LIMIT = 20.0


class GaussianDistribution(LeafDistribution):
    """The attributes of both Gaussian classes, each `[..., d]`, after limits and `std_scale`."""

    @on_demand
    def mean(self) -> tf.Tensor:
        return self._parameter(lambda p: p.mean)

    @on_demand
    def log_std(self) -> tf.Tensor:
        return self._parameter(lambda p: p.log_std)

    @on_demand
    def std(self) -> tf.Tensor:
        return self._parameter(lambda p: p.std)


class DiagGaussian(GaussianDistribution):
    """Independent normals, from inputs `[means, log_stds]`.

    Args:
        action_space: gives actions their shape and dtype.
        log_std_limit: log_stds are kept within ± this, or left free if None.
        std_scale: multiplies every standard deviation.
    """

    _KINDS = ("box",)
    _OPTIONS = ("log_std_limit", "std_scale")

    def __init__(
        self,
        inputs: Any,
        model: Any = None,
        *,
        action_space: Any = None,
        log_std_limit: float | None = _LOG_STD_LIMIT,
        std_scale: Any = 1.0,
        seed: Any = None,
        validate: bool = False,
    ) -> None:
        inputs = self._inputs(inputs)
        if self._bound_leaf or action_space is not None:
            leaf = self._bound_leaf or leaf_of(action_space)
        else:
            leaf = box_leaf(-math.inf, math.inf, half_width(inputs, "[means, log_stds]"))
        if log_std_limit is not None:
            check_positive(log_std_limit, "log_std_limit")
        self.zero_action_dim = leaf.shape == ()
        plan, scale = self._plan(leaf, limit=log_std_limit), as_scale(std_scale, "std_scale")
        self._start(inputs, model, leaf, plan, scale, seed=seed, validate=validate)

    @classmethod
    def _make_plan(cls, leaf: Leaf, **options: Any) -> Plan:
        return make_plan(
            leaf, Gaussian, clipping_bounds(cls, leaf), options.get("limit") or math.inf
        )


def clipping_bounds(cls: type[LeafDistribution], leaf: Leaf) -> Bounds:
    """A class made for a space keeps its actions inside, unless RLlib will see to that."""
    if cls._bound_leaf and not leaf.rllib_clips:
        return bounds_of(leaf)
    return (-math.inf,) * leaf.size, (math.inf,) * leaf.size
