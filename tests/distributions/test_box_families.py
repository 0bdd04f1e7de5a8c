"""The truncated Gaussian, the mixture, von Mises, bins and shares, beyond the common contract."""

import itertools

import mpmath
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from ray.rllib.utils.spaces.simplex import Simplex
from scipy import special, stats

from tests.modes import with_gradient
from tf_action_dists import ActionHead, GaussianNoise
from tf_action_dists._heads import HeadSpec, head_for

UNIT = spaces.Box(-1, 1, (1,))
SHARES = spaces.Box(0, 1, (3,))
# Inside, on a bound, in the tail, far outside, flat, and sloping though the std is huge.
CUTS = [(0.3, -6), (-1, -1), (1.5, -2), (-4, -2.5), (60, 0), (0.2, 15), (-60, 4), (1e9, 10)]


class Cut:
    """A truncated normal on [-1, 1], in 120 digits."""

    def __init__(self, mean, log_std):
        self.mean, self.std = mpmath.mpf(float(mean)), mpmath.exp(float(log_std))
        self.side = 1 if mean < 0 else -1
        self.mass = self.mass_below(1)
        a, b = ((end - self.mean) / self.std for end in (-1, 1))
        self.first = (mpmath.npdf(a) - mpmath.npdf(b)) / self.mass
        self.second = 1 + (a * mpmath.npdf(a) - b * mpmath.npdf(b)) / self.mass

    def mass_below(self, x):
        tails = [mpmath.ncdf(self.side * (self.mean - end) / self.std) for end in (-1, x)]
        return abs(tails[0] - tails[1])

    def logp(self, x):
        return float(mpmath.log(mpmath.npdf(x, self.mean, self.std) / self.mass))

    def cross_entropy(self, q):
        gap = self.mean - q.mean
        square = gap**2 + 2 * gap * self.std * self.first + self.std**2 * self.second
        return square / (2 * q.std**2) + mpmath.log(q.std * q.mass * mpmath.sqrt(2 * mpmath.pi))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-6), (np.float64, 1e-9)])
def test_a_truncated_gaussian_is_exact_in_every_regime(dtype, tolerance):
    head = ActionHead(spaces.Box(-1, 1, (1,), dtype), "truncated_gaussian")
    x = np.array(CUTS, dtype)
    d, close = head(x, seed=0), {"rtol": tolerance, "atol": tolerance}
    with mpmath.workdps(120):
        cuts = [Cut(*row) for row in x]
        draws = zip(cuts, d.sample().numpy().astype(float)[:, 0], strict=True)
        assert_allclose(d.sampled_action_logp(), [c.logp(a) for c, a in draws], **close)
        assert_allclose(d.entropy(), [float(c.cross_entropy(c)) for c in cuts], **close)
        means = [[float(c.mean + c.std * c.first)] for c in cuts]
        assert_allclose(d.deterministic_sample(), means, **close)
        kl = [[float(p.cross_entropy(q) - p.cross_entropy(p)) for q in cuts] for p in cuts]
    assert_allclose(head(x[:, None]).kl(head(x[None])), kl, **close)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_truncated_draw_is_the_quantile_with_its_gradient(compiled):
    family = ActionHead(spaces.Box(-1, 1, (1,), np.float64), "truncated_gaussian").parts[0].family
    rows = [(*cut, z) for cut, z in itertools.product(CUTS, [-4.5, 0.4, 3.0])]
    x, z = np.split(np.array(rows), [2], 1)

    def draw(x):
        return with_gradient(lambda x: family.from_normal(family.prepare(x), z, None), x)

    actions, gradients = map(np.asarray, tf.function(draw, jit_compile=compiled)(x))
    with mpmath.workdps(120):
        for (*cut, z), (a,), gradient in zip(rows, actions, gradients, strict=True):

            def share(mean, log_std, a=a):
                return (c := Cut(mean, log_std)).mass_below(a) / c.mass

            assert_allclose(float(share(*cut)), special.ndtr(z), atol=2e-6)
            steps = np.diag([1e-6 * max(1, abs(cut[0])), 1e-6])
            slopes = [float(share(*cut - h) - share(*cut + h)) / (2 * h.sum()) for h in steps]
            assert_allclose(gradient, slopes / np.exp(Cut(*cut).logp(a)), 1e-3, 1e-6)


