"""The drop-in classes whose actions are floats."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import tensorflow as tf

from .. import _spaces
from .._families import (
    beta,
    deterministic,
    diag_gaussian,
    dirichlet,
    gumbel_softmax,
    squashed_gaussian,
)
from .._heads import Batch, Model, as_annealed, width_of
from .._numerics import ops, shapes
from .._numerics.shapes import as_tensor
from .._types import Nest, Options, Scalar, Seed, Space, TensorLike
from .arguments import box_leaf, half_width, leaf_of, simplex_leaf
from .base import on_demand, option, stock, tfp_distributions
from .caches import by_value
from .drop_in import DropIn

# Only a class that was made for a space clips to it.
_loose_leaf = by_value(lambda space: dataclasses.replace(leaf_of(space), loose=True))
_LOW: Any = on_demand(lambda self: self._leaf.low)
_HIGH: Any = on_demand(lambda self: self._leaf.high)


class GaussianDistribution(DropIn):
    """The attributes of both Gaussian classes, each `[..., d]`, after limits and `std_scale`."""

    mean = on_demand(lambda self: self._parameter(lambda p: p.mean))
    log_std = on_demand(lambda self: self._parameter(lambda p: p.log_std))
    std = on_demand(lambda self: self._parameter(lambda p: p.std))


class DiagGaussian(GaussianDistribution):
    """Independent normals, from inputs `[means, log_stds]`.

    Args:
        action_space: gives actions their shape and dtype.
        log_std_limit: log_stds are kept within ± this, or left free if None.
        std_scale: multiplies every standard deviation.

    Examples:
        >>> DiagGaussian([[0.5, 0.0]]).std.numpy().tolist()
        [[1.0]]
    """

    _FAMILY = diag_gaussian.DiagGaussian
    zero_action_dim = on_demand(lambda self: self._leaf.shape == ())

    def __init__(
        self,
        inputs: TensorLike,
        model: Model = None,
        *,
        action_space: Space | None = None,
        log_std_limit: float | None = diag_gaussian.DiagGaussian.log_std_limit,
        std_scale: Scalar = 1.0,
        seed: Seed = None,
        validate: bool = False,
    ) -> None:
        inputs = self._inputs(inputs)
        if self._bound_leaf or action_space is not None:
            leaf = self._bound_leaf or _loose_leaf(action_space)
        else:
            leaf = box_leaf(-math.inf, math.inf, half_width(inputs, "[means, log_stds]"))
        options: dict[str, Any] = {"std_scale": std_scale, "log_std_limit": log_std_limit}
        self._start(inputs, model, leaf, seed, validate, **options)


class SquashedGaussian(GaussianDistribution):
    """tanh of independent normals, stretched over `[low, high]`. Inputs are `[means, log_stds]`.

    log_stds are clipped to [-5, 2], and then `std_scale` multiplies every standard deviation.

    Examples:
        >>> SquashedGaussian([[0.0, 0.0]], low=2, high=4).deterministic_sample().numpy().tolist()
        [[3.0]]
    """

    low, high = _LOW, _HIGH
    _FAMILY = squashed_gaussian.SquashedGaussian

    def __init__(
        self,
        inputs: TensorLike,
        model: Model = None,
        low: TensorLike = -1.0,
        high: TensorLike = 1.0,
        *,
        std_scale: Scalar = 1.0,
        seed: Seed = None,
        validate: bool = False,
    ) -> None:
        inputs = self._inputs(inputs)
        leaf = self._bound_leaf or box_leaf(low, high, half_width(inputs, "[means, log_stds]"))
        self.low, self.high = (leaf.low, leaf.high) if self._bound_leaf else (low, high)
        self._start(inputs, model, leaf, seed, validate, std_scale=std_scale)

    @on_demand
    def distr(self) -> Any:
        """The normal before tanh, in TensorFlow Probability."""
        return tfp_distributions().Normal(self.mean, self.std)


class Beta(DropIn):
    """Independent Betas stretched over `[low, high]`. Inputs are `[alphas, betas]`.

    Each shape is `1 + softplus(clip(input, ±13.8155))`, and the greedy action is the mean.

    Examples:
        >>> Beta([[0.0, 0.0]], low=2, high=4).deterministic_sample().numpy().tolist()
        [[3.0]]
    """

    low, high = _LOW, _HIGH
    _FAMILY = beta.Beta

    def __init__(
        self,
        inputs: TensorLike,
        model: Model = None,
        low: TensorLike = 0.0,
        high: TensorLike = 1.0,
        *,
        seed: Seed = None,
        validate: bool = False,
    ) -> None:
        inputs = self._inputs(inputs)
        leaf = self._bound_leaf or box_leaf(low, high, half_width(inputs, "[alphas, betas]"))
        self.low, self.high = (leaf.low, leaf.high) if self._bound_leaf else (low, high)
        self._start(inputs, model, leaf, seed, validate)

    @on_demand
    def dist(self) -> Any:
        """The Beta on [0, 1], in TensorFlow Probability."""
        return tfp_distributions().Beta(
            self._parameter(lambda p: p.alpha), self._parameter(lambda p: p.beta)
        )


class Deterministic(DropIn, stock.Deterministic):  # ParameterNoise demands RLlib's
    """The inputs are the action. It adds zero to logp, entropy and KL.

    Examples:
        >>> Deterministic([[0.5]]).sample().numpy().tolist()
        [[0.5]]
    """

    _FAMILY = deterministic.Deterministic

    def __init__(
        self, inputs: TensorLike, model: Model = None, *, seed: Seed = None, validate: bool = False
    ) -> None:
        inputs = self._inputs(inputs)
        leaf = self._bound_leaf or box_leaf(-math.inf, math.inf, width_of(inputs))
        self._start(inputs, model, leaf, seed, validate)


class Dirichlet(DropIn):
    """Shares that sum to 1, with concentration `exp(inputs) + 1e-7`. The greedy action is the mean.

    Given an `action_space` of several axes, each vector along the last is its own Dirichlet.
    A masked input gives a share of exactly 0.

    Examples:
        >>> Dirichlet([[0.0, 0.0]]).deterministic_sample().numpy().tolist()
        [[0.5, 0.5]]
    """

    _FAMILY = dirichlet.Dirichlet
    epsilon = dirichlet.EPSILON

    def __init__(
        self,
        inputs: TensorLike,
        model: Model = None,
        *,
        action_space: Space | None = None,
        seed: Seed = None,
        validate: bool = False,
    ) -> None:
        inputs = self._inputs(inputs)
        leaf = self._bound_leaf or (
            simplex_leaf(width_of(inputs)) if action_space is None else leaf_of(action_space)
        )
        self._start(inputs, model, leaf, seed, validate)

    @classmethod
    def required_model_output_shape(
        cls, action_space: Space, model_config: Options | None = None
    ) -> int:
        """As in RLlib, the class itself may also be registered for a Box that holds the simplex."""
        if cls._bound_leaf is None:
            leaf = _spaces.leaf(action_space)
            if leaf.kind == "box" and (leaf.low <= 0).all() and (leaf.high >= 1).all():
                return leaf.size
        return super().required_model_output_shape(action_space, model_config)

    @on_demand
    def dist(self) -> Any:
        """TensorFlow Probability's equivalent."""
        family: Any = self._batch.family
        flat = self._parameter(lambda p: family.layout.untable(p.a * p.allowed))
        shape = tf.concat([tf.shape(flat)[:-1], self._leaf.shape], 0)
        return tfp_distributions().Dirichlet(tf.reshape(flat, shape))


