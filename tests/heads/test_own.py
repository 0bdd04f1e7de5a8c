"""A user's family or class as a leaf, and the conformance suite's power to fail."""

import pickle

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from ray.rllib.models.tf import tf_action_dist as stock
from scipy import special, stats

import tf_action_dists as tfad
from tests.modes import MODES, f32, run, with_gradient
from tests.own import Laplace, Logistic, Softmax
from tf_action_dists.testing import check_family
from tf_action_dists.testing._modes import Programs

LINE, GEAR = spaces.Box(-np.inf, np.inf, (2,)), spaces.Discrete(3, start=-1)
SPACE = spaces.Dict(gear=GEAR, move=spaces.Box(-9, 9, (2,)))
X = np.random.default_rng(0).normal(0, 0.5, (2, 50, 7)).astype(np.float32)
COLD = tfad.get_categorical_class_with_temperature(0.5)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("dist", "oracle"), [(Laplace, stats.laplace), ("logistic", stats.logistic)]
)
def test_a_leaf_beside_a_masked_one(dist, oracle, mode):
    head, cls = tfad.ActionHead(SPACE, {"move": dist}), tfad.distribution_for(SPACE, {"move": dist})

    def outputs(x):
        d = head(x, {"gear": [1, 0, 1]})
        action = d.sample()
        explored = tfad.EpsilonGreedy(1.0)(d).action, tfad.GaussianNoise(50.0)(d).action
        scores = d.sampled_action_logp(), cls(d.inputs).logp(action)
        return action, d.logp_parts(action), scores, d.deterministic_sample(), explored

    action, parts, scores, greedy, explored = run(mode, outputs, X)
    expected = oracle(X[..., 3:5], np.exp(X[..., 5:])).logpdf(action["move"]).sum(-1)
    assert_allclose(parts["move"], expected, atol=1e-4)
    assert_allclose(scores, [parts["gear"] + expected] * 2, atol=1e-4)
    assert_array_equal(greedy["move"], X[..., 3:5])
    assert all(set(a["gear"].flat) == {-1, 1} for a in (action, *explored))
    assert [np.abs(a["move"]).max() <= 9 and a["move"].std() > 4 for a in explored] == [True] * 2
    assert pickle.loads(pickle.dumps(head)) == head
    assert pickle.loads(pickle.dumps(cls)).required_model_output_shape(SPACE) == 7


def test_a_class_is_shown_its_leaf_and_its_draws_get_the_leafs_shape():
    space = spaces.Tuple([spaces.Box(-1, 1, (), np.float64), spaces.Box(0, 5, (2, 1))])
    Laplace.shown = ()
    d = tfad.ActionHead(space, Laplace)(np.zeros((5, 6), np.float32))
    first, second = d.sample()
    assert (first.shape, first.dtype, second.shape) == ((5,), tf.float64, (5, 2, 1))
    assert_allclose(d.logp_parts((first, second))[0], stats.laplace.logpdf(first), atol=1e-5)
    assert set(map(repr, Laplace.shown)) == set(map(repr, space))


@pytest.mark.parametrize(("dist", "heat"), [(Softmax, 1), (stock.Categorical, 1), (COLD, 0.5)])
def test_a_discrete_leaf_keeps_its_start_mask_and_exploration(dist, heat):
    x = np.repeat(f32([0.3, 9, -0.4]), 4000, 0)
    d = tfad.ActionHead(GEAR, dist)(x, [1, 0, 1])
    draws = [d.sample(), tfad.Boltzmann(0.25)(d).action, tfad.EpsilonGreedy(1.0)(d).action]
    draws = list(map(np.asarray, draws))
    assert all(set(np.ravel(a)) == {-1, 1} for a in draws)
    expected = special.expit([0.7 / heat, 2.8 / heat, 0])
    assert_allclose(np.equal(draws, -1).mean(1), expected, atol=0.04)
    assert_allclose(d.probs()[0], [expected[0], 0, 1 - expected[0]], atol=1e-6)
    assert_array_equal(d.logp(np.tile([[2], [0], [-2]], 4000)), np.float32(-1e30))


class Narrow(tfad.DiagGaussian):
    """Its width is not its base's."""

    def __init__(self, inputs, model, log_std=-1.0):
        super().__init__(tf.concat([inputs, 0 * inputs + log_std], 1), model)

    @classmethod
    def required_model_output_shape(cls, action_space, model_config):
        return action_space.shape[0]


def test_stock_and_derived_classes_get_their_bounds_and_options():
    box, x = spaces.Box(2, 6, (1,)), f32([0.3, -0.2])
    for ours, given in [("beta", tfad.Beta), ("squashed_gaussian", stock.SquashedGaussian)]:
        d, expected = tfad.ActionHead(box, given)(x), tfad.ActionHead(box, ours)(x)
        assert_allclose(d.deterministic_sample(), expected.deterministic_sample(), 1e-6)
    assert_allclose(tfad.ActionHead(LINE, Narrow, log_std=0.5)(x).entropy(), 2 * 1.918939, 1e-6)
    grid = spaces.MultiDiscrete([[2, 3]], start=[[5, -1]])
    d = tfad.ActionHead(grid, stock.MultiCategorical)(f32([0, 30, 0, 0, 30]))
    assert_array_equal(d.sample(), [[[6, 1]]])
    assert_allclose(d.probs(), [[0, 1, 0, 0, 1]], atol=1e-6)


def test_estimates_and_their_gradients_are_unbiased():
    head, x = tfad.ActionHead(LINE, "logistic", stretch=2), np.zeros((100_000, 4), np.float32)
    entropy, gradient = with_gradient(lambda x: head(x, seed=0).entropy(), tf.constant(x))
    assert_allclose(np.mean(entropy), 2 * stats.logistic(0, 2).entropy(), atol=0.02)
    assert_allclose(np.mean(gradient, 0), [0, 0, 1, 1], atol=0.1)


