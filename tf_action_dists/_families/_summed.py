"""What allocations of whole units and of floats have in common: their options and their inputs."""

from __future__ import annotations

import dataclasses
import functools
import math
import numbers

import numpy as np
import tensorflow as tf

from .. import _spaces
from .._numerics.ops import constant, indicator
from .._numerics.shapes import broadcast_rows, dims
from .._types import Options
from ._options import check_count
from ._spread import Spread


@dataclasses.dataclass(frozen=True, kw_only=True)
class Summed(Spread):
    """Inputs are `[logits, log_stds]`. The limits may follow them, and then the mask.

    Attributes:
        total: what the elements add up to, or the name under which that comes with each step.
        at_most: the same, for a sum that may be less.
        max_total: the largest total of whole units that a step may bring.
    """

    total: float | str | None = None
    at_most: float | str | None = None
    max_total: int | None = None
    title = "Allocation"
    appends_mask = shares_total = True

    @classmethod
    def check_options(cls, options: Options) -> None:
        super().check_options(options)
        for name in ("total", "at_most"):
            value = options.get(name)
            is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
            if not (math.isfinite(value) if is_number else isinstance(value, str | None)):  # type: ignore[arg-type]
                raise TypeError(f"{name} must be a finite number or a name, not {value!r}.")
        if options.get("max_total") is not None:
            check_count(options["max_total"], "max_total", 1)

    def check(self) -> None:
        if (self.total is None) == (self.at_most is None):
            raise ValueError("It needs total= or at_most=, as in ('allocation', {'total': 50}).")
        if self.max_total and not (self.leaf.is_discrete and isinstance(self.budget, str)):
            raise ValueError("max_total is for a total of whole units that comes with each step.")
        if isinstance(self.budget, str):
            return
        least, most = self._env.low.sum(), self._env.high.sum()
        slack = 0 if self.leaf.is_discrete else 1e-6 * abs(self.budget)
        if self.budget < least - slack or (self.budget > most + slack and not self.has_slack):
            raise ValueError(
                f"{'at_most' if self.has_slack else 'total'}={self.budget} cannot be met: its "
                f"elements add up to between {least:.7g} and {most:.7g}."
            )

    @functools.cached_property
    def _env(self) -> _spaces.Leaf:
        return _spaces.leaf(self.leaf.space)

    @property
    def budget(self) -> float | str:
        return self.total if self.total is not None else self.at_most or 0

    @property
    def has_slack(self) -> bool:
        return self.total is None

    @property
    def support(self) -> object:
        return self._env.low.tolist(), self._env.high.tolist(), self.has_slack

    @property
    def _log_scale(self) -> float:
        """At inputs of zero, the spread is this share of an equal share."""
        return math.log(self.initial_std or 0.5)

    def mask(self, inputs: tf.Tensor, allowed: tf.Tensor) -> tf.Tensor:
        return tf.concat(broadcast_rows(inputs, indicator(~allowed, inputs)), -1)

    def _ruled_out(self, inputs: tf.Tensor) -> tf.Tensor | None:
        """Give the mask's columns, which are 1 where they rule out."""
        extra = (dims(inputs)[-1] or 0) - self.width
        return None if extra in (0, self.limit_size) else inputs[..., -self.mask_size :]

    def _with_own(self, inputs: tf.Tensor, log_std: float) -> tf.Tensor:
        """Give equal logits and this log-std, under the same limits and mask."""
        own = constant(np.repeat([0, log_std], self.size), inputs)
        zeros = tf.zeros_like(inputs[..., : self.width])
        return tf.concat([zeros + own, inputs[..., self.width :]], -1)
