"""Choose an action leaf by leaf, from a distribution of any kind that a head returns."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import tensorflow as tf

from .. import _spaces
from .._types import Nest
from .conditional import Conditional
from .distribution import Distribution
from .joint import JointDistribution
from .leaf import LeafDistribution
from .part import Part

_WHAT = "An exploration process"


def parts_of(dist: Distribution) -> Sequence[Part | Conditional]:
    """Give something with a `leaf` and a `family` for each leaf."""
    if isinstance(dist, JointDistribution):
        dist._check_children(_WHAT)
        return list(map(Conditional, dist._children)) or dist._structure.parts
    if not isinstance(dist, LeafDistribution):
        raise dist._needs_head(f"{_WHAT} needs")
    return [Conditional(dist)]


def traverse(
    dist: Distribution,
    choose: Callable[[list[int], Conditional], tf.Tensor],
    key: Callable[[int], Hashable] | None = None,
) -> Any:
    """Give the action that `choose` makes. It gets each group's leaves, and its conditional.

    Like steps with an equal `key` form a group. Without a key, each step is visited alone.
    """
    if not isinstance(dist, JointDistribution):
        return choose([0], Conditional(dist))  # type: ignore[arg-type]
    traversal, structure = dist._traversal(), dist._structure
    is_apart = key is None or traversal.is_apart
    nodes = traversal.run(
        structure.single_steps if is_apart else structure.acting_groups(key),  # type: ignore[arg-type]
        lambda node: choose([structure.steps[i].place for i in node.group], node),
    )
    return dist._action(dist._by_leaf(traversal.actions(nodes)))


def element_of(dist: Distribution, node: Conditional) -> int | None:
    """Tell which element of its leaf a step is, if `only_if` has split the leaf."""
    structure = getattr(dist, "_structure", None)
    is_split = structure and structure.parts[structure.steps[node.group[0]].place].is_split
    return int(node.leaf.path[-1]) if is_split else None


def pack(dist: Distribution, values: list[Any]) -> Any:
    return dist._pack(values)


def unpack(dist: Distribution, nest: Nest, what: str) -> list[Any]:
    is_joint = isinstance(dist, JointDistribution)
    return _spaces.unpack(dist.action_space, nest, what) if is_joint else [nest]  # type: ignore[attr-defined]
