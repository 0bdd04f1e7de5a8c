"""How SAC and CQL see a head: the mean of a Q-value over the policy, with its gradient.

Each row of a batch becomes some *cases*, each an action with a weight.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from .._families.gumbel_softmax import straight_through
from .._heads import Conditional, Distribution, acting, grids
from .._heads.steps import size
from .._numerics import noise, ops, shapes
from .._spaces import Leaf, codec
from .._types import Tree
from . import entropy_targets
from .elements import Elements, as_values

MOST_LISTED = 32  # The mean is exact over at most this many joint values.
_DRAWS = 4  # For each of those, the scored steps are drawn this often.
_LEAST_LOGP = -200.0  # A case less likely has a weight of exactly zero.


class Expectation(NamedTuple):
    weights: tf.Tensor  # They are `[rows, cases]`.
    features: tf.Tensor | None  # They are `[rows, cases, width]`. None is every value in turn.
    entropies: tf.Tensor  # These three have a column for each alpha.
    targets: tf.Tensor
    bonuses: tf.Tensor

    def mean(self, values: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(self.weights * values, 1)


class Actions(Protocol):
    @property
    def names(self) -> tuple[str, ...]:
        """Those of the leaves, if each has an alpha."""

    def features(self, actions: Tree) -> tf.Tensor:
        """What the critics see of stored actions, `[rows, width]`."""

    def expectation(self, inputs: tf.Tensor) -> Expectation: ...


class Drawn(NamedTuple):
    """Floats with one alpha. The only case is a reparameterised draw."""

    distribution: Callable[[tf.Tensor], Distribution]
    features: Callable[[Tree], tf.Tensor]
    target: float
    is_greedy: bool = False
    names: tuple[str, ...] = ()

    def expectation(self, inputs: tf.Tensor) -> Expectation:
        dist = self.distribution(inputs)
        action = dist.deterministic_sample() if self.is_greedy else dist.sample()
        ones = tf.ones_like(entropy := -dist.logp(action)[:, None])
        return Expectation(
            ones, self.features(action)[:, None], entropy, ones * self.target, entropy
        )


class Tabulated(NamedTuple):
    """A softmax whose critics give a Q-value for each action. Each is a case."""

    leaf: Leaf
    target: float | None  # None follows the mask, or else alpha would grow without end.
    names: tuple[str, ...] = ()

    def features(self, actions: Tree) -> tf.Tensor:
        return codec.to_features(self.leaf, as_values(self.leaf, actions))

    def expectation(self, inputs: tf.Tensor) -> Expectation:
        probs = tf.exp(logps := tf.nn.log_softmax(inputs))
        entropy = -tf.reduce_sum(probs * tf.maximum(logps, _LEAST_LOGP), 1, keepdims=True)
        allowed = tf.reduce_sum(ops.indicator(inputs > ops.IMPOSSIBLE, inputs), 1, keepdims=True)
        most = tf.math.log(tf.maximum(allowed, 1))
        targets = 0.98 * most if self.target is None else tf.ones_like(most) * self.target
        return Expectation(probs, None, entropy, targets, entropy)


class PerLeaf:
    """Any head, with an alpha for each leaf. A float is a reparameterised draw, and a discrete
    step is one of three things:

    - *listed*: there is a case for each of its values, weighted by its probability. That is exact.
    - *relaxed*: it is a straight-through Gumbel-softmax draw, at a temperature of 1.
    - *scored*: it is drawn several times, and the draws' weights carry the score-function gradient,
      with the other draws as the baseline. That is for a step whose items are not independent, or
      on which another depends: a relaxed draw's gradient would not see what the choice leads to.

    A leaf's bonus is its entropy less its target. Otherwise a choice would be paid for bringing a
    leaf with it whose entropy is large in its units.

    Args:
        chosen: the entropy targets that are not automatic, by the place of their leaf.
    """

    def __init__(
        self,
        elements: Elements,
        distribution: Callable[[tf.Tensor], Distribution],
        chosen: Mapping[int, float],
    ) -> None:
        self._distribution, self._chosen = distribution, chosen
        self.features = elements.features
        self.names = tuple(part.leaf.name for part in elements.head.parts)
        self._elements, steps = elements, elements.steps
        read, needs = elements.head.structure.read, elements.head.structure.needs
        discrete = [i for i, step in enumerate(steps) if step.leaf.is_discrete]
        self.listed: tuple[int, ...] = ()
        for i in sorted(
            discrete, key=lambda i: (i not in read, 0 if i in read else steps[i].count)
        ):
            fits = size(steps, (*self.listed, i)) <= MOST_LISTED
            if fits and set(needs[i]) <= set(self.listed):
                self.listed += (i,)
        rest = [i for i in discrete if i not in self.listed]
        self.relaxed = [
            i for i in rest if i not in read and steps[i].part.family.defines("branch_logits")
        ]
        self.scored = [i for i in rest if i not in self.relaxed]
        self._draws = _DRAWS if self.scored else 1
        self._values = grids.values_of(steps, self.listed)
        self.count = size(steps, self.listed) * self._draws

    def _likeness(self, i: int) -> Hashable:
        """Like steps are treated together if this is equal."""
        step, elements = self._elements.steps[i], self._elements
        target = self._chosen.get(step.place), len(elements.scopes[step.place])
        return i if i in self.listed else (i in self.relaxed, bool(step.parents), target)

    def expectation(self, inputs: tf.Tensor) -> Expectation:
        steps, rows = self._elements.steps, tf.shape(inputs)[0]
        zeros = tf.zeros([rows * self.count])
        listed, scored, order, features, scores = [zeros], [zeros], list[int](), [], []

        def act(_: list[int], node: Conditional) -> tf.Tensor:
            step, n, hot = steps[i := node.group[0]], len(node.group), None
            if i in self.listed:
                index = tf.tile(np.repeat(self._values[i], self._draws, 0), [rows, 1])
                action, logp = node.action_at(index), node.logp_at(index)
                # Where it is inactive, its values share the weight of one case.
                listed.append(node.if_active(logp + math.log(step.count)) - math.log(step.count))
                entropy = -tf.maximum(logp, _LEAST_LOGP)
            elif i in self.relaxed:
                logits, seed = node.branch_logits(), noise.as_seed(None)
                index, hot = straight_through(logits, step.leaf.branches, seed)
                action, entropy = node.action_at(index), node.dist.entropy()
            elif i in self.scored:
                action, entropy = node.dist.sample(), node.dist.entropy()
                logp = tf.reduce_sum(tf.reshape(node.if_active(node.dist.logp(action)), [-1, n]), 1)
                scored.append(logp - tf.stop_gradient(logp))
            else:
                action = node.dist.sample()
                entropy = -node.dist.logp(action)
                if not step.parents:  # Cases should differ by choice, and not by chance.
                    action, entropy = self._shared(action), self._shared(entropy)
            if hot is None:
                hot = codec.to_features(step.leaf, as_values(step.leaf, action))
            if step.place in self._chosen:
                parts = len(self._elements.scopes[step.place])
                target = node.zeros() + self._chosen[step.place] / parts
            else:
                target = entropy_targets.automatic(node)
            order.extend(node.group)
            hot = node.if_active(shapes.unrows(hot, node.dist.inputs, [step.features]))
            features.append(tf.reshape(hot, [-1, self.count, n * step.features]))
            pairs = node.if_active(tf.stack([entropy, target], -1))
            scores.append(tf.reshape(pairs, [-1, self.count, n, 2]))
            return action

        acting.traverse(self._distribution(repeat(inputs, self.count)), act, self._likeness)
        weights = self._weights(tf.add_n(listed), tf.add_n(scored))
        owners = np.eye(len(self.names), dtype=np.float32)[[steps[i].place for i in order]]
        by_step = tf.reduce_sum(weights[..., None, None] * tf.concat(scores, 2), 1)
        entropies, targets = (x @ owners for x in tf.unstack(by_step, axis=2))
        ranks = np.argsort(self._elements.laid_out)[order]
        columns = np.argsort(np.repeat(ranks, [steps[i].features for i in order]), kind="stable")
        joined = tf.concat(features, 2)
        joined = tf.gather(joined, columns, axis=2) if (np.diff(columns) < 0).any() else joined
        return Expectation(weights, joined, entropies, targets, entropies - targets)

    def _shared(self, x: tf.Tensor) -> tf.Tensor:
        """Give each case of a row the draws of the first."""
        return repeat(tf.reshape(x, [-1, self.count, *shapes.dims(x)[1:]])[:, 0], self.count)

    def _weights(self, listed: tf.Tensor, scored: tf.Tensor) -> tf.Tensor:
        """`scored` is zero. Its softmax has the gradient of (n - 1) / n of the estimate's."""
        weights, n = tf.exp(listed), self._draws
        if self.scored:
            shares = tf.nn.softmax(tf.reshape(scored, [-1, n]) * (n / (n - 1)))
            weights *= tf.reshape(shares, [-1])
        return tf.reshape(weights, [-1, self.count])


def repeat(x: tf.Tensor, n: int) -> tf.Tensor:
    """tf.repeat, in a form whose gradient is one sum."""
    tail = shapes.dims(x)[1:]
    return x if n == 1 else tf.reshape(tf.tile(x[:, None], [1, n] + [1] * len(tail)), [-1, *tail])
