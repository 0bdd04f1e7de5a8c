"""Independent categorical branches, and the families built on them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from . import noise
from .family import Family
from .layouts import Even, layout_for
from .ops import IMPOSSIBLE, clamp, clip, indicator, pass_through, replace_nan, with_gradient

OUT_OF_RANGE = "an action is out of range, or is not a whole number"


class Softmax(NamedTuple):
    """Tables and summaries in the family's layout.

    Gradients are stated with respect to `logits` and `log_mass`, so the scores of one
    distribution share a single pass back through the softmax.
    """

    logits: tf.Tensor  # each branch's largest is 0
    weights: tf.Tensor  # exp(logits)
    log_mass: tf.Tensor
    share: tf.Tensor  # 1 / mass
    alive: tf.Tensor  # 0.0 where the whole branch is masked, else 1.0
    plain: tf.Tensor | None  # the inputs, if there is no temperature


def checked_index(x: tf.Tensor, last: np.ndarray | int) -> tuple[tf.Tensor, tf.Tensor]:
    """An int32 index in `[0, last]`, safe to gather with; and 1.0 where `x` is not that index.

    The second is NaN where `x` is.
    """
    index = clamp(tf.cast(x, tf.int32), 0, last)
    error = tf.stop_gradient(x) - tf.cast(index, x.dtype)
    return index, tf.sign(tf.abs(tf.cast(error, tf.float32)))


def rule_out(logp: tf.Tensor, wrong: tf.Tensor) -> tf.Tensor:
    return pass_through(logp + tf.cast(wrong, logp.dtype) * IMPOSSIBLE, logp)


def nan_of(x: tf.Tensor) -> tf.Tensor:
    """Zeros, but NaN where `x` is. Grappler would fold 0 * x to zeros."""
    return clamp(tf.cast(tf.stop_gradient(x), tf.float32), 0, 0)


def _fused_draw(
    logits: tf.Tensor, n: int, branches: int, seed: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Indices and scores for branches of size n. Acting on a few rows costs by the op."""
    log_probs = tf.nn.log_softmax(logits if branches == 1 else tf.reshape(logits, [-1, n]))
    index = tf.minimum(noise.categorical(log_probs, seed), n - 1)
    logp = tf.gather(log_probs, index, axis=1, batch_dims=1)
    if branches == 1:
        return index, logp
    return tf.reshape(index, [-1, branches]), tf.reshape(logp, [-1, branches])


