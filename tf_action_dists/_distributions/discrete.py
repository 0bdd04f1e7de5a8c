"""The drop-in classes whose actions are whole numbers."""

from __future__ import annotations

import functools
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
import tensorflow as tf

from .. import _spaces
from .._families import (
    FullFamily,
    bernoulli,
    categorical,
    check_positive,
    multi_categorical,
    slate,
)
from .._heads import Batch, Model, width_of
from .._numerics.shapes import as_tensor
from .._spaces import Leaf
from .._types import Nest, Scalar, Seed, Space, TensorLike
from .arguments import counted_leaf, leaf_of, space_of
from .base import on_demand, option, stock
from .caches import by_value
from .drop_in import DropIn

_SPACE: Any = on_demand(lambda self: self._leaf.space)


class Categorical(DropIn, stock.Categorical):  # SoftQ demands RLlib's as a base
    """One of n actions, with probabilities softmax(inputs / temperature).

    Examples:
        >>> Categorical([[0.0, 0.0]]).probs().numpy().tolist()
        [[0.5, 0.5]]
    """

    _FAMILY: ClassVar[type[FullFamily]] = categorical.Categorical
    temperature = option("temperature", 1.0)

    def __init__(
        self,
        inputs: TensorLike,
        model: Model = None,
        temperature: Scalar = 1.0,
        *,
        seed: Seed = None,
        validate: bool = False,
    ) -> None:
        inputs = self._inputs(inputs)
        leaf = self._bound_leaf or counted_leaf(gym.spaces.Discrete, width_of(inputs))
        self._start(inputs, model, leaf, seed, validate, temperature=temperature)


def get_categorical_class_with_temperature(t: float) -> type[Categorical]:
    """A `Categorical` whose temperature defaults to `t`.

    Examples:
        >>> get_categorical_class_with_temperature(0.5)([[0.0, 1.0]]).temperature
        0.5
    """
    check_positive(t, "temperature")

    class CategoricalWithTemperature(Categorical):
        def __init__(
            self, inputs: TensorLike, model: Model = None, temperature: Scalar = t, **options: Any
        ) -> None:
            super().__init__(inputs, model, temperature, **options)

    return CategoricalWithTemperature


class MultiCategorical(DropIn):
    """Independent categoricals over consecutive slices of `inputs`, of sizes `input_lens`.

    The sizes may come from `action_space` or the model's space instead. As in RLlib, actions for
    an integer Box count from zero, since `normalize_actions` adds its lower bound.

    Examples:
        >>> d = MultiCategorical([[0, 1, 5, 0, 0]], None, [2, 3])
        >>> d.deterministic_sample().numpy().tolist()
        [[1, 0]]
    """

    _FAMILY = multi_categorical.MultiCategorical
    temperature, action_space = option("temperature", 1.0), _SPACE

    def __init__(
        self,
        inputs: TensorLike,
        model: Model = None,
        input_lens: TensorLike | None = None,
        action_space: Space | None = None,
        *,
        temperature: Scalar = 1.0,
        seed: Seed = None,
        validate: bool = False,
    ) -> None:
        leaf = self._bound_leaf or _find_leaf(model, input_lens, action_space)
        self.action_space = leaf.space if action_space is None else action_space
        self._start(inputs, model, leaf, seed, validate, temperature=temperature)

    @functools.cached_property
    def cats(self) -> list[Categorical]:
        """A `Categorical` for each branch. They share this object's draw."""

        def build() -> list[Categorical]:
            batch = self._batch
            drawn = batch.unrows(batch.from_action(self.sample()))
            slices = tf.split(self.inputs, self._leaf.branches, -1)
            cats = [Categorical(logits, self.model, self.temperature) for logits in slices]
            for cat, index in zip(cats, tf.unstack(drawn, axis=-1), strict=True):
                cat.sample_op, cat.sampled_action_logp_op = index, cat.logp(index)
            return cats

        return self._once(build)

    def _with_action(self, x: Nest) -> tuple[Batch, tf.Tensor]:
        if isinstance(x, (list, tuple)):  # As in RLlib, a list holds one entry for each branch.
            if len(x) != self._leaf.size:
                raise ValueError(
                    f"A list of actions holds one entry per branch: expected {self._leaf.size}, "
                    f"not {len(x)}. Pass an array for batch-first actions."
                )
            x = tf.stack([tf.cast(as_tensor(branch), tf.float64) for branch in x], -1)
        return super()._with_action(x)


def _find_leaf(model: Model, input_lens: TensorLike | None, action_space: Space | None) -> Leaf:
    sizes = None if input_lens is None else tuple(np.ravel(input_lens).tolist())
    if action_space is None and sizes is not None:
        if not sizes or any(n < 1 or n != int(n) for n in sizes):
            raise ValueError(f"input_lens must be whole numbers of at least 1, not {list(sizes)}.")
        return counted_leaf(gym.spaces.MultiDiscrete, sizes)
    leaf = _leaf_of_space(
        space_of(model, action_space, "MultiCategorical needs input_lens or action_space")
    )
    if sizes is not None and leaf.is_discrete and sizes != leaf.branches:
        raise ValueError(f"input_lens is {list(sizes)}, but {leaf} has {list(leaf.branches)}.")
    return leaf


_leaf_of_space = by_value(lambda space: _spaces.leaf(space).normalized())


class Bernoulli(DropIn):
    """Independent int8 bits, each 1 with probability sigmoid(input / temperature).

    Examples:
        >>> Bernoulli([[9.0, -9.0]]).deterministic_sample().numpy().tolist()
        [[1, 0]]
    """

    _FAMILY = bernoulli.Bernoulli
    temperature = option("temperature", 1.0)

    def __init__(
        self,
        inputs: TensorLike,
        model: Model = None,
        temperature: Scalar = 1.0,
        *,
        seed: Seed = None,
        validate: bool = False,
    ) -> None:
        inputs = self._inputs(inputs)
        leaf = self._bound_leaf or counted_leaf(gym.spaces.MultiBinary, width_of(inputs))
        self._start(inputs, model, leaf, seed, validate, temperature=temperature)


class SlateMultiCategorical(Categorical):
    """A slate of k items from n, for `MultiDiscrete([n] * k)`.

    With `all_slates`, a table `[slates, k]`, it is a categorical with a logit per row. Without,
    it has a logit per item and draws k distinct ones by Plackett-Luce; entropy and KL are then
    unbiased estimates, taken along the draw.

    Examples:
        >>> d = SlateMultiCategorical([[0, 9, 5]], action_space=spaces.MultiDiscrete([3, 3]))
        >>> d.deterministic_sample().numpy().tolist()
        [[1, 2]]
    """

    _FAMILY = slate.Slate
    all_slates, action_space = option("all_slates", None), _SPACE

    def __init__(
        self,
        inputs: TensorLike,
        model: Model = None,
        temperature: Scalar = 1.0,
        action_space: Space | None = None,
        all_slates: TensorLike | None = None,
        *,
        seed: Seed = None,
        validate: bool = False,
    ) -> None:
        needs = "A slate needs action_space=MultiDiscrete([n] * k)"
        leaf = self._bound_leaf or leaf_of(space_of(model, action_space, needs))
        self._start(
            inputs, model, leaf, seed, validate, temperature=temperature, all_slates=all_slates
        )
