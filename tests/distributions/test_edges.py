"""Padding, degenerate bounds, masked shares, subclasses, edited spaces and seeds."""

import resource

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from ray.rllib.utils.spaces.simplex import Simplex
from scipy import stats

import tf_action_dists as tfad
from tests.modes import f32, run, with_gradient

FLOAT32 = np.finfo(np.float32)
UNIT, HALF_OPEN = spaces.Box(-1, 1, (2,)), spaces.Box(f32(0, -np.inf), f32(np.inf, 0))
CONTINUOUS = ["diag_gaussian", "squashed_gaussian", "beta"]


@pytest.mark.parametrize("mode", ["eager", "graph"])
@pytest.mark.parametrize(
    ("cls", "width"),
    [
        (tfad.DiagGaussian, 4),
        (tfad.SquashedGaussian, 4),
        (tfad.Beta, 4),
        (tfad.Dirichlet, 2),
        (tfad.GumbelSoftmax, 2),
        (tfad.distribution_for(UNIT), 4),
        (tfad.distribution_for(HALF_OPEN), 4),
    ],
)
def test_extreme_padding_is_impossible_and_has_no_gradient(cls, width, mode):
    padding = np.repeat(f32([FLOAT32.min], [FLOAT32.max], [-np.inf], [np.inf]), 2, 1)
    x = np.tile(f32(0.3, -0.2, -3, 2)[:width], (4, 1))
    logp, gradient = run(mode, lambda x, a: with_gradient(lambda x: cls(x).logp(a), x), x, padding)
    assert_array_equal(logp, np.float32(-1e30))
    assert_array_equal(gradient, 0)


@pytest.mark.parametrize("space", [UNIT, spaces.Box(-np.inf, 1, (2,))])
def test_a_clipped_gaussian_rules_out_what_lies_beyond(space):
    cls, x = tfad.distribution_for(space), np.zeros((1, 4), np.float32)
    assert cls(x).logp(f32([500, 0])) == np.float32(-1e30)
    on_bound = stats.norm.logsf(1) + stats.norm.logpdf(0)
    assert_allclose(cls(x, validate=True).logp(f32([1.00005, 0])), on_bound, rtol=1e-6)
    with pytest.raises(ValueError, match="beyond its bounds"):
        cls(x, validate=True).logp(f32([500, 0]))


@pytest.mark.parametrize("name", ["beta", "squashed_gaussian"])
def test_extreme_bounds_are_right_or_refused(name):
    with pytest.raises(ValueError, match="float32 overflows"):
        tfad.distribution_for(spaces.Box(FLOAT32.min, FLOAT32.max, (1,)), name)
    x = np.zeros((50, 2), np.float32)
    unit = tfad.distribution_for(spaces.Box(-1, 1, (1,)), name)(x, seed=0)
    for half in (1e37, 1e-30):
        d = tfad.distribution_for(spaces.Box(-half, half, (1,), np.float64), name)(x, seed=0)
        assert_allclose(d.sampled_action_logp(), unit.sampled_action_logp() - np.log(half), 1e-4)


@pytest.mark.parametrize(
    ("name", "mode"), [*((name, "graph") for name in CONTINUOUS), ("deterministic", "eager")]
)
def test_a_fixed_dimension_is_certain(name, mode):
    space = spaces.Box(np.array([-2, 0.1]), np.array([2, 0.1]), dtype=np.float64)
    cls = tfad.distribution_for(space, name)
    alone = tfad.distribution_for(spaces.Box(-2, 2, (1,), np.float64), name)
    # Small, since a squashed draw in saturation scores unlike the action that it rounds to.
    x = np.random.default_rng(0).normal(0, 0.3, (6, cls.required_model_output_shape(space)))

    def outputs(x):
        d, free = cls(x, seed=0), alone(x[:, ::2])
        action = d.sample()
        scores = [d.sampled_action_logp(), d.logp(action), d.entropy(), d.kl(cls(-x))]
        logp = free.logp(action[:, :1])
        expected = [logp, logp, free.entropy(), free.kl(alone(-x[:, ::2]))]
        gradient = with_gradient(lambda x: cls(x).logp(action) + cls(x).entropy(), x)[1]
        explored = tfad.GaussianNoise(1.0)(d).action, tfad.EpsilonGreedy(1.0)(d).action
        actions = tf.concat([action, d.deterministic_sample(), *explored], 0)
        return actions, scores, expected, gradient, d.logp(action + np.array([0, 0.5]))

    actions, scores, expected, gradient, moved = run(mode, outputs, x.astype(np.float32))
    assert all(space.contains(action) for action in actions)
    assert_allclose(scores, expected, rtol=1e-3, atol=1e-3)
    assert_array_equal(gradient[:, 1::2], 0)
    assert_array_equal(moved, np.float32(-1e30))


