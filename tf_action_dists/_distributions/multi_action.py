from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from .. import _spaces
from .._heads import (
    Groups,
    JointDistribution,
    Model,
    Recipe,
    as_inputs,
    leaf_seeds,
    members_by,
    width_of,
)
from .._spaces import Leaf, one_of
from .._types import Nest, Options, Seed, Space, TensorLike
from .arguments import space_of
from .base import TFActionDistribution
from .binding import class_for_part, merge_key
from .caches import by_value


class _WidthQuery:
    """A method that gets the instance if there is one, and else the class. RLlib calls both."""

    def __init__(self, method: Callable[..., int]) -> None:
        self._method = method

    def __get__(self, instance: object, owner: type) -> Callable[..., int]:
        return functools.partial(self._method, owner if instance is None else instance)


# Not a subclass of RLlib's, or its catalog would hand it RLlib's children and width.
class MultiActionDistribution(JointDistribution, TFActionDistribution):
    """Independent distributions for the leaves of a Tuple or Dict (keys in sorted order).

    Args:
        child_distributions: a class per leaf, in a flat list or a nest like the space. By
            default, those that "auto" gives under RLlib's `normalize_actions`.
        input_lens: the width that each takes from `inputs`, likewise. By default, what it asks.
        action_space: the model's by default.
        kwargs: passed on to every child.

    >>> space = spaces.Tuple([spaces.Discrete(2), spaces.Box(-1, 1, (1,))])
    >>> d = MultiActionDistribution([[0.0, 1.0, 0.5, 0.0]], action_space=space)
    >>> [leaf.numpy().tolist() for leaf in d.deterministic_sample()]
    [[1], [[0.5]]]
    """

    _bound_width: ClassVar[int | None] = None

    def __init__(
        self,
        inputs: TensorLike,
        model: Model = None,
        *,
        child_distributions: Any = None,
        input_lens: Nest = None,
        action_space: Space | None = None,
        seed: Seed = None,
        validate: bool = False,
        **kwargs: object,
    ) -> None:
        space = space_of(model, action_space, "MultiActionDistribution needs action_space")
        self.action_space, self._space_leaves = space, _leaves_of(space)
        self.action_space_struct = _spaces.pack(space, (leaf.space for leaf in self._space_leaves))
        if child_distributions is None:
            child_distributions = _default_children(space)
        classes = self._per_leaf(child_distributions, "child_distributions")
        if input_lens is None:
            pairs = zip(classes, self._space_leaves, strict=True)
            input_lens = [cls.required_model_output_shape(leaf.space, {}) for cls, leaf in pairs]
        self.input_lens = np.array(self._per_leaf(input_lens, "input_lens"), np.int32)
        width = int(self.input_lens.sum())
        inputs = as_inputs(inputs, width)
        if width_of(inputs) != width:
            raise ValueError(f"input_lens add up to a width of {width}, not {width_of(inputs)}.")
        if validate:
            kwargs["validate"] = True
        seeds, is_apart = leaf_seeds(seed, len(classes)), seed is not None or bool(kwargs)

        def make(i: int, piece: tf.Tensor) -> Any:
            return classes[i](
                piece, model, **kwargs, **({} if seed is None else {"seed": seeds[i]})
            )

        keys = map(merge_key, classes, self.input_lens.tolist())
        members = members_by(None if is_apart else key for key in keys)
        groups = Groups(members, tf.split(inputs, self.input_lens, -1), make)
        super().__init__(space, self._space_leaves, groups, inputs, model, seed, validate)

    @_WidthQuery
    def required_model_output_shape(  # type: ignore[override]
        self, action_space: Space, model_config: Options | None = None
    ) -> int:
        """On an instance, the sum of its `input_lens`; on the class, the default children's."""
        if isinstance(self, MultiActionDistribution):
            return int(self.input_lens.sum())
        return self._bound_width or TFActionDistribution.required_model_output_shape(action_space)


@by_value
def _leaves_of(space: Space) -> list[Leaf]:
    if any(one_of.find(one_of.as_tuples(space))):
        raise ValueError(
            "MultiActionDistribution's leaves are independent, unlike those of a OneOf. Use "
            "distribution_for(space)."
        )
    return _spaces.leaves(space)


@by_value
def _default_children(space: Space) -> list[type]:
    return list(map(class_for_part, Recipe(normalized=True).parts(space)))
