"""A Box with dimensions whose `low` equals `high`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from .family import Family
from .interval import OUT_OF_BOUNDS, Bounds, Interval
from .ops import constant


class Pinned(Family):
    """A family of independent dimensions, of which the fixed ones are certain and score zero.

    They keep their inputs, so the model's width does not depend on the bounds.

    Args:
        pins: for each dimension, its value if it is fixed, and else None.
        strict: whether another value is impossible. It is not where RLlib rescales actions,
            since that maps every value to the fixed one.
    """

    def __init__(
        self,
        pins: tuple[float | None, ...],
        strict: bool,
        make: Callable[..., Family],
        bounds: Bounds,
        *args: Any,
    ) -> None:
        self.fixed = np.array([pin is not None for pin in pins])
        self.values = np.array([pin or 0.0 for pin in pins])
        low, high = np.where(self.fixed, [[-1.0], [1.0]], bounds).tolist()
        self.free: Any = make((tuple(low), tuple(high)), *args)
        low, high = np.where(self.fixed & strict, self.values, [[-np.inf], [np.inf]]).tolist()
        self.interval = Interval((tuple(low), tuple(high)))
        self.width, self.size = self.free.width, self.free.size
        self.support = pins, self.free.support

    def _pin(self, x: tf.Tensor) -> tf.Tensor:
        return tf.where(self.fixed, constant(self.values, x), x)

    def _zero(self, x: tf.Tensor) -> tf.Tensor:
        return tf.where(self.fixed, constant(0, x), x)

    def prepare(self, inputs: tf.Tensor, scale: tf.Tensor | None) -> Any:
        return self.free.prepare(inputs, scale)

    def sample(self, p: Any, seed: tf.Tensor) -> tf.Tensor:
        return self._pin(self.free.sample(p, seed))

    def mode(self, p: Any) -> tf.Tensor:
        return self._pin(self.free.mode(p))

    def logp(self, p: Any, x: tf.Tensor) -> tf.Tensor:
        return self.interval.rule_out(self._zero(self.free.logp(p, self._zero(x))), x)

    def presquash_logp(self, p: Any, seed: tf.Tensor) -> tf.Tensor:
        return self._zero(self.free.presquash_logp(p, seed))

    def entropy(self, p: Any) -> tf.Tensor:
        return self._zero(self.free.entropy(p))

    def kl(self, p: Any, q: Any) -> tf.Tensor:
        return self._zero(self.free.kl(p, q))

    def action_faults(self, x: tf.Tensor) -> dict[str, tf.Tensor]:
        beyond = self.free.action_faults(self._zero(x)).get(OUT_OF_BOUNDS, False)
        return {OUT_OF_BOUNDS: (self.interval.outside(x) > 0) | beyond}
