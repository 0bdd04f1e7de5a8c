"""A Box with an element for each row of an observation, where some rows may be absent."""

from __future__ import annotations

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from .._numerics.ops import constant
from ._base import Params
from ._full import Faults, FullFamily, forwarded
from ._pinned import Pinned


class Flagged(NamedTuple):
    params: Params
    is_absent: tf.Tensor


@dataclasses.dataclass(frozen=True)
class Padded(FullFamily):
    """An elementwise family, whose inputs go on with a flag for each element.

    An element whose flag is above zero is absent. It is as near zero as its bounds allow, and adds
    nothing to any score.
    """

    family: FullFamily

    title, support, defines = map(forwarded, ("title", "support", "defines"))
    bounded, interval, into_box = map(forwarded, ("bounded", "interval", "into_box"))
    stochastic, differentiable = map(forwarded, ("stochastic", "differentiable"))
    is_circular, max_entropy = map(forwarded, ("is_circular", "max_entropy"))
    log_stds, log_std_offset = map(forwarded, ("log_stds", "log_std_offset"))
    has_free_spread = forwarded("has_free_spread")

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
    def _full(self) -> FullFamily:
        return Pinned.around(self.family)

    def prepare(self, inputs: tf.Tensor) -> Flagged:
        own, flags = tf.split(inputs, [self.family.width, self.size], 1)
        name = self.family.annealed
        option = {name: constant(getattr(self.family, name), own)} if name else {}
        return Flagged(self._full.prepare(own, **option), flags > 0)

    def _blank(self, p: Flagged, x: tf.Tensor) -> tf.Tensor:
        blank = self.family.into_box(constant(np.zeros((1, self.size)), x))
        return tf.where(p.is_absent, blank, x)

    def _zero(self, p: Flagged, x: tf.Tensor) -> tf.Tensor:
        return tf.where(p.is_absent, constant(0, x), x)

    def sample(self, p: Flagged, seed: tf.Tensor) -> tf.Tensor:
        return self._blank(p, self._full.sample(p.params, seed))

    def from_normal(self, p: Flagged, z: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return self._blank(p, self._full.from_normal(p.params, z, seed))

    def mode(self, p: Flagged) -> tf.Tensor:
        return self._blank(p, self._full.mode(p.params))

    def logp(self, p: Flagged, x: tf.Tensor) -> tf.Tensor:
        return self._zero(p, self._full.checked_logp(p.params, self._blank(p, x)))

    checked_logp = logp

    def logp_of_draw(self, p: Flagged, seed: tf.Tensor) -> tf.Tensor:
        return self._zero(p, self._full.logp_of_draw(p.params, seed))

    def entropy(self, p: Flagged) -> tf.Tensor:
        return self._zero(p, self._full.entropy(p.params))

    def kl(self, p: Flagged, q: Flagged) -> tf.Tensor:
        return self._zero(p, self._full.kl(p.params, q.params))

    def input_faults(self, p: Flagged) -> Faults:
        return self._full.input_faults(p.params)
