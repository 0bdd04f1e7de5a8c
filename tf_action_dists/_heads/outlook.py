"""The mean of a function of the action, such as a Q-value, with a gradient for every leaf.

Each row of a batch becomes several *cases*, each an action with a weight. A float is a
reparameterised draw. A discrete step is one of three things:

- *listed*: there is a case for each of its values, weighted by its probability. That is exact.
- *relaxed*: it is a straight-through Gumbel-softmax draw, at a temperature of 1.
- *scored*: it is drawn several times, and the draws' weights carry the score-function gradient,
  with the other draws as the baseline. That is for a step whose items are not independent, or on
  which another depends: a relaxed draw's gradient would not see what the choice leads to.
"""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from .._families.gumbel_softmax import straight_through
from .._numerics import noise, shapes
from . import visits
from .dependent import grids
from .dependent.steps import Step, size
from .distribution import Distribution
from .elements import Elements
from .visits import Visit

MOST_LISTED = 32  # joint values
_DRAWS = 4  # of the scored steps, for each of those
_LEAST_LOGP = -200.0  # a case less likely has a weight of exactly zero
Measure = Callable[[Step, Visit], tf.Tensor]


class Outlook(NamedTuple):
    """`entropies` and `measures` are `[rows, leaves]`, and zero for a leaf that never counts."""

    weights: tf.Tensor  # [rows, cases]
    features: tf.Tensor  # [rows * cases, features]
    entropies: tf.Tensor
    measures: tf.Tensor

    def spread(self, x: tf.Tensor) -> tf.Tensor:
        """Each row of `x`, once for each of its cases."""
        return _repeat(x, shapes.dims(self.weights)[1] or 1)

    def mean(self, x: tf.Tensor) -> tf.Tensor:
        """From a number for each case to one for each row."""
        return _mean(self.weights, x)


class Cases:
    def __init__(self, elements: Elements) -> None:
        self._elements, steps = elements, elements.steps
        read = {source for i in range(len(steps)) for source in elements.sources(i)}
        discrete = [i for i, step in enumerate(steps) if step.leaf.is_discrete]
        self.listed: tuple[int, ...] = ()
        for i in sorted(
            discrete, key=lambda i: (i not in read, 0 if i in read else steps[i].count)
        ):
            fits = size(steps, (*self.listed, i)) <= MOST_LISTED
            if fits and set(elements.sources(i)) <= set(self.listed):
                self.listed += (i,)
        rest = [i for i in discrete if i not in self.listed]
        self.relaxed = [
            i for i in rest if i not in read and steps[i].part.family.defines("branch_logits")
        ]
        self.scored = [i for i in rest if i not in self.relaxed]
        self._draws = _DRAWS if self.scored else 1
        self._values = grids.values_of(steps, self.listed)
        self.count = size(steps, self.listed) * self._draws

    def outlook(
        self, make: Callable[[tf.Tensor], Distribution], inputs: tf.Tensor, measure: Measure
    ) -> Outlook:
        """For `[rows, width]` inputs.

        Args:
            make: gives the head's distribution for some inputs.
            measure: a further score of each step, which is averaged as its entropy is.
        """
        steps, rows = self._elements.steps, tf.shape(inputs)[0]
        dist, turns = make(_repeat(inputs, self.count)), itertools.count()
        zeros = tf.zeros([rows * self.count])
        listed, scored, relaxed = [zeros], [zeros], {}
        scores: dict[int, list[tf.Tensor]] = collections.defaultdict(list)

        def act(place: int, visit: Visit) -> tf.Tensor:
            step = steps[i := next(turns)]
            if i in self.listed:
                index = tf.tile(np.repeat(self._values[i], self._draws, 0), [rows, 1])
                action, logp = visit.action_at(index), visit.logp_at(index)
                # Where it does not count, its values share the weight of one case.
                listed.append(visit.counted(logp + math.log(step.count)) - math.log(step.count))
                entropy = -tf.maximum(logp, _LEAST_LOGP)
            elif i in self.relaxed:
                logits, seed = visit.branch_logits(), noise.as_seed(None)
                index, relaxed[i] = straight_through(logits, step.leaf.branches, seed)
                action, entropy = visit.action_at(index), visit.dist.entropy()
            elif i in self.scored:
                action, entropy = visit.dist.sample(), visit.dist.entropy()
                logp = visit.counted(visit.dist.logp(action))
                scored.append(logp - tf.stop_gradient(logp))
            else:
                action = visit.dist.sample()
                entropy = -visit.dist.logp(action)
                if not step.parents:  # so that cases differ by choice, and not by chance
                    action, entropy = self._shared(action), self._shared(entropy)
            scores[place].append(visit.counted(tf.stack([entropy, measure(step, visit)], 1)))
            return action

        actions = visits.pack(dist, visits.traverse(dist, act))
        weights = self._weights(tf.add_n(listed), tf.add_n(scored))
        by_leaf = tf.stack([tf.add_n(scores[place]) for place in sorted(scores)], 2)
        entropies, measures = tf.unstack(_mean(weights, by_leaf), axis=1)
        return Outlook(weights, self._elements.features(actions, relaxed), entropies, measures)

    def _shared(self, x: tf.Tensor) -> tf.Tensor:
        return x if self.count == 1 else _repeat(x[:: self.count], self.count)

    def _weights(self, listed: tf.Tensor, scored: tf.Tensor) -> tf.Tensor:
        """`scored` is zero. Its softmax has the gradient of (n - 1) / n of the estimate's."""
        weights, n = tf.exp(listed), self._draws
        if self.scored:
            shares = tf.nn.softmax(tf.reshape(scored, [-1, n]) * (n / (n - 1)))
            weights *= tf.reshape(shares, [-1])
        return tf.reshape(weights, [-1, self.count])


def _repeat(x: tf.Tensor, n: int) -> tf.Tensor:
    """tf.repeat, in a form whose gradient is one sum."""
    tail = shapes.dims(x)[1:]
    return x if n == 1 else tf.reshape(tf.tile(x[:, None], [1, n] + [1] * len(tail)), [-1, *tail])


def _mean(weights: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    tail = shapes.dims(x)[1:]
    weights = weights[(..., *[None] * len(tail))]
    return tf.reduce_sum(weights * tf.reshape(x, [-1, shapes.dims(weights)[1], *tail]), 1)
