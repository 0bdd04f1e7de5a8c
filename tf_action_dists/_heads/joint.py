"""The distribution over a Tuple or Dict."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tree

from .. import _spaces
from .._numerics import noise, shapes
from .._numerics.ops import add_logps, untransformed
from .._spaces import Leaf
from .._types import Nest, Seed, Space
from .distribution import Distribution, Model
from .leaf import LeafDistribution
from .merging import Group, Groups


def leaf_seeds(seed: Seed, count: int) -> list[tf.Tensor | None]:
    pair = None if seed is None else noise.as_seed(seed)
    return [None if pair is None else noise.fold(pair, i) for i in range(count)]


def per_leaf(space: Space, count: int, nest: Any, what: str) -> list[Any]:
    """One value per leaf, from a nest like the space or a list that is flat already."""
    nest = list(nest) if isinstance(nest, np.ndarray) else nest
    is_flat = (
        isinstance(nest, (list, tuple))
        and len(nest) == count
        and not any(isinstance(item, (Mapping, tuple, list)) for item in nest)
    )
    return list(nest) if is_flat else _spaces.unpack(space, nest, what)


class JointDistribution(Distribution):
    """Independent distributions, one for each leaf. Any object with RLlib's methods may be one.

    It works on groups of like leaves until someone asks for the leaves' own distributions.
    """

    _HAS_PARTS = True

    def __init__(
        self,
        space: Space,
        leaves: Sequence[Leaf],
        groups: Groups,
        inputs: tf.Tensor,
        model: Model = None,
        seed: Seed = None,
        validate: bool = False,
    ) -> None:
        self.action_space, self._space_leaves = space, leaves
        self._groups = groups
        Distribution.__init__(self, inputs, model, seed=seed, validate=validate)

    @functools.cached_property
    def flat_child_distributions(self) -> list[Any]:
        return self._groups.by_leaf(Group.children)

    @property
    def _merged(self) -> list[Group]:
        """Empty once the children exist, since the caller may have replaced or altered them."""
        return [] if "flat_child_distributions" in vars(self) else self._groups.each

    def _per_leaf(self, nest: Any, what: str) -> list[Any]:
        return per_leaf(self.action_space, len(self._space_leaves), nest, what)

    @property
    def _parts(self) -> list[Any]:
        return self.flat_child_distributions

    @property
    def _leaves(self) -> list[Leaf]:
        return self._leaves_of(self._parts)

    def _leaves_of(self, parts: list[Any]) -> list[Leaf]:
        return [
            part._leaf if isinstance(part, LeafDistribution) else leaf
            for part, leaf in zip(parts, self._space_leaves, strict=True)
        ]

    def _pack(self, values: list[Any]) -> Any:
        return _spaces.pack(self.action_space, values)

    def _split(self, action: Nest) -> list[Any]:
        if tree.is_nested(action):
            return self._per_leaf(action, "action")
        parts = self._parts if not self._merged else self._groups.by_leaf(_whole_for_each)
        x, leaves = shapes.as_tensor(action), self._leaves_of(parts)  # RLlib's flat [B, columns]
        sizes = [leaf.size for leaf in leaves]
        x = shapes.flat(x, (sum(sizes),), self.inputs)
        return [
            column if isinstance(part, LeafDistribution) else shapes.unrows(column, x, leaf.shape)
            for part, leaf, column in zip(parts, leaves, tf.split(x, sizes, -1), strict=True)
        ]

    def _own_parts(self, what: str) -> list[LeafDistribution]:
        for part, leaf in zip(self._parts, self._leaves, strict=True):
            if not isinstance(part, LeafDistribution):
                raise TypeError(
                    f"{what} cannot use the {type(part).__name__} for {leaf} as it is. Give that "
                    "class as dist, to ActionHead or distribution_for."
                )
        return self._parts

    def _repeated(self, n: int) -> Distribution:
        twin, parts = self._undrawn(), self._own_parts("Drawing several at once")
        twin.flat_child_distributions = [part._repeated(n) for part in parts]
        twin.inputs = shapes.repeated(self.inputs, n)
        return twin

    @untransformed
    def probs(self) -> Any:
        return self._pack([LeafDistribution.probs(part) for part in self._own_parts("probs")])

    def _build_sample_op(self) -> Any:
        if self._merged:
            return self._pack(self._groups.by_leaf(lambda group: group.draws))
        return self._pack([part.sample() for part in self._parts])

    def _build_sampled_logp_op(self) -> tf.Tensor:
        if self._overrides("logp"):
            return self.logp(self.sample_op)
        if groups := self._merged:
            return add_logps([g.total(g.whole.sampled_action_logp()) for g in groups])
        return add_logps([part.sampled_action_logp() for part in self._parts])

    @untransformed
    def deterministic_sample(self) -> Any:
        if self._merged:
            return self._pack(
                self._groups.by_leaf(lambda g: g.apart(g.whole.deterministic_sample()))
            )
        return self._pack([part.deterministic_sample() for part in self._parts])

    @untransformed
    def logp(self, x: Nest) -> tf.Tensor:
        """`x` is a nest like the space, a flat list of its leaves, or one flat tensor."""
        actions, groups = self._split(x), self._merged
        joined = [group.joined([actions[i] for i in group.places]) for group in groups]
        if groups and not any(action is None for action in joined):
            return add_logps(
                [g.total(g.whole.logp(a)) for g, a in zip(groups, joined, strict=True)]
            )
        return add_logps([p.logp(a) for p, a in zip(self._parts, actions, strict=True)])

    @untransformed
    def entropy(self) -> tf.Tensor:
        if groups := self._merged:
            return tf.add_n([group.total(group.whole.entropy()) for group in groups])
        return tf.add_n([part.entropy() for part in self._parts])

    @untransformed
    def kl(self, other: Distribution) -> tf.Tensor:
        self._check_family(other, JointDistribution)
        assert isinstance(other, JointDistribution)
        if [leaf.path for leaf in self._space_leaves] != [
            leaf.path for leaf in other._space_leaves
        ]:
            raise ValueError(
                f"KL needs one space, not {self.action_space} and {other.action_space}."
            )
        is_merged = self._merged and other._merged and self._groups.members == other._groups.members
        if is_merged and self.inputs.shape.rank == other.inputs.shape.rank:
            pairs = zip(self._merged, other._merged, strict=True)
            return tf.add_n([p.total(p.whole.kl(q.whole)) for p, q in pairs])
        return tf.add_n([p.kl(q) for p, q in zip(self._parts, other._parts, strict=True)])


def _whole_for_each(group: Group) -> list[Any]:
    return [group.whole] * len(group.places)
