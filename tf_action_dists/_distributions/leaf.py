"""The part that all distributions over a single leaf share."""

from __future__ import annotations

import copy
import functools
import math
import weakref
from collections.abc import Callable
from typing import Any, ClassVar

import tensorflow as tf

from .. import _spaces
from .._numerics import noise, ops, shapes
from .._numerics.batch import Batch, Plan
from .._spaces import Kind, Leaf
from . import validation
from .arguments import as_inputs, as_tensor, width_of
from .base import TFActionDistribution, untransformed

_plans: weakref.WeakKeyDictionary[Leaf, dict[Any, Plan]] = weakref.WeakKeyDictionary()


class LeafDistribution(TFActionDistribution):
    """A subclass names the leaves it serves, makes a Plan for one, and calls `_start`."""

    _KINDS: ClassVar[tuple[Kind, ...]]
    _OPTIONS: ClassVar[tuple[str, ...]] = ()  # constructor arguments that `configure` can set
    # Set on the classes that `distribution_for` makes.
    _bound_leaf: ClassVar[Leaf | None] = None
    _bound_width: ClassVar[int | None] = None

    @classmethod
    def _make_plan(cls, leaf: Leaf, **options: Any) -> Plan:
        raise NotImplementedError

    @classmethod
    def _family_class(cls) -> type[LeafDistribution]:
        return next(base for base in cls.__mro__ if "_KINDS" in vars(base))

    @classmethod
    def _plan(cls, leaf: Leaf, **options: Any) -> Plan:
        """Made once, and kept for as long as the leaf is in use."""
        plans = _plans.setdefault(leaf, {})
        key = cls._family_class(), cls._bound_leaf is None, *options.items()
        if key not in plans:
            plans[key] = cls._checked_plan(leaf, **options)
        return plans[key]

    @classmethod
    def _checked_plan(cls, leaf: Leaf, **options: Any) -> Plan:
        if leaf.kind not in cls._KINDS:
            served = " or ".join(_KIND_NAMES[kind] for kind in cls._KINDS)
            raise ValueError(
                f"{cls._family_class().__name__} cannot serve {leaf}. It needs {served}."
            )
        plan = cls._make_plan(leaf, **options)
        _spaces.check_width(plan.family.width, leaf)
        return plan

    @classmethod
    def _width(cls, leaf: Leaf, options: dict[str, Any]) -> int:
        return cls._plan(leaf).family.width

    @classmethod
    def required_model_output_shape(cls, action_space: Any, model_config: Any = None) -> int:
        """The width of `inputs` for this space."""
        return cls._bound_width or cls._width(_spaces.leaf(action_space), {})

    def _start(
        self,
        inputs: tf.Tensor,
        model: Any,
        leaf: Leaf,
        plan: Plan,
        scale: tf.Tensor | None = None,
        *,
        seed: Any,
        validate: bool,
    ) -> None:
        if width_of(inputs) != plan.family.width:
            raise ValueError(
                f"{type(self).__name__} needs inputs of width {plan.family.width} for {leaf}, "
                f"not {width_of(inputs)}."
            )
        self._leaf, self._batch = leaf, Batch(plan, inputs, scale)
        if validate:
            faults = {"the inputs hold NaN": tf.math.is_nan(ops.widen(inputs))}
            if plan.family.has_logits:
                faults["a logit is +inf, which counts as NaN"] = tf.equal(inputs, math.inf)
            faults |= plan.family.input_faults(self._batch.params)
            self._batch = Batch(
                plan, validation.checked(inputs, type(self).__name__, faults), scale
            )
        TFActionDistribution.__init__(self, inputs, model, seed=seed, validate=validate)

    def _inputs(self, inputs: Any, width: int | None = None) -> tf.Tensor:
        return as_inputs(inputs, width or self._bound_width)

    def _variant(self, inputs: tf.Tensor, scale: tf.Tensor | None, seed: Any) -> LeafDistribution:
        """A distribution like this one, with other inputs and scale, and a draw of its own."""
        twin: Any = copy.copy(self)
        for cached in ("_seed_pair", "_draw", "sample_op", "sampled_action_logp_op"):
            vars(twin).pop(cached, None)
        twin._start(
            inputs, self.model, self._leaf, self._batch.plan, scale, seed=seed, validate=False
        )
        return twin

    def _parameter(self, pick: Callable[[Any], tf.Tensor]) -> tf.Tensor:
        return self._batch.unrows(pick(self._batch.params))

    @functools.cached_property
    def _draw(self) -> tuple[tf.Tensor, tf.Tensor]:
        if "_seed_pair" in vars(self) or not self._built_eagerly or noise.is_globally_seeded():
            return self._batch.run(Batch.draw, self._seed_pair)
        action, logp, self._seed_pair = self._batch.run(Batch.fresh_draw)
        return action, logp

    def _build_sample_op(self) -> tf.Tensor:
        return self._draw[0]

    def _build_sampled_logp_op(self) -> tf.Tensor:
        if self._overrides("logp") or self._overrides("_build_sample_op"):
            return self.logp(self.sample_op)
        return self._draw[1]

    @untransformed
    def deterministic_sample(self) -> tf.Tensor:
        return self._batch.run(Batch.mode)

    def _with_action(self, x: Any) -> tuple[Batch, tf.Tensor]:
        """The batch and a flat action, broadcast against each other."""
        batch = self._batch
        if isinstance(x, (list, tuple, float)) and batch.dtype == tf.float64:
            x = tf.convert_to_tensor(x, dtype_hint=tf.float64)
        inputs, x = shapes.broadcast_rows(
            batch.inputs, batch.plan.coding.flat(as_tensor(x), batch.inputs)
        )
        return _rebatch(batch, inputs), x

    @untransformed
    def logp(self, x: Any) -> tf.Tensor:
        batch, x = self._with_action(x)
        logp = batch.run(Batch.logp, x)
        if self.validate:
            flat = batch.from_action(x)
            faults = {
                "an action is NaN": tf.not_equal(flat, flat),
                **batch.family.action_faults(flat),
            }
            cause = "masked" if batch.family.has_logits else "impossible"
            faults[f"an action is {cause}"] = logp <= ops.IMPOSSIBLE
            logp = validation.checked(logp, type(self).__name__, faults)
        return logp

    def _overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(self._family_class(), method)

    def _logp_columns(self, x: Any) -> tf.Tensor:
        batch, x = self._with_action(x)
        return batch.run(Batch.logp_columns, x)

    @untransformed
    def entropy(self) -> tf.Tensor:
        return self._batch.run(Batch.entropy)

    def _with_other(self, other: Any) -> tuple[Batch, Batch]:
        """The two batches of a KL, broadcast against each other."""
        self._check_family(other, self._family_class())
        ours, theirs = self._batch, other._batch
        if ours.family is not theirs.family and ours.family.support != theirs.family.support:
            raise ValueError(
                f"KL needs equal sizes and bounds, but one distribution is over {self._leaf} and "
                f"the other over {other._leaf}."
            )
        inputs = theirs.inputs
        if theirs.dtype != ours.dtype:
            inputs = tf.cast(ops.widen(inputs, masks=theirs.family.has_logits), ours.dtype)
        first, second = shapes.broadcast_rows(ours.inputs, inputs)
        return _rebatch(ours, first), _rebatch(theirs, second)

    @untransformed
    def kl(self, other: Any) -> tf.Tensor:
        ours, theirs = self._with_other(other)
        return ours.run(Batch.kl, theirs)

    @property
    def _leaves(self) -> list[Leaf]:
        return [self._leaf]


def _rebatch(batch: Batch, inputs: tf.Tensor) -> Batch:
    return batch if inputs is batch.inputs else Batch(batch.plan, inputs, batch.scale)


def half_width(inputs: tf.Tensor, layout: str) -> int:
    if width_of(inputs) % 2:
        raise ValueError(f"inputs must be {layout}, of even width, not {width_of(inputs)}.")
    return width_of(inputs) // 2


_KIND_NAMES: dict[Kind, str] = {
    "discrete": "Discrete",
    "multi_discrete": "MultiDiscrete",
    "int_box": "an integer Box",
    "binary": "MultiBinary",
    "box": "a float Box",
    "simplex": "RLlib's Simplex",
}
