from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from .._numerics import ops
from .._numerics.batch import Batch, Plan
from .._numerics.categorical import Table
from .._numerics.plackett_luce import PlackettLuce
from .._spaces import Leaf
from .arguments import as_scale, leaf_of, make_plan
from .base import untransformed
from .caches import by_value
from .categorical import Categorical
from .leaf import LeafDistribution


class SlateMultiCategorical(Categorical):
    """A slate of k items from n, for `MultiDiscrete([n] * k)`.

    With `all_slates`, a table `[slates, k]`, it is a categorical with a logit per row. Without,
    it has a logit per item and draws k distinct ones by Plackett-Luce; entropy and KL are then
    unbiased estimates, taken along the draw.
    """

    _KINDS = ("multi_discrete",)  # type: ignore[assignment]
    _OPTIONS = ("temperature", "all_slates")  # type: ignore[assignment]

    def __init__(
        self,
        inputs: Any,
        model: Any = None,
        temperature: Any = 1.0,
        action_space: Any = None,
        all_slates: Any = None,
        *,
        seed: Any = None,
        validate: bool = False,
    ) -> None:
        space = getattr(model, "action_space", None) if action_space is None else action_space
        if space is None and self._bound_leaf is None:
            raise ValueError(
                "A slate needs action_space=MultiDiscrete([n] * k), or a model with it."
            )
        leaf = self._bound_leaf or leaf_of(space)
        plan = self._slate_plan(leaf, all_slates)
        self.action_space, self.all_slates = leaf.space, all_slates
        self.temperature, scale = temperature, as_scale(temperature, "temperature")
        inputs = self._inputs(inputs, plan.family.width)
        self._start(inputs, model, leaf, plan, scale, seed=seed, validate=validate)

    @classmethod
    def _slate_plan(cls, leaf: Leaf, all_slates: Any) -> Plan:
        return cls._plan(leaf) if all_slates is None else _table_plan(leaf, all_slates)

    @classmethod
    def _width(cls, leaf: Leaf, options: dict[str, Any]) -> int:
        return cls._slate_plan(leaf, options.get("all_slates")).family.width

    @classmethod
    def _make_plan(cls, leaf: Leaf, **options: Any) -> Plan:
        n, k = leaf.branches[0], leaf.size
        if set(leaf.branches) != {n} or np.ptp(leaf.low):
            raise ValueError(
                f"A slate needs MultiDiscrete([n] * k) with one n and start, not {leaf}."
            )
        if options:
            return make_plan(leaf, Table, _indices(options["table"], leaf))
        if k > n:
            raise ValueError(f"A slate cannot hold {k} distinct items of {n}, as {leaf} asks.")
        return make_plan(leaf, PlackettLuce, n, k)

    @untransformed
    def entropy(self) -> tf.Tensor:
        if self.all_slates is not None:
            return LeafDistribution.entropy(self)
        return self._batch.run(_entropy, self._seed_pair)

    @untransformed
    def kl(self, other: Any) -> tf.Tensor:
        if self.all_slates is not None:
            return LeafDistribution.kl(self, other)
        ours, theirs = self._with_other(other)
        return ours.run(_kl, theirs, self._seed_pair)


def _entropy(batch: Any, seed: tf.Tensor) -> tf.Tensor:
    return batch.unrows(ops.total(batch.family.entropy_along(batch.params, seed)))


def _kl(batch: Any, other: Batch, seed: tf.Tensor) -> tf.Tensor:
    return batch.unrows(ops.total(batch.family.kl_along(batch.params, other.params, seed)))


@by_value
def _table_plan(leaf: Leaf, all_slates: Any) -> Plan:
    table = tf.get_static_value(all_slates) if tf.is_tensor(all_slates) else np.asarray(all_slates)
    if table is None or table.ndim != 2 or not len(table) or table.shape[1] != leaf.size:
        found = "a tensor with no static value" if table is None else f"shape {table.shape}"
        raise ValueError(f"all_slates must be a constant table [slates, {leaf.size}], not {found}.")
    return SlateMultiCategorical._plan(leaf, table=tuple(map(tuple, table.tolist())))


def _indices(table: Any, leaf: Leaf) -> tuple[tuple[int, ...], ...]:
    rows = np.array(table)
    if ((rows < leaf.low) | (rows > leaf.high) | (rows % 1 != 0)).any():
        raise ValueError(f"all_slates holds an item that is out of range for {leaf}.")
    if len(set(table)) < len(table):
        raise ValueError("all_slates holds the same slate twice.")
    return tuple(map(tuple, (rows - leaf.low).astype(int).tolist()))
