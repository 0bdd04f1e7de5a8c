"""Tables of Q-values that descend each loss end at the values of dynamic programming."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

from tf_action_dists import ActionHead
from tf_action_dists._q_learning import cql, dqn, sac
from tf_action_dists._q_learning.adam import Adam
from tf_action_dists._q_learning.branches import Branches, OneBranch
from tf_action_dists._q_learning.elements import Elements
from tf_action_dists._q_learning.enumerated import layout_for
from tf_action_dists._q_learning.expectations import Drawn, Tabulated
from tf_action_dists._q_learning.transitions import Transitions, n_step_sums

# Each row is a state, an action, a reward, a discount and the next state. A discount of 0 is a true
# end. The first action has two outcomes, and one is far beyond the knee of Huber's loss.
STEPS = np.array(
    [
        [0, 0, 0, 0.5, 1],
        [0, 0, 6, 0.0, 0],
        [0, 0, 0, 0.5, 1],
        [0, 1, 1, 0.5, 0],
        [1, 0, 2, 0.0, 1],
        [1, 1, 9, 0.0, 1],
    ],
    np.float32,
)
MASKS = np.array([[1, 1], [1, 0]], bool)  # The best reward is out of reach from state 0.
STATES, ACTIONS, LATER = STEPS[:, [0, 1, 4]].T.astype(np.int32)
BATCH = Transitions(STATES, ACTIONS, STEPS[:, 2], STEPS[:, 3], LATER, np.ones(6, np.float32))
HEAD = ActionHead(Discrete(2))


def solved(value):
    """By value iteration, where `value` gives each state's from its masked Q-values."""
    q = np.zeros((2, 2))
    for _ in range(100):
        returns = STEPS[:, 2] + STEPS[:, 3] * value(np.where(MASKS, q, -np.inf))[LATER]
        for s, a in np.ndindex(2, 2):
            q[s, a] = returns[(s == STATES) & (a == ACTIONS)].mean()
    return q


def descend(losses, rate=1.0, steps=1500, **variables):
    def step(i):
        with tf.GradientTape(persistent=True) as tape:
            parts = losses().parts
        for name, x in variables.items():
            x.assign_sub(rate * tf.convert_to_tensor(tape.gradient(parts[name], x)))
        return [i + 1]

    tf.function(lambda: tf.while_loop(lambda i: i < steps, step, [0]), autograph=False)()


@pytest.mark.parametrize(
    ("layout", "double", "support"),
    [
        (OneBranch(HEAD), False, None),
        (layout_for(Elements(ActionHead(MultiDiscrete([2])))), True, None),
        (Branches(Elements(HEAD)), True, None),
        (OneBranch(HEAD), True, np.linspace(-1, 10, 8, dtype=np.float32)),
    ],
)
def test_dqn_ends_at_the_optimal_values(layout, double, support):
    table = tf.Variable(tf.zeros([2, 2, 1 if support is None else len(support)]))

    def network(obs):
        logits = tf.gather(table, obs)
        values = tf.reduce_sum(logits if support is None else support * tf.nn.softmax(logits), 2)
        return dqn.QValues(values, logits, layout.masked(values, MASKS[obs], strict=True))

    settings = {"double": double, "huber": False, "support": support}
    rate = 1.0 if support is None else 4.0
    descend(lambda: dqn.loss(BATCH, network, network, layout, **settings), rate, q=table)
    assert_allclose(network([0, 1]).values, solved(lambda q: q.max(1)), atol=0.03)


