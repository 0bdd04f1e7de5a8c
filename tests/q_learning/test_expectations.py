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
from tf_action_dists._q_learning.elements import Elements
from tf_action_dists._q_learning.expectations import PerLeaf


def expectation_of(head, inputs):
    return PerLeaf(Elements(head), head, dict.fromkeys(range(len(head.parts)), 1.0)).expectation(
        inputs
    )


def critic(features):
    weights = np.random.default_rng(0).normal(size=(features.shape[-1], 3)).astype(np.float32)
    return 100 + tf.reduce_sum(tf.sin(features @ weights), -1)


def estimate(head, x, function=critic):
    expectation = expectation_of(head, x)
    return expectation.mean(function(expectation.features)) + tf.reduce_sum(
        expectation.entropies, 1
    )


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
    cases = PerLeaf(Elements(SCORED["parent"]), None, {})
    assert (cases.listed, cases.scored, cases.relaxed) == ((), [0], [1])
    space = Dict(a=Discrete(20), b=OneOf([Box(0, 1)] * 3), c=Discrete(2))
    cases = PerLeaf(Elements(ActionHead(space)), None, {})
    assert (cases.listed, cases.scored, cases.relaxed, cases.count) == ((1, 2), [], [0], 6)


def test_a_relaxed_draw_follows_the_masked_softmax_and_its_gradient_points_uphill():
    head, rng = ActionHead(MultiDiscrete([3, 40])), np.random.default_rng(3)
    x, worth = rng.normal(size=(2, 43)).astype(np.float32)
    mask = np.arange(43) % 5 != 1
    rows = tf.tile(head.masked(x[None], mask), [20_000, 1])
    tf.random.set_seed(0)
    features = expectation_of(head, rows).features.numpy()[:, 0]

    def linear(x):
        expectation = expectation_of(head, x)
        return expectation.mean(tf.linalg.matvec(expectation.features, worth))

    gradient = np.mean(with_gradient(linear, rows)[1], 0)
    tf.random.set_seed(None)
    probs = [special.softmax(p) for p in np.split(np.where(mask, x, -np.inf), [3])]
    exact = np.concatenate(
        [p * (w - p @ w) for p, w in zip(probs, np.split(worth, [3]), strict=True)]
    )
    assert set(np.unique(features)) == {0, 1} and not features[:, ~mask].any()
    assert_allclose(features.mean(0), np.concatenate(probs), atol=0.012)
    assert np.corrcoef(gradient, exact)[0, 1] > 0.95 and not gradient[~mask].any()


def test_like_leaves_go_together_and_keep_their_places():
    kinds = [Box(0, 1, (2,)), Discrete(40), Discrete(2), MultiBinary(7), Box(-3, 5, (1,))]
    subsets = dict.fromkeys((3, 8), ("subset", {"k": 3}))
    head = ActionHead(Tuple(kinds * 2), dict.fromkeys((0, 5), "deterministic") | subsets)
    x = 1e3 * np.random.default_rng(4).normal(size=(3, head.width)).astype(np.float32)
    for place in (4, 9):
        x[:, head.columns_for(place, [0, 1])[0]] = [place, -15]
    found = PerLeaf(Elements(head), head, {1: 0.5, 6: 0.5, 4: -2.0}).expectation(tf.constant(x))
    expected = Elements(head).features(head(x).deterministic_sample())
    assert_allclose(np.sum(found.weights[..., None] * found.features, 1), expected, atol=1e-4)
    assert_allclose(found.targets.numpy()[0, [1, 6, 4, 9]], [0.5, 0.5, -2, -1], rtol=1e-5)


def test_a_leafs_scores_are_weighted_by_its_chance_of_counting():
    head = ActionHead(OneOf([Box(-np.inf, np.inf, (1,)), Discrete(2)]))
    x = np.tile(f32([np.log(3), 0, 5, np.log(2), 0, 0]), [20_000, 1])
    expectation = expectation_of(head, tf.constant(x))
    assert_allclose(expectation.targets[0], [1, 0.75, 0.25], rtol=1e-5)
    gaussian = np.log(2 * np.sqrt(2 * np.pi * np.e))
    expected = [special.entr([0.75, 0.25]).sum(), 0.75 * gaussian, 0.25 * np.log(2)]
    assert_allclose(np.mean(expectation.entropies, 0), expected, atol=0.025)
