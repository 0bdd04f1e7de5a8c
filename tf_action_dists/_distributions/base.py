"""The contract that every action distribution keeps."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf  # before RLlib, which would import it with eager mode switched off
import tree
from ray.rllib.models.tf import tf_action_dist as stock

from .. import _spaces
from .._action_tuple import ActionTuple, LogProbsTuple, join_columns, to_action_tuple
from .._numerics import noise, ops
from .._spaces import Leaf

# Our code branches on no tensor, so AutoGraph could only slow its tracing down.
untransformed = tf.autograph.experimental.do_not_convert


class on_demand:
    """A read-only attribute computed at each use. Unlike a property, a subclass may assign it."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else self._compute(instance)


def import_tfp() -> Any:
    """TensorFlow Probability, which only the attributes that return its objects need."""
    try:
        import tensorflow_probability as tfp

        _ = tfp.distributions  # it checks TensorFlow's version at first use
    except ImportError as error:
        raise ImportError(
            f"This attribute needs TensorFlow Probability ({error}). With TensorFlow 2.15 install "
            "its version 0.23, and with 2.16 or 2.17 its version 0.24."
        ) from error
    return tfp


class TFActionDistribution(stock.TFActionDistribution):
    """A distribution over actions, given model outputs `inputs` of shape `[..., width]`.

    A subclass needs only `_build_sample_op` and `logp`. It then gets one-sample estimates of
    entropy and KL, and its draw as the greedy action.

    Args:
        seed: an int or a pair of ints that fixes the draw. A subclass finds it in `self.seed`.
        validate: raise on NaN inputs and impossible actions instead of scoring them.
    """

    seed: Any = None
    validate = False
    _built_eagerly = False

    def __init__(
        self, inputs: Any, model: Any = None, *, seed: Any = None, validate: bool = False
    ) -> None:
        self.inputs, self.model = inputs, model
        self.seed, self.validate = seed, validate
        self._built_eagerly = tf.executing_eagerly()
        # RLlib reads these two in different tf.cond branches, so a graph must hold them already.
        if not self._built_eagerly:
            _ = self.sample_op, self.sampled_action_logp_op
        elif seed is not None:
            _ = self._seed_pair

    def _once(self, build: Callable[[], Any]) -> Any:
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

    def logp(self, x: Any) -> tf.Tensor:
        """The log-probability of `x`, of shape `[...]`; -1e30 if `x` is impossible."""
        raise TypeError(f"{type(self).__name__} must define _build_sample_op and logp.")

    def sample(self) -> Any:
        """This object's one draw."""
        return self.sample_op

    def sampled_action_logp(self) -> tf.Tensor:
        """What another object with these inputs would score the draw, once it has been stored."""
        return self.sampled_action_logp_op

    def sample_logp(self) -> tuple[Any, tf.Tensor]:
        """The draw and `logp` of it."""
        return self.sample(), self.logp(self.sample())

    def deterministic_sample(self) -> Any:
        """The greedy action."""
        return self.sample()

    @untransformed
    def entropy(self) -> tf.Tensor:
        logp = self.logp(tree.map_structure(tf.stop_gradient, self.sample()))
        return ops.score_function(-tf.stop_gradient(logp), logp)

    @untransformed
    def kl(self, other: Any) -> tf.Tensor:
        """KL(self ‖ other)."""
        self._check_family(other, type(self))
        action = tree.map_structure(tf.stop_gradient, self.sample())
        logp = self.logp(action)
        return ops.score_function(tf.stop_gradient(logp) - other.logp(action), logp)

    def _check_family(self, other: Any, family: type) -> None:
        if not isinstance(other, family):
            raise TypeError(
                f"KL needs two distributions of one family, not {type(self).__name__} and "
                f"{type(other).__module__}.{type(other).__name__}."
            )

    @classmethod
    def required_model_output_shape(cls, action_space: Any, model_config: Any = None) -> int:
        """The width of `inputs` for this space. Unless overridden, that of RLlib's own choice."""
        from .factory import distribution_for  # the factory imports every subclass

        return distribution_for(action_space).required_model_output_shape(action_space)

    # Views by part. A distribution is its own only part, unless it is a MultiActionDistribution.

    @property
    def _parts(self) -> list[Any]:
        return [self]

    def _split(self, action: Any) -> list[Any]:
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
        """Whether a user's subclass has replaced this package's version of a method."""
        return False

    def _shares(self, method: str, parts: list[tf.Tensor], *args: Any) -> list[tf.Tensor]:
        """The parts' scores. What a nest's own `method` adds to their sum is shared evenly."""
        if self._parts[0] is self or not self._overrides(method):
            return parts
        extra = getattr(self, method)(*args) - tf.maximum(tf.add_n(parts), ops.IMPOSSIBLE)
        return [part + extra / len(parts) for part in parts]

    def _logp_shares(self, action: Any) -> list[tf.Tensor]:
        pairs = zip(self._parts, self._split(action), strict=True)
        return self._shares("logp", [part.logp(x) for part, x in pairs], action)

    @untransformed
    def logp_parts(self, action: Any) -> Any:
        """A nest like the space, holding each leaf's `[...]` share of `logp(action)`."""
        return self._pack(self._logp_shares(action))

    @untransformed
    def entropy_parts(self) -> Any:
        """A nest like the space, holding each leaf's `[...]` share of `entropy()`."""
        return self._pack(self._shares("entropy", [part.entropy() for part in self._parts]))

    def action_tuple(self, action: Any) -> ActionTuple:
        """`action` in NumPy: a row per agent, columns in leaf order, indices from zero."""
        values = []
        for leaf, x in zip(self._leaves, self._split(action), strict=True):
            value = _to_numpy(x)
            if (
                leaf.is_discrete
                and leaf.dtype.kind == "i"
                and leaf.high.max() > np.iinfo(leaf.dtype).max
            ):
                value = value.astype(np.int64) % 2 ** (8 * leaf.dtype.itemsize)  # see Coding
            values.append(value)
        return to_action_tuple(self._leaves, values)

    def log_probs_tuple(self, action: Any) -> LogProbsTuple:
        """A log-probability for each column of `action_tuple(action)`. Rows sum to `logp`."""
        columns = []
        rows = self._parts, self._leaves, self._split(action), self._logp_shares(action)
        for part, leaf, x, total in zip(*rows, strict=True):
            total = _to_numpy(total)[..., None]
            if not hasattr(part, "_logp_columns"):
                columns.append(np.repeat(total / leaf.size, leaf.size, -1))
                continue
            own = _to_numpy(part._logp_columns(x))
            if part._overrides("logp") or self._overrides("logp"):
                stock = np.maximum(own.sum(-1, keepdims=True), ops.IMPOSSIBLE)
                is_possible = (stock > ops.IMPOSSIBLE) | (total <= ops.IMPOSSIBLE)
                own = np.where(is_possible, own + (total - stock) / leaf.size, total / leaf.size)
            columns.append(own)
        return LogProbsTuple(*join_columns(self._leaves, columns))


def _to_numpy(x: Any) -> np.ndarray:
    """The value of `x`. A graph tensor has one only if nothing random or fed leads to it."""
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
