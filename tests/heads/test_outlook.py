"""The means that SAC takes over actions, against enumeration."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, OneOf, Tuple
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from tests.modes import f32, run, with_gradient
from tf_action_dists import ActionHead, _spaces
from tf_action_dists._heads import Cases, Elements


def outlook_of(head, inputs):
    return Cases(Elements(head)).outlook(head, inputs, lambda step, visit: visit.zeros() + 1)


def critic(features):
    weights = np.random.default_rng(0).normal(size=(features.shape[1], 3)).astype(np.float32)
    return 100 + tf.reduce_sum(tf.sin(features @ weights), 1)


def estimate(head, x, function=critic):
    outlook = outlook_of(head, x)
    return outlook.mean(function(outlook.features)) + tf.reduce_sum(outlook.entropies, 1)


def enumerated(head, x):
    """Of one row. An action is met once for each value of the leaves that do not count."""
    leaves = _spaces.leaves(head.space)
    values = [list(itertools.product(*map(range, leaf.branches))) for leaf in leaves]
    columns = np.array([sum(row, ()) for row in itertools.product(*values)])
    columns += np.concatenate([leaf.low for leaf in leaves])
    features = Elements(head).features(columns if len(leaves) > 1 else columns.astype(np.int64))
    rows = np.unique(features, axis=0, return_index=True)[1]
    logp = head(tf.tile(x, [len(rows), 1])).logp(columns[rows])
    return tf.reduce_sum(tf.exp(logp) * (critic(tf.gather(features, rows)) - logp))[None]


def test_features_are_values_and_one_hots_and_zero_where_they_do_not_count():
    space = Dict(a=OneOf([Box(0, 9, (2,)), MultiDiscrete([2, 3], start=[5, -1])]), b=MultiBinary(1))
    action = {"a": ([0, 1], f32([3, 4], [5, 6]), [[6, 1], [6, 0]]), "b": [[1], [0]]}
    flat = f32([0, 3, 4, 6, 1, 1], [1, 5, 6, 6, 0, 0])
    expected = [[1, 0, 3, 4, 0, 0, 0, 0, 0, 0, 1], [0, 1, 0, 0, 0, 1, 0, 1, 0, 1, 0]]
    for form in (action, flat):
        assert_array_equal(Elements(ActionHead(space)).features(form), expected)


LISTED = {
    "nest": ActionHead(Tuple([Discrete(3, start=2), MultiBinary(2)])),
    "slate": ActionHead(MultiDiscrete([4, 4]), "slate"),
    "one of": ActionHead(OneOf([Discrete(3), MultiDiscrete([2, 2])])),
    "chain": ActionHead(MultiDiscrete([3, 4]), "autoregressive"),
}


@pytest.mark.parametrize("name", LISTED)
def test_a_small_mean_and_its_gradient_are_exact(name):
    head = LISTED[name]
    x = np.random.default_rng(1).normal(size=(1, head.width)).astype(np.float32)
    if name == "nest":
        x = head.masked(x, ([1, 0, 1], [1, 1, 0, 1])).numpy()
    found = run("graph", lambda x: with_gradient(lambda x: estimate(head, x), x), x)
    expected = with_gradient(lambda x: enumerated(head, x), tf.constant(x))
    assert_allclose(found[0], expected[0], rtol=1e-5)
    assert_allclose(found[1], expected[1], atol=2e-4)


SCORED = {
    "subset": ActionHead(MultiBinary(6), "subset", k=2),
    "parent": ActionHead(Dict(a=Discrete(33), b=Discrete(2)), given={"b": "a"}),
}


def test_scored_steps_have_an_unbiased_gradient_whatever_the_offset():
    head, rows = SCORED["subset"], 20_000
    x = np.random.default_rng(2).normal(size=(1, head.width)).astype(np.float32)
    tf.random.set_seed(0)
    value, gradient = with_gradient(lambda x: estimate(head, x), tf.tile(x, [rows, 1]))
    tf.random.set_seed(None)
    expected = with_gradient(lambda x: enumerated(head, x), tf.constant(x))
    assert_allclose(np.mean(value), expected[0], atol=0.02)
    error = np.std(gradient, 0) / np.sqrt(rows)
    assert (np.abs(np.mean(gradient, 0) - expected[1][0]) < 4 * error).all() and error.max() < 0.005


def test_a_large_step_is_scored_if_another_depends_on_it_and_else_relaxed():
    cases = Cases(Elements(SCORED["parent"]))
    assert (cases.listed, cases.scored, cases.relaxed) == ((), [0], [1])
    space = Dict(a=Discrete(20), b=OneOf([Box(0, 1)] * 3), c=Discrete(2))
    cases = Cases(Elements(ActionHead(space)))
    assert (cases.listed, cases.scored, cases.relaxed, cases.count) == ((1, 2), [], [0], 6)


def test_a_relaxed_draw_follows_the_masked_softmax_and_its_gradient_points_uphill():
    head, rng = ActionHead(MultiDiscrete([3, 40])), np.random.default_rng(3)
    x, worth = rng.normal(size=(2, 43)).astype(np.float32)
    mask = np.arange(43) % 5 != 1
    rows = tf.tile(head.masked(x[None], mask), [20_000, 1])
    tf.random.set_seed(0)
    features = outlook_of(head, rows).features.numpy()

    def linear(x):
        outlook = outlook_of(head, x)
        return outlook.mean(tf.linalg.matvec(outlook.features, worth))

    gradient = np.mean(with_gradient(linear, rows)[1], 0)
    tf.random.set_seed(None)
    probs = [special.softmax(p) for p in np.split(np.where(mask, x, -np.inf), [3])]
    exact = np.concatenate(
        [p * (w - p @ w) for p, w in zip(probs, np.split(worth, [3]), strict=True)]
    )
    assert set(np.unique(features)) == {0, 1} and not features[:, ~mask].any()
    assert_allclose(features.mean(0), np.concatenate(probs), atol=0.012)
    assert np.corrcoef(gradient, exact)[0, 1] > 0.95 and not gradient[~mask].any()


def test_a_leafs_scores_are_weighted_by_its_chance_of_counting():
    head = ActionHead(OneOf([Box(-np.inf, np.inf, (1,)), Discrete(2)]))
    x = np.tile(f32([np.log(3), 0, 5, np.log(2), 0, 0]), [20_000, 1])
    outlook = outlook_of(head, tf.constant(x))
    assert_allclose(outlook.measures[0], [1, 0.75, 0.25], rtol=1e-5)
    gaussian = np.log(2 * np.sqrt(2 * np.pi * np.e))
    expected = [special.entr([0.75, 0.25]).sum(), 0.75 * gaussian, 0.25 * np.log(2)]
    assert_allclose(np.mean(outlook.entropies, 0), expected, atol=0.025)
