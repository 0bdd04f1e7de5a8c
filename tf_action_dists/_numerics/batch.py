"""A family applied to a batch of inputs, as fast as the execution mode allows.

In a graph, the family's intermediate results are built once and shared. In eager mode each op
costs tens of microseconds, so a whole job runs as one traced kernel, from the raw inputs.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from . import noise, ops
from .family import Family
from .shapes import Coding, dims, rows, unrows


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
    """All that is fixed before inputs arrive. It owns the kernels traced for it."""

    family: Family
    coding: Coding
    kernels: dict[Any, Any] = dataclasses.field(default_factory=dict)


class Batch:
    """Call the methods below `run` through it, as `batch.run(Batch.logp, x)`."""

    def __init__(self, plan: Plan, inputs: tf.Tensor, scale: tf.Tensor | None) -> None:
        self.plan, self.family, self.inputs, self.scale = plan, plan.family, inputs, scale
        # Nothing is cached in eager mode: a later tape would not have seen it computed.
        self._params = None if tf.executing_eagerly() else self._prepare()

    def _prepare(self) -> Any:
        x = ops.widen(rows(self.inputs, self.family.width), masks=self.family.has_logits)
        return self.family.prepare(x, None if self.scale is None else tf.cast(self.scale, x.dtype))

    @property
    def params(self) -> Any:
        return self._prepare() if self._params is None else self._params

    @property
    def dtype(self) -> tf.DType:
        return tf.float64 if self.inputs.dtype == tf.float64 else tf.float32

    def run(self, job: Callable[..., Any], *args: Batch | tf.Tensor) -> Any:
        if not tf.executing_eagerly() or tf.config.functions_run_eagerly():
            return job(self, *args)
        layout: list[tuple[Plan, bool] | None] = []
        tensors = []
        for arg in (self, *args):
            if isinstance(arg, Batch):
                layout.append((arg.plan, arg.scale is not None))
                tensors += [arg.inputs] if arg.scale is None else [arg.inputs, arg.scale]
            else:
                layout.append(None)
                tensors.append(arg)
        signature = tuple((t.dtype, len(shape := dims(t)), *shape[-1:]) for t in tensors)
        return _kernel(job, tuple(layout), signature)(tensors)

    def unrows(self, x: tf.Tensor) -> tf.Tensor:
        return unrows(x, self.inputs, dims(x)[1:])  # type: ignore[arg-type]

    def to_action(self, x: tf.Tensor) -> tf.Tensor:
        coding = self.plan.coding
        return unrows(coding.encode(x), self.inputs, coding.shape)

    def from_action(self, action: tf.Tensor) -> tf.Tensor:
        x = rows(action, self.family.size)
        return self.plan.coding.decode(x) if self.family.discrete else tf.cast(x, self.dtype)

    def draw(self, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """An action, and the score that it would get after being stored."""
        params = self.params
        x, logp = self.family.draw(params, seed)
        action = self.to_action(x)
        if not self.family.discrete and action.dtype != x.dtype:
            logp = self.family.sample_logp(params, self.from_action(action))
        return action, self.unrows(ops.total_logp(logp))

    def fresh_draw(self) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """`draw` and its seed. Making the seed inside the kernel saves an eager op."""
        seed = noise.random_seed()
        return *self.draw(seed), seed

    def mode(self) -> tf.Tensor:
        return self.to_action(self.family.mode(self.params))

    def logp(self, action: tf.Tensor) -> tf.Tensor:
        return self.unrows(ops.total_logp(self.family.logp(self.params, self.from_action(action))))

    def logp_columns(self, action: tf.Tensor) -> tf.Tensor:
        """A score per element of the action. Elements of one joint part share it evenly."""
        parts = tf.maximum(
            self.family.by_part().logp(self.params, self.from_action(action)), ops.IMPOSSIBLE
        )
        share = self.family.size // dims(parts)[1]  # type: ignore[operator]
        return self.unrows(parts if share == 1 else tf.repeat(parts / share, share, axis=1))

    def entropy(self) -> tf.Tensor:
        return self.unrows(ops.total(self.family.entropy(self.params)))

    def entropy_columns(self) -> tf.Tensor:
        return self.unrows(self.family.by_part().entropy(self.params))

    def kl(self, other: Batch) -> tf.Tensor:
        return self.unrows(ops.total(self.family.kl(self.params, other.params)))

    def kl_columns(self, other: Batch) -> tf.Tensor:
        return self.unrows(self.family.by_part().kl(self.params, other.params))


@functools.lru_cache(maxsize=1024)  # keeps the latest plans alive while no space refers to them
def _kernel(job: Callable[..., Any], layout: Any, signature: Any) -> Any:
    kernels, key = layout[0][0].kernels, (job, layout, signature)
    if key not in kernels:
        kernels[key] = _trace(*key)
    return kernels[key]


def _trace(
    job: Callable[..., Any],
    layout: tuple[tuple[Plan, bool] | None, ...],
    signature: tuple[tuple[Any, ...], ...],
) -> Any:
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
