from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from .._families import FullFamily
from .._heads import Conditional
from .._numerics import noise
from .._numerics.ops import IMPOSSIBLE, indicator, select
from .process import Context, LeafResult, Process, State
from .schedule import Schedule, check_schedule, value_at


class EpsilonGreedy(Process):
    """With probability `epsilon` a row is uniform over the allowed actions; otherwise greedy.

    Examples:
        >>> EpsilonGreedy(0.0)([[0.0, 1.0]]).action.numpy().tolist()
        [1]
    """

    def __init__(self, epsilon: Schedule = 0.1, *, random_steps: int = 0) -> None:
        super().__init__(random_steps=random_steps)
        self.epsilon = check_schedule(epsilon, "epsilon", 0, 1)

    def _suits(self, family: FullFamily) -> bool:
        return family.leaf.is_bounded or family.carries_bounds

    def _has_logp(self, covered: Sequence[FullFamily]) -> bool:
        return all(family.is_finite for family in covered)

    def _epsilon(self, context: Context, like: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.clip_by_value(value_at(self.epsilon, context.timestep), 0, 1), like.dtype)

    def _act(self, node: Conditional, state: State, context: Context, stream: int) -> LeafResult:
        zeros, seed = node.zeros(), noise.fold(context.seed, stream)
        if stream == 0:
            context.shared = noise.uniform(zeros, context.seed) < self._epsilon(context, zeros)
        greedy = node.dist.deterministic_sample()
        action = select(context.shared, node.uniform_draw(seed)[0], greedy)
        if not self._has_logp(context.covered):  # the distribution's own score stands in
            return LeafResult(action, [node.dist.logp(action)], state)
        differs = tf.reduce_any(tf.not_equal(action, greedy), tf.range(-len(node.leaf.shape), 0))
        if_greedy = indicator(differs, zeros) * IMPOSSIBLE
        return LeafResult(action, [node.uniform(seed).logp(action), if_greedy], state)

    def _logp(self, sums: list[tf.Tensor], context: Context) -> tf.Tensor:
        if not self._has_logp(context.covered):
            return sums[0]
        (if_uniform, if_greedy), epsilon = sums, self._epsilon(context, sums[0])
        logp = tf.math.log(epsilon) + if_uniform
        either = tf.reduce_logsumexp([logp, tf.zeros_like(logp) + tf.math.log1p(-epsilon)], 0)
        return tf.where(if_greedy > IMPOSSIBLE, either, logp)


class EachBranch(EpsilonGreedy):
    """For branching DQN, where each element explores by a coin of its own.

    With one coin, a branch's other values would be tried only beside random values of the other
    branches, and would look worse than its greedy one whatever they are worth.
    """

    def _act(self, node: Conditional, state: State, context: Context, stream: int) -> LeafResult:
        seed, greedy = noise.fold(context.seed, stream), node.dist.deterministic_sample()
        even, zeros = Conditional(node.uniform(seed)), tf.zeros_like(greedy, node.dtype)
        epsilon = self._epsilon(context, zeros)
        explores = noise.uniform(zeros, noise.fold(seed, 1)) < epsilon
        action = tf.where(explores, even.dist.sample(), greedy)
        if_greedy = (1 - epsilon) * indicator(tf.equal(action, greedy), zeros)
        logp = tf.math.log(epsilon * tf.exp(even.logp_columns(action)) + if_greedy)
        return LeafResult(action, [tf.reduce_sum(logp, tf.range(-len(node.leaf.shape), 0))], state)

    def _logp(self, sums: list[tf.Tensor], context: Context) -> tf.Tensor:
        return sums[0]
