from __future__ import annotations

import dataclasses
import functools
from typing import Any

import tensorflow as tf

from .. import _spaces
from .._numerics import dirichlet
from .._numerics.batch import Plan
from .._spaces import Leaf
from .arguments import leaf_of, make_plan, width_of
from .base import import_tfp, on_demand
from .caches import RECENT
from .leaf import LeafDistribution


@functools.lru_cache(RECENT)
def simplex_leaf(n: int) -> Leaf:
    return dataclasses.replace(_spaces.typeless_box(0, 1, n), kind="simplex")


class Dirichlet(LeafDistribution):
    """Shares that sum to 1, with concentration `exp(inputs) + 1e-7`. The greedy action is the mean.

    Given an `action_space` of several axes, each vector along the last is its own Dirichlet.
    A masked input gives a share of exactly 0.
    """

    _KINDS = ("simplex",)
    epsilon = dirichlet.EPSILON

    def __init__(
        self,
        inputs: Any,
        model: Any = None,
        *,
        action_space: Any = None,
        seed: Any = None,
        validate: bool = False,
    ) -> None:
        inputs = self._inputs(inputs)
        leaf = self._bound_leaf or (
            simplex_leaf(width_of(inputs)) if action_space is None else leaf_of(action_space)
        )
        self._start(inputs, model, leaf, self._plan(leaf), seed=seed, validate=validate)

    @classmethod
    def _make_plan(cls, leaf: Leaf, **options: Any) -> Plan:
        return make_plan(leaf, dirichlet.Dirichlet, leaf.shape[-1], leaf.size // leaf.shape[-1])

    @classmethod
    def required_model_output_shape(cls, action_space: Any, model_config: Any = None) -> int:
        """As in RLlib, the class itself may also be registered for a Box that holds the simplex."""
        if cls._bound_leaf is None:
            leaf = _spaces.leaf(action_space)
            if leaf.kind == "box" and (leaf.low <= 0).all() and (leaf.high >= 1).all():
                return leaf.size
        return super().required_model_output_shape(action_space, model_config)

    @on_demand
    def dist(self) -> Any:
        """TensorFlow Probability's equivalent."""
        tfp = import_tfp()
        family: Any = self._batch.family
        flat = self._parameter(lambda p: family.layout.untable(p.a * p.allowed))
        shape = tf.concat([tf.shape(flat)[:-1], self._leaf.shape], 0)
        return tfp.distributions.Dirichlet(tf.reshape(flat, shape))
