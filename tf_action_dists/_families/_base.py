"""What a family of distributions provides."""

from __future__ import annotations

import abc
import dataclasses
import functools
import math
import numbers
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from .._numerics import masks, ops
from .._numerics.interval import Interval
from .._spaces import Kind, Leaf, check_width
from .._types import Options, Space

Params = Any  # whatever a family's `prepare` returns
Faults = dict[str, tf.Tensor]  # a message, and where it applies

OUT_OF_RANGE = "an action is out of range, or is not a whole number"
OUT_OF_BOUNDS = "an action is out of range: it lies beyond its bounds"
_KIND_NAMES: dict[Kind, str] = {
    "discrete": "Discrete",
    "multi_discrete": "MultiDiscrete",
    "int_box": "an integer Box",
    "binary": "MultiBinary",
    "box": "a float Box",
    "simplex": "RLlib's Simplex",
}


def check_positive(value: object, name: str) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be finite and greater than 0, not {value}.")


def check_count(value: object, name: str, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def check_flag(value: object, name: str) -> None:
    if not isinstance(value, (bool, np.bool_)):
        raise TypeError(f"{name} must be True or False, not {value!r}.")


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

    kinds: ClassVar[tuple[Kind, ...]] = ("box",)  # of the leaves that it serves
    # An option that `prepare` takes as a tensor, unless it is 1, so a new value traces nothing.
    annealed: ClassVar[str | None] = None
    elementwise = False  # each element is independent and has a column, so fixed ones can be pinned
    stochastic = True
    distinct = False  # no item occurs twice in an action
    scores_branches = False  # `multi_entropy` and `multi_kl` give a column per branch
    guards_nan = False  # its own code gives a legal action for NaN inputs
    traced = True  # in eager mode
    is_circular = False  # `low` meets `high`
    appends_mask = False  # its masked inputs have `mask_size` more columns

    def __post_init__(self) -> None:
        try:
            if self.leaf.kind not in self.kinds:
                raise ValueError(f"It needs {' or '.join(_KIND_NAMES[k] for k in self.kinds)}.")
            self.check()
            if not isinstance(self.width, numbers.Integral) or self.width < 1:
                raise ValueError(f"Its width must be a whole number above 0, not {self.width!r}.")
        except ValueError as error:
            raise ValueError(f"{self.title} cannot serve {self.leaf}. {error}") from error
        check_width(self.width, self.leaf)

    # What a subclass must or may define.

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
        """The probability of each discrete value. Without it, every action is scored."""
        raise NotImplementedError

    @property
    def bounded(self) -> bool:
        """Whether its floats keep within the leaf's bounds. Any others are then impossible."""
        return False

    @property
    def has_logits(self) -> bool:
        """Whether equal inputs give equal chances, and the lowest float gives none.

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

    # What a subclass may read.

    @property
    def space(self) -> Space:
        """The leaf's space, in the policy's units."""
        return self.leaf.shown

    @property
    def size(self) -> int:
        """The number of elements in an action."""
        return self.leaf.size

    # The rest is for this package's own families, and is not public.

    @classmethod
    def option_names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls) if field.init][1:]

    @classmethod
    def check_options(cls, options: Options) -> None:
        """All that can be checked without a space."""
        if cls.annealed and cls.annealed in options:
            check_positive(options[cls.annealed], cls.annealed)

    @classmethod
    def create(cls, leaf: Leaf, options: Options) -> Family:
        return cls(leaf, **options)

    @property
    def title(self) -> str:
        return type(self).__name__

    def defines(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Family, method)

    @property
    def support(self) -> object:
        """Equal where a KL between two of one class exists."""
        return self

    def branch_logits(self, p: Params) -> tf.Tensor:
        """Those of every value of every element, if the elements are independent categoricals."""
        raise NotImplementedError

    @property
    def has_free_spread(self) -> bool:
        """Whether a policy must put variables in place of its `log_stds`."""
        return False

    @property
    def log_std_offset(self) -> np.ndarray | float:
        """What a Gaussian without bounds of its own adds to its `log_stds`."""
        return 0.0

    @property
    def listed_values(self) -> np.ndarray | None:
        """`[size, values]`, if it takes only some values of a float Box."""
        return None

    @property
    def is_finite(self) -> bool:
        """Whether its actions can be listed, and so have masses, not densities."""
        return self.leaf.is_discrete or self.listed_values is not None

    @property
    def on_simplex(self) -> bool:
        return self.leaf.kind == "simplex"

    @property
    def fills_box(self) -> bool:
        """Whether every point of a float Box is an action, so that noise may be added to one."""
        return self.leaf.kind == "box" and not (self.is_finite or self.on_simplex)

    def into_box(self, x: tf.Tensor) -> tf.Tensor:
        """The action of a float Box that stands for any `x`."""
        return Interval(self.leaf.low, self.leaf.high).project(x)

    def from_normal(self, p: Params, z: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """The draw that standard normal noise gives, if draws are made from such noise."""
        raise NotImplementedError

    @property
    def max_entropy(self) -> float:
        leaf = self.leaf
        if leaf.is_discrete:
            return float(np.log(leaf.branches).sum())
        if self.on_simplex:
            return -math.lgamma(leaf.shape[-1]) * leaf.size / leaf.shape[-1]
        return float(np.log(self.interval.span[~leaf.fixed]).sum()) if self.bounded else math.inf

    @functools.cached_property
    def interval(self) -> Interval:
        return Interval(self.leaf.low, self.leaf.high)

    @functools.cached_property
    def last(self) -> np.ndarray:
        """The highest index of each element."""
        last = (self.leaf.high - self.leaf.low).astype(np.int32)
        return last if np.ptp(last) else last[0]

    @property
    def mask_size(self) -> int:
        return self.width if self.has_logits and self.leaf.is_discrete else 0

    def mask(self, inputs: tf.Tensor, allowed: tf.Tensor) -> tf.Tensor:
        return masks.mask_logits(inputs, allowed)

    def has_action(self, allowed: tf.Tensor) -> tf.Tensor:
        """Whether a mask `[..., mask_size]` leaves some action."""
        sizes = self.leaf.branches
        if len(sizes) == 1 or sum(sizes) != self.mask_size:
            return tf.reduce_any(allowed, -1)
        each = [tf.reduce_any(branch, -1) for branch in tf.split(allowed, list(sizes), -1)]
        return tf.reduce_all(each, 0)

    def uniform_inputs(self, inputs: tf.Tensor) -> tf.Tensor:
        """Logits that make every allowed action equally likely."""
        return masks.only_masks(inputs)

    def by_part(self) -> Family:
        """A twin whose scores keep every part's column, if this one adds some up for speed."""
        return self

    def draw(self, p: Params, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """An action and its score."""
        x = self.sample(p, seed)
        if self.leaf.is_discrete and not self.guards_nan:
            x = ops.clamp(ops.as_columns(tf.cast(x, tf.int32)), 0, self.last)
        return x, ops.as_columns(self.logp(p, x))

    def logp_of_draw(self, p: Params, seed: tf.Tensor) -> tf.Tensor:
        """A better score of `sample(p, seed)` than the rounded action can give, if there is one."""
        raise NotImplementedError

    def checked_logp(self, p: Params, x: tf.Tensor) -> tf.Tensor:
        """The score of any `x`, possible or not."""
        if self.leaf.is_discrete:
            x, wrong = ops.checked_index(x, self.last)
        elif self.bounded:
            x, wrong = ops.clamp(x, *self.interval.ends(x)), self.interval.outside(x)
        else:
            return ops.as_columns(self.logp(p, x))
        return ops.rule_out(ops.as_columns(self.logp(p, x)), wrong)

    def estimate_entropy(self, p: Params, seed: tf.Tensor) -> tf.Tensor:
        logp = ops.total(self.logp(p, tf.stop_gradient(self.draw(p, seed)[0])))
        return ops.score_function(-tf.stop_gradient(logp), logp)

    def estimate_kl(self, p: Params, q: Params, seed: tf.Tensor) -> tf.Tensor:
        x = tf.stop_gradient(self.draw(p, seed)[0])
        ours, theirs = (ops.total_logp(ops.as_columns(self.logp(r, x))) for r in (p, q))
        return ops.score_function(tf.stop_gradient(ours) - theirs, ours)

    def input_faults(self, p: Params) -> Faults:
        """What `validate=True` rejects besides NaN."""
        return {}

    def action_faults(self, x: tf.Tensor) -> Faults:
        """Why `x` is impossible whatever the inputs."""
        if self.leaf.is_discrete:
            return {OUT_OF_RANGE: ops.checked_index(x, self.last)[1] > 0}
        return {OUT_OF_BOUNDS: self.interval.outside(x) > 0} if self.bounded else {}