class Branches(Family):
    discrete = has_logits = True

    def __init__(self, sizes: tuple[int, ...], *, pooled: bool = True) -> None:
        self.support = self.sizes = sizes
        self.width, self.size = sum(sizes), len(sizes)
        self.layout = layout_for(sizes, pooled)
        self.last = sizes[0] - 1 if len(set(sizes)) == 1 else np.array(sizes, np.int32) - 1

    def by_part(self) -> Family:
        return self if isinstance(self.layout, Even) else Branches(self.sizes, pooled=False)

    def prepare(self, inputs: tf.Tensor, scale: tf.Tensor | None) -> Softmax:
        layout = self.layout
        floored = tf.maximum(layout.table(inputs), IMPOSSIBLE)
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
        share = tf.math.reciprocal(mass)
        log_mass = with_gradient(
            tf.math.log(mass), [logits], lambda g: [weights * layout.spread(g * share)]
        )
        plain = inputs if scale is None else None
        return Softmax(logits, weights, log_mass, share, tf.sign(top - IMPOSSIBLE), plain)

    def draw(self, p: Softmax, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        layout = self.layout
        if p.plain is not None and self.size == 1:
            return _fused_draw(tf.maximum(p.plain, IMPOSSIBLE), self.sizes[0], 1, seed)
        if p.plain is None or isinstance(layout, Even) or not layout.runs:
            return super().draw(p, seed)
        draws = [
            _fused_draw(*run, noise.sibling(seed, i) if i else seed)
            for i, run in enumerate(layout.split_runs(tf.maximum(p.plain, IMPOSSIBLE), 1))
        ]
        index, logp = (tf.concat(columns, 1) for columns in zip(*draws, strict=True))
        return index, logp

    def sample(self, p: Softmax, seed: tf.Tensor) -> tf.Tensor:
        return clamp(self.layout.draw(p.logits, p.weights, seed), 0, self.last)  # for NaN's sake

    def mode(self, p: Softmax) -> tf.Tensor:
        return clamp(self.layout.argmax(p.logits), 0, self.last)

    def logp(self, p: Softmax, x: tf.Tensor) -> tf.Tensor:
        index, wrong = checked_index(x, self.last)
        logp = Branches.sample_logp(self, p, index)
        return rule_out(
            logp, wrong if logp.shape[1] == self.size else tf.reduce_sum(wrong, 1, keepdims=True)
        )

    def sample_logp(self, p: Softmax, x: tf.Tensor) -> tf.Tensor:
        layout = self.layout

        def backward(g: tf.Tensor) -> list[tf.Tensor]:
            g = layout.unpool(g) * p.alive
            return [layout.one_hot(x, g.dtype) * layout.spread(g), -g]

        logp = layout.pool(layout.pick(p.logits, x) - p.log_mass)
        return with_gradient(logp, [p.logits, p.log_mass], backward)

    def entropy(self, p: Softmax) -> tf.Tensor:
        layout, weighted = self.layout, p.weights * p.logits
        mean = layout.sum(weighted) * p.share

        def backward(g: tf.Tensor) -> list[tf.Tensor]:  # zero by itself where all are masked
            g = layout.unpool(g)
            return [weighted * layout.spread(-g * p.share), g * mean]

        return with_gradient(layout.pool(p.log_mass - mean), [p.logits, p.log_mass], backward)

    def kl(self, p: Softmax, q: Softmax) -> tf.Tensor:
        layout, weighted = self.layout, p.weights * (p.logits - q.logits)
        mean = layout.sum(weighted) * p.share

        def backward(g: tf.Tensor) -> list[tf.Tensor]:
            ours, theirs = (layout.unpool(g) * side.alive for side in (p, q))
            return [
                weighted * layout.spread(ours * p.share),
                -ours * mean,
                p.weights * layout.spread(-theirs * p.share),
                theirs,
            ]

        kl = layout.pool(tf.maximum(mean + (q.log_mass - p.log_mass), 0.0))
        return with_gradient(kl, [p.logits, p.log_mass, q.logits, q.log_mass], backward)

    def input_faults(self, p: Softmax) -> dict[str, tf.Tensor]:
        return {"every action of a row is masked": p.alive < 1}

    def action_faults(self, x: tf.Tensor) -> dict[str, tf.Tensor]:
        return {OUT_OF_RANGE: checked_index(x, self.last)[1] > 0}

    def flatten(self, inputs: tf.Tensor) -> tf.Tensor:
        # Models often mask by hand with -1e8 or -1e9; no real logit or Q-value is that low.
        return indicator(inputs <= -1e8, inputs) * IMPOSSIBLE


class Bits(Branches):
    """Bernoulli variables, each a branch with logits `[0, x]`."""

    def __init__(self, size: int) -> None:
        super().__init__((2,) * size)
        self.width = size

    def prepare(self, inputs: tf.Tensor, scale: tf.Tensor | None) -> Softmax:
        # A huge logit is a mask that forces 1, but +inf counts as NaN, as in any branch.
        inputs = tf.where(tf.equal(inputs, np.inf), tf.constant(np.nan, inputs.dtype), inputs)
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
        wrong = tf.cast(~found, tf.float32) + tf.reduce_sum(nan_of(x), 1, keepdims=True)
        return rule_out(super().sample_logp(p, index), wrong)

    sample_logp, draw = logp, Family.draw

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

    def _probs(self, p: Softmax) -> tf.Tensor:
        return replace_nan(self._rows(p.weights * p.share), 1 / self.size)

    def sample(self, p: Relaxed, seed: tf.Tensor) -> tf.Tensor:
        logits = p.softmax.logits
        perturbed = self._rows(logits + noise.gumbel(logits, seed))
        relaxed = self.categorical.prepare(perturbed, p.temperature)
        soft = self._probs(relaxed)
        if not self.straight_through:
            return soft
        hard = tf.one_hot(self.categorical.mode(relaxed)[:, 0], self.size, dtype=soft.dtype)
        return pass_through(hard, soft)

    def mode(self, p: Relaxed) -> tf.Tensor:
        return self._probs(p.softmax)

    def logp(self, p: Relaxed, x: tf.Tensor) -> tf.Tensor:
        log_probs = self._rows(p.softmax.logits - p.softmax.log_mass)
        masked = log_probs <= IMPOSSIBLE / 2
        # A masked logit must not reach the gradient through x, as it would from 0 * IMPOSSIBLE.
        logp = tf.where(masked, 0 * log_probs, log_probs) * clamp(x, 0.0, x.dtype.max)
        invalid = (masked & (x > 0)) | self.action_faults(x)[OUT_OF_RANGE]
        return tf.reduce_sum(rule_out(logp, invalid), 1, keepdims=True)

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
