from __future__ import annotations

from typing import Any

import tensorflow as tf

from .._numerics import ops
from .._numerics.batch import Plan
from .._numerics.gaussian import Squashed
from .._spaces import Leaf
from .arguments import as_scale, box_leaf, finite_bounds, make_plan
from .base import import_tfp, on_demand, untransformed
from .diag_gaussian import GaussianDistribution
from .leaf import half_width


class SquashedGaussian(GaussianDistribution):
    """tanh of independent normals, stretched over `[low, high]`. Inputs are `[means, log_stds]`.

    log_stds are clipped to [-5, 2], and then `std_scale` multiplies every standard deviation.
    """

    low: Any
    high: Any
    _KINDS = ("box",)
    _OPTIONS = ("std_scale",)

    def __init__(
        self,
        inputs: Any,
        model: Any = None,
        low: Any = -1.0,
        high: Any = 1.0,
        *,
        std_scale: Any = 1.0,
        seed: Any = None,
        validate: bool = False,
    ) -> None:
        inputs = self._inputs(inputs)
        leaf = self._bound_leaf or box_leaf(low, high, half_width(inputs, "[means, log_stds]"))
        self.low, self.high = (leaf.low, leaf.high) if self._bound_leaf else (low, high)
        plan, scale = self._plan(leaf), as_scale(std_scale, "std_scale")
        self._start(inputs, model, leaf, plan, scale, seed=seed, validate=validate)

    @classmethod
    def _make_plan(cls, leaf: Leaf, **options: Any) -> Plan:
        return make_plan(leaf, Squashed, finite_bounds(leaf, "SquashedGaussian"))

    @untransformed
    def logp(self, x: Any) -> tf.Tensor:
        """Scores this object's own draw from its value before tanh, as SAC needs in saturation."""
        if self._is_own_draw(x):
            return self._batch.run(_presquash_logp, self._seed_pair)
        return super().logp(x)

    def _logp_columns(self, x: Any) -> tf.Tensor:
        if self._is_own_draw(x):
            return self._batch.run(_presquash_columns, self._seed_pair)
        return super()._logp_columns(x)

    def _is_own_draw(self, x: Any) -> bool:
        return "_draw" in vars(self) and x is self._draw[0]

    @on_demand
    def distr(self) -> Any:
        """The normal before tanh, in TensorFlow Probability."""
        tfp = import_tfp()
        return tfp.distributions.Normal(self.mean, self.std)


def _presquash_logp(batch: Any, seed: tf.Tensor) -> tf.Tensor:
    return batch.unrows(ops.total(batch.family.presquash_logp(batch.params, seed)))


def _presquash_columns(batch: Any, seed: tf.Tensor) -> tf.Tensor:
    return batch.unrows(batch.family.presquash_logp(batch.params, seed))
