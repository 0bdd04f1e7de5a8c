"""The options of a family that has a spread."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable

import numpy as np
from scipy import optimize

from .._types import Options
from ._full import FullFamily
from ._options import check_flag, check_positive

UNIFORM_STD = 1 / math.sqrt(3)  # It is measured in half ranges.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Spread(FullFamily):
    """Unless a subclass says otherwise, its inputs are a place and a log-std for each element.

    Attributes:
        initial_std: that of the draws at inputs of zero, which is where a network starts. It is a
            fraction of half the range, or in the leaf's units where there is none.
        state_independent_std: a policy learns the inputs in `log_stds` as variables.
    """

    initial_std: float | None = None
    state_independent_std: bool = False

    @classmethod
    def check_options(cls, options: Options) -> None:
        super().check_options(options)
        if options.get("initial_std") is not None:
            check_positive(options["initial_std"], "initial_std")
        check_flag(options.get("state_independent_std", False), "state_independent_std")

    @property
    def width(self) -> int:
        return 2 * self.size

    @property
    def log_stds(self) -> range:
        return range(self.width - self.size, self.width)

    def check_initial_std(self, most: float) -> None:
        if self.initial_std is not None and self.initial_std > most:
            raise ValueError(
                f"Its std is at most {math.floor(100 * most) / 100} of half the range, so it "
                f"cannot start at initial_std={self.initial_std}."
            )

    @functools.cached_property
    def unit(self) -> np.ndarray:
        """Half of each element's range, or 1 where that is infinite or zero."""
        half = self.leaf.high / 2 - self.leaf.low / 2
        return np.where(np.isfinite(half) & (half > 0), half, 1.0)

    @functools.cached_property
    def middle(self) -> np.ndarray:
        """Of each element's range, or the value nearest to 0 where that is infinite."""
        low, high = self.leaf.low, self.leaf.high
        with np.errstate(invalid="ignore"):
            middle = low / 2 + high / 2
        return np.where(np.isfinite(middle), middle, np.clip(0, low, high))

    @property
    def has_free_spread(self) -> bool:
        return self.state_independent_std


def log_scale_for(std: float, std_at: Callable[[float], float]) -> float:
    """The logarithm of the scale at which an increasing `std_at(scale)` reaches `std`."""
    near = math.log(std)
    return float(optimize.brentq(lambda s: std_at(math.exp(s)) - std, near - 3, near + 12))


def std_within_one(log_density: Callable[[np.ndarray], np.ndarray], scale: float) -> float:
    """Of a density on [-1, 1], given up to a factor, whose mass lies within 12 scales of 0."""
    nodes, weights = np.polynomial.legendre.leggauss(128)
    u = nodes * min(1, 12 * scale)
    weights = weights * np.exp(log_density(u))
    return math.sqrt(np.average((u - np.average(u, weights=weights)) ** 2, weights=weights))
