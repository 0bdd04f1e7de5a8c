"""DQN's list of actions, and its branches, against the head's own scores."""

import numpy as np
import pytest
import tree
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, OneOf, Tuple
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from tests.modes import f32
from tf_action_dists import ActionHead
from tf_action_dists._q_learning.branches import Branches
from tf_action_dists._q_learning.elements import Elements
from tf_action_dists._q_learning.enumerated import Enumerated, list_actions

RNG = np.random.default_rng(0)
PAIR = Dict(a=Discrete(3, start=-1), b=MultiDiscrete([2, 3]))
# A head, the number of its actions, and a mask.
CASES = {
    "nest": (ActionHead(Tuple([PAIR, MultiBinary(1)])), 36, [1, 0, 1, 1, 1, 0, 1, 1, 0, 1]),
    "slate": (ActionHead(MultiDiscrete([4, 4]), "slate"), 12, [1, 0, 1, 1]),
    "table": (
        ActionHead(MultiDiscrete([4, 4]), "slate", all_slates=[[3, 1], [0, 2], [1, 0]]),
        3,
        [1, 0, 1],
    ),
    "subset": (ActionHead(MultiBinary(5), "subset", k=2), 10, [1, 1, 0, 1, 1]),
    "bins": (
        ActionHead(Box(f32(0, 2, -1), f32(1, 2, 5)), "discretized", bins=3),
        9,
        [1, 0, 1, 1, 1, 1, 0, 1, 1],
    ),
    "one of": (ActionHead(OneOf([Discrete(90), Discrete(80)])), 170, np.arange(172) % 3 != 2),
    "chain": (ActionHead(MultiDiscrete([3, 3]), "autoregressive"), 9, np.tri(3, k=-1)[None]),
    "given": (ActionHead(PAIR, given={"a": "b"}), 18, {"a": np.ones((1, 3)) * [1, 0, 1]}),
}


def listing_of(head):
    return Enumerated(elements := Elements(head), list_actions(elements), 1.0)


@pytest.mark.parametrize("name", CASES)
def test_the_list_holds_each_action_once_and_a_mask_leaves_the_heads_own(name):
    head, count, mask = CASES[name]
    listing, zeros = listing_of(head), np.zeros((count, head.width), np.float32)
    actions = listing.action(np.arange(count))
    assert listing.sizes == (count,)
    assert_allclose(np.exp(head(zeros).logp(actions)).sum(), 1, rtol=1e-5)
    assert_array_equal(listing.shares(actions), np.eye(count))
    allowed = listing.masked(np.zeros((1, count), np.float32), mask, strict=True)[0, :count] == 0
    assert_array_equal(allowed, head(zeros, mask).logp(actions) > -1e20)
    assert 0 < np.sum(allowed) < count


def test_the_order_of_the_list_is_fixed():
    """Checkpoints depend on it."""
    head = ActionHead(Dict(a=Discrete(2), z=Discrete(3)), only_if={"a": {"z": 1}})
    actions = listing_of(head).action(np.arange(4))
    assert (list(actions["z"]), list(actions["a"])) == ([0, 1, 1, 2], [0, 0, 1, 0])
    assert listing_of(CASES["slate"][0]).action([0, 3]).numpy().tolist() == [[0, 1], [1, 0]]
    assert listing_of(CASES["subset"][0]).action([1]).numpy().tolist() == [[1, 0, 1, 0, 0]]
    assert len(list_actions(Elements(ActionHead(MultiBinary(12))))) == 4096
    assert list_actions(Elements(ActionHead(MultiDiscrete([17, 241])))) is None


def test_a_branch_without_an_action_leaves_the_others_their_masks():
    allowed = listing_of(ActionHead(MultiDiscrete([2, 2])))([[0.0] * 4], [0, 0, 0, 1]).inputs
    assert (allowed[0] == 0).numpy().tolist() == [False, True, False, True]


@pytest.mark.parametrize("mask", [[0, 0, 0, 1, 0], [0] * 5, [1, 0, 0, 0, 0], [0, 1, 0, 0, 1]])
def test_a_subset_with_few_items_left_takes_those_and_has_one_q_value(mask):
    head = CASES["subset"][0]
    listing = listing_of(head)
    d = listing(RNG.normal(size=(3, 10)).astype(np.float32), mask)
    for action in (d.sample(), d.deterministic_sample(), head(np.zeros((3, 5)), mask).sample()):
        assert_array_equal(action, [mask] * 3)
    assert_array_equal(listing.shares(action), listing.greedy(d.inputs))
    assert_array_equal(d.logp(action), 0)


def test_scores_are_those_of_the_softmax_and_follow_the_chain_rule():
    x = RNG.normal(size=(1, 18)).astype(np.float32)
    d, p = listing_of(ActionHead(PAIR))(x), special.softmax(x).reshape(3, 2, 3)
    action, first = {"a": [1], "b": [[0, 2]]}, p.sum((1, 2))
    assert_allclose(d.logp(action), np.log(p[2, 0, 2]), rtol=1e-5)
    shares = np.log([first[2], p[2, 0, 2] / first[2]])
    assert_allclose(np.ravel(tree.flatten(d.logp_parts(action))), shares, rtol=1e-5)
    assert_allclose(d.log_probs_tuple(action).discrete.sum(), shares.sum(), rtol=1e-5)
    entropies = np.diff([0, special.entr(first).sum(), special.entr(p).sum()])
    assert_allclose(np.ravel(tree.flatten(d.entropy_parts())), entropies, rtol=1e-5)
    greedy = d.deterministic_sample()
    assert p[(int(greedy["a"][0]) + 1, *greedy["b"][0].numpy())] == p.max()
    assert d.logp({"a": [2], "b": [[0, 2]]}) == np.float32(-1e30)


def test_branches_take_the_best_allowed_value_of_each_element_that_counts():
    head = ActionHead(OneOf([MultiBinary(2), Box(0, 1, (1,))]), {2: ("discretized", {"bins": 3})})
    branches = Branches(Elements(head))
    q = f32([1, 0, 5, 6, 8, 7, 0, 9, 1], [0, 1, 5, 6, 8, 7, 0, 9, 1])
    shares = branches.greedy(branches.masked(q, {2: [1, 0, 1]}, strict=True))
    assert branches.sizes == (2, 2, 2, 3)
    assert_allclose(shares, [np.eye(9)[[0, 3, 4]].mean(0), np.eye(9)[[1, 8]].mean(0)])
