"""Continuous inputs that go wrong in the field. Literal values come from mpmath."""

import mpmath
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import tf_action_dists as tfad
from tests.modes import f32, run, with_gradient

pytestmark = pytest.mark.parametrize("mode", ["eager", "graph"])
Squashed = tfad.SquashedGaussian


def many(*row):
    return np.tile(f32(row), (20_000, 1))


@pytest.mark.parametrize(
    ("score", "x", "expected"),
    [
        (lambda x: Squashed(x).entropy(), [0, 0], 0.669804),
        (lambda x: Squashed(x).entropy(), [0, 2], -7.074345),
        (lambda x: Squashed(x).entropy(), [10, 0], -17.19477),
        (lambda x: Squashed(x).kl(Squashed(f32([1, 0]))), [0, 0], 0.5),
        (lambda x: Squashed(x, None, 35, 45).logp([[40.0]]), [0, 0], -2.528376),
        (lambda x: Squashed(x).logp([[0.5]]), [0, -4], -446.3643),
        (lambda x: tfad.Beta(x).entropy(), [0, 0], -0.077459),
        (lambda x: tfad.Beta(x).kl(tfad.Beta(f32([1, -1]))), [0, 0], 0.187880),
        (lambda x: tfad.Beta(x, None, -2, 2).logp([[0.0]]), [0, 0], -1.075063),
        (lambda x: tfad.Dirichlet(x).entropy(), [20, 20, 20], -19.9087),
    ],
)
def test_known_values(mode, score, x, expected):
    value, gradient = run(mode, lambda x: with_gradient(score, x), f32(x))
    assert_allclose(value, expected, rtol=3e-6, atol=2e-6)
    assert np.isfinite(gradient).all() and gradient.any()


def test_extreme_log_std_is_finite_and_can_come_back(mode):
    def outputs(x):
        d = tfad.DiagGaussian(x)
        gradient = with_gradient(lambda x: tfad.DiagGaussian(x).logp([[1.0]]), x)[1]
        return (
            d.sample(),
            d.sampled_action_logp(),
            d.kl(tfad.DiagGaussian(x[::-1])),
            d.kl(d),
            d.log_std,
            gradient,
        )

    *values, self_kl, log_std, gradient = run(mode, outputs, f32([0, 45], [0, 89], [0, -104]))
    assert all(np.isfinite(v).all() for v in values)
    assert_array_equal(self_kl, 0)
    assert_array_equal(log_std[:, 0], [20, 20, -20])
    assert_array_equal(np.sign(gradient[:, 1]), [-1, -1, 1])


def test_squashed_entropy_over_its_whole_range(mode):
    def exact(mean, log_std):
        mean, std = float(mean), mpmath.exp(float(log_std))
        cuts = sorted({-9, 0, 9, *np.clip([(z - mean) / float(std) for z in (-3, 0, 3)], -9, 9)})
        slope = mpmath.quad(
            lambda u: -2 * mpmath.npdf(u) * mpmath.log(mpmath.cosh(mean + std * u)), cuts
        )
        return float(slope + log_std + mpmath.log(2 * mpmath.pi * mpmath.e) / 2)

    x = f32(*[(m, s) for m in (0, -0.7, 3, 30) for s in (-5, -1, 0.5, 2)])
    entropy = run(mode, lambda x: Squashed(x).entropy(), x)
    assert_allclose(entropy, [exact(*r) for r in x.tolist()], atol=2e-5)


def test_sac_path_in_saturation(mode):
    def own(x):
        d = Squashed(x, seed=0)
        return d.logp(d.sample())

    value, gradient = run(mode, lambda x: with_gradient(own, x), many(10, 0))
    assert_allclose(value.mean(), 17.195, atol=0.05)
    assert_allclose(gradient.mean(0), [2, -1], atol=0.05)


