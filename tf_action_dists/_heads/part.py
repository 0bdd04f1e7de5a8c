"""`Part`: a leaf of a head, with its family."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from typing import Any

import numpy as np
import tensorflow as tf

from .._families import Family, FullFamily, as_full, option_names
from .._families._held import Pinned
from .._families._moving import Moving
from .._families._padded import Padded
from .._families.categorical import Categorical
from .._spaces import Leaf
from .._types import Options, Seed
from . import rules
from .arguments import as_annealed
from .batch import Batch, Kernels, kernels_of
from .custom import Custom
from .distribution import Model
from .leaf import LeafDistribution
from .rules import Over

SHARED_OPTIONS = ("validate", "seed")  # Every leaf takes these, and no family sees them.


@dataclasses.dataclass(frozen=True)
class Part:
    """A leaf of a head, with its family.

    Attributes:
        cls: what was chosen, which is a `Family` or a user's distribution class.
        env: the leaf in the env's units.
        is_chained: it is autoregressive, so each element is given those before it.
        over: the rows of the observation that it picks among, or has elements for.
        is_split: `only_if` names some of its elements, so each is a step of its own.
        has_bounds: bounds come with each step.
    """

    name: str = dataclasses.field(compare=False)
    cls: type
    options: Options = dataclasses.field(compare=False)
    env: Leaf
    family: FullFamily
    is_chained: bool = False
    over: Over | None = None
    is_split: bool = False
    has_bounds: bool = False
    is_automatic: bool = dataclasses.field(default=False, compare=False)

    @property
    def leaf(self) -> Leaf:
        """The leaf in the units that the head emits."""
        return self.family.leaf

    @property
    def has_steps(self) -> bool:
        """Whether it has a step for each element."""
        return self.is_chained or self.is_split

    @property
    def is_limited(self) -> bool:
        return self.has_bounds or self.family.budget is not None

    def elements(self) -> list[Part]:
        cls = self.cls if not self.leaf.is_discrete or "discrete" in self.cls.kinds else Categorical  # type: ignore[attr-defined]
        options, found = {k: v for k, v in self.options.items() if k in option_names(cls)}, []
        for i in range(self.leaf.size):
            leaf = self.leaf.element(i)
            if leaf.fixed.all() and not (leaf.is_discrete or isinstance(self.family, Moving)):
                family: FullFamily = Pinned(leaf, make_family(cls, Pinned.freed(leaf), options))
            else:
                family = self._remade(cls, leaf, options)
            env = leaf if leaf.is_discrete else self.env.element(i)
            found.append(Part(self.name, cls, self.options, env, family))
        return found

    def _remade(self, cls: type[Family], leaf: Leaf, options: Options) -> FullFamily:
        """Make a family that follows a step's bounds or absent rows as this part's does."""
        if isinstance(self.family, Moving):
            return Moving(leaf, make_family(cls, Moving.unit(leaf), options))
        family = make_family(cls, leaf, options)
        return Padded(leaf, family) if isinstance(self.family, Padded) else family

    @property
    def key(self) -> str:
        return self.over.key if self.over else ""

    @property
    def is_pick(self) -> bool:
        return bool(self.over and self.over.is_pick)

    @property
    def rule(self) -> str:
        return rules.said(self.env, self.over) if self.over else ""

    @property
    def length(self) -> int:
        """The number of rows that a leaf over rows has room for, with its fixed actions."""
        return self.family.width if self.is_pick else self.leaf.shape[0]

    @property
    def has_like_rows(self) -> bool:
        """Whether a leaf over rows has the same bounds for each, and so for any further one."""
        ends = np.reshape([self.env.low, self.env.high], (2, (self.env.shape or (1,))[0], -1))
        return bool((ends == ends[:, :1]).all())

    @functools.cached_property
    def _kernels(self) -> Kernels:
        return kernels_of(self.family)

    @property
    def can_merge(self) -> bool:
        """A user's family may tell rows apart, and a check must name its own leaf."""
        family = self.family
        is_apart = family.is_users or self.validates(None) or self.over
        return family.defines("entropy") and not is_apart

    def validates(self, asked: bool | None) -> bool:
        """A call's own `validate` goes before the leaf's option."""
        return bool(self.options.get("validate") if asked is None else asked)

    def with_options(self, options: Options) -> Part:
        if not options:
            return self
        own = {k: v for k, v in self.options.items() if k not in SHARED_OPTIONS} | dict(options)
        if issubclass(self.cls, Family):
            family = self._remade(self.cls, self.leaf, own)
            return dataclasses.replace(self, options={**self.options, **options}, family=family)
        raise TypeError(f"Give the options {list(options)} of {self.name} to distribution_for.")

    def batch(self, inputs: tf.Tensor, model: Model, seed: Seed) -> Batch:
        family, option = self.family, self.family.annealed
        kernels = (
            Kernels(family.called(model, seed)) if isinstance(family, Custom) else self._kernels
        )
        annealed = as_annealed(getattr(family, option), option) if option else None
        return Batch(kernels, inputs, annealed)

    def distribution(
        self, inputs: tf.Tensor, model: Model, seed: Seed, validate: bool | None
    ) -> LeafDistribution:
        batch = self.batch(inputs, model, seed)
        return LeafDistribution(self.leaf, batch, model, seed, self.validates(validate))

    def __getstate__(self) -> dict[str, object]:
        return {key: value for key, value in vars(self).items() if key != "_kernels"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, family=as_full(state["family"]))


def make_family(cls: type[Family], leaf: Leaf, options: Options) -> FullFamily:
    if inspect.isabstract(cls):
        missing = ", ".join(sorted(cls.__abstractmethods__))
        raise TypeError(f"{cls.__name__} cannot serve {leaf}. It must define {missing}.")
    options = {key: frozen(value) for key, value in options.items()}
    if not issubclass(cls, FullFamily):
        return as_full(cls(leaf, **options))
    cls.check_options({key: value for key, value in options.items() if not tf.is_tensor(value)})
    return cls.create(leaf, options)


def frozen(value: Any) -> Any:
    """Turn arrays and lists into tuples, which compare by value and cannot change."""
    if tf.is_tensor(value) and (known := tf.get_static_value(value)) is not None:
        value = known
    value = value.tolist() if isinstance(value, (np.ndarray, np.generic)) else value
    return tuple(map(frozen, value)) if isinstance(value, (list, tuple)) else value
