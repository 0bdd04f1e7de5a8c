"""From a head to a class that RLlib can call."""

from __future__ import annotations

import copyreg
from typing import Any

from .._heads import ActionHead
from .._types import Dist, Rules, Space
from .base import TFActionDistribution
from .for_head import ForHead, JointClass, class_for_part, subclass
from .multi_action import MultiActionDistribution


def distribution_for(
    space: Space,
    dist: Dist = "auto",
    *,
    given: Rules | None = None,
    only_if: Rules | None = None,
    **options: object,
) -> type[TFActionDistribution]:
    """The distribution class for `space`, called as `cls(inputs)`, in the env's own units.

    It takes the arguments of `ActionHead`, and gives a subclass of RLlib's `TFActionDistribution`.

    Examples:
        >>> cls = distribution_for(spaces.Box(2, 4, (1,)), "beta")
        >>> cls([[0.0, 0.0]]).deterministic_sample().numpy().tolist()
        [[3.0]]
    """
    return class_for(ActionHead(space, dist, given=given, only_if=only_if, **options))


def class_for(head: ActionHead) -> Any:
    if head.is_one_leaf:
        return class_for_part(head.parts[0], _head=head, _seed=head.seed)
    if head.structure.is_independent:
        return subclass(
            "MultiActionDistribution", (JointClass, MultiActionDistribution), _head=head
        )
    return subclass("JointDistribution", (JointClass,), _head=head)


def _reduce(cls: type) -> Any:
    """Pickle a class from `class_for` as its head, and a user's subclass of one by name."""
    return (class_for, (vars(cls)["_head"],)) if "_head" in vars(cls) else cls.__qualname__


copyreg.pickle(ForHead, _reduce)
