from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from .._families import Family
from .._heads import Visit
from .._numerics import noise
from .._numerics.ops import add_logps, select
from .._spaces import Leaf
from .process import Moment, Process, State, Step, policy_logp
from .schedule import Schedule, check_schedule, value_at


class EpsilonGreedy(Process):
    """With probability `epsilon` a row is uniform over the allowed actions; otherwise greedy.

    >>> EpsilonGreedy(0.0)([[0.0, 1.0]]).action.numpy().tolist()
    [1]
    """

    def __init__(self, epsilon: Schedule = 0.1, *, random_steps: int = 0) -> None:
        super().__init__(random_steps=random_steps)
        self.epsilon = check_schedule(epsilon, "epsilon", 0, 1)

    def _suits(self, family: Family) -> bool:
        return family.leaf.is_bounded

    def _has_logp(self, covered: Sequence[Leaf]) -> bool:
        return all(leaf.is_discrete for leaf in covered)

    def _act(self, parts: list[Visit], states: list[State], now: Moment) -> Step:
        zeros = parts[0].zeros()
        epsilon = tf.cast(tf.clip_by_value(value_at(self.epsilon, now.timestep), 0, 1), zeros.dtype)
        coin = noise.uniform(zeros, now.seed) < epsilon
        seeds = [noise.fold(now.seed, i) for i in range(len(parts))]
        greedy = [part.dist.deterministic_sample() for part in parts]
        actions = [
            select(coin, part.uniform(seed)[0], best)
            for part, seed, best in zip(parts, seeds, greedy, strict=True)
        ]
        if not self._has_logp([part.leaf for part in parts]):
            return Step(actions, policy_logp(parts, actions), states)

        by_chance, is_greedy = [], []
        for part, seed, action, best in zip(parts, seeds, actions, greedy, strict=True):
            by_chance.append(part.evened(seed).logp(action))
            is_greedy.append(
                tf.reduce_all(tf.equal(action, best), tf.range(-len(part.leaf.shape), 0))
            )
        logp = tf.math.log(epsilon) + add_logps(by_chance)
        either = tf.reduce_logsumexp([logp, zeros + tf.math.log1p(-epsilon)], 0)
        return Step(actions, tf.where(tf.reduce_all(is_greedy, 0), either, logp), states)
