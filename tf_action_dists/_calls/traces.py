"""The cache of traced functions, which serves a family's kernels and a `tf2` policy's calls."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Generic, TypeVar

import tensorflow as tf

Ready = TypeVar("Ready")
Signature = tuple[tuple[tf.DType, tuple[int | None, ...]], ...]  # It has each argument's type.


class Traces(Generic[Ready]):
    """It holds what `prepare` makes of each trace, and is freed with its owner.

    `tf.function` has such a cache too, but looking a trace up there takes longer than a small
    network does.
    """

    def __init__(self, prepare: Callable[[tf.types.experimental.ConcreteFunction], Ready]) -> None:
        self._prepare, self._known = prepare, dict[tuple[Hashable, Signature], Ready]()

    def get(self, key: Hashable, signature: Signature, function: Callable[..., object]) -> Ready:
        """Trace `function` unless one with this key and signature has been traced."""
        if (found := self._known.get((key, signature))) is None:
            specs = [tf.TensorSpec(shape, dtype) for dtype, shape in signature]
            traced = tf.function(function, autograph=False).get_concrete_function(*specs)
            found = self._known[key, signature] = self._prepare(traced)
        return found


def on_tensors(
    traced: tf.types.experimental.ConcreteFunction,
) -> Callable[[Sequence[tf.Tensor]], object]:
    """Call a trace where a gradient tape sees it, without checking the arguments again."""
    return lambda tensors: traced._call_flat(tensors, traced.captured_inputs)
