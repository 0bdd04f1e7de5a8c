"""A Box with an element for each row of an observation, where some rows may be absent."""

from __future__ import annotations

import dataclasses
import functools

import numpy as np
import tensorflow as tf

from .._numerics.ops import constant
from ._full import FullFamily, forwarded
from ._held import Held, Holding, Pinned


@dataclasses.dataclass(frozen=True)
class Padded(Held):
    """Its inputs go on with a flag for each element.

    An element whose flag is above zero is absent, and is held as near zero as its bounds allow.
    """

    support, max_entropy = map(forwarded, ("support", "max_entropy"))
    bounded, interval, into_box = map(forwarded, ("bounded", "interval", "into_box"))

    @property
    def width(self) -> int:
        return self.family.width + self.size

    @property
    def input_blocks(self) -> int:
        return self.family.input_blocks + 1

    @property
    def flags(self) -> slice:
        return slice(self.family.width, None)

    @functools.cached_property
    def _free(self) -> FullFamily:
        return Pinned.around(self.family)

    def prepare(self, inputs: tf.Tensor) -> Holding:
        own, flags = tf.split(inputs, [self.family.width, self.size], 1)
        blank = self.family.into_box(constant(np.zeros((1, self.size)), own))
        return Holding(self._prepared(own), flags > 0, blank)

    def logp(self, p: Holding, x: tf.Tensor) -> tf.Tensor:
        return self._zero(p, self._free.checked_logp(p.params, self._placed(p, x)))

    checked_logp = logp
