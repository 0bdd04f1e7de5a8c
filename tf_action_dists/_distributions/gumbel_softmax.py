from __future__ import annotations

from typing import Any

import tensorflow as tf

from .._numerics import ops, shapes
from .._numerics.batch import Batch, Plan
from .._numerics.categorical import Branches, Concrete
from .._spaces import Leaf
from .arguments import as_scale, as_tensor, make_plan, width_of
from .base import import_tfp, on_demand
from .dirichlet import simplex_leaf
from .leaf import LeafDistribution


class GumbelSoftmax(LeafDistribution):
    """Differentiable, nearly one-hot draws: softmax((inputs + Gumbel noise) / temperature).

    `logp` is `sum(x * log_softmax(inputs))`, and also takes indices. Entropy and KL are those of
    the categorical. With `straight_through`, draws are one-hot but keep the relaxed gradient.
    Chosen by name for a Discrete space, it gives the index of the largest entry.
    """

    _KINDS = ("discrete",)
    _OPTIONS = ("temperature", "straight_through")

    def __init__(
        self,
        inputs: Any,
        model: Any = None,
        temperature: Any = 1.0,
        *,
        straight_through: bool = False,
        seed: Any = None,
        validate: bool = False,
    ) -> None:
        inputs = self._inputs(inputs)
        self.temperature, scale = temperature, as_scale(temperature, "temperature")
        self.straight_through = straight_through
        if self._bound_leaf:  # which entry is largest does not depend on the temperature
            leaf, plan, scale = self._bound_leaf, self._plan(self._bound_leaf), None
        else:
            leaf = simplex_leaf(width_of(inputs))
            plan = make_plan(leaf, Concrete, leaf.size, bool(straight_through))
        self._start(inputs, model, leaf, plan, scale, seed=seed, validate=validate)

    @classmethod
    def _make_plan(cls, leaf: Leaf, **options: Any) -> Plan:
        return make_plan(leaf, Branches, leaf.branches)

    def _with_action(self, x: Any) -> tuple[Batch, tf.Tensor]:
        x, n = as_tensor(x), width_of(self.inputs)
        if not self._bound_leaf and x.shape.rank is not None:
            extra_axes, last = x.shape.rank - self.inputs.shape.rank, shapes.dims(x)[-1:]
            if extra_axes == 0 and last == [1] and n > 1:
                x, extra_axes = x[..., 0], -1
            if extra_axes == -1 or last not in ([n], [None]):  # indices
                index = tf.cast(x, tf.float64)[..., None]
                x = ops.indicator(tf.equal(index, tf.range(n, dtype=tf.float64)), index)
                x += ops.clamp(index, 0, 0)  # keeps NaN
        return super()._with_action(x)

    @on_demand
    def probs(self) -> tf.Tensor:
        return tf.nn.softmax(self._logits())

    @on_demand
    def dist(self) -> Any:
        """TensorFlow Probability's equivalent."""
        tfp = import_tfp()
        logits = self._logits()
        return tfp.distributions.RelaxedOneHotCategorical(
            tf.cast(self.temperature, logits.dtype), logits
        )

    def _logits(self) -> tf.Tensor:
        return tf.maximum(ops.widen(self.inputs, masks=True), ops.IMPOSSIBLE)
