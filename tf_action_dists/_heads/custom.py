"""A user's own distribution class, as the family of one leaf."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import math
import types
import warnings
from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf

from .. import _spaces
from .._families import AUTOMATIC, Faults, FullFamily, built_in
from .._numerics import noise, ops
from .._numerics.shapes import as_tensor, dims, rows
from .._spaces import Leaf, codec
from .._types import Options, Seed, Space
from .distribution import Distribution, Model

# These count from zero whatever the space says. Naming them by path spares Ray's import.
_FROM_ZERO = [
    f"ray.rllib.models.tf.tf_action_dist.{n}" for n in ("Categorical", "MultiCategorical")
]


def is_distribution_class(cls: type) -> bool:
    return all(hasattr(cls, name) for name in ("sample", "logp", "required_model_output_shape"))


def parameters_of(cls: type) -> list[str]:
    """List a constructor's keywords after `inputs` and `model`, with those that it hands on."""
    names = []
    for init in (vars(base)["__init__"] for base in cls.__mro__[:-1] if "__init__" in vars(base)):
        found = inspect.getfullargspec(inspect.unwrap(init))
        names += found.args[3:] + found.kwonlyargs
        if not found.varkw:
            break
    return names


class _LeafModel:
    """The policy's model, if there is one, showing a leaf as its action space."""

    def __init__(self, model: Model, space: Space) -> None:
        self._model: Model = types.SimpleNamespace(model_config={}) if model is None else model
        self.action_space = space

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def __call__(self, *args: object, **kwargs: object) -> Any:
        return self._model(*args, **kwargs)


def _borrowed(trait: str) -> Any:
    return property(lambda self: getattr(self.like or super(Custom, self), trait))


