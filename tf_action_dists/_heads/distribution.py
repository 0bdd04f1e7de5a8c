"""The contract that every action distribution keeps."""

from __future__ import annotations

import copy
import functools
import numbers
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf
import tree

from .. import _spaces
from .._action_tuple import ActionTuple, LogProbsTuple, join_columns, to_action_tuple
from .._numerics import noise, ops
from .._numerics.ops import untransformed
from .._spaces import Leaf
from .._types import Nest, Seed

Model = Any  # It is RLlib's ModelV2, or None, or whatever else a caller hands on.
Built = TypeVar("Built")
Self = TypeVar("Self", bound="Distribution")
_OF_THE_DRAW = (
    "_seed_pair",
    "_seeds",
    "_kept",
    "_draw",
    "_shared",
    "sample_op",
    "sampled_action_logp_op",
)


class Distribution:
    """A distribution over actions, given model outputs `inputs` of shape `[..., width]`.

    A head returns one of these, and every drop-in class is one. Scores have the shape `[...]`.
    """

    seed: Seed = None
    validate = False
    _built_eagerly = False
    _BUILDS_AT_ONCE = True

    def __init__(
        self, inputs: tf.Tensor, model: Model = None, *, seed: Seed = None, validate: bool = False
    ) -> None:
        self.inputs, self.model = inputs, model
        self.seed, self.validate = seed, validate
        self._built_eagerly = tf.executing_eagerly()
        # RLlib reads these two in different tf.cond branches, so a graph must hold them already.
        if self._BUILDS_AT_ONCE and not self._built_eagerly:
            _ = self.sample_op, self.sampled_action_logp_op
        elif seed is not None:
            _ = self._seed_pair

    def _once(self, build: Callable[[], Built]) -> Built:
        """Build what will be cached in the mode of the constructor, even from inside a trace."""
        if self._built_eagerly and not tf.executing_eagerly():
            with tf.init_scope():
                return build()
        return build()

    @functools.cached_property
    def _seed_pair(self) -> tf.Tensor:
        return self._once(lambda: noise.as_seed(self.seed))

    @functools.cached_property
    def sample_op(self) -> Any:
        return self._once(self._build_sample_op)

    @functools.cached_property
    def sampled_action_logp_op(self) -> tf.Tensor:
        return self._once(self._build_sampled_logp_op)

    def _build_sample_op(self) -> Any:
        raise TypeError(f"{type(self).__name__} must define _build_sample_op and logp.")

    def _build_sampled_logp_op(self) -> tf.Tensor:
        return self.logp(self.sample_op)

    def logp(self, x: Nest) -> tf.Tensor:
        """The log-probability of `x`, of shape `[...]`; -1e30 if `x` is impossible."""
        raise TypeError(f"{type(self).__name__} must define _build_sample_op and logp.")

    def sample(self, n: int | None = None) -> Any:
        """This object's one draw. Given `n`, that many others, along a new first axis."""
        return self.sample_op if n is None else self._several(n).sample()

    def sampled_action_logp(self) -> tf.Tensor:
        """What another object with these inputs would score the draw, once it has been stored."""
        return self.sampled_action_logp_op

    def sample_logp(self, n: int | None = None) -> tuple[Any, tf.Tensor]:
        """`sample(n)` and `logp` of it."""
        dist = self if n is None else self._several(n)
        return dist.sample(), dist.logp(dist.sample())

    @untransformed
    def _several(self, n: int) -> Distribution:
        if isinstance(n, bool) or not isinstance(n, numbers.Integral) or n < 1:
            raise ValueError(f"The number of draws must be a whole number above 0, not {n!r}.")
        return self._repeated(int(n))

    def _repeated(self, n: int) -> Distribution:
        """Repeat this distribution `n` times, along a new first axis."""
        raise self._needs_head("Several draws at once need")

    def _needs_head(self, what: str) -> TypeError:
        name = type(self).__name__
        return TypeError(f"{what} the class to be a leaf: ActionHead(space, {name})(inputs).")

    def _undrawn(self: Self) -> Self:
        twin = copy.copy(self)
        for cached in _OF_THE_DRAW:
            vars(twin).pop(cached, None)
        return twin

    def probs(self) -> Any:
        """A nest like the space, with `[..., values]` at each discrete leaf and None elsewhere.

        | Leaf | Probabilities, along the last axis |
        |---|---|
        | Discrete, MultiDiscrete, int Box | Of each value, element by element |
        | MultiBinary | That each bit is 1 |
        | Slate | That each item comes first; with `all_slates`, of each row |
        """
        raise self._needs_head("probs needs")

    def deterministic_sample(self) -> Any:
        """The greedy action, with the structure, shape and dtype of a draw."""
        return self.sample()

    @untransformed
    def entropy(self) -> tf.Tensor:
        """The entropy, in nats."""
        logp = self.logp(tree.map_structure(tf.stop_gradient, self.sample()))
        return ops.score_function(-tf.stop_gradient(logp), logp)

    @untransformed
    def kl(self, other: Distribution) -> tf.Tensor:
        """KL(self ‖ other)."""
        self._check_family(other, type(self))
        action = tree.map_structure(tf.stop_gradient, self.sample())
        logp = self.logp(action)
        return ops.score_function(tf.stop_gradient(logp) - other.logp(action), logp)

    def multi_entropy(self) -> tf.Tensor:
        """`[..., branches]` for a multi-categorical, and otherwise `entropy()`."""
        return self.entropy()

    def multi_kl(self, other: Distribution) -> tf.Tensor:
        """`[..., branches]` for a multi-categorical, and otherwise `kl(other)`."""
        return self.kl(other)

    def _check_family(self, other: Distribution, family: type) -> None:
        if not isinstance(other, family):
            raise TypeError(
                f"KL needs two distributions of one family, not {type(self).__name__} and "
                f"{type(other).__module__}.{type(other).__name__}."
            )

    # Views by leaf. A distribution with several leaves overrides the private methods.

    def _split(self, action: Nest) -> list[Any]:
        return [action]

    def _pack(self, values: list[Any]) -> Any:
        return values[0]

    @property
    def _leaves(self) -> list[Leaf]:
        space = getattr(self.model, "action_space", None)
        if space is None:
            raise ValueError(f"{type(self).__name__} needs a model with an action_space for this.")
        return [_spaces.leaf(space)]

    def _overrides(self, method: str) -> bool:
        """Tell whether a user's subclass has replaced this package's version of a method."""
        return not getattr(type(self), method).__module__.startswith("tf_action_dists.")

    def _has_own_logp(self) -> bool:
        return self._overrides("logp")

    def _logp_shares(self, action: Nest) -> list[tf.Tensor]:
        return [self.logp(action)]

    def _entropy_shares(self) -> list[tf.Tensor]:
        return [self.entropy()]

    def _logp_columns(self, action: Nest) -> list[tf.Tensor | None]:
        """Score each element of each leaf. None means that a leaf's elements share its score."""
        return [None] * len(self._leaves)

    @untransformed
    def logp_parts(self, action: Nest) -> Any:
        """A nest like the space, holding each leaf's `[...]` share of `logp(action)`."""
        return self._pack(self._logp_shares(action))

    @untransformed
    def entropy_parts(self) -> Any:
        """A nest like the space, holding each leaf's `[...]` share of `entropy()`."""
        return self._pack(self._entropy_shares())

    def action_tuple(self, action: Nest) -> ActionTuple:
        """`action` in NumPy: a row per agent, columns in leaf order, indices from zero.

        All leading axes count as agents. It needs values, so not a fed or random graph tensor.
        """
        return to_action_tuple(self._leaves, list(map(to_numpy, self._split(action))))

    def log_probs_tuple(self, action: Nest) -> LogProbsTuple:
        """A log-probability for each column of `action_tuple(action)`. Rows sum to `logp`."""
        by_element, columns = self._logp_columns(action), []
        is_whole = not self._has_own_logp() and all(own is not None for own in by_element)
        totals = [None] * len(by_element) if is_whole else self._logp_shares(action)
        for leaf, own, total in zip(self._leaves, by_element, totals, strict=True):
            if own is None:
                columns.append(np.repeat(to_numpy(total)[..., None] / leaf.size, leaf.size, -1))
                continue
            own = to_numpy(own)
            if self._has_own_logp():  # What it adds is shared evenly.
                total, stock = to_numpy(total)[..., None], own.sum(-1, keepdims=True)
                stock = np.maximum(stock, ops.IMPOSSIBLE)
                is_possible = (stock > ops.IMPOSSIBLE) | (total <= ops.IMPOSSIBLE)
                own = np.where(is_possible, own + (total - stock) / leaf.size, total / leaf.size)
            columns.append(own)
        return LogProbsTuple(*join_columns(self._leaves, columns))


def to_numpy(x: tf.Tensor) -> np.ndarray:
    """Give the value of `x`. A graph tensor has one only if nothing random or fed leads to it."""
    if not tf.is_symbolic_tensor(x):
        return np.asarray(x)
    seen, pending = set(), [x.op]
    while pending:
        if (op := pending.pop()) not in seen:
            seen.add(op)
            pending += [source.op for source in op.inputs]
    if tf.inside_function() or any(
        op.op_def.is_stateful or op.type == "Placeholder" for op in seen
    ):
        raise TypeError(
            "NumPy tuples need values, but this is a graph tensor. Use logp_parts in a graph, or "
            "fetch the inputs and the action first and pass those arrays."
        )
    with tf.compat.v1.Session(graph=x.graph) as session:
        return np.asarray(session.run(x))
