"""Independent Dirichlet vectors.

The textbook formulas subtract log-gammas that grow as a log a, which leaves no digit of float32
at a concentration of e^20. Here those terms are cancelled by hand, with `special.Stirling`:
for concentrations a, their sum A and the mean m = a / A,

    log p(x) = -Σ a (ρ - 1 - log ρ) - Σ log x + norm(a),   ρ = x / m
    norm(a)  = ½ (Σ log a - log A) - (n - 1) ½ log 2π + r(A) - Σ r(a)
    E[log x] = log m + bias,                               bias = d(a) / a - d(A) / A

A masked share is exactly 0 and takes no part in any sum, so n counts the allowed ones.
Tables are those of `layouts.Even`, and gradients are stated with respect to log a.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import tensorflow as tf

from .._numerics import masks, noise
from .._numerics.layouts import Even
from .._numerics.ops import IMPOSSIBLE, clamp, positive, replace_nan, rule_out, with_gradient
from .._numerics.special import HALF_LOG_2PI, Stirling, stirling
from .._spaces import Leaf
from .._types import Options
from ._full import Faults, FullFamily

EPSILON = 1e-7
_MAX_LOGIT = 50.0
_OFF_SIMPLEX = "an action is out of range: it is negative or does not sum to 1"


class Concentration(NamedTuple):
    allowed: tf.Tensor  # It is 0.0 for a masked share, and else 1.0.
    count: tf.Tensor  # of the allowed shares
    alive: tf.Tensor  # 0.0 where a whole vector is masked, which makes it uniform
    a: tf.Tensor  # a harmless stand-in where masked
    log_a: tf.Tensor
    total: tf.Tensor
    mean: tf.Tensor
    each: Stirling  # These are the remainders of each concentration.
    whole: Stirling  # of its sum
    norm: tf.Tensor
    bias: tf.Tensor


class Dirichlet(FullFamily):
    kinds = ("simplex", "box")
    has_logits = bounded = on_simplex = True

    @classmethod
    def create(cls, leaf: Leaf, options: Options) -> FullFamily:
        return (Stretched if leaf.rllib_clips else cls)(leaf, **options)

    def check(self) -> None:
        box = self.leaf.space
        if self.leaf.kind == "box" and not (
            self.leaf.shape and self.n > 1 and (box.low == 0).all() and (box.high == 1).all()
        ):
            raise ValueError("It needs RLlib's Simplex, or a Box(0, 1, (n,)) with n above 1.")

    @property
    def mask_size(self) -> int:
        return self.size

    def has_action(self, allowed: tf.Tensor) -> tf.Tensor:
        vectors = tf.split(allowed, self.size // self.n, -1)
        return tf.reduce_all([tf.reduce_any(vector, -1) for vector in vectors], 0)

    def _least_share(self, x: tf.Tensor) -> float:
        """Shares below this are lost to underflow, or nearly."""
        return 1e-35 if x.dtype == tf.float32 else 1e-300

    @property
    def width(self) -> int:
        return self.size

    @property
    def input_blocks(self) -> int:
        return int(self.n == self.size)

    @property
    def n(self) -> int:
        return self.leaf.shape[-1]

    @property
    def support(self) -> object:
        return self.n, self.size

    @functools.cached_property
    def layout(self) -> Even:
        return Even(self.n, self.size // self.n)

    def prepare(self, inputs: tf.Tensor) -> Concentration:
        layout = self.layout
        logits = tf.maximum(layout.table(inputs), IMPOSSIBLE)
        unmasked = tf.stop_gradient(tf.sign(logits - IMPOSSIBLE))
        alive = layout.max(unmasked)
        allowed, logits = unmasked + (1 - alive), logits * unmasked
        count = layout.sum(allowed)
        # Shifting a whole vector avoids overflow and keeps its mean; it is a point by then.
        grown = tf.exp(logits - tf.stop_gradient(tf.nn.relu(layout.max(logits) - _MAX_LOGIT)))
        a = grown + EPSILON
        log_a = with_gradient(
            tf.math.log(a), [inputs], lambda g: [layout.untable(g * unmasked * grown / a)]
        )
        total = layout.sum(a * allowed)
        both = stirling(tf.concat([a, total], layout.axis))  # One set of ops serves both.
        each, whole = map(
            Stirling._make, zip(*(tf.split(x, [self.n, 1], layout.axis) for x in both), strict=True)
        )
        norm = layout.sum((0.5 * log_a - each.r) * allowed) - 0.5 * tf.math.log(total) + whole.r
        norm -= (count - 1) * HALF_LOG_2PI
        bias = each.d / a - whole.d / total
        return Concentration(
            allowed, count, alive, a, log_a, total, a / total, each, whole, norm, bias
        )

    def _action(self, table: tf.Tensor) -> tf.Tensor:
        return replace_nan(self.layout.untable(table), 1 / self.n)

    def _shares(self, p: Concentration, seed: tf.Tensor) -> tf.Tensor:
        # Gamma(a) = Gamma(a + 1) U^(1/a), in logarithms because small a makes it underflow.
        boost = tf.math.log(noise.uniform(p.a, noise.sibling(seed, 3))) / p.a
        boost += (1 - p.allowed) * IMPOSSIBLE
        boost -= tf.stop_gradient(self.layout.max(boost))
        weights = noise.gamma(p.a + 1, seed) * tf.exp(boost)
        return weights / self.layout.sum(weights)

    def sample(self, p: Concentration, seed: tf.Tensor) -> tf.Tensor:
        return self._action(self._shares(p, seed))

    def draw(self, p: Concentration, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        x = self._shares(p, seed)
        # Dividing again rounds as `logp` does, which a huge concentration would notice.
        return self._action(x), self._score(p, x / self.layout.sum(x))

    def mode(self, p: Concentration) -> tf.Tensor:
        return self._action(p.mean * p.allowed)

    def _score(self, p: Concentration, x: tf.Tensor) -> tf.Tensor:
        layout, tiny = self.layout, self._least_share(x)
        lost = 1 - positive(x - tiny)
        x = tf.maximum(x, tiny)
        log_x, ratio = tf.math.log(x), x / p.mean
        log_ratio = tf.math.log(ratio)
        # A lost share scores the average density over [0, tiny], which is 1 / a of that at its
        # end. This keeps the gradient unbiased over the distribution's own stored draws.
        terms = p.a * (log_ratio - (ratio - 1)) - log_x - lost * p.log_a

        def backward(g: tf.Tensor) -> list[tf.Tensor]:
            g = layout.from_rows(g)
            return [g * (p.a * (log_ratio - p.bias) - lost), g * (p.a - 1) * p.allowed]

        logp = layout.sum(terms * p.allowed) + p.norm
        return with_gradient(layout.to_rows(logp), [p.log_a, log_x], backward)

    def logp(self, p: Concentration, x: tf.Tensor) -> tf.Tensor:
        x = clamp(self.layout.table(x), 0.0, 2.0) * p.allowed
        return self._score(p, x / tf.maximum(self.layout.sum(x), 0.5))

    def checked_logp(self, p: Concentration, x: tf.Tensor) -> tf.Tensor:
        logp = Dirichlet.logp(self, p, x)
        on_masked = self.layout.sum(clamp(self.layout.table(x), 0.0, 1.0) * (1 - p.allowed))
        off = self._is_off(x) | (self.layout.to_rows(on_masked) > 1e-4)
        return rule_out(logp, off)

    def entropy(self, p: Concentration) -> tf.Tensor:
        layout, n = self.layout, p.count
        # -E[log p], where E[ρ] = 1 and E[log ρ] = bias.
        terms = p.log_a - (p.a - 1) * p.bias
        entropy = layout.sum(terms * p.allowed) - n * tf.math.log(p.total) - p.norm

        def backward(g: tf.Tensor) -> list[tf.Tensor]:
            shared = p.whole.t - n - n * p.whole.t / p.total
            return [layout.from_rows(g) * (p.mean * shared + 1 - p.each.t + p.each.t / p.a)]

        return with_gradient(layout.to_rows(entropy), [p.log_a], backward)

    def kl(self, p: Concentration, q: Concentration) -> tf.Tensor:
        layout = self.layout
        ratio, gap = p.mean / q.mean, p.a - q.a
        excess, log_ratio = ratio - 1, tf.math.log(ratio)
        kl = layout.sum((q.a * (excess - log_ratio) + gap * p.bias) * p.allowed) + (p.norm - q.norm)
        # Under different masks each puts all its mass where the other has none.
        apart = layout.max(tf.abs(p.allowed - q.allowed))
        kl -= apart * IMPOSSIBLE

        def backward(g: tf.Tensor) -> list[tf.Tensor]:
            g = layout.from_rows(g) * (1 - apart)
            shared = (p.total - q.total) * p.whole.t / p.total
            return [
                g * (gap * p.each.t / p.a - p.mean * shared + q.a * excess),
                g * q.a * (q.bias - p.bias - log_ratio),
            ]

        return with_gradient(layout.to_rows(tf.maximum(kl, 0.0)), [p.log_a, q.log_a], backward)

    def input_faults(self, p: Concentration) -> Faults:
        return {"every share of a vector is masked": p.alive < 1}

    def uniform_inputs(self, inputs: tf.Tensor) -> tf.Tensor:
        return masks.only_masks(inputs, IMPOSSIBLE)

    def action_faults(self, x: tf.Tensor) -> Faults:
        return {_OFF_SIMPLEX: self._is_off(x)}

    def _is_off(self, x: tf.Tensor) -> tf.Tensor:
        table = self.layout.table(x)
        # Both sums are 1 only if no share is negative. The slack admits rounded recordings.
        error = tf.abs(self.layout.sum(table) - 1) + tf.abs(self.layout.sum(tf.abs(table)) - 1)
        return self.layout.to_rows(error > 0.04)


class Stretched(Dirichlet):
    """It emits 2 share - 1, which `normalize_actions` maps back onto a Box(0, 1).

    The scores stay those of the shares, but that form cannot tell the smallest from 0.
    """

    title = "Dirichlet"

    def _least_share(self, x: tf.Tensor) -> float:
        return 2.0**-26  # This is half the step from -1 to the next float32, as a share.

    def _action(self, table: tf.Tensor) -> tf.Tensor:
        return 2 * super()._action(table) - 1

    def draw(self, p: Concentration, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return FullFamily.draw(self, p, seed)

    def logp(self, p: Concentration, x: tf.Tensor) -> tf.Tensor:
        return super().logp(p, 0.5 * (x + 1))

    def checked_logp(self, p: Concentration, x: tf.Tensor) -> tf.Tensor:
        return super().checked_logp(p, 0.5 * (x + 1))

    def action_faults(self, x: tf.Tensor) -> Faults:
        return super().action_faults(0.5 * (x + 1))
