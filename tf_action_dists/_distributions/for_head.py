"""RLlib calls a class where a user calls a head. These bases make a class of a head or a part."""

from __future__ import annotations

import abc
from typing import Any, ClassVar

import tensorflow as tf

from .._heads import (
    ActionHead,
    JointDistribution,
    LeafDistribution,
    Model,
    Part,
    as_inputs,
    parameters_of,
)
from .._types import Options, Seed, Space, TensorLike
from . import continuous, discrete  # noqa: F401  (They fill DROP_INS.)
from .base import TFActionDistribution, on_demand
from .drop_in import DROP_INS


class ForHead(abc.ABCMeta):
    """Pickle can be told how to save a class only through its metaclass."""


class LeafClass(LeafDistribution, TFActionDistribution):
    """The distribution of one leaf. Keywords replace the options that the class was made with."""

    _part: ClassVar[Part]
    _DRAWS_COME_FIRST = False  # RLlib reads `[n, 1]` as a column of actions.

    def __init__(
        self,
        inputs: TensorLike,
        model: Model = None,
        *,
        seed: Seed = None,
        validate: bool | None = None,
        **options: object,
    ) -> None:
        part = self._part.with_options(options)
        self._options, seed = part.options, getattr(self, "_seed", None) if seed is None else seed
        batch = part.batch(as_inputs(inputs, part.family.width), model, seed)
        LeafDistribution.__init__(self, part.leaf, batch, model, seed, part.validates(validate))

    @classmethod
    def required_model_output_shape(
        cls, action_space: Space, model_config: Options | None = None
    ) -> int:
        return cls._part.family.width


class OtherLeafClass(LeafClass):
    """The distribution of a leaf whose family has no drop-in class."""

    _DRAWS_COME_FIRST = True

    @on_demand
    def log_std(self) -> tf.Tensor:
        return tf.gather(self.inputs, list(self._part.family.log_stds), axis=-1)


class JointClass(JointDistribution, TFActionDistribution):
    """The distribution of several leaves, each given those that it depends on."""

    _head: ClassVar[ActionHead]
    _DRAWS_COME_FIRST = False

    def __init__(
        self,
        inputs: TensorLike,
        model: Model = None,
        *,
        seed: Seed = None,
        validate: bool | None = None,
    ) -> None:
        head = self._head
        x, seed = head.masked(inputs, None), head.seed if seed is None else seed
        JointDistribution.__init__(self, head.structure, x, model, seed, validate)

    def _action(self, values: list[tf.Tensor]) -> Any:
        """RLlib is shown an empty Tuple for a Box with no elements."""
        return self._pack(values)

    def _child(self, place: int, inputs: tf.Tensor) -> LeafDistribution:
        cls = class_for_part(self._structure.parts[place])
        return cls(inputs, self.model, validate=self._checks)

    @classmethod
    def required_model_output_shape(
        cls, action_space: Space, model_config: Options | None = None
    ) -> int:
        return cls._head.width


def class_for_part(part: Part, **attributes: object) -> Any:
    """It subclasses the family's drop-in class if that takes the part's options."""
    base = None if part.over else DROP_INS.get(part.cls)
    if base is None or set(part.options) - set(parameters_of(base)):
        return subclass(part.family.title, (OtherLeafClass,), _part=part, **attributes)
    return subclass(
        base.__name__, (LeafClass, base), _part=part, _bound_leaf=part.leaf, **attributes
    )


def subclass(name: str, bases: tuple[type, ...], **attributes: object) -> Any:
    return ForHead(
        name, bases, {"__doc__": bases[-1].__doc__, "__module__": __name__, **attributes}
    )
