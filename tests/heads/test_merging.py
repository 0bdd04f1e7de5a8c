"""Like leaves are computed together, and give what each would alone."""

import numpy as np
import pytest
import tensorflow as tf
import tree
from gymnasium import spaces
from scipy import special, stats

import tf_action_dists as tfad
from tests.modes import MODES, run, with_gradient

BOX = spaces.Box(-1, 1, (2,))
LEAVES = [
    (spaces.Discrete(3), "auto"),
    (BOX, "squashed_gaussian"),
    (spaces.Discrete(3), "auto"),
    (spaces.Discrete(3, start=4), "auto"),
    (spaces.Discrete(3), ("categorical", {"temperature": 2.0})),
    (BOX, "squashed_gaussian"),
    (spaces.Box(0, 5, (2,)), "squashed_gaussian"),
    *[(spaces.Box(-1, 1, ()), "beta"), (spaces.MultiDiscrete([2, 3]), "auto")] * 2,
]
SPACE, DIST = spaces.Tuple([leaf[0] for leaf in LEAVES]), [leaf[1] for leaf in LEAVES]
HEAD = tfad.ActionHead(SPACE, DIST)
ALONE = [tfad.ActionHead(*leaf) for leaf in LEAVES]
MAKERS = {"head": HEAD, "class": tfad.distribution_for(SPACE, DIST)}


def inputs(*lead, seed=0):
    return np.random.default_rng(seed).normal(size=(*lead, HEAD.width)).astype(np.float32)


def alone(x):
    pieces = tf.split(x, [head.width for head in ALONE], -1)
    return [head(piece) for head, piece in zip(ALONE, pieces, strict=True)]


@pytest.mark.parametrize(
    ("maker", "mode", "lead"),
    [("class", "graph", (5,)), ("head", "eager", (2, 3))],
)
def test_scores_and_gradients_are_the_sums_of_the_leaves(maker, mode, lead):
    make = MAKERS[maker]

    def job(x, old, *action):
        def merged(x):
            d = make(x)
            value = d.logp(action) + 2 * d.entropy() + 3 * make(old).kl(d)
            assert "flat_child_distributions" not in vars(d)
            return value

        def apart(x):
            rows = zip(alone(x), alone(old), action, strict=True)
            return sum(d.logp(a) + 2 * d.entropy() + 3 * p.kl(d) for d, p, a in rows)

        return (
            [*with_gradient(merged, x), *make(x).deterministic_sample()],
            [*with_gradient(apart, x), *(d.deterministic_sample() for d in alone(x))],
        )

    action = HEAD(inputs(*lead), seed=0).sample()
    for pair in zip(*run(mode, job, inputs(*lead), inputs(*lead, seed=1), *action), strict=True):
        np.testing.assert_allclose(*pair, 1e-4, 1e-4)


@pytest.mark.parametrize("mode", ["eager", "graph"])
def test_children_share_the_draw_even_if_first_used_in_a_branch(mode):
    def job(x):
        tf.random.set_seed(0)  # A rare draw lies so near a bound that float32 shifts its logp.
        d = MAKERS["class"](x)
        action, logp, own = d.sample(), d.sampled_action_logp(), d.logp(d.sample())
        first = tf.cond(tf.size(x) > 0, lambda: d.logp_parts(action)[1], lambda: x[:, 0])
        children = d.flat_child_distributions
        each = [leaf.logp(tf.identity(a)) for leaf, a in zip(alone(x), action, strict=True)]
        return (
            [*action, logp, own, own, first, *each],
            [
                *(child.sample() for child in children),
                *(sum(each), sum(each), d.logp(action), each[1]),
                *(child.sampled_action_logp() for child in children),
            ],
        )

    results = run(mode, job, inputs(6) / 2)
    tf.random.set_seed(None)
    for pair in zip(*results, strict=True):
        np.testing.assert_allclose(*pair, 1e-3, 1e-3)


def test_like_leaves_draw_independently_from_their_own_inputs():
    logits = np.float32([[0, 1, 2], [2, 0, 0]])
    head = tfad.ActionHead(spaces.Tuple([spaces.Discrete(3)] * 2))
    tf.random.set_seed(0)
    first, second = head(np.tile(logits.ravel(), (20_000, 1))).sample()
    tf.random.set_seed(None)
    expected = 20_000 * np.outer(*special.softmax(np.float64(logits), 1)).ravel()
    assert stats.chisquare(np.bincount(3 * first + second), expected).pvalue > 1e-3


@pytest.mark.parametrize("mode", MODES)
def test_merged_draws_obey_masks_and_stay_legal_beside_nan(mode):
    head = tfad.ActionHead(spaces.Tuple([spaces.Discrete(3, start=4)] * 3))
    x = np.tile(np.float32([-np.inf, 0, 0, 0, -np.inf, -np.inf, np.nan, 0, 0]), (500, 1))
    first, second, third = run(mode, lambda x: head(x).sample(), x)
    assert (set(first), set(second)) == ({5, 6}, {4})
    assert set(third) <= {4, 5, 6}


def test_a_saturated_draw_keeps_its_exact_score_beside_stored_actions():
    head = tfad.ActionHead(spaces.Tuple([BOX] * 2), "squashed_gaussian")
    d = head(np.float32([[30, 30, 0, 0] * 2]))
    own, stored = d.sample()[0], tf.zeros([1, 2])
    total = d.logp((own, stored))
    assert total == sum(d.logp_parts((own, stored)))
    assert d.logp_parts(d.sample())[0] > 100  # -log(1 - tanh²) is about 59 for each element


def test_an_impossible_leaf_makes_the_action_impossible():
    head = tfad.ActionHead(spaces.Tuple([spaces.Discrete(2)] * 3))
    d = head(tf.zeros([2, 6]), mask=([1, 1], [1, 0], [1, 0]))
    logp = d.logp([np.array([0, 1]), np.array([1, 0]), np.array([1, 0])])
    np.testing.assert_allclose(logp, [-1e30, -np.log(2)], 1e-6)


def test_a_replaced_child_is_used():
    space = spaces.Tuple([spaces.Discrete(2)] * 2)
    d = tfad.MultiActionDistribution(tf.zeros([1, 4]), action_space=space)
    d.flat_child_distributions[1] = tfad.Categorical([[-100.0, 100.0]])
    np.testing.assert_allclose(d.entropy(), [np.log(2)], 1e-6)


def test_more_like_leaves_add_only_their_slices_to_a_graph():
    def ops(count):
        head = tfad.ActionHead(spaces.Tuple([spaces.Discrete(6), BOX] * count))
        with tf.Graph().as_default() as graph:
            d = head(tf.compat.v1.placeholder(tf.float32, [None, head.width]))
            d.logp(tree.map_structure(tf.identity, d.sample())) + d.entropy()
        return len(graph.get_operations())

    assert ops(16) - ops(2) <= 2 * 14  # the identities above