@pytest.mark.parametrize(("low", "high"), [(-1, 1), (-2, 2), (0, 1), (35, 45)])
def test_ppo_path_in_saturation(mode, low, high):
    def draw(x):
        d = Squashed(x, None, low, high, seed=0)
        return d.sample(), d.sampled_action_logp(), d.sample_logp()[1]

    x = np.concatenate([many(10, 0), many(-10, 0), many(0, -1)])
    action, recorded, exact = run(mode, draw, x)
    rescored = run(mode, lambda x, a: Squashed(x, None, low, high).logp(a), x, action)
    assert np.isfinite(recorded).all() and np.isfinite(exact).all()
    assert_allclose(recorded, rescored, atol=1e-5)
    assert_allclose(recorded[-20_000:], exact[-20_000:], atol=1e-4)


@pytest.mark.parametrize("cls", [Squashed, tfad.Beta])
@pytest.mark.parametrize(("low", "high"), [(-1, 1), (0, 1), (0.1, 0.7), (35, 45)])
def test_actions_on_and_past_a_bound(mode, cls, low, high):
    a = f32([low], [high], [low - 1e-6], [high * (1 + 1e-6)], [low - 1], [np.inf])
    value, gradient = run(
        mode,
        lambda x: with_gradient(lambda x: cls(x, None, low, high).logp(a), x),
        np.zeros((6, 2), "f"),
    )
    assert (np.abs(value[:4]) < 100).all() and np.isfinite(gradient).all() and gradient[:4].all()
    assert_array_equal(value[4:], np.float32(-1e30))
    assert not gradient[4:].any()


@pytest.mark.parametrize("cls", [tfad.DiagGaussian, Squashed, tfad.Beta, tfad.Dirichlet])
def test_draws_are_reparameterised(mode, cls):
    """The path derivative of -logp(draw) averages to the derivative of the entropy."""

    def gradients(x):
        own = with_gradient(lambda x: -cls(x, seed=0).sample_logp()[1], x)[1]
        return own, with_gradient(lambda x: cls(x).entropy(), x)[1]

    own, exact = run(mode, gradients, many(1.0, 0.5))
    assert_allclose(own.mean(0), exact[0], atol=0.04)


def test_a_clipped_gaussian_puts_the_tails_on_the_bounds(mode):
    cls = tfad.distribution_for(spaces.Box(np.float32([0]), np.float32([1])))
    x, a = f32([0.5, 0], [0.5, 0], [0.5, 0], [30, 0]), f32([0], [0.25], [1], [0])
    logp = run(mode, lambda x: cls(x).logp(a), x)
    expected = [stats.norm.logcdf(-0.5), stats.norm.logpdf(-0.25), *stats.norm.logcdf([-0.5, -30])]
    assert_allclose(logp, expected, rtol=1e-6)
    draws = run(mode, lambda x: cls(x, seed=0).sample(), many(0.5, 0))
    assert_allclose([np.mean(draws == 0), np.mean(draws == 1)], stats.norm.cdf(-0.5), atol=0.01)


def test_dirichlet_mean(mode):
    mean = run(
        mode, lambda x: tfad.Dirichlet(x).deterministic_sample(), f32([2, 2, 3], [90, 90, 91])
    )
    assert_allclose(mean, [[0.2119, 0.2119, 0.5761]] * 2, atol=1e-4)


def test_a_dirichlet_too_wide_to_be_transposed(mode):
    x = np.random.default_rng(0).normal(0.5, 0.5, 20).astype(np.float32)
    oracle = stats.dirichlet(np.exp(x.astype(np.float64)))

    def outputs(x):
        d = tfad.Dirichlet(x, seed=0)
        return d.sample(), d.sampled_action_logp(), d.logp(d.sample()), d.entropy()

    draws, drawn_logp, logp, entropy = run(mode, outputs, many(*x))
    assert_allclose(draws.mean(0), oracle.mean(), atol=2e-3)
    assert_allclose(draws.var(0), oracle.var(), rtol=0.1)
    assert_allclose(entropy, oracle.entropy(), rtol=1e-5)
    assert_allclose(drawn_logp, logp, rtol=1e-6)
    first = draws[:50].astype(np.float64)
    assert_allclose(logp[:50], oracle.logpdf(first.T / first.sum(1)), rtol=1e-5)


