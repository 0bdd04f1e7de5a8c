"""The drop-in class for a Tuple or Dict, whose children may be of any class."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from .. import _spaces
from .._heads import (
    HeadSpec,
    JointDistribution,
    LeafDistribution,
    Model,
    Structure,
    as_inputs,
    head_for,
    per_leaf,
    width_of,
)
from .._numerics import noise
from .._spaces import one_of
from .._types import Nest, Options, Seed, Space, TensorLike
from .arguments import space_of
from .base import TFActionDistribution, on_demand
from .caches import by_value
from .drop_in import DROP_INS
from .for_head import class_for_part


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

    Examples:
        >>> space = spaces.Tuple([spaces.Discrete(2), spaces.Box(-1, 1, (1,))])
        >>> d = MultiActionDistribution([[0.0, 1.0, 0.5, 0.0]], action_space=space)
        >>> [leaf.numpy().tolist() for leaf in d.deterministic_sample()]
        [[1], [[0.5]]]
    """

    _DRAWS_COME_FIRST = False  # RLlib reads `[n, 1]` as a column of actions.
    _bound_width: ClassVar[int | None] = None  # A class in a checkpoint may set this.
    input_lens: Any = on_demand(lambda self: np.array(self._structure.widths, np.int32))

    @on_demand
    def action_space_struct(self) -> Any:
        return self._pack([part.env.space for part in self._structure.parts])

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
        _spaces.check_size(space)
        structure, defaults = _defaults(space)
        count = len(defaults)
        given = defaults if child_distributions is None else child_distributions
        self._classes = classes = per_leaf(space, count, given, "child_distributions")
        if input_lens is None:
            pairs = zip(classes, structure.parts, strict=True)
            input_lens = [cls.required_model_output_shape(p.env.space, {}) for cls, p in pairs]
        self.input_lens = np.array(per_leaf(space, count, input_lens, "input_lens"), np.int32)
        width = int(self.input_lens.sum())
        inputs = as_inputs(inputs, width)
        if width_of(inputs) != width:
            raise ValueError(f"input_lens add up to a width of {width}, not {width_of(inputs)}.")
        widths = self.input_lens.tolist()
        if not kwargs and all(cls in _PLAIN for cls in classes):
            structure = _of_plain_classes(space, *classes, *widths)
        elif kwargs or classes != defaults or widths != structure.widths:
            kwargs |= {"validate": True} if validate else {}
            seeds = [] if seed is None else noise.several(noise.as_seed(seed), count)
            self.flat_child_distributions = [
                cls(x, model, **kwargs, **({"seed": seeds[i]} if seeds else {}))
                for i, (cls, x) in enumerate(
                    zip(classes, tf.split(inputs, widths, -1), strict=True)
                )
            ]
        JointDistribution.__init__(self, structure, inputs, model, seed, validate)

    def _child(self, place: int, inputs: tf.Tensor) -> LeafDistribution:
        return self._classes[place](inputs, self.model, validate=self.validate)

    @_WidthQuery
    def required_model_output_shape(  # type: ignore[override]
        self, action_space: Space, model_config: Options | None = None
    ) -> int:
        """On an instance, the sum of its `input_lens`; on the class, the default children's."""
        if isinstance(self, MultiActionDistribution):
            return int(self.input_lens.sum())
        return self._bound_width or TFActionDistribution.required_model_output_shape(action_space)


@by_value
def _defaults(space: Space) -> tuple[Structure, list[Any]]:
    if any(one_of.find(one_of.as_tuples(space))):
        raise ValueError(
            "MultiActionDistribution's leaves are independent, unlike those of a OneOf. Use "
            "distribution_for(space)."
        )
    head = head_for(space, HeadSpec(normalized=True))
    return head.structure, list(map(class_for_part, head.parts))


# These classes need only their inputs, so a head's parts can stand for them, and be merged.
_PLAIN = [
    cls
    for cls in DROP_INS.values()
    if cls._with_action is LeafDistribution._with_action
    and "multi_discrete" not in cls._FAMILY.kinds
]


@by_value
def _of_plain_classes(space: Space, *classes_and_widths: Any) -> Structure:
    @functools.cache
    def example(cls: type, width: int) -> Any:
        with tf.Graph().as_default():
            return cls(tf.zeros([0, width]))

    paths = [path for path, _ in _spaces.walk(space)]
    rows = zip(classes_and_widths, classes_and_widths[len(paths) :], paths, strict=False)
    return Structure(space, [example(cls, width)._as_part(path) for cls, width, path in rows])