@pytest.mark.parametrize("name", CONTINUOUS)
def test_bounds_too_close_for_float32_still_hold(name):
    space = spaces.Box(0.1, 0.1 + 1e-12, (2,), np.float64)
    d = tfad.distribution_for(space, name)(np.zeros((9, 4), np.float32))
    assert all(space.contains(action) for action in np.array(d.sample()))


def test_a_masked_dirichlet_is_the_one_over_the_allowed_shares():
    logits, mask = f32(0.5, 7, 1, -0.3), [1, 0, 1, 1]
    share, oracle = f32(0.2, 0, 0.5, 0.3), stats.dirichlet(np.exp([0.5, 1, -0.3]))

    def outputs(x):
        def scores(x, masked=True):
            make = (lambda x: tfad.mask_logits(x, mask)) if masked else (lambda x: x)
            d = tfad.Dirichlet(make(x))
            at = share if masked else share[[0, 2, 3]]
            return tf.stack([d.logp(at[None]), d.entropy(), d.kl(tfad.Dirichlet(make(-x)))])

        d = tfad.Dirichlet(tfad.mask_logits(x, mask), seed=0)
        short = with_gradient(lambda x: scores(tf.gather(x, [0, 2, 3], axis=1), False), x)
        apart = d.logp(f32([0.2, 0.1, 0.4, 0.3])), d.kl(tfad.Dirichlet(x))
        return with_gradient(scores, x), short, d.sample(), d.deterministic_sample(), apart

    found, short, draws, mean, apart = run("xla", outputs, np.tile(logits, (2000, 1)))
    assert_allclose(found[0][:2, 0], [oracle.logpdf([0.2, 0.5, 0.3]), oracle.entropy()], 1e-4)
    for ours, theirs in zip(found, short, strict=True):
        assert_allclose(ours, theirs, atol=1e-4)
    assert not draws[:, 1].any() and not mean[:, 1].any()
    assert (
        stats.kstest(draws[:, 0], stats.beta(oracle.alpha[0], oracle.alpha[1:].sum()).cdf)[1] > 1e-3
    )
    assert_allclose(mean[0, [0, 2, 3]], oracle.mean(), 1e-5)
    assert_allclose(apart, [[-1e30] * 2000, [1e30] * 2000], 1e-6)


