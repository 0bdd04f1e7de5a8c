"""A budget of floats, shared among elements that each have a cap.

A draw is x = low + cap sigmoid(z + λ), for independent normals z, and the one shift λ at which the
elements add up to the total. Normals that differ by a shift give one action, and otherwise the map
is a bijection. So with y = logit((x - low) / cap), w = 1 / std² and r = y - mean,

    log p(x) = -½ Σ w (r - r̄)² - Σ log std - ½ log Σ w - (n - 1) ½ log 2π + log Σ d - Σ log d

where r̄ is the mean of r under the weights w, and d = dx/dy. That is a density over all elements but
one, and the KL is that of the normals. Under `at_most`, what is left over is one more element.
"""

from __future__ import annotations

import dataclasses
import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from .._numerics import noise
from .._numerics.interval import beyond, within
from .._numerics.ops import (
    clamp,
    clip,
    constant,
    indicator,
    nan_of,
    nonnegative,
    replace_nan,
    rule_out,
)
from .._numerics.special import HALF_LOG_2PI
from ._full import Extent, Faults
from ._summed import Summed

_EPS = float(np.finfo(np.float32).eps)
_LARGEST_LOGIT = 15.0  # Beyond it, float32 cannot tell an element from its cap.
_LOG_STD_RANGE = (-7.0, 2.0)
_SECTIONS, _ROUNDS, _NEWTON_STEPS = 16, 3, 3


class Region(NamedTuple):
    """The feasible actions, in float64. `caps` and `free` have a last column for any slack."""

    low: tf.Tensor
    high: tf.Tensor
    total: tf.Tensor
    room: tf.Tensor  # This much is shared out above the lows.
    caps: tf.Tensor  # above the lows, and no larger than the room
    fill: tf.Tensor  # It is the room over the sum of the caps.
    free: tf.Tensor  # It is 0.0 for an element that has no choice, and is filled to that share.
    size: tf.Tensor  # It bounds any partial sum, and so its rounding error.


class Shares(NamedTuple):
    region: Region
    mean: tf.Tensor
    log_std: tf.Tensor
    spoiled: tf.Tensor  # It is NaN in a row whose inputs hold one, and else 0, in their type.