class Wide(tfad.TFActionDistribution):
    def _build_sample_op(self):
        return self.inputs

    def logp(self, x):
        return 0 * x[:, 0]


class Unsized(stock.TFActionDistribution):
    pass


class Unfinished(tfad.Family):
    width = 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tfad.register_family("logistic")(Softmax), "'logistic' is already.* by Logistic"),
        (lambda: tfad.register_family("beta")(Softmax), "'beta' is already registered"),
        (lambda: tfad.register_family(Softmax), "needs a name"),
        (lambda: tfad.register_family("own")(Laplace), "pass the class itself"),
        (lambda: tfad.ActionHead(SPACE, "logistic"), "Logistic cannot serve.*'gear'.*float Box"),
        (lambda: tfad.ActionHead(SPACE, {"move": "logistc"}), "Did you mean 'logistic'"),
        (lambda: tfad.ActionHead(SPACE, {"move": Logistic}, stretch=0), "'move'.*be positive"),
        (lambda: tfad.ActionHead(SPACE, {"move": Unfinished}), "'move'.*define logp, mode, sample"),
        (lambda: tfad.ActionHead(SPACE, {"move": Unsized}), "'move'.*required_model_output_shape"),
        (lambda: tfad.ActionHead(SPACE, {"move": Wide})(X).sample(), r"shape \[4\].*'move'"),
        (lambda: tfad.ActionHead(SPACE, {"move": COLD}), "cannot serve.*'move'"),
        (lambda: tfad.ActionHead(SPACE, tfad.MultiActionDistribution), "'gear'.*a whole nest"),
        (lambda: Wide(X, None).sample(2), r"ActionHead\(space, Wide\)"),
        (lambda: check_family("beta", LINE, skip=["masses"]), "Did you mean 'mass'"),
    ],
)
def test_bad_input_names_the_leaf_and_the_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "dist",
    [
        stock.DiagGaussian,
        type("Past", (Softmax,), {"sample": lambda self, p, seed: p[:, 0] * 0 + 3}),
    ],
)
def test_a_draw_that_a_discrete_leaf_lacks_is_named(mode, dist):
    head = tfad.ActionHead(SPACE, {"gear": dist})
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match=r"gear.*out of range"):
        run(mode, lambda x: head(x).sample(), X[0, :, : head.width])


def test_a_familys_own_names_cannot_clash_with_the_packages():
    names = dict.fromkeys(["mask", "title", "interval", "last", "support", "draw", "create"], "own")
    d = tfad.ActionHead(GEAR, type("Wordy", (Softmax,), names))(f32([0, 9, 0]), [1, 0, 1])
    assert_allclose(d.sampled_action_logp(), np.log(0.5), 1e-6)


def test_registering_the_same_class_again_is_harmless_and_a_lost_seed_is_named():
    assert tfad.register_family("logistic")(Logistic) is Logistic
    with pytest.warns(UserWarning, match="Laplace takes no seed.*'move'"):
        tfad.ActionHead(SPACE, {"move": Laplace})(X, seed=0)


@pytest.mark.parametrize(
    ("dist", "space", "skip"),
    [
        (Softmax, GEAR, []),
        (tfad.Beta, spaces.Box(2, 5, (1,)), ["shapes", "seeds", "gradients"]),
        # Its bounds hold mass, and its entropy and KL are the normal's.
        (
            "diag_gaussian",
            spaces.Box(f32(-1, 0, 2), f32(1, np.inf, 2)),
            ["entropy", "kl", "shapes", "seeds", "gradients"],
        ),
    ],
)
def test_sound_distributions_conform(dist, space, skip):
    check_family(dist, space, skip=["xla", *skip])


FAULTS = {
    "mass": {"logp": lambda self, p, x: Logistic.logp(self, p, x) + 0.05},
    "draws": {"sample": lambda self, p, seed: Logistic.sample(self, (p[0], 0.9 * p[1]), seed)},
    "entropy": {"entropy": lambda self, p: 1.9 + tf.math.log(p[1])},
    "kl": {"kl": lambda self, p, q: tf.square(p[0] - q[0]) + tf.square(p[1] - q[1])},
    "gradients": {
        "logp": lambda self, p, x: Logistic.logp(self, (tf.stop_gradient(p[0]), p[1]), x)
    },
    "draw_gradients": {
        "sample": lambda self, p, seed: tf.stop_gradient(Logistic.sample(self, p, seed))
    },
    "seeds": {"sample": lambda self, p, seed: Logistic.sample(self, p, [0, 0])},
    "shapes": {"mode": lambda self, p: p[0] + np.nan},
}


@pytest.mark.parametrize("check", FAULTS)
def test_each_check_finds_its_fault(check, monkeypatch):
    monkeypatch.setattr(Programs, "_MODES", ("eager",))
    faulty, others = type("Faulty", (Logistic,), FAULTS[check]), [*FAULTS, "masks", "xla"]
    others.remove(check)
    with pytest.raises(AssertionError, match=f"\n{check}: (The|In|Not equal|Two seeds)"):
        check_family(faulty, LINE, skip=others)


def test_logits_that_ignore_a_mask_are_found():
    deaf = type("Deaf", (Softmax,), {"prepare": lambda self, x: tf.nn.log_softmax(tf.tanh(x))})
    with pytest.raises(AssertionError, match="masks: A masked input rules nothing out"):
        check_family(deaf, GEAR, skip=["shapes", "seeds", "gradients"])
