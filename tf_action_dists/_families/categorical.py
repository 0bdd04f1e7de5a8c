"""One of n values, with probabilities softmax(inputs / temperature).

The code serves any number of independent *branches*, for the families that are built on it.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import ClassVar, NamedTuple

import gymnasium as gym
import tensorflow as tf

from .. import _spaces
from .._numerics import noise
from .._numerics.layouts import Even, Ragged, layout_for
from .._numerics.masks import is_masked
from .._numerics.ops import IMPOSSIBLE, clamp, with_gradient
from .._numerics.shapes import with_tail
from .._spaces import Kind
from ._full import Draw, Faults, FullFamily


class Softmax(NamedTuple):
    """Tables and summaries in the family's layout.

    Gradients are stated with respect to `logits` and `log_mass`, so the scores of one
    distribution share a single pass back through the softmax.
    """

    logits: tf.Tensor  # Each branch's largest is 0.
    weights: tf.Tensor  # exp(logits)
    log_mass: tf.Tensor
    share: tf.Tensor  # 1 / mass
    alive: tf.Tensor  # 0.0 where the whole branch is masked, else 1.0


def _fused_draw(logits: tf.Tensor, n: int, branches: int, seed: tf.Tensor) -> Draw:
    """Draw from branches of size n in few ops, which is what acting on a few rows pays for."""
    log_probs = tf.nn.log_softmax(logits if branches == 1 else tf.reshape(logits, [-1, n]))
    index = tf.minimum(noise.categorical(log_probs, seed), n - 1)
    logp = tf.gather(log_probs, index, axis=1, batch_dims=1)
    if branches == 1:
        return index, logp
    return tf.reshape(index, [-1, branches]), tf.reshape(logp, [-1, branches])


@dataclasses.dataclass(frozen=True)
class Categorical(FullFamily):
    temperature: float = 1.0
    kinds: ClassVar[tuple[Kind, ...]] = ("discrete",)
    annealed = "temperature"
    has_logits = True
    input_blocks = 1

    @staticmethod
    @functools.lru_cache(4096)
    def over(n: int) -> Categorical:
        return Categorical(_spaces.leaf(gym.spaces.Discrete(n)))

    @functools.cached_property
    def sizes(self) -> tuple[int, ...]:
        """Of the branches."""
        return self.leaf.branches

    @property
    def width(self) -> int:
        return sum(self.sizes)

    @property
    def support(self) -> object:
        return self.sizes

    @functools.cached_property
    def layout(self) -> Even | Ragged:
        return layout_for(self.sizes, pooled=True)

    def by_part(self) -> FullFamily:
        twin = dataclasses.replace(self)
        vars(twin)["layout"] = layout_for(self.sizes, pooled=False)
        return twin

    def logits(self, inputs: tf.Tensor) -> tf.Tensor:
        """Give those of every value of every branch, `[rows, values]`."""
        return inputs

    def prepare(self, inputs: tf.Tensor, temperature: tf.Tensor | None = None) -> Softmax:
        layout, inputs = self.layout, self.logits(inputs)
        floored = tf.maximum(layout.table(inputs), IMPOSSIBLE)
        top = tf.stop_gradient(layout.max(floored))
        logits = with_gradient(
            floored - layout.spread(top), [inputs], lambda g: [layout.untable(g)]
        )
        if temperature is not None:  # Masks stay masks, and nothing overflows, at any temperature.
            masked = is_masked(logits)
            cooled = tf.maximum(tf.where(masked, 0 * logits, logits) / temperature, IMPOSSIBLE / 4)
            logits = tf.where(masked, tf.constant(IMPOSSIBLE, logits.dtype), cooled)
        weights = tf.exp(logits)
        mass = layout.sum(weights)
        share = tf.math.reciprocal(mass)
        log_mass = with_gradient(
            tf.math.log(mass), [logits], lambda g: [weights * layout.spread(g * share)]
        )
        return Softmax(logits, weights, log_mass, share, tf.sign(top - IMPOSSIBLE))

    def quick_draw(self, inputs: tf.Tensor, seed: tf.Tensor, *, many_rows: bool) -> Draw | None:
        layout = self.layout
        if isinstance(layout, Even):
            # With many short branches, the running sums of `sample` are faster.
            if layout.branches > 1 or (many_rows and layout.axis == 0):
                return None
            return _fused_draw(tf.maximum(self.logits(inputs), IMPOSSIBLE), layout.n, 1, seed)
        if not layout.runs:
            return None
        draws = [
            _fused_draw(*run, noise.sibling(seed, i) if i else seed)
            for i, run in enumerate(
                layout.split_runs(tf.maximum(self.logits(inputs), IMPOSSIBLE), 1)
            )
        ]
        index, logp = (tf.concat(columns, 1) for columns in zip(*draws, strict=True))
        return index, logp

    def sample(self, p: Softmax, seed: tf.Tensor) -> tf.Tensor:
        # NaN inputs must still give a legal index.
        return clamp(self.layout.draw(p.logits, p.weights, seed), 0, self.last)

    def mode(self, p: Softmax) -> tf.Tensor:
        return clamp(self.layout.argmax(p.logits), 0, self.last)

    def quick_mode(self, inputs: tf.Tensor) -> tf.Tensor | None:
        if isinstance(layout := self.layout, Ragged):
            return None
        logits = tf.maximum(self.logits(inputs), IMPOSSIBLE)
        if layout.branches > 1:
            logits = with_tail(logits, 1, [layout.branches, layout.n])
        index = tf.argmax(logits, -1, tf.int32)
        return tf.minimum(index, layout.n - 1)  # NaN inputs must still give a legal index.

    def probs(self, p: Softmax) -> tf.Tensor:
        return self.layout.untable(p.weights * self.layout.spread(p.share))

    def branch_logits(self, p: Softmax) -> tf.Tensor:
        return self.layout.untable(p.logits)

    def logp(self, p: Softmax, x: tf.Tensor) -> tf.Tensor:
        """logits[x] - log Σ exp(logits)."""
        layout = self.layout

        def backward(g: tf.Tensor) -> list[tf.Tensor]:
            g = layout.unpool(g) * p.alive
            return [layout.one_hot(x, g.dtype) * layout.spread(g), -g]

        logp = layout.pool(layout.pick(p.logits, x) - p.log_mass)
        return with_gradient(logp, [p.logits, p.log_mass], backward)

    def entropy(self, p: Softmax) -> tf.Tensor:
        layout, weighted = self.layout, p.weights * p.logits
        mean = layout.sum(weighted) * p.share

        def backward(g: tf.Tensor) -> list[tf.Tensor]:  # It is zero by itself where all are masked.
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

    def input_faults(self, p: Softmax) -> Faults:
        return {"every action of a row is masked": p.alive < 1}
