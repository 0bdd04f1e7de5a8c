"""Graphs grow linearly with a space, and a space past a limit is refused at once."""

import functools
import tracemalloc

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, OneOf, Tuple
from ray.rllib.algorithms.ppo import PPOConfig
from scipy import special, stats

import tf_action_dists as tfad
from tf_action_dists._heads import metrics


def graph_of(head, job, masks=None):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None, head.width])
        d = head(x, masks)
        job(d, x)
    return len(graph.get_operations()), d.inputs.shape[-1]


def learn(d, x):
    stored = tf.nest.map_structure(tf.identity, d.sample())
    tf.gradients(d.logp(stored) + d.entropy(), x)


def test_an_autoregressive_leaf_of_24_needs_under_5000_ops():
    assert graph_of(tfad.ActionHead(MultiDiscrete([4] * 24), "autoregressive"), learn)[0] < 5000


@pytest.mark.parametrize("rule", ["given", "only_if"])
def test_a_masked_chain_adds_as_many_ops_for_each_leaf(rule):
    def ops(n):
        sizes = [2, 4, 3] * (n // 3)
        links = {i: i - 1 if rule == "given" else {i - 1: 1} for i in range(1, n)}
        head = tfad.ActionHead(Tuple(map(Discrete, sizes)), **{rule: links})
        count, width = graph_of(head, learn, tuple(map(np.ones, sizes)))
        assert width == head.width  # No mask has an axis for each earlier leaf.
        return count

    short, middle, long = map(ops, (6, 9, 15))
    assert long - middle <= 2 * (middle - short)


def test_a_long_masked_chain_of_conditions_is_exact_and_has_no_dead_end():
    n = 30
    head = tfad.ActionHead(Tuple([Discrete(3)] * n), only_if={i: {i - 1: 1} for i in range(1, n)})
    x = np.random.default_rng(0).normal(size=(n, 3)) + np.array([0, 4, 0])
    d = head(x.reshape(1, -1), {20: [0, 0, 0], 19: [0, 1, 0]})
    x[18, 1] = -np.inf  # It would force leaf 19 to switch leaf 20 on, which has no action.
    probs = special.softmax(x[:19], 1)
    reached = np.cumprod([1, *probs[:-1, 1]])
    np.testing.assert_allclose(d.entropy(), [reached @ stats.entropy(probs, axis=1)])


def test_measuring_like_leaves_costs_no_more_ops_than_measuring_a_few():
    def ops(n):
        head = tfad.ActionHead(Tuple([Discrete(3), Box(-1, 1, (2,))] * n))
        return graph_of(head, lambda d, x: metrics.measure(d))[0]

    assert ops(100) == ops(2)


def test_like_leaves_are_each_measured_by_their_own_rows():
    head = tfad.ActionHead(OneOf([Box(-np.inf, np.inf, (2,))] * 2))
    row = np.float32([0, 1, 0, 0, *np.log([0.5, 1]), 0, 0, *np.log([2, 4])])
    _, *found = metrics.by_leaf(*metrics.measure(head(np.tile(row, (3000, 1)), seed=0)))
    for each, stds in zip(found, ([0.5, 1], [2, 4]), strict=True):
        np.testing.assert_allclose(each["spread"], stds, rtol=0.05)
        np.testing.assert_allclose(each["entropy"], stats.norm(0, stds).entropy().sum(), 1e-4)


def nested(depth, copies=1):
    return functools.reduce(lambda x, _: Tuple([x] * copies), range(depth), Discrete(2))


def chain(n):
    return {"only_if": {i: {i - 1: 1} for i in range(1, n)}}


@pytest.mark.parametrize(
    ("space", "arguments", "message"),
    [
        (MultiDiscrete([4] * 30_000), {"dist": "autoregressive"}, "chain of 30000 .* limit of 256"),
        (Tuple([Discrete(2)] * 257), chain(257), "'256' ends a chain of 257"),
        (Tuple([MultiDiscrete([2] * 200)] * 30), {"dist": "autoregressive"}, "6000 leaves and"),
        (Dict(n=Discrete(10**9)), {"dist": "ordinal"}, "'n'.* 1000000000 values, over the limit"),
        (MultiBinary(10_000), {"dist": "subset", "k": 5000}, "50000000, over the limit"),
        (nested(1000), {}, "deeper than the limit of 32"),
        (nested(30, copies=2), {}, "more leaves than the limit of 4096"),
        (Tuple([MultiBinary(2**20)] * 4000), {}, "4194304000 elements, over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_space_past_a_limit_is_refused_before_much_is_allocated(space, arguments, message):
    tfad.ActionHead(Discrete(2))  # The first head imports its modules.
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            tfad.ActionHead(space, **arguments)
        assert tracemalloc.get_traced_memory()[1] < 2**25
    finally:
        tracemalloc.stop()


def test_a_space_at_a_limit_is_served():
    assert tfad.ActionHead(nested(32)).width == 2
    assert tfad.ActionHead(Tuple([Discrete(2)] * 256), **chain(256)).width == 512


class Deep(gymnasium.Env):
    observation_space, action_space = Box(0, 1, (1,)), nested(1000)

    def __init__(self, config=None):
        pass


@pytest.mark.parametrize(
    "call",
    [
        lambda: tfad.configure(PPOConfig().environment(Deep)),
        lambda: tfad.configure(PPOConfig().environment(action_space=Deep.action_space)),
        lambda: tfad.configure(PPOConfig().environment(observation_space=Deep.action_space)),
        lambda: tfad.recipe(Deep),
        lambda: tfad.ActionSpec.from_space(Deep.action_space),
        lambda: tfad.MultiActionDistribution([[0.0, 0.0]], action_space=Deep.action_space),
    ],
)
def test_every_entry_refuses_a_deep_nest(call):
    with pytest.raises(ValueError, match="deeper than the limit"):
        call()
