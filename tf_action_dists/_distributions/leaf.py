"""What the drop-in classes for a single leaf share."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, ClassVar

import tensorflow as tf

from .. import _spaces
from .._families import Family, Params
from .._heads import (
    Kernels,
    LeafDistribution,
    Model,
    Part,
    as_annealed,
    as_inputs,
    checked_batch,
    kernels_of,
    make_family,
)
from .._spaces import Leaf
from .._types import Options, Seed, Space, TensorLike
from .base import TFActionDistribution, on_demand
from .caches import by_value


@by_value
def _kernels_for(family: type[Family], leaf: Leaf, *options: object) -> Kernels:
    """`options` are names and values in turn."""
    given = dict(zip(map(str, options[::2]), options[1::2], strict=True))
    return kernels_of(make_family(family, leaf, given))


class Shell(LeafDistribution, TFActionDistribution):
    """A subclass names its family, finds the leaf from RLlib's arguments, and calls `_start`."""

    _FAMILY: ClassVar[type[Family]]
    _DRAWS_COME_FIRST = False  # as in RLlib
    # Set on a subclass that serves one leaf. A checkpoint may hold such a class with these names.
    _bound_leaf: ClassVar[Leaf | None] = None
    _bound_width: ClassVar[int | None] = None

    @classmethod
    def required_model_output_shape(
        cls, action_space: Space, model_config: Options | None = None
    ) -> int:
        """The width of `inputs` for this space."""
        return cls._bound_width or make_family(cls._FAMILY, _spaces.leaf(action_space), {}).width

    @classmethod
    def tfad_bind(cls, leaf: Leaf, options: Options) -> tuple[type, Family]:
        """For a subclass given as `dist`: its version for one leaf, and the family behind it."""
        names = cls._FAMILY.option_names()
        family = make_family(cls._FAMILY, leaf, {k: v for k, v in options.items() if k in names})
        bound = {"_bound_leaf": leaf, "_bound_width": family.width}
        return type(cls.__name__, (cls,), bound), family

    def _inputs(self, inputs: TensorLike) -> tf.Tensor:
        return as_inputs(inputs, self._bound_width)

    def _start(
        self,
        inputs: TensorLike,
        model: Model,
        leaf: Leaf,
        seed: Seed,
        validate: bool,
        family: type[Family] | None = None,
        **options: Any,
    ) -> None:
        family, annealed = family or self._FAMILY, None
        if "temperature" in options:
            self.temperature = options["temperature"]
        if family.annealed and family.annealed in options:
            annealed = as_annealed(options.pop(family.annealed), family.annealed)
        kernels = _kernels_for(family, leaf, *itertools.chain(*options.items()))
        batch = checked_batch(leaf, kernels, as_inputs(inputs, kernels.width), annealed)
        LeafDistribution.__init__(self, leaf, batch, model, seed, validate)

    def _parameter(self, pick: Callable[[Params], tf.Tensor]) -> tf.Tensor:
        return self._batch.unrows(pick(self._batch.params))


class PartShell(LeafDistribution, TFActionDistribution):
    """The class for a family that has no shell of its own, and for a user's distribution class."""

    _part: ClassVar[Part]

    def __init__(
        self, inputs: TensorLike, model: Model = None, *, seed: Seed = None, validate: bool = False
    ) -> None:
        part = self._part
        batch = part.batch(as_inputs(inputs, part.family.width), model, seed)
        super().__init__(part.leaf, batch, model, seed, validate)

    @classmethod
    def required_model_output_shape(
        cls, action_space: Space, model_config: Options | None = None
    ) -> int:
        return cls._part.family.width

    @on_demand
    def log_std(self) -> tf.Tensor:
        return tf.gather(self.inputs, list(self._part.family.log_stds), axis=-1)
