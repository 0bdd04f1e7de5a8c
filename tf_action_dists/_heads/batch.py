"""A family applied to a batch of inputs, as fast as the execution mode allows.

In a graph, the family's intermediate results are built once and shared. In eager mode each op
costs tens of microseconds, so a whole job runs as one traced kernel, from the raw inputs.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from .._families import Family, Params
from .._families._pinned import Pinned
from .._numerics import noise, ops
from .._numerics.shapes import dims, rows, unrows
from .._spaces import codec
from . import validation

_MOST_ENUMERATED = 4096


class Kernels:
    """A family, and the functions that have been traced for it."""

    def __init__(self, family: Family) -> None:
        self.family, self.pinned, self.width = family, Pinned.around(family), family.width
        self.traced: dict[object, Callable[..., Any]] = {}


_in_use: weakref.WeakValueDictionary[Family, Kernels] = weakref.WeakValueDictionary()


def kernels_of(family: Family) -> Kernels:
    """Those that all equal families share, at any value of the annealed option."""
    if family.annealed:
        family = dataclasses.replace(family, **{family.annealed: 1.0})  # type: ignore[arg-type]
    return _in_use.setdefault(family, Kernels(family)) if family.traced else Kernels(family)


class Batch:
    """Call the methods below `run` through it, as `batch.run(Batch.logp, x)`.

    Args:
        annealed: the value of the family's annealed option, or None for 1.
    """

    def __init__(self, kernels: Kernels, inputs: tf.Tensor, annealed: tf.Tensor | None) -> None:
        self.kernels, self.family = kernels, kernels.pinned
        self.inputs, self.annealed = inputs, annealed
        # Nothing is cached in eager mode: a later tape would not have seen it computed.
        self._params = None if tf.executing_eagerly() else self._prepare()

    def _prepare(self) -> Params:
        x = ops.widen(self._rows, masks=self.kernels.family.has_logits)
        if self.annealed is None:
            return self.family.prepare(x)
        option = {str(self.kernels.family.annealed): tf.cast(self.annealed, x.dtype)}
        return self.family.prepare(x, **option)

    @property
    def _rows(self) -> tf.Tensor:
        """They are wider than the family if it has appended a mask."""
        return rows(self.inputs, dims(self.inputs)[-1] or self.kernels.width)

    def with_inputs(self, inputs: tf.Tensor) -> Batch:
        return self if inputs is self.inputs else Batch(self.kernels, inputs, self.annealed)

    @property
    def params(self) -> Params:
        return self._prepare() if self._params is None else self._params

    @property
    def dtype(self) -> tf.DType:
        return tf.float64 if self.inputs.dtype == tf.float64 else tf.float32

    def run(self, job: Callable[..., Any], *args: Batch | tf.Tensor) -> Any:
        if (
            not tf.executing_eagerly()
            or tf.config.functions_run_eagerly()
            or not self.family.traced
        ):
            return job(self, *args)
        layout: list[tuple[Kernels, bool] | None] = []
        tensors = []
        for arg in (self, *args):
            if isinstance(arg, Batch):
                layout.append((arg.kernels, arg.annealed is not None))
                tensors += [arg.inputs] if arg.annealed is None else [arg.inputs, arg.annealed]
            else:
                layout.append(None)
                tensors.append(arg)
        signature = tuple((t.dtype, len(shape := dims(t)), *shape[-1:]) for t in tensors)
        return _kernel(job, tuple(layout), signature)(tensors)

    def unrows(self, x: tf.Tensor) -> tf.Tensor:
        return unrows(x, self.inputs, dims(x)[1:])  # type: ignore[arg-type]

    def to_action(self, x: tf.Tensor) -> tf.Tensor:
        leaf = self.family.leaf
        return unrows(codec.to_action(leaf, x), self.inputs, leaf.shape)

    def from_action(self, action: tf.Tensor) -> tf.Tensor:
        leaf = self.family.leaf
        x = rows(action, leaf.size)
        return codec.to_indices(leaf, x) if leaf.is_discrete else tf.cast(x, self.dtype)

    def draw(self, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """An action, and the score that it would get after being stored."""
        params = self.params
        if self.kernels.family.guards_nan:
            x, logp = self.family.draw(params, seed)
        else:
            x = self._legal(self.family.sample(params, seed))
            logp = ops.as_columns(self.family.logp(params, x))
        action = self.to_action(x)
        if not self.family.leaf.is_discrete and action.dtype != x.dtype:
            logp = ops.as_columns(self.family.logp(params, self.from_action(action)))
        return action, self.unrows(ops.total_logp(logp))

    def unfused_draw(self, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """`draw` for a categorical, in more ops but with less work for each row."""
        x, logp = Family.draw(self.family, self.params, seed)
        return self.to_action(x), self.unrows(ops.total_logp(logp))

    def fresh_draw(self) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """`draw` and its seed. Making the seed inside the kernel saves an eager op."""
        seed = noise.random_seed()
        return *self.draw(seed), seed

    def from_normal(self, z: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return self.to_action(self.family.from_normal(self.params, self.from_action(z), seed))

    def mode(self) -> tf.Tensor:
        x = self.family.mode(self.params)
        return self.to_action(x if self.kernels.family.guards_nan else self._legal(x))

    def _legal(self, x: tf.Tensor) -> tf.Tensor:
        """`x`, but some action of the space wherever a row's inputs hold NaN."""
        leaf, inputs = self.family.leaf, ops.widen(rows(self.inputs, self.kernels.width))
        x = rows(x, leaf.size)
        if leaf.is_discrete:
            return self._checked_indices(x, inputs)
        safe = 1 / leaf.shape[-1] if leaf.kind == "simplex" else np.clip(0, leaf.low, leaf.high)
        is_nan = tf.reduce_any(tf.math.is_nan(inputs), 1, keepdims=True)
        return tf.where(is_nan, ops.constant(safe, x), x)

    def _checked_indices(self, x: tf.Tensor, inputs: tf.Tensor) -> tf.Tensor:
        """A user's draw that the leaf lacks would score as impossible, and so teach nothing."""
        index, wrong = ops.checked_index(tf.cast(x, tf.float64), self.family.last)
        if ops.in_xla():  # which drops assertions
            return index
        is_wrong = (wrong > 0) & tf.reduce_all(tf.math.is_finite(inputs), 1, keepdims=True)
        owner = f"{self.family.title} cannot serve {self.family.leaf}"
        fault = "it gave an action that is out of range, or is not a whole number"
        return validation.checked(index, owner, {fault: is_wrong})

    def logp(self, action: tf.Tensor) -> tf.Tensor:
        parts = self.family.checked_logp(self.params, self.from_action(action))
        return self.unrows(ops.total_logp(parts))

    def logp_columns(self, action: tf.Tensor) -> tf.Tensor:
        """A score per element of the action. Elements of one joint part share it evenly."""
        parts = self.family.by_part().checked_logp(self.params, self.from_action(action))
        parts, columns = tf.maximum(parts, ops.IMPOSSIBLE), dims(parts)[1]
        if not columns or self.family.size % columns:
            parts, columns = ops.total_logp(parts)[:, None], 1
        share = self.family.size // columns
        return self.unrows(parts if share == 1 else tf.repeat(parts / share, share, axis=1))

    def logp_of_draw(self, seed: tf.Tensor) -> tf.Tensor:
        return self.unrows(ops.total(self.family.logp_of_draw(self.params, seed)))

    def columns_of_draw(self, seed: tf.Tensor) -> tf.Tensor:
        return self.unrows(self.family.logp_of_draw(self.params, seed))

    def entropy(self, *seed: tf.Tensor) -> tf.Tensor:
        """Given a seed, an estimate."""
        method = self.family.estimate_entropy if seed else self.family.entropy
        return self.unrows(ops.total(method(self.params, *seed)))

    def entropy_columns(self) -> tf.Tensor:
        return self.unrows(self.family.by_part().entropy(self.params))

    def kl(self, other: Batch, *seed: tf.Tensor) -> tf.Tensor:
        method = self.family.estimate_kl if seed else self.family.kl
        return self.unrows(ops.total(method(self.params, other.params, *seed)))

    def kl_columns(self, other: Batch) -> tf.Tensor:
        return self.unrows(self.family.by_part().kl(self.params, other.params))

    def probs(self) -> tf.Tensor:
        family, leaf = self.family, self.family.leaf
        if family.defines("probs"):
            return self.unrows(family.probs(self.params))
        if (count := math.prod(leaf.branches)) > _MOST_ENUMERATED:
            raise ValueError(f"{family.title} defines no probs, and {leaf} is too large to list.")
        indices = np.array(list(itertools.product(*map(range, leaf.branches))))
        inputs = rows(self.inputs, family.width)
        each = self.with_inputs(tf.repeat(inputs, count, 0))
        logp = each.logp(tf.tile(indices + leaf.low, [tf.shape(inputs)[0], 1]))
        mass = tf.reshape(tf.exp(logp), [-1, count])
        if leaf.kind == "binary":
            return self.unrows(mass @ tf.cast(indices, mass.dtype))
        sums = [
            tf.math.unsorted_segment_sum(tf.transpose(mass), index, n)
            for index, n in zip(indices.T, leaf.branches, strict=True)
        ]
        return self.unrows(tf.transpose(tf.concat(sums, 0)))