def test_dirichlet_with_tiny_concentration(mode):
    def draw(x):
        d = tfad.Dirichlet(x, seed=0)
        return d.sample(), d.sampled_action_logp()

    draws, logp = run(mode, draw, many(-10, -10, -10))
    assert np.mean(draws.max(1) > 0.99) > 0.999 and np.isfinite(logp).all()
    assert_allclose(draws.mean(0), 1 / 3, atol=0.015)
    for logit in (-3, -6):
        x = many(logit, logit, logit)
        draws, _ = run(mode, draw, x)
        score = run(
            mode, lambda x, a: with_gradient(lambda x: tfad.Dirichlet(x).logp(a), x)[1], x, draws
        )
        assert_allclose(score.mean(0), 0, atol=0.02)


def test_dirichlet_with_huge_concentration(mode):
    x = f32([20, 20, 20 + np.log(2)], [0, 0, 89])

    def outputs(x):
        d = tfad.Dirichlet(x)
        entropy = with_gradient(lambda x: tfad.Dirichlet(x).entropy(), x)
        return (
            d.logp([[0.25, 0.25, 0.5]]),
            d.sample(),
            d.sampled_action_logp(),
            d.kl(tfad.Dirichlet(x[::-1])),
            *entropy,
        )

    values = run(mode, outputs, x)
    assert_allclose(values[0][0], 21.2813, atol=1e-3)
    assert all(np.isfinite(v).all() for v in values)


@pytest.mark.parametrize("level", [-12, -3, 0, 5, 15, 40])
def test_dirichlet_against_mpmath_at_every_scale(mode, level):
    x, y = f32([0, 0.5, -1]) + level, f32([0.3, 0.5, -0.5]) + level
    with mpmath.workdps(60):
        a, b = ([mpmath.exp(v) + mpmath.mpf("1e-7") for v in r[0].tolist()] for r in (x, y))

        def cross_entropy(b):
            log_norm = mpmath.loggamma(sum(b)) - sum(map(mpmath.loggamma, b))
            mean_logs = [mpmath.digamma(v) - mpmath.digamma(sum(a)) for v in a]
            return -log_norm - mpmath.fdot([v - 1 for v in b], mean_logs)

        expected = [float(cross_entropy(a)), float(cross_entropy(b) - cross_entropy(a))]
    got = run(
        mode,
        lambda x, y: (tfad.Dirichlet(x).entropy(), tfad.Dirichlet(x).kl(tfad.Dirichlet(y))),
        x,
        y,
    )
    assert_allclose(np.ravel(got), expected, rtol=3e-5)


def test_gradients_flow_through_loops(mode):
    def entropy(x):
        return tf.map_fn(lambda step: tfad.DiagGaussian(step).entropy(), x)

    gradient = run(mode, lambda x: with_gradient(entropy, x)[1], np.zeros((3, 2, 2), "f"))
    assert_array_equal(gradient, np.tile([0, 1], (3, 2, 1)))


@pytest.mark.parametrize("cls", [Squashed, tfad.Beta])
def test_logp_has_the_gradient_of_the_density_at_the_action(cls, mode):
    def density(a):
        u = (a + 2) / 6
        if cls is Squashed:
            return stats.norm(0.3, np.exp(-0.4)).logpdf(special.logit(u) / 2) - np.log(u * (1 - u))
        return stats.beta(*1 + np.logaddexp(0, [0.3, -0.4])).logpdf(u)

    x, a = np.tile([0.3, -0.4], (3, 1)), np.array([[-1.5], [0.5], [3.0]])
    found = run(mode, lambda x, a: with_gradient(cls(x, None, -2, 4).logp, a)[1], x, a)
    assert_allclose(found, (density(a + 1e-6) - density(a - 1e-6)) / 2e-6, rtol=1e-5)
