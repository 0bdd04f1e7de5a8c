import copy
import pickle

import numpy as np
import pytest
import tensorflow as tf
import tree
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from ray import cloudpickle
from scipy import special, stats

import tf_action_dists as tfad
from tests.modes import MODES, f32, run

SPACE = spaces.Dict(
    arm=spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)]),
    gear=spaces.Discrete(3, start=-1),
    steer=spaces.Box(-2, 2, (1,)),
)
HEAD = tfad.ActionHead(SPACE, {"steer": "beta"}, temperature=0.5)
X = np.random.default_rng(0).normal(0, 0.5, (4, 12)).astype(np.float32)
PAIR, BITS, GEAR = [0, 1, 1, 0, 1], [1, 1, 0, 1], [1, 0, 1]


@pytest.mark.parametrize("mode", [*MODES, "xla"])
def test_probabilities_and_scores_under_a_mask(mode):
    def outputs(x, gear):
        d = HEAD(x, {"arm": (PAIR, BITS), "gear": gear}, seed=0)
        probs = d.probs()
        assert probs.pop("steer") is None
        return probs, *d.sample_logp(), d.inputs

    probs, action, logp, inputs = run(mode, outputs, X, np.tile(GEAR, (4, 1)))
    z = np.where([*PAIR, 1, 1, *GEAR, 1, 1], 2 * X, -np.inf)
    pair = np.hstack([special.softmax(z[:, :2], 1), special.softmax(z[:, 2:5], 1)])
    bits, gear = np.c_[special.expit(z[:, 5]), np.ones(4)], special.softmax(z[:, 7:10], 1)
    for found, expected in zip(tree.flatten(probs), (pair, bits, gear), strict=True):
        assert_allclose(found, expected, atol=1e-6)
    rows, shapes = np.arange(4), 1 + np.logaddexp(0, X[:, 10:])
    expected = pair[rows, 2 + action["arm"][0][:, 1]] * gear[rows, action["gear"] + 1]
    expected *= stats.bernoulli(bits[:, 0]).pmf(action["arm"][1][:, 0])
    expected *= stats.beta(*shapes.T, -2, 4).pdf(action["steer"][:, 0])
    assert_allclose(logp, np.log(expected), atol=1e-4)
    assert_array_equal(inputs[:, 8], np.finfo(np.float32).min)


@pytest.mark.parametrize(
    "mask",
    [
        [*PAIR, *BITS, *GEAR],
        np.tile([*PAIR, *BITS, *GEAR], (4, 1)).astype(bool),
        [[*PAIR, *BITS, *GEAR]] * 4,
        {"arm": [*PAIR, *BITS], "gear": tf.constant(GEAR, tf.int8), "steer": None},
        {"arm": [[*PAIR, *BITS]], "gear": f32(GEAR)},
        {"arm": [np.array(PAIR), np.array(BITS)], "gear": tuple(GEAR)},
        {"arm": {0: (np.int8(PAIR[:2]), np.int8(PAIR[2:])), 1: BITS}, "gear": GEAR},
    ],
)
def test_every_form_of_a_mask(mask):
    assert_array_equal(HEAD(X, mask).inputs, HEAD(X, {"arm": (PAIR, BITS), "gear": GEAR}).inputs)


