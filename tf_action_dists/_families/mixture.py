"""Several Gaussians, of which a draw takes one for all its elements. Each is cut to the Box."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from scipy import special

from .._numerics import noise, truncation
from .._numerics.ops import IMPOSSIBLE, clamp, clip, constant, indicator
from .._numerics.special import HALF_LOG_2PI
from ._bounded import check_float_range
from ._centred import LARGEST_INPUT, Centred
from ._options import check_count
from ._spread import UNIFORM_STD, log_scale_for, std_within_one

_CLIMBS = 12
_FAR = 1e12  # More standard deviations would overflow the gradient of an estimated KL.


class Components(NamedTuple):
    """Tables are `[rows, components, size]`, in half ranges from the middle."""

    log_weights: tf.Tensor
    mean: tf.Tensor
    log_std: tf.Tensor
    cut: truncation.Cut | None  # It is None if the Box has no bound.
    like: tf.Tensor  # with the shape and type of an action
    free: tf.Tensor | None  # It is 0.0 for an element that is left out of the scores.


@dataclasses.dataclass(frozen=True)
class Mixture(Centred):
    """Inputs are `[logits, means, log_stds]`, the last two component by component."""

    components: int = 5
    differentiable = False  # A draw has no gradient with respect to the weights.

    def check(self) -> None:
        check_count(self.components, "components", 1)
        check_float_range(self.leaf)
        if self._has_range.any():
            self.check_initial_std(UNIFORM_STD - 1e-4)

    @property
    def width(self) -> int:
        return self.components * (1 + 2 * self.size)

    @property
    def log_stds(self) -> range:
        return range(self.width - self.components * self.size, self.width)

    @functools.cached_property
    def bounded(self) -> bool:
        return bool(np.isfinite([self.leaf.low, self.leaf.high]).any())

    @property
    def support(self) -> object:
        return self.leaf.low.tolist(), self.leaf.high.tolist()

    @property
    def _has_range(self) -> np.ndarray:
        return np.isfinite(self.interval.span) & ~self.leaf.fixed

    @functools.cached_property
    def _ends(self) -> tuple[np.ndarray, np.ndarray]:
        """Centred. A fixed element is given a range, and left out of the scores."""
        ends = np.clip(
            [self.leaf.low - self.middle, self.leaf.high - self.middle],
            -truncation.ENDLESS,
            truncation.ENDLESS,
        )
        low, high = np.where(np.isfinite(self.interval.span), [[-1.0], [1.0]], ends)
        return low, high

    @functools.cached_property
    def _start(self) -> tuple[np.ndarray, np.ndarray]:
        """What is added to the means and log-stds.

        Equal components get equal gradients, and would never part. So they start side by side, in
        another order for each element, with half of the variance between them.
        """
        n = self.components
        places = np.arange(n) - (n - 1) / 2
        own = math.sqrt(0.5) if n > 1 else 1.0
        places *= own / (places.std() or 1)

        def std_at(scale: float) -> float:
            means, std = np.clip(places * scale, -1, 1)[:, None], own * scale
            mass = special.ndtr((1 - means) / std) - special.ndtr((-1 - means) / std)
            return std_within_one(
                lambda u: np.log((np.exp(-0.5 * ((u - means) / std) ** 2) / mass).sum(0)), scale
            )

        within = 0.5
        if self.initial_std and self._has_range.any():
            within = math.exp(log_scale_for(self.initial_std, std_at))
        scale = np.where(self._has_range, within, self.initial_std or 1.0)
        means = np.stack([np.roll(places, i) for i in range(self.size)], 1) * scale
        return np.where(self._has_range, np.clip(means, -1, 1), means), np.log(own * scale)

    def prepare(self, inputs: tf.Tensor) -> Components:
        n, kept = self.components, clip(inputs, -LARGEST_INPUT, LARGEST_INPUT)
        x = tf.cast(kept, tf.float64) if self.bounded else kept
        logits, tables = tf.split(x, [n, 2 * n * self.size], 1)
        mean, log_std = tf.unstack(tf.reshape(tables, [-1, 2, n, self.size]), axis=1)
        mean += constant(self._start[0], x)
        log_std = self.limited(log_std + constant(self._start[1], x))
        cut = truncation.cut(mean, log_std, *self._ends, inputs.dtype) if self.bounded else None
        free = constant(~self.leaf.fixed, x) if self.leaf.fixed.any() else None
        like = inputs[:, : self.size]
        return Components(tf.nn.log_softmax(logits), mean, log_std, cut, like, free)

    def leaving_out(self, p: Components, is_held: tf.Tensor) -> Components:
        return p._replace(free=indicator(~is_held, p.mean)[:, None])

    def _log_heights(self, p: Components, y: tf.Tensor) -> tf.Tensor:
        """log(weight × density) of each component, at centred points `[..., rows, 1, size]`."""
        if p.cut:
            each = truncation.log_density(p.cut, y)
        else:
            z = clip((y - p.mean) * tf.exp(-p.log_std), -_FAR, _FAR)
            each = -0.5 * z * z - (p.log_std + HALF_LOG_2PI)
        return p.log_weights + tf.reduce_sum(each if p.free is None else each * p.free, -1)

    def logp(self, p: Components, x: tf.Tensor) -> tf.Tensor:
        y = self.centred(x, p.mean.dtype)
        logp = tf.reduce_logsumexp(self._log_heights(p, y[:, None]), 1, keepdims=True)
        return tf.cast(tf.maximum(logp - np.log(self.unit).sum(), IMPOSSIBLE), x.dtype)

    def _chosen(self, p: Components, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The mean and the std of a drawn component."""
        index = noise.categorical(p.log_weights, noise.sibling(seed, 1))[:, 0]
        one = tf.one_hot(index, self.components, dtype=p.mean.dtype)[..., None]
        return tf.reduce_sum(one * p.mean, 1), tf.exp(tf.reduce_sum(one * p.log_std, 1))

    def from_normal(self, p: Components, z: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        (mean, std), z = self._chosen(p, seed), tf.cast(z, p.mean.dtype)
        if not p.cut:
            return self.placed(mean + std * z, p.like)
        one = p.cut._replace(mean=mean, std=std)
        return self.placed(truncation.quantile(one, truncation.normal_cdf(z)), p.like)

    def sample(self, p: Components, seed: tf.Tensor) -> tf.Tensor:
        return self.from_normal(p, noise.normal(p.like, seed), seed)

    def mode(self, p: Components) -> tf.Tensor:
        """From the components' peak where the density is highest, climb to a peak of the whole.

        Each step maximises a lower bound that touches the density (Carreira-Perpiñán, 2000).
        """
        peaks = tf.transpose(p.cut.peak if p.cut else p.mean, [1, 0, 2])
        heights = tf.reduce_logsumexp(self._log_heights(p, peaks[:, :, None]), -1)
        best = tf.one_hot(tf.argmax(heights, 0), self.components, axis=0, dtype=peaks.dtype)
        y, precision = tf.reduce_sum(best[..., None] * peaks, 0), tf.exp(-2 * p.log_std)
        for _ in range(_CLIMBS if self.components > 1 else 0):
            pull = tf.nn.softmax(self._log_heights(p, y[:, None]))[..., None] * precision
            y = tf.reduce_sum(pull * p.mean, 1) / tf.reduce_sum(pull, 1)
            y = clamp(y, *self._ends) if p.cut else y
        return self.placed(y, p.like)
