"""`only_if` on single elements, and Boxes with no elements."""

import itertools

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import tf_action_dists as tfad
from tests.limits.test_bounds import inputs
from tf_action_dists import ActionHead

MOVES = spaces.Tuple([spaces.Discrete(3), spaces.Box(-np.inf, np.inf, (3,))])
RULES = {"1/0": {"0": 0}, "1/2": {"0": [0, 1]}}


def test_an_element_of_a_box_counts_only_for_its_move():
    head = ActionHead(MOVES, only_if=RULES)
    x, point = inputs(head)[0], np.float32([0.3, -1, 2])
    probs, normals = special.softmax(x[:3]), stats.norm(x[3::2], np.exp(x[4::2]))
    active = np.array([[1, 1, 1], [0, 1, 1], [0, 1, 0]])
    assert_allclose(
        head(x).logp(([0, 1, 2], point)), np.log(probs) + active @ normals.logpdf(point), 1e-5
    )
    assert_allclose(
        head(x).entropy(), stats.entropy(probs) + probs @ active @ normals.entropy(), 1e-5
    )
    move, floats = (each.numpy() for each in head(x, seed=0).sample(50))
    assert_array_equal(floats != x[3::2], active[move])
    assert_array_equal(head.columns_for(1, range(3, 6)), [[4, 6, 8]])


@pytest.mark.parametrize("dist", ["auto", "ordinal"])
def test_one_element_of_a_multi_discrete_decides_for_another(dist):
    head = ActionHead(spaces.MultiDiscrete([3, 2], start=[5, -1]), dist, only_if={"0": {"1": 0}})
    d = head(inputs(head)[0], mask=[1, 0, 1, 1, 1])
    logps = d.logp(list(itertools.product([5, 7], [-1, 0]))).numpy()
    assert logps[0] == logps[2]
    assert_allclose(np.exp(logps[1:]).sum(), 1, 1e-6)
    assert_allclose(d.entropy(), stats.entropy(np.exp(logps[1:])), 1e-5)


def test_elements_keep_their_bounds_and_their_noise():
    box = spaces.Box(np.float32([[-5, 2, -5]]), np.float32([[5, 2, 5]]))
    head = ActionHead(
        spaces.Tuple([spaces.Discrete(2), box]), {1: "beta"}, only_if={"1/0/0": {"0": 0}}
    )
    noise, state, x = tfad.OrnsteinUhlenbeck(sigma=30), None, inputs(head, 40)
    for step, bounds in enumerate([None, {1: ([[0, 2, 1]], [[1, 2, 3]])}]):
        (_, floats), _, state = noise(head(x, bounds=bounds), state, timestep=step, seed=0)
    assert_array_equal(state[1].steps, np.full((40, 1, 3), 2))
    assert_array_equal([np.min(floats, (0, 1)), np.max(floats, (0, 1))], [[0, 2, 1], [1, 2, 3]])


def test_an_element_that_cannot_stand_alone_is_refused():
    with pytest.raises(ValueError, match=r"names '1/3', but .* has the shape \[3\]"):
        ActionHead(MOVES, only_if={"1/3": {"0": 0}})
    with pytest.raises(ValueError, match="whose elements are independent, and not mixture"):
        ActionHead(MOVES, {1: "mixture"}, only_if=RULES)


def test_a_box_with_no_elements_is_a_leaf():
    space = spaces.Dict(
        move=spaces.Discrete(2), run=spaces.Box(0, 1, (1,)), wait=spaces.Box(0, 1, (0,))
    )
    head = ActionHead(space, "auto", only_if={"run": {"move": 0}, "wait": {"move": 1}})
    d = head(inputs(head, 4))
    action, logp = d.sample_logp()
    assert head.width == 4
    assert action["wait"].shape == d.deterministic_sample()["wait"].shape == (4, 0)
    assert_allclose(logp, d.sampled_action_logp(), atol=1e-6)
    spec = tfad.ActionSpec.from_space(space)
    assert spec.from_tuple(d.action_tuple(action))["wait"].shape == (4, 0)
    assert space.contains(spec.from_tuple(spec.to_tuple(space.sample()), batched=False))