@dataclasses.dataclass(frozen=True)
class Custom(FullFamily):
    """Its parameters are an object of the class.

    Attributes:
        make: the class, with the arguments that describe the leaf.
        own: the leaf as the class sees it.
        like: a family of ours that gives the inputs the same meaning, if one is known to.
    """

    cls: type
    outputs: int
    settings: str
    make: functools.partial[Distribution] = dataclasses.field(compare=False)
    own: Leaf = dataclasses.field(compare=False)
    like: FullFamily | None = dataclasses.field(compare=False)

    kinds = tuple(AUTOMATIC)
    traced = False  # The class may use Python, or the model's variables.
    is_users = bounded = True  # It has been shown the bounds.
    has_logits, log_stds = _borrowed("has_logits"), _borrowed("log_stds")
    mask_size, mask, distinct = _borrowed("mask_size"), _borrowed("mask"), _borrowed("distinct")
    has_action = _borrowed("has_action")

    @staticmethod
    def around(cls: Any, leaf: Leaf, options: Options, model_config: Options) -> Custom:
        if any(base.__name__ == "MultiActionDistribution" for base in cls.__mro__):
            raise ValueError(
                f"{cls.__name__} cannot serve {leaf}. It is for a whole nest, and dist gives a "
                "class to each leaf. Name the leaves' classes, or leave them out for 'auto'."
            )
        if hasattr(cls, "tfad_bind"):  # It subclasses a drop-in class.
            (made, like), own, arguments = cls.tfad_bind(leaf, options), leaf, options
        else:
            # On a discrete leaf, an input per value can only be taken for logits.
            like = built_in(AUTOMATIC[leaf.kind])(leaf) if leaf.is_discrete else None
            made, own = cls, _own_leaf(cls, leaf)
            arguments = {**_description(own, parameters_of(cls)), **options}
        try:
            width = int(np.prod(made.required_model_output_shape(own.shown, model_config)))
        except Exception as error:
            raise ValueError(
                f"{cls.__name__} cannot serve {leaf}. Its required_model_output_shape raised "
                f"{error!r}."
            ) from error
        like = like if like and like.width == width else None
        make = functools.partial(made, **arguments)
        return Custom(leaf, cls, width, repr(sorted(options.items())), make, own, like)

    def called(self, model: Model, seed: Seed) -> Custom:
        """Add the model and the seed of one call to the arguments of the class."""
        more = {}
        if seed is not None and "seed" in parameters_of(self.cls):
            more["seed"] = noise.as_seed(seed)
        elif seed is not None:
            message = f"{self.title} takes no seed, so the draws for {self.leaf} are not fixed."
            warnings.warn(message, stacklevel=2)
        make, shown = self.make, _LeafModel(model, self.own.shown)
        return dataclasses.replace(self, make=functools.partial(lambda x: make(x, shown, **more)))

    @property
    def title(self) -> str:
        return self.cls.__name__

    @property
    def width(self) -> int:
        return self.outputs

    def prepare(self, inputs: tf.Tensor) -> Distribution:
        return self.make(inputs)

    def _flat(self, action: tf.Tensor) -> tf.Tensor:
        x = as_tensor(action)
        tail = dims(x)[1:] if x.shape.rank else [None]
        if None not in tail and math.prod(tail) != self.size:  # type: ignore[arg-type]
            raise ValueError(f"{self.title} gives actions of shape {tail}, unlike {self.leaf}.")
        x = rows(x, self.size)
        return codec.to_indices(self.own, x) if self.leaf.is_discrete else x

    def sample(self, p: Distribution, seed: tf.Tensor) -> tf.Tensor:
        return self._flat(p.sample())

    def mode(self, p: Distribution) -> tf.Tensor:
        try:
            return self._flat(p.deterministic_sample())
        except NotImplementedError:
            return self._flat(p.sample())

    def logp(self, p: Distribution, x: tf.Tensor) -> tf.Tensor:
        """The class gets an action in the shape and dtype of its own draws."""
        like = as_tensor(p.sample())
        x = codec.to_action(self.own, x) if self.leaf.is_discrete else x
        action = tf.reshape(tf.cast(x, like.dtype), tf.shape(like))
        action.set_shape(like.shape)
        return p.logp(action)

    def checked_logp(self, p: Distribution, x: tf.Tensor) -> tf.Tensor:
        is_discrete = self.leaf.is_discrete  # The class itself says which floats are possible.
        return super().checked_logp(p, x) if is_discrete else ops.as_columns(self.logp(p, x))

    def action_faults(self, x: tf.Tensor) -> Faults:
        return super().action_faults(x) if self.leaf.is_discrete else {}

    def estimate_entropy(self, p: Distribution, seed: tf.Tensor) -> tf.Tensor:
        try:
            return p.entropy()
        except NotImplementedError:
            return super().estimate_entropy(p, seed)

    def estimate_kl(self, p: Distribution, q: Distribution, seed: tf.Tensor) -> tf.Tensor:
        try:
            return p.kl(q)
        except NotImplementedError:
            return super().estimate_kl(p, q, seed)


def _own_leaf(cls: type, leaf: Leaf) -> Leaf:
    space, bases = leaf.shown, {f"{base.__module__}.{base.__name__}" for base in cls.__mro__}
    if leaf.is_discrete and bases.intersection(_FROM_ZERO):
        counts = np.reshape(leaf.branches, leaf.shape)
        is_single = leaf.kind == "discrete"
        space = gym.spaces.Discrete(int(counts)) if is_single else gym.spaces.MultiDiscrete(counts)
    return _spaces.leaf(space, leaf.path)


def _description(leaf: Leaf, names: list[str]) -> Options:
    """Give those of the named arguments by which RLlib's constructors learn of a space."""
    offered: dict[str, object] = {"action_space": leaf.shown}
    if leaf.is_discrete:
        offered["input_lens"] = list(leaf.branches)
    else:
        for name, end in (("low", leaf.low), ("high", leaf.high)):
            offered[name] = float(end[0]) if (end == end[0]).all() else end.astype(np.float32)
    return {name: value for name, value in offered.items() if name in names}