def _sum(x: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(x, -1, keepdims=True)


def _where(flag: tf.Tensor, x: tf.Tensor, otherwise: float) -> tf.Tensor:
    return tf.where(flag > 0, x, constant(otherwise, x))


def _shifted(region: Region, z: tf.Tensor) -> tf.Tensor:
    """Give z + λ. A search comes within 0.03 of λ, and Newton's steps give the rest of its digits.

    They also give it its derivatives.
    """
    moves = tf.reduce_max(region.free, 1, keepdims=True)
    weights, fill = _where(moves, region.caps * region.free, 1), _where(moves, region.fill, 0.5)
    weights, fixed = weights / _sum(weights), tf.stop_gradient(z)
    highest = tf.reduce_max(fixed, 1, keepdims=True)
    shift = tf.math.log(fill / (1 - fill)) - highest
    step = highest - tf.reduce_min(fixed, 1, keepdims=True)
    for _ in range(_ROUNDS):
        step /= _SECTIONS
        tried = shift + step * np.arange(1.0, _SECTIONS)[:, None, None]
        is_short = _sum(weights * tf.sigmoid(fixed + tried)) < fill
        shift += step * tf.reduce_sum(indicator(is_short, z), 0)
    for _ in range(_NEWTON_STEPS):
        below, above = tf.sigmoid(z + shift), tf.sigmoid(-z - shift)
        slope = _sum(weights * below * above) + 1e-30
        shift -= clamp((_sum(weights * below) - fill) / slope, -0.1, 0.1)
    return z + shift


def _scatter(p: Shares, r: tf.Tensor) -> tf.Tensor:
    """Σ w (r - r̄)²."""
    w, total = _precisions(p)
    return _sum(w * tf.square(r - _sum(w * r) / total))


def _precisions(p: Shares) -> tuple[tf.Tensor, tf.Tensor]:
    w = p.region.free * tf.exp(-2 * p.log_std)
    return w, _where(_sum(w), _sum(w), 1)


def _log_spread(p: Shares) -> tf.Tensor:
    return _sum(p.region.free * p.log_std) + 0.5 * tf.math.log(_precisions(p)[1])


def _dimensions(region: Region) -> tf.Tensor:
    return tf.nn.relu(_sum(region.free) - 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Budget(Summed):
    """A masked element stays at its low."""

    bounded = carries_bounds = True
    fills_box = False

    def check(self) -> None:
        if not np.isfinite(self.leaf.low).all():
            raise ValueError("It needs a finite low for each element.")
        super().check()
        if not _LOG_STD_RANGE[0] <= self._log_scale <= _LOG_STD_RANGE[1]:
            raise ValueError(f"Its std is from 0.001 to 7.3, not initial_std={self.initial_std}.")

    @property
    def input_blocks(self) -> int:
        return 2 * (len(self.leaf.shape) == 1)

    @property
    def mask_size(self) -> int:
        return self.size

    @property
    def max_entropy(self) -> float:
        """No more than that of its Box, in which an element without a cap has room for 1e37."""
        return float(np.log(np.minimum(self.interval.span[~self.leaf.fixed], 1e37)).sum())

    def has_action(self, allowed: tf.Tensor) -> tf.Tensor:
        return tf.reduce_any(allowed, -1) | self.has_slack

    def _region(self, inputs: tf.Tensor) -> Region:
        *ends, total = self.limits_in(inputs)
        low, high = within(self.leaf, *ends)
        if (ruled_out := self._ruled_out(inputs)) is not None:
            high = tf.where(ruled_out < 0.5, high, low)
        low, high, total = (tf.cast(x, tf.float64) for x in (low, high, replace_nan(total)))
        room = tf.nn.relu(total - _sum(low))
        size = _sum(tf.abs(low)) + tf.minimum(room, _sum(high - low))
        if self.has_slack:  # The sum must stay below the total in whatever order it is rounded.
            room = tf.nn.relu(room - _EPS * size * (4 + _sum(indicator(high > low, low))))
        caps = tf.minimum(high - low, room)
        room = tf.minimum(room, _sum(caps))
        free = indicator(caps > 64 * _EPS * tf.abs(low) + 1e-30, caps)
        if self.has_slack:
            caps = tf.concat([caps, room], -1)
            free = tf.concat([free, tf.reduce_max(free, -1, keepdims=True)], -1)
        fill = room / _where(_sum(caps), _sum(caps), 1)
        free *= indicator((fill < 1 - 1e-6) & (_sum(free) > 1), free)
        return Region(low, high, total, room, caps, fill, free, size)

    def extent(self, inputs: tf.Tensor) -> Extent:
        """The volume is near, not exact. It is right to Stirling's formula for a simplex."""
        r = self._region(inputs)
        widths = r.caps * tf.minimum(math.e * tf.minimum(r.fill, 1 - r.fill), 1.0) * r.free
        squares = _sum(widths * widths)
        logs = _sum(tf.math.log(_where(widths, widths, 1)))
        volume = logs - 0.5 * tf.math.log(_where(squares, squares, 1))
        return Extent(*(tf.cast(x[..., 0], inputs.dtype) for x in (volume, _dimensions(r))))

    def _with_slack(self, x: tf.Tensor, value: float) -> tf.Tensor:
        return tf.pad(x, [[0, 0], [0, 1]], constant_values=value) if self.has_slack else x

    def prepare(self, inputs: tf.Tensor) -> Shares:
        own = inputs[:, : self.width]
        mean, log_std = tf.split(tf.cast(replace_nan(own), tf.float64), 2, 1)
        mean = self._with_slack(clip(mean, -_LARGEST_LOGIT, _LARGEST_LOGIT), 0.0)
        log_std = clip(log_std + self._log_scale, *_LOG_STD_RANGE)
        log_std = self._with_slack(log_std, _LOG_STD_RANGE[0])
        return Shares(self._region(inputs), mean, log_std, tf.stop_gradient(_sum(nan_of(own))))

    def _logits(self, p: Shares, z: tf.Tensor) -> tf.Tensor:
        return _shifted(p.region, p.mean + tf.exp(p.log_std) * tf.cast(z, tf.float64))

    def _action(self, p: Shares, y: tf.Tensor) -> tf.Tensor:
        r, dtype = p.region, p.spoiled.dtype
        x = r.low + (r.caps * tf.where(r.free > 0, tf.sigmoid(y), r.fill))[:, : self.size]
        return clamp(*(tf.cast(each, dtype) for each in (x, r.low, r.high)))

    def _noise(self, p: Shares, seed: tf.Tensor) -> tf.Tensor:
        return noise.normal(tf.cast(p.mean, p.spoiled.dtype), seed)

    def sample(self, p: Shares, seed: tf.Tensor) -> tf.Tensor:
        return self._action(p, self._logits(p, self._noise(p, seed)))

    def from_normal(self, p: Shares, z: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        z = tf.concat([z, self._noise(p, seed)[:, -1:]], 1) if self.has_slack else z
        return self._action(p, self._logits(p, z))

    def mode(self, p: Shares) -> tf.Tensor:
        return self._action(p, _shifted(p.region, p.mean))

    def _score(self, p: Shares, score: tf.Tensor) -> tf.Tensor:
        return tf.cast(score, p.spoiled.dtype) + p.spoiled

    def _density(self, p: Shares, below: tf.Tensor, above: tf.Tensor) -> tf.Tensor:
        """`below` and `above` are the logs of the shares of each cap that are used and unused."""
        r = p.region
        normal = -0.5 * _scatter(p, below - above - p.mean) - _log_spread(p)
        log_slopes = below + above + tf.math.log(_where(r.free, r.caps, 1))
        slopes = _sum(r.free * tf.exp(log_slopes))
        stretch = _sum(r.free * log_slopes) - tf.math.log(_where(slopes, slopes, 1))
        return self._score(p, normal - HALF_LOG_2PI * _dimensions(r) - stretch)

    def logp(self, p: Shares, x: tf.Tensor) -> tf.Tensor:
        """A gap to a bound counts as at least the rounding error there."""
        r, eps = p.region, float(np.finfo(x.dtype.as_numpy_dtype).eps)
        used, offset = tf.cast(x, tf.float64) - r.low, tf.abs(r.low)
        if self.has_slack:
            used = tf.concat([used, r.room - _sum(used)], 1)
            offset = tf.concat([offset, _sum(offset)], 1)
        caps = _where(r.free, r.caps, 1)
        least = tf.minimum(eps / 4 * (1 + offset / caps), 0.25)
        shares = (clamp(share, least, 1.0) for share in (used / caps, 1 - used / caps))
        return self._density(p, *map(tf.math.log, shares))

    def checked_logp(self, p: Shares, x: tf.Tensor) -> tf.Tensor:
        r, wide = p.region, tf.cast(x, tf.float64)
        excess = _sum(wide - r.low) - r.room if not self.has_slack else _sum(wide) - r.total
        is_off = (excess if self.has_slack else tf.abs(excess)) > 1e-4 * r.size + 1e-30
        wrong = _sum(beyond(wide, r.low, tf.minimum(r.high, r.low + r.size)))
        return rule_out(self.logp(p, x), tf.sign(wrong + indicator(is_off, wrong)))

    def logp_of_draw(self, p: Shares, seed: tf.Tensor) -> tf.Tensor:
        y = self._logits(p, self._noise(p, seed))
        return self._density(p, -tf.nn.softplus(-y), -tf.nn.softplus(y))

    def estimate_entropy(self, p: Shares, seed: tf.Tensor) -> tf.Tensor:
        """Its gradient goes through the draw, which varies less than the score function's."""
        return -self.logp_of_draw(p, seed)

    def kl(self, p: Shares, q: Shares) -> tf.Tensor:
        """It is NaN between different regions, for which no formula holds."""
        (w, total), ours, theirs = _precisions(q), p.region, q.region
        trace = _sum(w * tf.exp(2 * p.log_std) * (1 - w / total))
        squares = trace + _scatter(q, p.mean - q.mean) - _dimensions(ours)
        kl = nonnegative(0.5 * squares + _log_spread(q) - _log_spread(p))
        gaps = _sum(tf.abs(ours.caps - theirs.caps)) + _sum(tf.abs(ours.low - theirs.low))
        is_alike = gaps + tf.abs(ours.room - theirs.room) <= 0
        kl = self._score(p, tf.where(is_alike, kl, constant(math.nan, kl)))
        return kl + q.spoiled

    def uniform_inputs(self, inputs: tf.Tensor) -> tf.Tensor:
        """No draw is exactly uniform. This one spreads over the region about as widely."""
        return self._with_own(inputs, math.log(1.5) - self._log_scale)

    def input_faults(self, p: Shares) -> Faults:
        r = p.region
        excess = _sum(r.low) + r.room - r.total
        error = excess if self.has_slack else tf.abs(excess)
        return {"the total cannot be met": error > 1e-4 * r.size + 1e-30}

    def action_faults(self, x: tf.Tensor) -> Faults:
        return {}