def test_sac_ends_at_the_soft_values_and_their_softmax():
    table, logits, alpha = tf.Variable(tf.zeros([2, 2, 2])), tf.Variable(tf.zeros([2, 2])), 0.7

    def critics(obs, features):
        twins = tf.unstack(tf.gather(table, obs), axis=2)
        return [q if features is None else tf.reduce_sum(q[:, None] * features, 2) for q in twins]

    def actor(obs):
        return HEAD.masked(tf.gather(logits, obs), MASKS[obs])

    nets = sac.Networks(actor, critics, critics, tf.math.log(alpha))
    actions = Tabulated(HEAD.parts[0].leaf, None)
    descend(lambda: sac.loss(BATCH, nets, actions), critic=table, actor=logits)
    expected = solved(lambda q: alpha * special.logsumexp(q / alpha, 1))
    assert_allclose(table, np.dstack([expected] * 2), atol=1e-3)
    assert_allclose(special.softmax(logits[0]), special.softmax(expected[0] / alpha), atol=1e-3)


def test_cql_ends_where_its_penalty_balances_the_error():
    """The critic is `slope * action`. The data has the action 0.5, with a reward of 1."""
    head, slope, weight = ActionHead(Box(-1, 3, (1,)), "beta"), tf.Variable(0.0), 0.1
    zeros = np.zeros(64, np.float32)
    batch = Transitions(zeros, zeros[:, None] + 0.5, zeros + 1, zeros, zeros, zeros + 1)

    def critics(obs, features):
        return [slope * features[..., 0]]

    nets = sac.Networks(lambda obs: tf.zeros([64, 2]) - 2, critics, critics, tf.constant(0.0))
    actions = Drawn(head, Elements(head).features, 0.0)
    settings = {"bounds": np.float32([[-1], [3]]), "draws": 30, "temperature": 1.0}
    tf.random.set_seed(0)
    descend(
        lambda: cql.loss(batch, nets, actions, weight=weight, is_cloning=False, **settings),
        0.3,
        60,
        critic=slope,
    )
    tf.random.set_seed(None)

    def gradient(x):
        tilted_mean = 3 - stats.truncexpon(4 * x, scale=1 / x).mean()
        return 0.5 * x - 1 + weight * (tilted_mean - 0.5)

    assert_allclose(slope.numpy(), optimize.brentq(gradient, 0.1, 2), atol=0.02)


@pytest.mark.parametrize("sizes", [(3,), (3, 3), (2, 3) * 4])
def test_advantages_are_centred_in_each_branch(sizes):
    x = np.random.default_rng(0).normal(size=(2, sum(sizes), 4)).astype(np.float32)
    expected = [
        each - each.mean(1, keepdims=True) for each in np.split(x, np.cumsum(sizes)[:-1], 1)
    ]
    assert_allclose(dqn.centred(tf.constant(x), sizes, None), np.hstack(expected), atol=1e-6)


def test_adam_makes_the_steps_of_tensorflows():
    rng, rates, adam = np.random.default_rng(0), (0.1, 0.01), Adam()
    ours, theirs = ([tf.Variable(tf.ones(shape)) for shape in ([2, 3], [])] for _ in range(2))
    optimizers = list(map(tf.compat.v1.train.AdamOptimizer, rates))
    for _ in range(5):
        gradients = [tf.constant(rng.normal(size=x.shape), tf.float32) for x in ours]
        adam.step(list(zip(gradients, ours, rates, strict=True)))
        for optimizer, *pair in zip(optimizers, gradients, theirs, strict=True):
            optimizer.apply_gradients([pair])
    for a, b in zip(ours, theirs, strict=True):
        assert_allclose(a.numpy(), b.numpy(), rtol=1e-4)


def test_an_n_step_sum_counts_its_own_steps():
    ends = np.arange(4) == 3
    steps = {"rewards": np.float32([1, 2, 4, 8]), "new_obs": {"x": np.arange(4)}}
    found = n_step_sums(steps | {"terminateds": ends}, 3, 0.5)
    assert_array_equal(found["rewards"], [3, 6, 8, 8])
    assert_array_equal(found["n_step"], [3, 3, 2, 1])
    assert_array_equal(found["new_obs"]["x"], [2, 3, 3, 3])
    assert_array_equal(found["terminateds"], [0, 1, 1, 1])