def test_a_leaf_that_is_left_out_is_free():
    inputs = HEAD(X, {"arm": (None, BITS)}).inputs.numpy()
    assert (inputs != X).any(0).nonzero()[0].tolist() == [6]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: HEAD(X[:, 1:]), r"width 12, not 11.*3 for Discrete.* at 'gear'"),
        (lambda: HEAD(X, [1] * 11), "11 entries.*needs 12"),
        (lambda: HEAD(X, {"gear": [1, 1]}), "2 entries.*at 'gear' needs 3"),
        (lambda: HEAD(X, {"gear": np.ones((3, 3))}), r"at 'gear' has shape \[3, 3\]"),
        (lambda: HEAD(X, {"gear": np.ones((4, 1, 3))}), r"at 'gear' has shape \[4, 1, 3\]"),
        (lambda: HEAD(X, {"gear": True}), "at 'gear' is a single value"),
        (lambda: HEAD(X, {"steer": [1]}), "at 'steer' takes no mask"),
        (lambda: HEAD(X, {"gears": GEAR}), r"keys \['gears'\]"),
        (lambda: HEAD(X, {"gear": [0, 0, 0]}, validate=True), "at 'gear': every action"),
        (lambda: HEAD(X).sample(0), "number of draws"),
        (lambda: tfad.ActionHead(SPACE, {"gear": "beta"}), "Beta cannot serve.*'gear'.*float Box"),
        (lambda: tfad.ActionHead(SPACE, {"gear": dict}), "no subclass of Family"),
        (lambda: tfad.ActionHead(SPACE, log_std_limit=0), "greater than 0"),
        (lambda: tfad.ActionHead(SPACE, straight_through=True), "does not apply"),
    ],
)
def test_bad_input_names_the_leaf_and_the_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize(("mode", "rows"), [("eager", 1), ("graph", 3)])
def test_several_draws(mode, rows):
    def outputs(x):
        d = HEAD(x, {"gear": GEAR}, seed=1)
        actions, logps = d.sample_logp(4000)
        return actions, logps, d.logp(actions), d.sample(4000), d.probs()["gear"]

    actions, logps, scored, again, probs = run(mode, outputs, X[:rows])
    assert logps.shape == scored.shape == actions["gear"].shape == (4000, rows)
    assert_allclose(logps, scored, atol=1e-5)
    tree.map_structure(assert_array_equal, actions, again)
    shares = (actions["gear"][..., None] == [-1, 0, 1]).mean(0)
    assert_allclose(shares, probs, atol=0.03)
    beta = stats.beta(*1 + np.logaddexp(0, X[0, 10:]), -2, 4)
    assert stats.kstest(actions["steer"][:, 0, 0], beta.cdf).pvalue > 1e-3


def test_the_classes_draw_several_and_give_probabilities_too():
    d = tfad.distribution_for(SPACE, {"gear": "gumbel_softmax"})(X)
    assert d.sample(5)["steer"].shape == (5, 4, 1)
    assert_allclose(d.probs()["gear"], special.softmax(X[:, 7:10], 1), atol=1e-6)
    slate = tfad.SlateMultiCategorical(X, None, 2.0, spaces.MultiDiscrete([12] * 2))
    assert_allclose(slate.probs(), special.softmax(X / 2, 1), atol=1e-6)


@pytest.mark.parametrize("module", [pickle, cloudpickle])
def test_heads_and_classes_pickle_after_use(module):
    cls = tfad.distribution_for(SPACE, {"steer": "beta"}, temperature=0.5)
    expected = HEAD(X, seed=3).sample_logp()
    for make in (HEAD, cls):
        make(X).entropy()
        found = module.loads(module.dumps(make))(X, seed=3).sample_logp()
        tree.map_structure(assert_array_equal, found, expected)
    leaf = module.loads(module.dumps(tfad.distribution_for(SPACE["steer"], "beta", seed=1)))
    assert issubclass(leaf, tfad.Beta)
    assert_array_equal(leaf(X[:, :2]).sample(), leaf(X[:, :2]).sample())


class Subclass(tfad.distribution_for(SPACE)):
    pass


def test_a_subclass_of_a_made_class_pickles_as_itself():
    assert pickle.loads(pickle.dumps(Subclass)) is Subclass


def test_a_head_is_a_value():
    twin = tfad.ActionHead(copy.deepcopy(SPACE), {"steer": "tfad_beta"}, temperature=0.5)
    assert len({HEAD, twin, pickle.loads(pickle.dumps(HEAD)), copy.deepcopy(HEAD)}) == 1
    assert HEAD != tfad.ActionHead(SPACE, {"steer": "beta"}) != tfad.ActionHead(SPACE)
    assert "'steer': 'beta'" in repr(HEAD)
