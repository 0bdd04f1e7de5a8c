"""The two ways in which a family of independent floats keeps to a Box."""

from __future__ import annotations

import functools

import numpy as np

from .._numerics.interval import LARGEST_BOUND, Interval
from .._spaces import Leaf
from ._full import FullFamily


def check_float_range(leaf: Leaf) -> None:
    if np.nan_to_num(np.abs([leaf.low, leaf.high]), posinf=0).max() > LARGEST_BOUND:
        raise ValueError(
            f"It needs bounds within ±{LARGEST_BOUND:g}, or float32 overflows. If they stand "
            "for infinity, use diag_gaussian."
        )
    if leaf.fixed.all():
        raise ValueError("It needs low < high in some dimension.")


class _Floats(FullFamily):
    elementwise = True

    @property
    def support(self) -> object:
        pins = np.where(self.leaf.fixed, self.leaf.low, np.inf)
        return [x.tolist() for x in (self.interval.low, self.interval.high, pins)]


class Bounded(_Floats):
    """It is stretched over the bounds, and so needs finite ones."""

    bounded = True

    def check(self) -> None:
        if not self.leaf.is_bounded:
            raise ValueError("It needs finite bounds.")
        check_float_range(self.leaf)


class Clipped(_Floats):
    """It is clipped to any finite bound, unless RLlib will see to that."""

    @functools.cached_property
    def interval(self) -> Interval:
        leaf, far = self.leaf, np.full(self.size, np.inf)
        return Interval(*((-far, far) if leaf.loose or leaf.rllib_clips else (leaf.low, leaf.high)))

    @functools.cached_property
    def bounded(self) -> bool:
        return bool(np.isfinite([self.interval.low, self.interval.high]).any())
