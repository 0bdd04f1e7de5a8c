"""What the drop-in classes for a single leaf share."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any, ClassVar

import tensorflow as tf

from .. import _spaces
from .._families import FullFamily, Params, option_names
from .._heads import (
    Batch,
    Kernels,
    LeafDistribution,
    Model,
    Part,
    as_annealed,
    as_inputs,
    kernels_of,
    make_family,
)
from .._spaces import Leaf
from .._types import Options, Path, Seed, Space, TensorLike
from .base import TFActionDistribution
from .caches import by_value

DROP_INS: dict[type, type[DropIn]] = {}  # Some families have a class in RLlib's style.


@by_value
def _kernels_for(family: type[FullFamily], leaf: Leaf, *options: object) -> Kernels:
    """`options` are names and values in turn."""
    given = dict(zip(map(str, options[::2]), options[1::2], strict=True))
    return kernels_of(make_family(family, leaf, given))


class DropIn(LeafDistribution, TFActionDistribution):
    """A subclass names its family, finds the leaf from RLlib's arguments, and calls `_start`."""

    _FAMILY: ClassVar[type[FullFamily]]
    _DRAWS_COME_FIRST = False  # RLlib reads `[n, 1]` as a column of actions.
    # A subclass that serves one leaf sets these. A checkpoint may hold such a class.
    _bound_leaf: ClassVar[Leaf | None] = None
    _bound_width: ClassVar[int | None] = None

    def __init_subclass__(cls, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        if "_FAMILY" in vars(cls):
            DROP_INS.setdefault(cls._FAMILY, cls)

    @classmethod
    def required_model_output_shape(
        cls, action_space: Space, model_config: Options | None = None
    ) -> int:
        """The width of `inputs` for this space."""
        return cls._bound_width or make_family(cls._FAMILY, _spaces.leaf(action_space), {}).width

    @classmethod
    def tfad_bind(cls, leaf: Leaf, options: Options) -> tuple[type, FullFamily]:
        """For a subclass that is given as `dist`, make its version for one leaf, and its family."""
        options = {**getattr(getattr(cls, "_part", None), "options", {}), **options}
        own = {key: value for key, value in options.items() if key in option_names(cls._FAMILY)}
        family = make_family(cls._FAMILY, leaf, own)
        part = Part(cls.__name__, cls._FAMILY, options, leaf, family)
        bound = {"_bound_leaf": leaf, "_bound_width": family.width, "_part": part}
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
        family: type[FullFamily] | None = None,
        **options: Any,
    ) -> None:
        family, annealed, self._options = family or self._FAMILY, None, dict(options)
        if family.annealed and family.annealed in options:
            annealed = as_annealed(options.pop(family.annealed), family.annealed)
        kernels = _kernels_for(family, leaf, *itertools.chain(*options.items()))
        batch = Batch(kernels, as_inputs(inputs, kernels.width), annealed)
        LeafDistribution.__init__(self, leaf, batch, model, seed, validate)

    def _parameter(self, pick: Callable[[Params], tf.Tensor]) -> tf.Tensor:
        return self._batch.unrows(pick(self._batch.params))

    def _as_part(self, path: Path) -> Part:
        leaf = dataclasses.replace(self._leaf, path=path)
        family = dataclasses.replace(self._batch.family, leaf=leaf)
        return Part(type(self).__name__, self._FAMILY, {}, leaf, family)
