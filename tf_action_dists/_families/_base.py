"""`Family`: what a user's distribution must or may define."""

from __future__ import annotations

import abc
import dataclasses
from typing import Any, ClassVar

import tensorflow as tf

from .._spaces import Kind, Leaf
from .._types import Space

Params = Any  # Each family chooses what its `prepare` returns.


@dataclasses.dataclass(frozen=True)
class Family(abc.ABC):
    """The mathematics of a distribution over one leaf. It is immutable, and compared by value.

    To add one:

    1. Subclass this, and define `width`, `sample`, `mode` and `logp`. `prepare`, `entropy` and
       `kl` are optional. For options, make the subclass a frozen dataclass: they are its fields.
    2. Name it with `register_family`, or pass the class itself as `dist`.
    3. Run `tf_action_dists.testing.check_family` on it.

    Inputs are `[rows, width]`. An action is `[rows, size]`: floats, or int32 indices from zero.
    A score is `[rows]`, or `[rows, parts]` with a column for each independent part. The methods
    are traced, so they must use TensorFlow's ops alone.

    Examples:
        >>> class Coin(Family):
        ...     kinds, width = ("binary",), 1
        ...
        ...     def sample(self, p, seed):
        ...         u = tf.random.stateless_uniform(tf.shape(p), seed, dtype=p.dtype)
        ...         return u < tf.sigmoid(p)
        ...
        ...     def mode(self, p):
        ...         return p > 0
        ...
        ...     def logp(self, p, x):
        ...         return tf.math.log_sigmoid(tf.where(x == 1, p, -p))
        >>> ActionHead(spaces.MultiBinary(1), Coin)([[30.0]]).sample().numpy().tolist()
        [[1]]
    """

    leaf: Leaf = dataclasses.field(repr=False)

    kinds: ClassVar[tuple[Kind, ...]] = ("box",)
    """The leaves that it serves: "box", "simplex", "discrete", "multi_discrete", "int_box" or
    "binary"."""

    @property
    @abc.abstractmethod
    def width(self) -> int:
        """The number of model outputs that it takes."""

    def check(self) -> None:  # noqa: B027
        """Raise a ValueError with the reason if it cannot serve this space with these options."""

    def prepare(self, inputs: tf.Tensor) -> Params:
        """The parameters that the other methods get as `p` and `q`. By default, the inputs."""
        return inputs

    @abc.abstractmethod
    def sample(self, p: Params, seed: tf.Tensor) -> tf.Tensor:
        """A draw. `seed` is for TensorFlow's stateless random ops."""

    @abc.abstractmethod
    def mode(self, p: Params) -> tf.Tensor:
        """The greedy action."""

    @abc.abstractmethod
    def logp(self, p: Params, x: tf.Tensor) -> tf.Tensor:
        """The log-probability of `x`. Indices are in range, and so are floats if it is bounded."""

    def entropy(self, p: Params) -> tf.Tensor:
        """The exact entropy. Without it, an unbiased estimate is made from a draw."""
        raise NotImplementedError

    def kl(self, p: Params, q: Params) -> tf.Tensor:
        """The exact KL(p ‖ q). Without it, an unbiased estimate is made from a draw."""
        raise NotImplementedError

    def probs(self, p: Params) -> tf.Tensor:
        """Each discrete value's probability. Without it, all actions are scored, up to 4,096."""
        raise NotImplementedError

    @property
    def bounded(self) -> bool:
        """Whether its floats keep within the leaf's bounds. Any others are then impossible."""
        return False

    @property
    def has_logits(self) -> bool:
        """Whether equal inputs give equal probabilities, and the lowest float gives none.

        Masks and temperatures act on such inputs.
        """
        return False

    @property
    def differentiable(self) -> bool:
        """Whether a continuous draw has a gradient, as SAC and CQL need."""
        return True

    @property
    def log_stds(self) -> range:
        """The inputs that are logarithms of a spread, for `free_log_std`."""
        return range(0)

    @property
    def space(self) -> Space:
        """The leaf's space, in the policy's units."""
        return self.leaf.shown

    @property
    def size(self) -> int:
        """The number of elements in an action."""
        return self.leaf.size