def test_a_dirichlet_with_one_share_left_or_none():
    x = tfad.mask_logits(f32([1, 2, 3], [1, 2, 3]), [[0, 1, 0], [0, 0, 0]])
    d = tfad.Dirichlet(x)
    assert_array_equal(d.sample()[0], [0, 1, 0])
    assert_allclose([d.logp(d.sample()), -d.entropy()], [[0, np.log(2)]] * 2, atol=1e-5)
    assert_array_equal(tfad.EpsilonGreedy(1.0)(d).action[0], [0, 1, 0])
    with pytest.raises(ValueError, match="every share"):
        tfad.Dirichlet(x, validate=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("cls", [tfad.Bernoulli, tfad.Categorical])
def test_a_logit_of_plus_infinity_counts_as_nan(cls, dtype):
    x = np.array([[np.inf, 0], [0, 0]], dtype)
    d = cls(x)
    assert np.isin(d.sample(), [0, 1]).all()
    assert np.isnan([d.entropy(), d.logp(d.sample())]).tolist() == [[True, False]] * 2
    with pytest.raises(ValueError, match=r"\+inf"):
        cls(x, validate=True)


@pytest.mark.parametrize("cls", [tfad.Beta, tfad.DiagGaussian, tfad.Categorical])
def test_draws_under_vectorized_map(cls):
    x = tf.zeros([400, 1, 2])
    draws = np.ravel(tf.vectorized_map(lambda x: cls(x).sample(), x)[:, 0])
    assert stats.ks_2samp(draws, np.ravel(cls(x[:, 0], seed=0).sample())).pvalue > 1e-6


def test_a_huge_space_is_refused_before_anything_is_allocated():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with pytest.raises(ValueError, match="has 1099511627776 elements"):
        tfad.distribution_for(spaces.MultiBinary(2**40))
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 2**18


def test_parts_follow_a_subclass():
    class Shifted(tfad.DiagGaussian):
        def logp(self, x):
            return super().logp(x) + 3

    class Nest(tfad.MultiActionDistribution):
        def logp(self, x):
            return 2 * super().logp(x)

        def entropy(self):
            return super().entropy() + 1

    space = spaces.Tuple([UNIT, spaces.Discrete(3), Simplex((2,))])
    x = np.random.default_rng(0).normal(size=(5, 9)).astype(np.float32)
    children = [Shifted, tfad.Categorical, tfad.Dirichlet]
    for d in (Shifted(x[:, :4]), Nest(x, action_space=space, child_distributions=children)):
        action = d.sample()
        columns = d.log_probs_tuple(action)
        assert_allclose(columns.continuous.sum(1) + columns.discrete.sum(1), d.logp(action), 1e-4)
        assert_allclose(sum(tf.nest.flatten(d.logp_parts(action))), d.logp(action), 1e-4)
        assert_allclose(sum(tf.nest.flatten(d.entropy_parts())), d.entropy(), 1e-4)


def test_a_table_or_space_edited_in_place_counts_as_new():
    x, table, items = f32([9, 0]), np.array([[0, 1], [1, 2]]), spaces.MultiDiscrete([3, 3])
    branches, nest = spaces.MultiDiscrete([2, 3]), spaces.Dict(a=spaces.Discrete(2))
    made = tfad.distribution_for(nest)

    def greedy():
        slate = tfad.SlateMultiCategorical(x, None, 1.0, items, table)
        multi = tfad.MultiCategorical(f32([0, 1, 2, 0, 0]), action_space=branches)
        both = tfad.MultiActionDistribution(x, action_space=nest)
        found = [d.deterministic_sample() for d in (slate, multi, both, made(x))]
        return tf.nest.map_structure(lambda a: a.numpy()[0].tolist(), found)

    assert greedy() == [[0, 1], [1, 0], {"a": 0}, {"a": 0}]
    table[0], branches.nvec[:] = [2, 0], [3, 2]
    nest.spaces["a"] = spaces.Discrete(2, start=5)
    assert greedy() == [[2, 0], [2, 0], {"a": 5}, {"a": 0}]


def test_every_seed_step_and_leaf_has_its_own_stream():
    noise, x = tfad.GaussianNoise(1.0), np.zeros((1, 2), np.float32)
    step = tf.function(lambda t, seed: noise(x, timestep=t, seed=seed).action[0])
    draws = [step(tf.constant(t), tf.constant([0, t])) for t in range(1000)]
    draws += [step(tf.constant(t), tf.constant([1, s])) for s in range(20) for t in range(20)]
    draws += [noise(x, timestep=t, seed=7).action[0] for t in (0, 2**32)]
    assert len(np.unique(draws, axis=0)) == len(draws)
    assert stats.kstest(np.ravel(draws), "norm").pvalue > 1e-3
    cls = tfad.distribution_for(spaces.Tuple([spaces.Box(-np.inf, np.inf, (2,))] * 4))
    leaves = [a[0] for s in range(8) for a in cls(np.zeros((1, 16)), seed=(0, s)).sample()]
    assert len(np.unique(leaves, axis=0)) == 32


def test_a_seed_means_the_same_in_every_form():
    def draw(seed):
        return float(tfad.DiagGaussian(f32([0, 0]), seed=seed).sample()[0, 0])

    seeds = [5, -1, 2**32 + 5, 2**32 - 1, (2**32 + 5, 0), (0, 2**40), (0, 0)]
    draws = list(map(draw, seeds))
    assert len(set(draws)) == len(seeds)
    assert [draw(tf.constant(seed, tf.int64)) for seed in seeds] == draws
    assert [draw(np.array(seed)) for seed in seeds] == draws
    assert draw(tf.constant(-1, tf.int32)) == draws[1]
