from __future__ import annotations

import functools
from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf

from .. import _spaces
from .._numerics.batch import Batch, Plan
from .._numerics.categorical import Branches
from .._spaces import Leaf
from .arguments import as_scale, as_tensor, make_plan
from .base import untransformed
from .caches import RECENT, by_value
from .categorical import Categorical
from .leaf import LeafDistribution


class MultiCategorical(LeafDistribution):
    """Independent categoricals over consecutive slices of `inputs`, of sizes `input_lens`.

    The sizes may come from `action_space` or the model's space instead. As in RLlib, actions for
    an integer Box count from zero, since `normalize_actions` adds its lower bound.
    """

    _KINDS = ("multi_discrete", "int_box")
    _OPTIONS = ("temperature",)

    def __init__(
        self,
        inputs: Any,
        model: Any = None,
        input_lens: Any = None,
        action_space: Any = None,
        *,
        temperature: Any = 1.0,
        seed: Any = None,
        validate: bool = False,
    ) -> None:
        leaf = self._bound_leaf or _find_leaf(model, input_lens, action_space)
        plan = self._plan(leaf)
        self.action_space = leaf.space if action_space is None else action_space
        self.temperature, scale = temperature, as_scale(temperature, "temperature")
        inputs = self._inputs(inputs, plan.family.width)
        self._start(inputs, model, leaf, plan, scale, seed=seed, validate=validate)

    @classmethod
    def _make_plan(cls, leaf: Leaf, **options: Any) -> Plan:
        _spaces.check_width(sum(leaf.branches), leaf)  # before the layout allocates its indices
        return make_plan(leaf, Branches, leaf.branches)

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

    def _with_action(self, x: Any) -> tuple[Batch, tf.Tensor]:
        if isinstance(x, (list, tuple)):  # as in RLlib, a list holds one entry per branch
            if len(x) != self._leaf.size:
                raise ValueError(
                    f"A list of actions holds one entry per branch: expected {self._leaf.size}, "
                    f"not {len(x)}. Pass an array for batch-first actions."
                )
            x = tf.stack([tf.cast(as_tensor(branch), tf.float64) for branch in x], -1)
        return super()._with_action(x)

    @untransformed
    def multi_entropy(self) -> tf.Tensor:
        """The entropy of each branch, `[..., branches]`."""
        return self._batch.run(Batch.entropy_columns)

    @untransformed
    def multi_kl(self, other: Any) -> tf.Tensor:
        """The KL of each branch, `[..., branches]`."""
        ours, theirs = self._with_other(other)
        return ours.run(Batch.kl_columns, theirs)


def _find_leaf(model: Any, input_lens: Any, action_space: Any) -> Leaf:
    sizes = None if input_lens is None else tuple(np.ravel(input_lens).tolist())
    if action_space is None and sizes is not None:
        return _leaf_of_sizes(sizes)
    space = getattr(model, "action_space", None) if action_space is None else action_space
    if space is None:
        raise ValueError(
            "MultiCategorical needs input_lens, action_space, or a model with a space."
        )
    leaf = _leaf_of_space(space)
    if sizes is not None and leaf.is_discrete and sizes != leaf.branches:
        raise ValueError(f"input_lens is {list(sizes)}, but {leaf} has {list(leaf.branches)}.")
    return leaf


_leaf_of_space = by_value(lambda space: _spaces.leaf(space).normalized())


@functools.lru_cache(RECENT)
def _leaf_of_sizes(sizes: tuple[int, ...]) -> Leaf:
    if not sizes or any(n < 1 or n != int(n) for n in sizes):
        raise ValueError(f"input_lens must be whole numbers of at least 1, not {list(sizes)}.")
    return _spaces.leaf(gym.spaces.MultiDiscrete(list(sizes)))