class GumbelSoftmax(DropIn):
    """Differentiable, nearly one-hot draws: softmax((inputs + Gumbel noise) / temperature).

    `logp` is `sum(x * log_softmax(inputs))`, and also takes indices. Entropy and KL are those of
    the categorical. With `straight_through`, draws are one-hot but keep the relaxed gradient.
    Chosen by name for a Discrete space, it gives the index of the largest entry.

    Examples:
        >>> GumbelSoftmax([[50.0, 0.0]], straight_through=True).sample().numpy().tolist()
        [[1.0, 0.0]]
    """

    _FAMILY = gumbel_softmax.GumbelSoftmax
    temperature, straight_through = option("temperature", 1.0), option("straight_through", False)

    def __init__(
        self,
        inputs: TensorLike,
        model: Model = None,
        temperature: Scalar = 1.0,
        *,
        straight_through: bool = False,
        seed: Seed = None,
        validate: bool = False,
    ) -> None:
        inputs = self._inputs(inputs)
        if self._bound_leaf:  # The options do not change which entry is largest.
            as_annealed(temperature, "temperature")
            self._start(inputs, model, self._bound_leaf, seed, validate)
        else:
            leaf, relaxed = simplex_leaf(width_of(inputs)), gumbel_softmax.Concrete
            options = {"temperature": temperature, "straight_through": bool(straight_through)}
            self._start(inputs, model, leaf, seed, validate, relaxed, **options)
        self.temperature, self.straight_through = temperature, straight_through

    def _with_action(self, action: Nest) -> tuple[Batch, tf.Tensor]:
        x, n = as_tensor(action), width_of(self.inputs)
        if not self._bound_leaf and x.shape.rank is not None:
            extra_axes, last = x.shape.rank - self.inputs.shape.rank, shapes.dims(x)[-1:]
            if extra_axes == 0 and last == [1] and n > 1:
                x, extra_axes = x[..., 0], -1
            if extra_axes == -1 or last not in ([n], [None]):  # The action is given as indices.
                index = tf.cast(x, tf.float64)[..., None]
                x = ops.indicator(tf.equal(index, tf.range(n, dtype=tf.float64)), index)
                x += ops.clamp(index, 0, 0)  # This keeps a NaN.
        return super()._with_action(x)

    @on_demand
    def probs(self) -> tf.Tensor:  # It is an attribute, as in RLlib.
        return tf.nn.softmax(self._logits())

    @on_demand
    def dist(self) -> Any:
        """TensorFlow Probability's equivalent."""
        logits = self._logits()
        return tfp_distributions().RelaxedOneHotCategorical(
            tf.cast(self.temperature, logits.dtype), logits
        )

    def _logits(self) -> tf.Tensor:
        return tf.maximum(ops.widen(self.inputs, masks=True), ops.IMPOSSIBLE)
