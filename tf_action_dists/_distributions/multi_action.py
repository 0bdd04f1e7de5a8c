from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf
import tree

from .. import _spaces
from .._numerics import noise, ops, shapes
from .._spaces import Leaf
from .arguments import as_inputs, as_tensor, width_of
from .base import TFActionDistribution, untransformed
from .caches import by_value
from .leaf import LeafDistribution


class _WidthQuery:
    """A method that gets the instance if there is one, and else the class. RLlib calls both."""

    def __init__(self, method: Any) -> None:
        self._method = method

    def __get__(self, instance: Any, owner: type) -> Any:
        return functools.partial(self._method, owner if instance is None else instance)


# Not a subclass of RLlib's, or its catalog would hand it RLlib's children and width.
class MultiActionDistribution(TFActionDistribution):
    """Independent distributions for the leaves of a Tuple or Dict (keys in sorted order).

    Args:
        child_distributions: a class per leaf, in a flat list or a nest like the space. By
            default, those that "auto" gives under RLlib's `normalize_actions`.
        input_lens: the width that each takes from `inputs`, likewise. By default, what it asks.
        action_space: the model's by default.
        kwargs: passed on to every child.
    """

    _bound_width: ClassVar[int | None] = None

    def __init__(
        self,
        inputs: Any,
        model: Any = None,
        *,
        child_distributions: Any = None,
        input_lens: Any = None,
        action_space: Any = None,
        seed: Any = None,
        validate: bool = False,
        **kwargs: Any,
    ) -> None:
        space = getattr(model, "action_space", None) if action_space is None else action_space
        if space is None:
            raise ValueError("MultiActionDistribution needs action_space, or a model with one.")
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
        pair = None if seed is None else noise.as_seed(seed)
        self.flat_child_distributions = [
            cls(part, model, **kwargs, **({} if pair is None else {"seed": noise.fold(pair, i)}))
            for i, (cls, part) in enumerate(
                zip(classes, tf.split(inputs, self.input_lens, -1), strict=True)
            )
        ]
        super().__init__(inputs, model, seed=seed, validate=validate)

    def _per_leaf(self, nest: Any, what: str) -> list[Any]:
        """One value per leaf, from a nest like the space or a list that is flat already."""
        nest = list(nest) if isinstance(nest, np.ndarray) else nest
        is_flat = (
            isinstance(nest, (list, tuple))
            and len(nest) == len(self._space_leaves)
            and not any(isinstance(item, (Mapping, tuple, list)) for item in nest)
        )
        return list(nest) if is_flat else _spaces.unpack(self.action_space, nest, what)

    @property
    def _parts(self) -> list[Any]:
        return self.flat_child_distributions

    @property
    def _leaves(self) -> list[Leaf]:
        return [
            part._leaf if isinstance(part, LeafDistribution) else leaf
            for part, leaf in zip(self._parts, self._space_leaves, strict=True)
        ]

    def _overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(MultiActionDistribution, method)

    def _pack(self, values: list[Any]) -> Any:
        return _spaces.pack(self.action_space, values)

    def _split(self, action: Any) -> list[Any]:
        if tree.is_nested(action):
            return self._per_leaf(action, "action")
        x, leaves = as_tensor(action), self._leaves  # RLlib's flat [B, columns]
        sizes = [leaf.size for leaf in leaves]
        x = shapes.Coding((sum(sizes),)).flat(x, self.inputs)
        return [
            column if isinstance(part, LeafDistribution) else shapes.unrows(column, x, leaf.shape)
            for part, leaf, column in zip(self._parts, leaves, tf.split(x, sizes, -1), strict=True)
        ]

    def _build_sample_op(self) -> Any:
        return self._pack([part.sample() for part in self._parts])

    def _build_sampled_logp_op(self) -> tf.Tensor:
        if self._overrides("logp"):
            return self.logp(self.sample_op)
        return add_logps([part.sampled_action_logp() for part in self._parts])

    @untransformed
    def deterministic_sample(self) -> Any:
        return self._pack([part.deterministic_sample() for part in self._parts])

    @untransformed
    def logp(self, x: Any) -> tf.Tensor:
        """`x` is a nest like the space, a flat list of its leaves, or one flat tensor."""
        pairs = zip(self._parts, self._split(x), strict=True)
        return add_logps([part.logp(action) for part, action in pairs])

    @untransformed
    def entropy(self) -> tf.Tensor:
        return tf.add_n([part.entropy() for part in self._parts])

    @untransformed
    def kl(self, other: Any) -> tf.Tensor:
        self._check_family(other, MultiActionDistribution)
        if [leaf.path for leaf in self._space_leaves] != [
            leaf.path for leaf in other._space_leaves
        ]:
            raise ValueError(
                f"KL needs one space, not {self.action_space} and {other.action_space}."
            )
        return tf.add_n([p.kl(q) for p, q in zip(self._parts, other._parts, strict=True)])

    @_WidthQuery
    def required_model_output_shape(self, action_space: Any, model_config: Any = None) -> int:  # type: ignore[override]
        """On an instance, the sum of its `input_lens`; on the class, the default children's."""
        if isinstance(self, MultiActionDistribution):
            return int(self.input_lens.sum())
        return self._bound_width or TFActionDistribution.required_model_output_shape(action_space)


def add_logps(logps: list[tf.Tensor]) -> tf.Tensor:
    """The joint score of independent parts."""
    total = functools.reduce(tf.add, logps)
    return tf.where(total <= ops.IMPOSSIBLE, tf.constant(ops.IMPOSSIBLE, total.dtype), total)


_leaves_of = by_value(_spaces.leaves)


@by_value
def _default_children(space: Any) -> list[Any]:
    from . import factory  # which imports this module

    return factory.leaf_classes(
        factory.bind(space, factory.pick(space, "auto", {}), normalized=True)
    )