@pytest.mark.parametrize(
    ("space", "dist"),
    [
        *(
            (box, name)
            for box in (UNIT, spaces.Box(1000.1, 1001.3, (1,), np.float64))
            for name in ("truncated_gaussian", "von_mises", ("mixture", {"components": 2}))
        ),
        (spaces.Box(-np.inf, np.inf, (1,)), ("mixture", {"components": 2})),
        (spaces.Box(3, np.inf, (1,)), ("mixture", {"components": 2})),
        (UNIT, ("discretized", {"bins": 4, "ordinal": True})),
        (UNIT, ("beta", {"initial_std": 0.01})),
        (spaces.Discrete(1001), "ordinal"),
        (spaces.MultiBinary(6), ("subset", {"k": 3})),
    ],
    ids=str,
)
def test_extreme_inputs_are_sound(space, dist):
    head = ActionHead(space, dist)
    x = np.float32(list(itertools.product([-60, -1, 0, 60], repeat=head.width)))
    x = tf.constant(np.tile(x, (1 + 1000 // len(x), 1)))

    with tf.GradientTape() as tape:
        tape.watch(x)
        d = head(x, seed=0)
        scores = d.logp(tf.stop_gradient(d.sample())), d.entropy(), d.kl(head(x[::-1]))
    draws, greedy, (logp, entropy, kl) = d.sample(), d.deterministic_sample(), scores
    gradient = tape.gradient(scores, x)
    assert np.abs([logp, entropy]).max() < 1e6
    assert np.isfinite(kl).all() and np.isfinite(gradient).all()
    assert all(map(space.contains, np.unique([*draws.numpy(), *greedy.numpy()], axis=0)))


@pytest.mark.parametrize("space", [spaces.Box(-3, 5, (2,)), spaces.Box(-np.inf, np.inf, (2,))])
def test_a_mixtures_greedy_action_is_its_highest_peak(space):
    head = ActionHead(space, "mixture", components=3)
    x = np.random.default_rng(0).normal(0, 0.7, (6, head.width))
    axis = np.linspace(-3, 5, 161)
    grid = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 1, 2)
    d = head(x)
    highest = np.vstack([head(x[None]).logp(part) for part in np.array_split(grid, 8)]).max(0)
    assert (d.logp(d.deterministic_sample()) > highest - 1e-3).numpy().all()


def test_an_unbounded_mixture_with_a_fixed_element_agrees_with_scipy():
    space = spaces.Box(np.float32([-np.inf, 2]), np.float32([np.inf, 2]))
    x = np.random.default_rng(0).normal(0, 0.6, 10)
    weights, (mean, log_std) = special.softmax(x[:2]), x[2:].reshape(2, 2, 2)[..., 0]
    parts = stats.norm(mean + np.array([-1, 1]) * 0.5**0.5, np.exp(log_std) * 0.5**0.5)
    draws, logp = map(
        np.asarray, ActionHead(space, "mixture", components=2)(x, seed=0).sample_logp(5000)
    )
    assert (draws[:, 1] == 2).all()
    assert_allclose(logp, np.log(parts.pdf(draws[:, :1]) @ weights), atol=1e-6)
    assert stats.kstest(draws[:, 0], lambda a: parts.cdf(a[:, None]) @ weights).pvalue > 1e-3


@pytest.mark.parametrize("kappa", [1e-4, 0.5, 11.9, 12.1, 300, 1e8])
def test_von_mises_is_exact_at_any_concentration(kappa):
    head = ActionHead(spaces.Box(-np.pi, np.pi, (1,), np.float64), "von_mises")
    d = head(np.float32([0, 0, -0.5 * np.log(kappa)]), seed=1)
    with mpmath.workdps(40):
        i0, i1 = (mpmath.besseli(n, kappa) for n in (0, 1))
        assert_allclose(
            d.entropy(), float(mpmath.log(2 * mpmath.pi * i0) - kappa * i1 / i0), atol=5e-6
        )
    draws, logp = map(np.ravel, d.sample_logp(20_000))
    assert_allclose(logp, stats.vonmises(kappa).logpdf(draws), atol=3e-5)
    assert stats.kstest(draws, stats.vonmises(kappa).cdf).pvalue > 1e-3


def test_angles_and_their_noise_wrap():
    d = ActionHead(spaces.Box(0, 360, (1,)), "von_mises")(np.float32([[-2, 0.1, 0]] * 4000))
    assert_allclose(d.logp([[0.0]]), d.logp([[360.0]]), atol=1e-6)
    centre, noisy = d.deterministic_sample().numpy(), GaussianNoise(20.0)(d, seed=0).action.numpy()
    assert noisy.min() >= 0 and noisy.max() <= 360 and 0.3 < (noisy < 180).mean() < 0.5
    assert stats.kstest(((noisy - centre + 180) % 360 - 180).ravel() / 20, "norm").pvalue > 1e-3


def test_bins_include_both_bounds_and_score_the_nearest():
    x = np.arange(11.0, dtype="f") / 10
    d = ActionHead(spaces.Box(-0.4, 0.4, (1,)), "discretized")(x, seed=0)
    assert_allclose(np.unique(d.sample(2000)), np.linspace(-0.4, 0.4, 11), atol=1e-7)
    between = np.float32([[-0.4], [-0.361], [-0.359], [0.03], [0.4]])
    assert_allclose(d.logp(between), special.log_softmax(x)[[0, 0, 1, 5, 10]], atol=1e-6)
    assert d.logp([0.5]) == np.float32(-1e30)


@pytest.mark.parametrize("ordinal", [False, True])
def test_a_mask_leaves_the_odds_of_the_other_bins(ordinal):
    head = ActionHead(UNIT, "discretized", bins=5, ordinal=ordinal)
    x, values = np.float32([[0.3, -1, 2, 0.5, -0.7]]), np.linspace(-1, 1, 5, dtype="f")[:, None]
    mask = np.array([0, 1, 0, 1, 1])
    expected = np.exp(head(x).logp(values)) * mask
    assert_allclose(np.exp(head(x, mask).logp(values)), expected / expected.sum(), atol=1e-6)
    twice = head(head.masked(x, [0, 1, 1, 1, 1]), [1, 1, 0, 1, 1])
    assert_allclose(np.exp(twice.logp(values)), expected / expected.sum(), atol=1e-6)


@pytest.mark.parametrize(
    ("space", "normalized"), [(Simplex((3,)), False), (SHARES, False), (SHARES, True)]
)
def test_shares_take_a_mask(space, normalized):
    head = head_for(space, HeadSpec("dirichlet", normalized=normalized))
    x = np.float32([0.5, 3.0, 1.0])
    d, oracle = head(x, [1, 0, 1], seed=0), stats.beta(*np.exp(x[[0, 2]]))
    draws, logp = map(np.asarray, d.sample_logp(2000))
    shares = (draws + 1) / 2 if normalized else draws
    assert_array_equal(shares[:, 1], 0)
    assert_allclose(shares.sum(1), 1, atol=1e-6)
    assert_allclose([logp, d.logp(draws)], [oracle.logpdf(shares[:, 0])] * 2, atol=1e-3)
    assert_allclose(d.entropy(), oracle.entropy(), atol=1e-5)
    assert stats.kstest(shares[:, 0], oracle.cdf).pvalue > 1e-3


def test_a_flat_mask_over_a_nest_covers_only_its_discrete_leaves():
    space = spaces.Dict(a=spaces.Discrete(2), b=Simplex((3,)), c=UNIT)
    head = ActionHead(space, {"c": ("discretized", {"bins": 3})})
    x = np.zeros((200, head.width), "f")
    flat = head(x, [0, 1]).sample()
    assert np.all(flat["a"]) and np.all(flat["b"]) and len(np.unique(flat["c"])) == 3
    keyed = head(x, {"b": [0, 1, 1], "c": [0, 0, 1]}).sample()
    assert not np.any(keyed["b"][:, 0]) and np.all(keyed["c"] == 1)
    with pytest.raises(ValueError, match="masked by key"):
        head(x, np.ones(8))
    with pytest.warns(UserWarning, match="is ignored"):  # as an observation's was at 85cc1a5
        head.masked(x, {"a": [0, 1], "b": [1]}, strict=False)


@pytest.mark.parametrize(
    ("space", "dist", "options", "message"),
    [
        (spaces.Box(0, np.inf, (1,)), "truncated_gaussian", {}, "finite bounds"),
        (spaces.Box(0, np.inf, (1,)), "von_mises", {}, "finite bounds"),
        (spaces.Discrete(3), "discretized", {}, "a float Box"),
        (UNIT, "discretized", {"bins": 1}, "bins must be .* at least 2"),
        (UNIT, "discretized", {"bins": 2.5}, "bins must be a whole"),
        (UNIT, "mixture", {"components": 0}, "components must"),
        (UNIT, "ordinal", {}, "Discrete"),
        (spaces.Box(-1, 1, (3,)), "dirichlet", {}, r"Box\(0, 1"),
        (spaces.MultiBinary(3), "subset", {"k": 4}, "k=4 of 3"),
        (spaces.MultiBinary(3), "subset", {"k": 0}, "k must be"),
        (spaces.MultiBinary(3), "subset", {}, "number of ones"),
        (UNIT, "beta", {"initial_std": 0.6}, "at most 0.57"),
        (UNIT, "squashed_gaussian", {"initial_std": 1.0}, "at most 0.94"),
    ],
)
def test_refusals_name_the_leaf(space, dist, options, message):
    with pytest.raises(ValueError, match=f"at 'arm'.*{message}"):
        ActionHead(spaces.Dict(arm=space), dist, **options)
