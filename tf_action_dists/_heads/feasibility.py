"""Refuse limits that leave a leaf no action, with an error that names the element or the range."""

from __future__ import annotations

import functools
import operator

import numpy as np
import tensorflow as tf

from .._numerics.interval import finite_ends
from .._spaces import arrays
from .._types import Array
from .limits import Limit, as_mask, values_of
from .part import Part

_ROUNDING = 1e-5  # A total of floats may miss its range by this share.
_SOUND = " must not cross, be NaN or infinite, or lie outside the space"
_ELEMENT = object()  # In a message, it stands for the number of the element at fault.


class Check:
    """NumPy arrays raise at once. Tensors give assertions, and are checked without their mask.

    Args:
        is_optional: the leaf is not always active, so a mask that leaves it no value is no fault.
    """

    def __init__(self, part: Part, *, is_optional: bool) -> None:
        self._part, self._is_optional, leaf, family = part, is_optional, part.env, part.family
        self._low, self._high = finite_ends(leaf).astype(np.float32)
        if family.is_finite:
            self._values, self._owners = values_of(part)
            self._firsts = np.flatnonzero(np.diff(self._owners, prepend=-1))

    def __call__(self, limit: Limit, mask: np.ndarray | None = None) -> list[tf.Operation]:
        part, family, found = self._part, self._part.family, []
        convert = tf.convert_to_tensor if any(map(tf.is_tensor, limit)) else np.asarray
        given = (self._low, self._high) if limit.low is None else limit[:2]
        low, high = (arrays.cast(convert(x), np.float32) for x in given)
        if limit.low is not None:
            found += _require(
                (low >= self._low) & (low <= high) & (high <= self._high),
                *("The bounds of ", part.env, _SOUND, ", but element ", _ELEMENT),
                *(" has low=", low, " and high=", high),
            )
        allowed: Array = None
        is_open: Array = True
        if family.is_finite and convert is np.asarray:
            allowed = as_mask(self._values, self._owners, low, high)
            self._require_value(allowed, "The bounds of ", low, high)
            if mask is not None:
                allowed = allowed & mask
                if not self._is_optional:
                    self._require_value(allowed, "The mask and the bounds of ", low, high)
                is_open = np.logical_or.reduceat(allowed, self._firsts, -1).all(-1, keepdims=True)
        elif part.env.is_discrete:
            whole = tf.math.ceil(low), tf.floor(high)
            found += self._require_value(whole[0] <= whole[1], "The bounds of ", low, high)
            low, high = whole
        elif mask is not None and convert is np.asarray:
            high = np.where(mask, high, low)
            is_open = mask.any(-1, keepdims=True) | (not self._is_optional)
        if family.budget is None or (limit.total is None and isinstance(family.budget, str)):
            return found
        if allowed is not None:
            low = np.minimum.reduceat(np.where(allowed, self._values, 2**40), self._firsts, -1)
            high = np.maximum.reduceat(np.where(allowed, self._values, -(2**40)), self._firsts, -1)
        total = convert(np.array([family.budget]) if limit.total is None else limit.total)
        return found + self._require_total(total, low, high, allowed, is_open)

    def _require_value(self, allowed: Array, who: str, low: Array, high: Array) -> list:
        if isinstance(allowed, np.ndarray):
            allowed = np.logical_or.reduceat(allowed, self._firsts, -1)
        words = " leave element ", _ELEMENT, " no value, with low=", low, " and high=", high
        return _require(allowed, who, self._part.env, *words)

    def _require_total(
        self, total: Array, low: Array, high: Array, allowed: np.ndarray | None, is_open: Array
    ) -> list[tf.Operation]:
        leaf, family, is_numpy = self._part.env, self._part.family, isinstance(total, np.ndarray)
        module, add = (np, np.sum) if is_numpy else (tf, tf.reduce_sum)
        total, low, high = (arrays.cast(x, np.float64) for x in (total, low, high))
        least, most = (add(x, -1, keepdims=True) for x in (low, high))
        slack = 0 if leaf.is_discrete else _ROUNDING * (abs(total) + abs(least))
        is_met = (total >= least - slack) & (total < np.inf)
        if not family.has_slack:
            is_met &= total <= most + slack
            if leaf.is_discrete:
                is_met &= module.floor(total) >= total
        said = "The total ", total, " of ", leaf
        found = _require(
            is_met | np.logical_not(is_open),
            *(*said, " cannot be met: its elements add up to between ", least, " and ", most),
            ", in whole units" * leaf.is_discrete,
        )
        if leaf.is_discrete:
            is_held = module.minimum(total, most) < family.largest_total + 1
            words = f" is above {family.largest_total}, the most it has room for. Set max_total"
            found += _require(is_held, *said, words)
        if allowed is not None and not family.has_slack:
            has_gaps = allowed.sum(-1, keepdims=True) < most - least + leaf.size
            for row in map(tuple, np.argwhere((has_gaps & is_open & is_met)[..., 0])):
                shape = is_met.shape[:-1]
                own = np.broadcast_to(allowed, (*shape, len(self._values)))[row]
                self._check_gaps(own, int(np.broadcast_to(total, is_met.shape)[row][0]))
        return found

    def _check_gaps(self, allowed: np.ndarray, total: int) -> None:
        """Bit s of `sums` tells whether the elements so far can add up to s above their lows."""
        sums, least = 1, int(self._part.env.low.sum())
        for own in np.split(allowed, self._firsts[1:]):
            sums = functools.reduce(operator.or_, (sums << k for k in np.flatnonzero(own).tolist()))
        if not sums >> (total - least) & 1:
            met = [least + s for s in range(sums.bit_length()) if sums >> s & 1]
            raise ValueError(
                f"The total {total} of {self._part.env} cannot be met: its elements add up to "
                f"between {met[0]} and {met[-1]}, but the mask leaves no total between "
                f"{max(s for s in met if s < total)} and {min(s for s in met if s > total)}."
            )


def _require(is_sound: Array, *words: object) -> list[tf.Operation]:
    """Each array among the words of the message gives its entry at the first fault."""
    if isinstance(is_sound, np.ndarray):
        if is_sound.all():
            return []
        at = tuple(np.argwhere(~is_sound)[0])

        def word(x: object) -> str:
            if isinstance(x, np.ndarray):
                return np.format_float_positional(np.broadcast_to(x, is_sound.shape)[at], trim="-")
            return str(at[-1] if x is _ELEMENT else x)

        raise ValueError("".join(map(word, words)) + ".")
    shape = tf.shape(is_sound)
    first = tf.argmin(tf.pad(tf.reshape(tf.cast(is_sound, tf.int32), [-1]), [[0, 1]]), 0, tf.int32)

    def datum(x: object) -> object:
        if tf.is_tensor(x):
            return tf.reshape(tf.broadcast_to(x, shape), [-1])[first : first + 1]
        return first % shape[-1] if x is _ELEMENT else str(x).strip()

    data = [datum(x) for x in words if not isinstance(x, str) or x]
    return [tf.raw_ops.Assert(condition=tf.reduce_all(is_sound), data=data)]
