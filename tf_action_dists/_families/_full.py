"""`FullFamily`: a family with all that heads, exploration and losses ask of it."""

from __future__ import annotations

import dataclasses
import functools
import math
import numbers
from typing import Any, ClassVar, NamedTuple

import numpy as np
import tensorflow as tf

from .._numerics import masks, ops
from .._numerics.interval import Interval, finite_ends
from .._numerics.shapes import dims, with_tail
from .._spaces import Kind, Leaf, check_width
from .._types import Options
from ._base import Family, Params
from ._options import check_positive

Faults = dict[str, tf.Tensor]  # Each message comes with the rows in which it applies.
Draw = tuple[tf.Tensor, tf.Tensor]  # An action comes with its log-probability.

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


class Extent(NamedTuple):
    """How large the set of each row's feasible floats is."""

    log_volume: tf.Tensor
    dimensions: tf.Tensor


@dataclasses.dataclass(frozen=True)
class FullFamily(Family):
    """The built-in families subclass this, and a user's is wrapped in one.

    Attributes:
        annealed: the name of an option that `prepare` takes as a tensor unless it is 1, so that a
            new value needs no new trace.
        elementwise: each element is independent and has a score of its own.
        distinct: no item occurs twice in an action.
        scores_branches: `multi_entropy` and `multi_kl` give a column for each element.
        is_users: a user wrote it, so the head checks its draws and never merges its leaves.
        traced: its methods run as traced functions in eager mode.
        is_circular: `low` meets `high`.
        appends_mask: its inputs have no room for a mask, so `mask` adds `mask_size` columns.
        carries_bounds: its floats keep within bounds that follow its inputs.
        shares_total: its elements add up to a `budget`.
    """

    annealed: ClassVar[str | None] = None
    stochastic = traced = True
    elementwise = distinct = scores_branches = is_users = is_circular = appends_mask = False
    carries_bounds = shares_total = False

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

    @classmethod
    def check_options(cls, options: Options) -> None:
        """Check all that can be checked without a space."""
        if cls.annealed and cls.annealed in options:
            check_positive(options[cls.annealed], cls.annealed)

    @classmethod
    def create(cls, leaf: Leaf, options: Options) -> FullFamily:
        """Some options call for another class than the one that was named."""
        return cls(leaf, **options)

    # Traits.

    @property
    def title(self) -> str:
        return type(self).__name__

    def defines(self, method: str) -> bool:
        """Tell whether it has its own version of an optional method."""
        return getattr(type(self), method) is not getattr(FullFamily, method)

    @property
    def support(self) -> object:
        """A KL exists between two families of one class if this value is equal."""
        return self

    @property
    def has_free_spread(self) -> bool:
        """Whether a policy must put variables in place of its `log_stds`."""
        return False

    @property
    def log_std_offset(self) -> np.ndarray | float:
        """What an unbounded Gaussian adds to its `log_stds`."""
        return 0.0

    @property
    def input_blocks(self) -> int:
        """The number of runs in its inputs that each go through the elements in order.

        It is 0 if some input belongs to no single element, or item.
        """
        return self.width // self.size if self.elementwise else 0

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

    # Limits are the bounds and the total of a step. Their columns go before those of a mask.

    @property
    def budget(self) -> float | str | None:
        """What its elements add up to, or the name under which that comes with each step."""
        return None

    @property
    def has_slack(self) -> bool:
        """Whether its elements may add up to less than the budget."""
        return False

    @property
    def largest_total(self) -> float:
        return math.inf

    @property
    def limit_size(self) -> int:
        return 2 * self.size * self.carries_bounds + (self.budget is not None)

    @property
    def input_widths(self) -> set[int]:
        masks = 0, self.mask_size * self.appends_mask
        return {self.width + limits + mask for limits in (0, self.limit_size) for mask in masks}

    def own_limits(self, like: tf.Tensor) -> list[tf.Tensor]:
        """Give the limits of a step that brings none, with the leading axes of `like`."""
        found: list[np.ndarray] = []
        if self.carries_bounds:
            found += Interval(*finite_ends(self.leaf)).ends(like)
        if self.budget is not None:
            found.append(np.array([math.nan if isinstance(self.budget, str) else self.budget]))
        return [tf.zeros_like(like[..., :1]) + x.astype(like.dtype.as_numpy_dtype) for x in found]

    def limits_in(self, inputs: tf.Tensor) -> list[tf.Tensor]:
        """Give the lows and the highs if it carries bounds, and then the total if it has one."""
        if (dims(inputs)[-1] or 0) - self.width in (0, self.mask_size * self.appends_mask):
            return self.own_limits(inputs)
        sizes = [self.size] * 2 * self.carries_bounds + [1] * (self.budget is not None)
        columns = tf.stop_gradient(inputs[..., self.width : self.width + self.limit_size])
        return tf.split(columns, sizes, -1)

    def row_bounds(self, inputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor] | None:
        """Give the Box that each row's actions fill, if that is not the leaf's own."""
        return None

    def extent(self, inputs: tf.Tensor) -> Extent | None:
        """It is None if all rows have the same floats to choose from."""
        return None

    def leaving_out(self, p: Params, is_held: tf.Tensor) -> Params:
        """Leave some elements out of the scores, if those have no column for each element."""
        return p

    # Masks.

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
        if len(set(sizes)) == 1:
            return tf.reduce_all(
                tf.reduce_any(with_tail(allowed, 1, [len(sizes), sizes[0]]), -1), -1
            )
        each = [tf.reduce_any(branch, -1) for branch in tf.split(allowed, list(sizes), -1)]
        return tf.reduce_all(each, 0)

    def uniform_inputs(self, inputs: tf.Tensor) -> tf.Tensor:
        """Logits that make every allowed action equally likely."""
        return masks.only_masks(inputs)

    # Draws.

    def draw(self, p: Params, seed: tf.Tensor) -> Draw:
        x = self.sample(p, seed)
        return x, ops.as_columns(self.logp(p, x))

    def quick_draw(self, inputs: tf.Tensor, seed: tf.Tensor, *, many_rows: bool) -> Draw | None:
        """Draw without `prepare`, if that is faster."""
        return None

    def quick_mode(self, inputs: tf.Tensor) -> tf.Tensor | None:
        """Give the greedy action without `prepare`, if that is faster."""
        return None

    def from_normal(self, p: Params, z: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """Give the draw that standard normal noise leads to, if draws are made from such noise."""
        raise NotImplementedError

    def into_box(self, x: tf.Tensor) -> tf.Tensor:
        """Give the action of a float Box that stands for any `x`."""
        return Interval(self.leaf.low, self.leaf.high).project(x)

    # Scores.

    def branch_logits(self, p: Params) -> tf.Tensor:
        """Give the logits of every element, if the elements are independent categoricals."""
        raise NotImplementedError

    def by_part(self) -> FullFamily:
        """Give a twin whose scores have a column for each part, if this one adds some up."""
        return self

    def logp_of_draw(self, p: Params, seed: tf.Tensor) -> tf.Tensor:
        """Score `sample(p, seed)` more exactly than its rounded action allows."""
        raise NotImplementedError

    def checked_logp(self, p: Params, x: tf.Tensor) -> tf.Tensor:
        """Score any `x`, possible or not."""
        if self.leaf.is_discrete:
            x, wrong = ops.checked_index(x, self.last)
        elif self.bounded:
            # The built-in densities are finite past their bounds, and a user's may not be.
            wrong = self.interval.outside(x)
            x = ops.clamp(x, *self.interval.ends(x)) if self.is_users else x
        else:
            return ops.as_columns(self.logp(p, x))
        logp = ops.rule_out(ops.as_columns(self.logp(p, x)), wrong)
        # A GPU sums each row in one thread, which is slow if that thread also takes the densities.
        return ops.materialized(logp) if ops.in_xla() and not self.leaf.is_discrete else logp

    def _fixed_draw(self, p: Params, seed: tf.Tensor) -> tf.Tensor:
        x = tf.stop_gradient(self.sample(p, seed))
        if self.leaf.is_discrete:
            return ops.clamp(ops.as_columns(tf.cast(x, tf.int32)), 0, self.last)
        return x

    def estimate_entropy(self, p: Params, seed: tf.Tensor) -> tf.Tensor:
        logp = ops.total(self.logp(p, self._fixed_draw(p, seed)))
        return ops.score_function(-tf.stop_gradient(logp), logp)

    def estimate_kl(self, p: Params, q: Params, seed: tf.Tensor) -> tf.Tensor:
        x = self._fixed_draw(p, seed)
        ours, theirs = (ops.total_logp(ops.as_columns(self.logp(r, x))) for r in (p, q))
        return ops.score_function(tf.stop_gradient(ours) - theirs, ours)

    def input_faults(self, p: Params) -> Faults:
        """Name what `validate=True` rejects in the inputs, besides NaN."""
        return {}

    def action_faults(self, x: tf.Tensor) -> Faults:
        """Name why `x` is impossible whatever the inputs."""
        if self.leaf.is_discrete:
            return {OUT_OF_RANGE: ops.checked_index(x, self.last)[1] > 0}
        return {OUT_OF_BOUNDS: self.interval.outside(x) > 0} if self.bounded else {}


def forwarded(name: str) -> Any:
    return property(lambda self: getattr(self.family, name))


@dataclasses.dataclass(frozen=True)
class UsersFamily(FullFamily):
    """It reads only the public members of a user's family, so no other name can clash with ours."""

    family: Family
    is_users = True

    kinds, width, check, prepare = map(forwarded, ("kinds", "width", "check", "prepare"))
    sample, mode, logp = map(forwarded, ("sample", "mode", "logp"))
    entropy, kl, probs = map(forwarded, ("entropy", "kl", "probs"))
    bounded, has_logits = map(forwarded, ("bounded", "has_logits"))
    differentiable, log_stds = map(forwarded, ("differentiable", "log_stds"))

    @property
    def title(self) -> str:
        return type(self.family).__name__

    def defines(self, method: str) -> bool:
        stock = getattr(Family, method, None)
        return stock is not None and getattr(type(self.family), method) is not stock


def as_full(family: Family) -> FullFamily:
    return family if isinstance(family, FullFamily) else UsersFamily(family.leaf, family)
