"""Independent categorical branches, and the families built on them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from . import noise
from .family import Family
from .layouts import layout_for
from .ops import IMPOSSIBLE, clamp, clip, indicator, pass_through, replace_nan, with_gradient

OUT_OF_RANGE = "an action is out of range, or is not a whole number"


class Softmax(NamedTuple):
    """Tables in the family's layout. Gradients are stated with respect to `logits`."""

    logits: tf.Tensor  # each branch's largest is 0
    log_probs: tf.Tensor
    probs: tf.Tensor
    alive: tf.Tensor  # a summary: false where the whole branch is masked


def checked_index(x: tf.Tensor, last: np.ndarray | int) -> tuple[tf.Tensor, tf.Tensor]:
    """An int32 index in `[0, last]` that is safe to gather with, and whether `x` equals it."""
    index = clamp(tf.cast(x, tf.int32), 0, last)
    return index, tf.equal(tf.cast(index, x.dtype), x)


def rule_out(logp: tf.Tensor, valid: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """Make `logp` impossible where `x` is not valid. NaN in either stays visible."""
    penalty = indicator(~valid, logp) * IMPOSSIBLE
    if x.dtype.is_floating:
        penalty += tf.cast(clamp(tf.stop_gradient(x), 0, 0), logp.dtype)
    return pass_through(logp + penalty, logp)


class Branches(Family):
    discrete = has_logits = True

    def __init__(self, sizes: tuple[int, ...]) -> None:
        self.support = self.sizes = sizes
        self.width, self.size = sum(sizes), len(sizes)
        self.layout = layout_for(sizes)
        self.last = sizes[0] - 1 if len(set(sizes)) == 1 else np.array(sizes, np.int32) - 1

    def prepare(self, inputs: tf.Tensor, scale: tf.Tensor | None) -> Softmax:
        layout = self.layout
        table = layout.table(inputs)
        floored = tf.maximum(table, IMPOSSIBLE)
        top = tf.stop_gradient(layout.max(floored))
        logits = with_gradient(
            floored - layout.spread(top), [inputs], lambda g: [layout.untable(g)]
        )
        if scale is not None:  # masks stay masks, and nothing overflows, at any temperature
            masked = logits <= IMPOSSIBLE / 2
            cooled = tf.maximum(tf.where(masked, 0 * logits, logits) / scale, IMPOSSIBLE / 4)
            logits = tf.where(masked, tf.constant(IMPOSSIBLE, logits.dtype), cooled)
        weights = tf.exp(logits)
        mass = layout.sum(weights)
        return Softmax(
            logits,
            logits - layout.spread(tf.math.log(mass)),
            weights * layout.spread(tf.math.reciprocal(mass)),
            top > IMPOSSIBLE,
        )

    def _upstream(self, g: tf.Tensor, p: Softmax) -> tf.Tensor:
        """A gradient `[rows, branches]`, ready to scale the table; zero on masked branches."""
        return self.layout.spread(self.layout.from_rows(g) * indicator(p.alive, g))

    def sample(self, p: Softmax, seed: tf.Tensor) -> tf.Tensor:
        return tf.minimum(self.layout.draw(p.log_probs, seed), self.last)  # NaN draws n

    def mode(self, p: Softmax) -> tf.Tensor:
        return clamp(self.layout.argmax(p.logits), 0, self.last)

    def logp(self, p: Softmax, x: tf.Tensor) -> tf.Tensor:
        index, valid = checked_index(x, self.last)
        return rule_out(Branches.sample_logp(self, p, index), valid, x)

    def sample_logp(self, p: Softmax, x: tf.Tensor) -> tf.Tensor:
        return with_gradient(
            self.layout.pick(p.log_probs, x),
            [p.logits],
            lambda g: [(self.layout.one_hot(x, g.dtype) - p.probs) * self._upstream(g, p)],
        )

    def entropy(self, p: Softmax) -> tf.Tensor:
        layout = self.layout
        mean = layout.sum(p.probs * p.log_probs)
        return with_gradient(
            layout.to_rows(-mean),
            [p.logits],
            lambda g: [(layout.spread(mean) - p.log_probs) * p.probs * self._upstream(g, p)],
        )

    def kl(self, p: Softmax, q: Softmax) -> tf.Tensor:
        layout = self.layout
        gap = p.log_probs - q.log_probs
        kl = layout.sum(p.probs * gap)
        return with_gradient(
            layout.to_rows(tf.maximum(kl, 0.0)),
            [p.logits, q.logits],
            lambda g: [
                (gap - layout.spread(kl)) * p.probs * self._upstream(g, p),
                (q.probs - p.probs) * self._upstream(g, q),
            ],
        )

    def input_faults(self, p: Softmax) -> dict[str, tf.Tensor]:
        return {"every action of a row is masked": ~p.alive}

    def action_faults(self, x: tf.Tensor) -> dict[str, tf.Tensor]:
        return {OUT_OF_RANGE: ~checked_index(x, self.last)[1]}

    def flatten(self, inputs: tf.Tensor) -> tf.Tensor:
        # Models often mask by hand with -1e8 or -1e9; no real logit or Q-value is that low.
        return indicator(inputs <= -1e8, inputs) * IMPOSSIBLE


class Bits(Branches):
    """Bernoulli variables, each a branch with logits `[0, x]`."""

    def __init__(self, size: int) -> None:
        super().__init__((2,) * size)
        self.width = size

    def prepare(self, inputs: tf.Tensor, scale: tf.Tensor | None) -> Softmax:
        pairs = tf.stack([tf.zeros_like(inputs), clip(inputs, IMPOSSIBLE, -IMPOSSIBLE)], 2)
        return super().prepare(tf.reshape(pairs, [-1, 2 * self.size]), scale)

    def flatten(self, inputs: tf.Tensor) -> tf.Tensor:
        return super().flatten(inputs) - super().flatten(-inputs)

    @staticmethod
    def mask(inputs: tf.Tensor, allowed: tf.Tensor) -> tf.Tensor:
        """Apply a mask with two entries per bit: whether it may be 0, and whether it may be 1."""
        zero, one = allowed[..., 0::2], allowed[..., 1::2]
        forced = (indicator(one, inputs) - indicator(zero, inputs)) * inputs.dtype.max
        return tf.where(zero & one, inputs, forced)


class Table(Branches):
    """One categorical whose actions are the rows of a table."""

    def __init__(self, rows: tuple[tuple[int, ...], ...]) -> None:
        super().__init__((len(rows),))
        self.support, self.size = rows, len(rows[0])
        self.rows = np.array(rows, np.int32)

    def sample(self, p: Softmax, seed: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.rows, super().sample(p, seed)[:, 0])

    def mode(self, p: Softmax) -> tf.Tensor:
        return tf.gather(self.rows, super().mode(p)[:, 0])

    def _find(self, x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        hits = tf.reduce_all(tf.equal(x[:, None], tf.cast(self.rows, x.dtype)), 2)
        index = tf.argmax(tf.cast(hits, tf.float32), 1, output_type=tf.int32)
        return index[:, None], tf.reduce_any(hits, 1, keepdims=True)

    def logp(self, p: Softmax, x: tf.Tensor) -> tf.Tensor:
        index, found = self._find(x)
        return rule_out(super().sample_logp(p, index), found, tf.reduce_sum(x, 1, keepdims=True))

    sample_logp = logp

    def action_faults(self, x: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"a slate is not in all_slates": ~self._find(x)[1]}


class Relaxed(NamedTuple):
    softmax: Softmax
    temperature: tf.Tensor | None


class Concrete(Family):
    """The Gumbel-softmax relaxation of a categorical, scored as that categorical."""

    has_logits = True

    def __init__(self, n: int, straight_through: bool) -> None:
        self.support = self.width = self.size = n
        self.straight_through = straight_through
        self.categorical = Branches((n,))

    def prepare(self, inputs: tf.Tensor, scale: tf.Tensor | None) -> Relaxed:
        alive = tf.reduce_any(~(inputs <= IMPOSSIBLE), 1, keepdims=True)
        inputs = with_gradient(inputs, [inputs], lambda g: [g * indicator(alive, g)])
        return Relaxed(self.categorical.prepare(inputs, None), scale)

    def _rows(self, table: tf.Tensor) -> tf.Tensor:
        return self.categorical.layout.untable(table)

    def sample(self, p: Relaxed, seed: tf.Tensor) -> tf.Tensor:
        logits = p.softmax.logits
        perturbed = self._rows(logits + noise.gumbel(logits, seed))
        relaxed = self.categorical.prepare(perturbed, p.temperature)
        soft = replace_nan(self._rows(relaxed.probs), 1 / self.size)
        if not self.straight_through:
            return soft
        hard = tf.one_hot(self.categorical.mode(relaxed)[:, 0], self.size, dtype=soft.dtype)
        return pass_through(hard, soft)

    def mode(self, p: Relaxed) -> tf.Tensor:
        return replace_nan(self._rows(p.softmax.probs), 1 / self.size)

    def logp(self, p: Relaxed, x: tf.Tensor) -> tf.Tensor:
        log_probs = self._rows(p.softmax.log_probs)
        masked = log_probs <= IMPOSSIBLE / 2
        # A masked logit must not reach the gradient through x, as it would from 0 * IMPOSSIBLE.
        logp = tf.where(masked, 0 * log_probs, log_probs) * x
        invalid = (masked & (x > 0)) | self.action_faults(x)[OUT_OF_RANGE]
        return tf.reduce_sum(rule_out(logp, ~invalid, x), 1, keepdims=True)

    def entropy(self, p: Relaxed) -> tf.Tensor:
        return self.categorical.entropy(p.softmax)

    def kl(self, p: Relaxed, q: Relaxed) -> tf.Tensor:
        return self.categorical.kl(p.softmax, q.softmax)

    def input_faults(self, p: Relaxed) -> dict[str, tf.Tensor]:
        return self.categorical.input_faults(p.softmax)

    def action_faults(self, x: tf.Tensor) -> dict[str, tf.Tensor]:
        return {OUT_OF_RANGE: (x < 0) | tf.reduce_all(tf.equal(x, 0), 1, keepdims=True)}

    def flatten(self, inputs: tf.Tensor) -> tf.Tensor:
        return self.categorical.flatten(inputs)
