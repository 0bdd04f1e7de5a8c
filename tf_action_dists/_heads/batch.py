"""A family applied to a batch of inputs with any leading axes.

In a graph, the family's parameters are built once and shared. In eager mode each op costs tens of
microseconds, so a whole method runs as one traced kernel, from the raw inputs.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from .._calls.traces import Traces, on_tensors
from .._families import FullFamily, Params
from .._families._held import Pinned
from .._numerics import noise, ops
from .._numerics.shapes import dims, rows, unrows
from .._spaces import codec
from . import validation

_MOST_ENUMERATED = 4096


class Kernels:
    """A family, and the methods that have been traced for it."""

    def __init__(self, family: FullFamily) -> None:
        self.family, self.pinned, self.width = family, Pinned.around(family), family.width
        self.traces = Traces(on_tensors)


_recent = functools.lru_cache(256)(Kernels)


def kernels_of(family: FullFamily) -> Kernels:
    """Equal families share their kernels, at any value of the annealed option."""
    if family.annealed:
        family = dataclasses.replace(family, **{family.annealed: 1.0})  # type: ignore[arg-type]
    return _recent(family) if family.traced else Kernels(family)


class Batch:
    """Call the methods that follow `run` through it, as in `batch.run(Batch.logp, x)`.

    Args:
        annealed: the value of the family's annealed option, or None for 1.
    """

    def __init__(self, kernels: Kernels, inputs: tf.Tensor, annealed: tf.Tensor | None) -> None:
        self.kernels, self.family, self._pinned = kernels, kernels.family, kernels.pinned
        self.inputs, self.annealed = inputs, annealed
        self._params: Params = None
        # Nothing is kept in eager mode, since a later tape would not have seen it computed.
        self._keeps_params = not tf.executing_eagerly()

    @property
    def rows(self) -> tf.Tensor:
        x = rows(self.inputs, dims(self.inputs)[-1] or self.kernels.width)
        return ops.widen(x, masks=self.family.has_logits)

    @property
    def params(self) -> Params:
        if self._params is not None:
            return self._params
        x, option = self.rows, {}
        if self.annealed is not None:
            option = {str(self.family.annealed): tf.cast(self.annealed, x.dtype)}
        params = self._pinned.prepare(x, **option)
        self._params = params if self._keeps_params else None
        return params

    @property
    def dtype(self) -> tf.DType:
        return ops.wide_type(self.inputs)

    def with_inputs(self, inputs: tf.Tensor) -> Batch:
        return self if inputs is self.inputs else Batch(self.kernels, inputs, self.annealed)

    def unrows(self, x: tf.Tensor) -> tf.Tensor:
        return unrows(x, self.inputs, dims(x)[1:])  # type: ignore[arg-type]

    def to_action(self, x: tf.Tensor) -> tf.Tensor:
        leaf = self.family.leaf
        return unrows(codec.to_action(leaf, x), self.inputs, leaf.shape)

    def from_action(self, action: tf.Tensor) -> tf.Tensor:
        leaf = self.family.leaf
        x = rows(action, leaf.size)
        return codec.to_indices(leaf, x) if leaf.is_discrete else tf.cast(x, self.dtype)

    def run(self, method: Callable[..., Any], *args: Batch | tf.Tensor) -> Any:
        if not (tf.executing_eagerly() and self.family.traced) or tf.config.functions_run_eagerly():
            return method(self, *args)
        kinds: list[tuple[Kernels, bool] | None] = []
        tensors = []
        for arg in (self, *args):
            if isinstance(arg, Batch):
                kinds.append((arg.kernels, arg.annealed is not None))
                tensors += [arg.inputs] if arg.annealed is None else [arg.inputs, arg.annealed]
            else:
                kinds.append(None)
                tensors.append(arg)

        def kernel(*given: tf.Tensor) -> Any:
            flat = iter(given)
            return method(
                *(
                    Batch(k[0], next(flat), next(flat) if k[1] else None) if k else next(flat)
                    for k in kinds
                )
            )

        # One trace serves all sizes of the leading axes.
        shapes = [(None,) * (len(shape := dims(x)) - 1) + tuple(shape[-1:]) for x in tensors]
        signature = tuple(zip([x.dtype for x in tensors], shapes, strict=True))
        return self.kernels.traces.get((method, *kinds), signature, kernel)(tensors)

    # Draws.

    def draw(self, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Give an action, and the log-probability that it will have once it is stored."""
        family, drawn, params = self._pinned, None, None
        if self.annealed is None:
            drawn = family.quick_draw(self.rows, seed, many_rows=self.inputs.shape.rank > 2)
        if drawn is None and self.family.is_users:
            x = self._legal(family.sample(params := self.params, seed))
            drawn = x, ops.as_columns(family.logp(params, x))
        x, logp = drawn or family.draw(params := self.params, seed)
        action = self.to_action(x)
        if not family.leaf.is_discrete and action.dtype != x.dtype:
            logp = ops.as_columns(family.logp(params, self.from_action(action)))
        return action, self.unrows(ops.total_logp(logp))

    def fresh_draw(self) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Give `draw` and its seed. Making the seed inside the kernel saves an eager op."""
        seed = noise.random_seed()
        return *self.draw(seed), seed

    def from_normal(self, z: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return self.to_action(self._pinned.from_normal(self.params, self.from_action(z), seed))

    def mode(self) -> tf.Tensor:
        x = self._pinned.quick_mode(self.rows)
        x = self._pinned.mode(self.params) if x is None else x
        return self.to_action(self._legal(x) if self.family.is_users else x)

    def _legal(self, x: tf.Tensor) -> tf.Tensor:
        """Give some action of the space where a user's family has NaN inputs.

        Any other index that the leaf lacks raises, since it would only ever score as impossible.
        """
        leaf, inputs = self.family.leaf, self.rows
        x = rows(x, leaf.size)
        if not leaf.is_discrete:
            safe = 1 / leaf.shape[-1] if leaf.kind == "simplex" else leaf.blank
            is_nan = tf.reduce_any(tf.math.is_nan(inputs), 1, keepdims=True)
            return tf.where(is_nan, ops.constant(safe, x), x)
        index, wrong = ops.checked_index(tf.cast(x, tf.float64), self.family.last)
        if ops.in_xla():  # XLA drops assertions.
            return index
        is_wrong = (wrong > 0) & tf.reduce_all(tf.math.is_finite(inputs), 1, keepdims=True)
        fault = "it gave an action that is out of range, or is not a whole number"
        owner = f"{self.family.title} cannot serve {leaf}"
        return validation.checked(index, owner, {fault: is_wrong})

    # Scores. A method whose name ends in `columns` keeps the score of each element.

    def logp(self, action: tf.Tensor) -> tf.Tensor:
        parts = self._pinned.checked_logp(self.params, self.from_action(action))
        return self.unrows(ops.total_logp(parts))

    def logp_columns(self, action: tf.Tensor) -> tf.Tensor:
        """Elements that are scored jointly share their score evenly."""
        parts = self._pinned.by_part().checked_logp(self.params, self.from_action(action))
        parts, columns = tf.maximum(parts, ops.IMPOSSIBLE), dims(parts)[1]
        if not columns or self.family.size % columns:
            parts, columns = ops.total_logp(parts)[:, None], 1
        share = self.family.size // columns
        return self.unrows(parts if share == 1 else tf.repeat(parts / share, share, axis=1))

    def logp_of_draw(self, seed: tf.Tensor) -> tf.Tensor:
        return self.unrows(ops.total(self._pinned.logp_of_draw(self.params, seed)))

    def draw_columns(self, seed: tf.Tensor) -> tf.Tensor:
        return self.unrows(self._pinned.logp_of_draw(self.params, seed))

    def entropy(self, *seed: tf.Tensor) -> tf.Tensor:
        """Given a seed, this and `kl` give an estimate."""
        method = self._pinned.estimate_entropy if seed else self._pinned.entropy
        return self.unrows(ops.total(method(self.params, *seed)))

    def entropy_columns(self) -> tf.Tensor:
        return self.unrows(self._pinned.by_part().entropy(self.params))

    def kl(self, other: Batch, *seed: tf.Tensor) -> tf.Tensor:
        method = self._pinned.estimate_kl if seed else self._pinned.kl
        return self.unrows(ops.total(method(self.params, other.params, *seed)))

    def kl_columns(self, other: Batch) -> tf.Tensor:
        return self.unrows(self._pinned.by_part().kl(self.params, other.params))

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
