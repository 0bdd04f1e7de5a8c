"""Checks that a leaf's draws, entropy and KL agree with its logp, and that this adds up to 1."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math

import numpy as np
import tensorflow as tf
from scipy import special, stats

from .._heads import ActionHead, Distribution, Part
from .._spaces import Leaf
from ._modes import inputs_for, require, with_gradient

_DRAWS, _POINTS, _MOST_FLOATS = 20_000, 2**16, 6


class Measure:
    """One distribution, as points with masses: all its actions, or a quadrature rule."""

    def __init__(self, part: Part, mask: np.ndarray | None = None) -> None:
        self.part, self.leaf, self.mask = part, part.leaf, mask
        choice = part.name if part.is_chained else part.cls
        self.head = ActionHead(part.leaf.space, (choice, part.options))
        self.x, self.y = inputs_for(self.head, 2, 1)

    def repeated(self, x: np.ndarray | tf.Tensor) -> Distribution:
        return self.head(tf.repeat(x, _DRAWS, 0), self.mask, seed=11)

    @functools.cached_property
    def draws(self) -> np.ndarray:
        return np.reshape(self.repeated(self.x).sample(), (_DRAWS, -1))

    @functools.cached_property
    def rule(self) -> tuple[np.ndarray, np.ndarray]:
        """The points, and the logarithm of the volume that each stands for."""
        leaf, family = self.leaf, self.part.family
        count = math.prod(
            leaf.branches if family.listed_values is None else map(len, family.listed_values)
        )
        if count > _DRAWS or (not leaf.branches and leaf.size > _MOST_FLOATS):
            raise ValueError(f"{leaf} is too large to add up. Check a smaller space.")
        if (grid := family.listed_values) is not None:
            return np.array(list(itertools.product(*map(np.unique, grid))), np.float32), np.zeros(1)
        if family.shares_total and not (leaf.is_discrete or family.has_slack):
            # The density is over all elements but the last, which has what they leave.
            others = dataclasses.replace(leaf, low=leaf.low[:-1], high=leaf.high[:-1])
            x, volumes = _quadrature(others, self.draws[:, :-1].astype(float), on_simplex=False)
            return np.column_stack([x, np.float32(family.budget) - x.sum(1)]), volumes
        if not leaf.is_discrete:
            return _quadrature(leaf, self.draws.astype(float), on_simplex=family.on_simplex)
        return np.array(list(itertools.product(*map(range, leaf.branches)))) + leaf.low, np.zeros(1)

    def logp(self, x: np.ndarray | tf.Tensor) -> tf.Tensor:
        """At each point."""
        points = self.rule[0]
        return self.head(tf.repeat(x, len(points), 0), self.mask).logp(points)

    @functools.cached_property
    def masses(self) -> np.ndarray:
        return np.exp(np.asarray(self.logp(self.x), float) + self.rule[1])

    def compare(self, what: str, found: np.ndarray, values: np.ndarray | float) -> None:
        """The mean of `found` must be the expectation of `values`, within five standard errors."""
        terms, found = (
            self.masses * np.where(self.masses > 1e-30, values, 0),
            np.asarray(found, float),
        )
        variance = found.var() / found.size + (
            0 if self.part.family.is_finite else terms.var() * terms.size
        )
        message = f"{what} is {found.mean():.5g}, where logp gives {terms.sum():.5g}."
        require(abs(found.mean() - terms.sum()) < 5 * math.sqrt(variance) + 2e-4, message)


def _quadrature(
    leaf: Leaf, draws: np.ndarray, *, on_simplex: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Sobol points of a Student's t around the draws, with the leaf stretched over all floats."""

    def around(z: np.ndarray, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        low, middle, high = np.percentile(z[np.isfinite(z)], [16, 50, 84])
        spread = stats.t(3, middle, (high - low) / 2)
        points = spread.ppf(u)
        return points, -spread.logpdf(points)

    def along(low: float, high: float, x: np.ndarray, u: np.ndarray) -> tuple[np.ndarray, ...]:
        """A bound that draws fall on holds a mass of its own."""
        if low == high:
            return low + 0 * u, 0 * u
        on_low, on_high = (
            share * (share > 1e-3) for share in ((x == low).mean(), (x == high).mean())
        )
        inside, x = 1 - on_low - on_high, x[(x > low) & (x < high)]
        v = np.clip((u - on_low) / inside, 1e-12, 1 - 1e-12)
        if np.isfinite(high - low):
            z, volume = around(special.logit((x - low) / (high - low)), v)
            x = low + (high - low) * special.expit(z)
            volume += np.log(high - low) + special.log_expit(z) + special.log_expit(-z)
        elif np.isfinite(end := low if np.isfinite(low) else high):
            z, volume = around(np.log(abs(x - end)), v)
            x, volume = (
                end + np.exp(z.clip(max=40)) * (1 if end == low else -1),
                volume + z.clip(max=40),
            )
        else:
            x, volume = around(x, v)
        cases = [u < on_low, u > 1 - on_high]
        shares = np.select(cases, [on_low, on_high], inside)
        return np.select(cases, [low, high], x), np.select(cases, [0, 0], volume) - np.log(shares)

    units = stats.qmc.Sobol(leaf.size, seed=0).random(_POINTS).T
    if not on_simplex:
        points, volumes = zip(*map(along, leaf.low, leaf.high, draws.T, units), strict=True)
        return np.stack(points, 1).astype(np.float32), np.sum(volumes, 0) - math.log(_POINTS)
    logs = np.log(draws + 1e-300).reshape(len(draws), -1, leaf.shape[-1])  # log ratios to the last
    ratios = (logs[..., :-1] - logs[..., -1:]).reshape(len(draws), -1)
    points, volumes = zip(*map(around, ratios.T, units), strict=True)
    z = np.stack(points, 1).reshape(_POINTS, -1, leaf.shape[-1] - 1)
    log_shares = special.log_softmax(np.pad(z, [(0, 0), (0, 0), (0, 1)]), 2).reshape(_POINTS, -1)
    return np.exp(log_shares).astype(np.float32), sum(volumes) + log_shares.sum(1) - math.log(
        _POINTS
    )


def mass(m: Measure) -> None:
    m.compare("The total mass", np.ones(1), 1.0)


def draws(m: Measure) -> None:
    """Along each element, and along a mixture of them, which shows how they vary together."""
    weights = np.vstack([np.eye(m.leaf.size), np.sqrt(np.arange(2, m.leaf.size + 2))])
    for i, direction in enumerate(weights):
        drawn, points = m.draws @ direction, m.rule[0] @ direction
        name = f"element {i}" if i < m.leaf.size else "a weighted sum"
        for limit in np.unique(np.percentile(drawn, np.arange(1, 100, 7))) + 1e-6:
            what = f"The share of draws with {name} below {limit:.3g}"
            m.compare(what, np.append(drawn < limit, [False, True]), points < limit)


def entropy(m: Measure) -> None:
    m.compare("The entropy", m.repeated(m.x).entropy(), -np.asarray(m.logp(m.x)))


def kl(m: Measure) -> None:
    m.compare("The KL", m.repeated(m.x).kl(m.repeated(m.y)), np.subtract(m.logp(m.x), m.logp(m.y)))


def draw_gradients(m: Measure) -> None:
    """The gradient through the draws must be that of the score function."""
    if m.leaf.is_discrete or not m.part.family.differentiable:
        return
    middle, spread = np.median(m.draws, 0), m.draws.std(0) + 1e-6

    def gain(actions: np.ndarray | tf.Tensor) -> tf.Tensor:
        z = (tf.reshape(tf.cast(actions, tf.float32), [-1, m.leaf.size]) - middle) / spread
        return tf.reduce_sum(tf.tanh(z + 0.5) * np.linspace(1, 2, m.leaf.size, dtype="f"), 1)

    x, points = tf.repeat(m.x, _DRAWS, 0), m.rule[0]
    found = with_gradient(lambda x: gain(m.head(x, seed=11).sample()), x)[1]
    scores = with_gradient(lambda x: m.head(x).logp(points), tf.repeat(m.x, len(points), 0))[1]
    for i in range(m.head.width):
        what = f"The gradient through a draw, for input {i},"
        m.compare(what, found[:, i], np.asarray(gain(points) * scores[:, i]))


def masks(m: Measure) -> None:
    if not m.part.family.mask_size or m.leaf.branches[:1] == (1,):
        return
    masked = Measure(m.part, np.arange(m.part.family.mask_size) > 0)
    if not m.part.family.is_finite:  # what is left has a dimension fewer than the quadrature
        is_held = masked.draws[:, 0] == np.float32(m.leaf.low[0])
        return require(is_held.all(), "A masked share is not 0, or at its low.")
    is_fewer = (masked.masses > 1e-20).sum() < (m.masses > 1e-20).sum()
    require(is_fewer, "A masked input rules nothing out.")
    for check in (mass, draws, entropy, kl):
        check(masked)