_Layout = tuple[tuple[Kernels, bool] | None, ...]  # for each argument: a Batch's, or None
_Signature = tuple[tuple[Any, ...], ...]  # for each tensor: dtype, rank and width


@functools.lru_cache(maxsize=1024)  # keeps the latest kernels alive while no head refers to them
def _kernel(job: Callable[..., Any], layout: _Layout, signature: _Signature) -> Callable[..., Any]:
    traced, key = layout[0][0].traced, (job, layout, signature)  # type: ignore[index]
    if key not in traced:
        traced[key] = _trace(*key)
    return traced[key]


def _trace(job: Callable[..., Any], layout: _Layout, signature: _Signature) -> Callable[..., Any]:
    """`job`, traced for any sizes of the leading axes."""

    def call(*tensors: tf.Tensor) -> Any:
        flat = iter(tensors)
        args = [
            next(flat)
            if kind is None
            else Batch(kind[0], next(flat), next(flat) if kind[1] else None)
            for kind in layout
        ]
        return job(*args)

    specs = [tf.TensorSpec([None] * (rank - 1) + last, dtype) for dtype, rank, *last in signature]
    function = tf.function(call, autograph=False).get_concrete_function(*specs)
    # The cache key has checked the arguments. Letting the public call do so again costs 60 µs.
    if hasattr(function, "_call_flat"):
        return lambda tensors: function._call_flat(tensors, function.captured_inputs)
    return lambda tensors: function(*tensors)
