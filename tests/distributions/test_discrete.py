"""Discrete inputs that go wrong in the field. Literal values come from mpmath."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

import tf_action_dists as tfad
from tests.distributions.cases import Finite, plackett_luce
from tests.modes import f32, run, with_gradient

FMIN, INF, IMPOSSIBLE = np.finfo(np.float32).min, np.inf, np.float32(-1e30)
pytestmark = pytest.mark.parametrize("mode", ["eager", "graph"])


def slate(x, k, **options):
    space = spaces.MultiDiscrete([int(x.shape[-1])] * k)
    return tfad.SlateMultiCategorical(x, action_space=space, **options)


@pytest.mark.parametrize(
    "make",
    [
        tfad.Categorical,
        tfad.GumbelSoftmax,
        lambda x: slate(x, 1),
        lambda x: tfad.MultiCategorical(tf.pad(x, [[0, 0], [0, 1]]), None, [3, 1]),
    ],
)
def test_masked_entropy_and_kl(mode, make):
    def scores(x, y):
        return (
            with_gradient(lambda x: 1.01 * make(x).entropy(), x),
            with_gradient(lambda x: make(x).kl(make(y)), x),
            with_gradient(lambda y: make(x).kl(make(y)), y),
        )

    x, y = (f32(*([first, 1, masked] for masked in (-INF, FMIN, -1e9))) for first in (0, 1))
    results = run(mode, scores, x, y)
    for (value, gradient), expected in zip(
        results, [1.01 * 0.582203, 0.110944, 0.110944], strict=True
    ):
        assert_allclose(value, expected, atol=1e-6)
        assert not gradient[:, 2].any() and np.isfinite(gradient).all() and gradient[:, 0].all()


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.float32, tf.float64], ids=str)
def test_mask_logits_holds_at_any_temperature(mode, dtype):
    def outputs(x, temperature):
        def make(x):
            return tfad.Categorical(
                tfad.mask_logits(tf.cast(x, dtype), [1, 1, 0]), None, temperature
            )

        return make(x).sample(), *with_gradient(lambda x: make(x).entropy(), x)

    for temperature, entropy in [(1e-30, 0), (0.5, 0.365334), (1e35, np.log(2))]:
        x = np.tile(f32([0, 1, 50]), (300, 1))
        draws, value, gradient = run(mode, outputs, x, np.float32(temperature))
        assert draws.max() == 1
        assert_allclose(value, entropy, atol=1e-6)
        assert np.isfinite(gradient).all() and not gradient[:, 2].any()


def test_kl_is_accurate_and_never_negative(mode):
    def kl(x, y):
        return tfad.Categorical(x).kl(tfad.Categorical(y))

    x = f32([-84.742, -7.2213, -0.00073051, -51.313, -103.49])
    y = f32([-86.197, -5.939, -0.0026379, -53.358, -105.7])
    assert_allclose(run(mode, kl, x, y), 9.6846e-4, rtol=2e-4)
    x = np.random.default_rng(0).normal(size=(500, 5)).astype("f")
    assert run(mode, kl, x, x + 1e-6 * x[::-1]).min() >= 0


@pytest.mark.parametrize("masked", [-INF, FMIN])
@pytest.mark.parametrize("sizes", [[3], [3, 3], [3, 2]], ids=str)
def test_a_fully_masked_branch_is_uniform(mode, masked, sizes):
    def outputs(x):
        def make(x):
            return tfad.MultiCategorical(x, None, sizes, temperature=0.5, seed=0)

        action = np.ones((1, len(sizes)))
        return (
            make(x).sample(),
            make(x).multi_entropy(),
            with_gradient(lambda x: make(x).logp(action), x)[1],
        )

    x = np.zeros((3001, sum(sizes)), "f")
    x[1:, :3], x[0, 0] = masked, 50
    draws, entropy, gradient = run(mode, outputs, x)
    assert_allclose(np.bincount(draws[1:, 0]) / 3000, [1 / 3] * 3, atol=0.03)
    assert_allclose(entropy[:2, 0], [0, np.log(3)], atol=1e-6)
    assert not gradient[1:, :3].any()


@pytest.mark.parametrize(
    "action",
    [[2], [-1], [4], [0.5], [INF], [2**32], np.int8([-128]), np.float16([7]), np.uint8([255])],
    ids=str,
)
@pytest.mark.parametrize("cls", [tfad.Categorical, tfad.GumbelSoftmax])
def test_impossible_actions(mode, cls, action):
    value, gradient = run(
        mode, lambda x, a: with_gradient(lambda x: cls(x).logp(a), x), f32([0, 1, -INF, 2]), action
    )
    assert value == IMPOSSIBLE and not gradient.any()


def test_a_nan_action_stays_visible(mode):
    assert np.isnan(run(mode, lambda x, a: tfad.Categorical(x).logp(a), f32([0, 1]), f32(np.nan)))


def test_arrays_are_batch_first_and_lists_are_per_branch(mode):
    def scores(x):
        d = tfad.MultiCategorical(x, None, [2, 2])
        return (
            d.logp(np.array([[0, 1], [0, 1]])),
            d.logp([[0, 0], [1, 1]]),
            d.logp([[0, 1], [0, 1]]),
        )

    array, listed, other = run(mode, scores, f32([0, 1, 0, 3], [0, 1, 0, 3]))
    assert_allclose([array, listed], -1.361849, atol=1e-6)
    assert_allclose(other, [-4.361849, -0.361849], atol=1e-6)


def test_cats_share_the_draw(mode):
    def outputs(x):
        d = tfad.MultiCategorical(x, None, [2, 3])
        return (
            d.sample(),
            tf.stack([c.sample() for c in d.cats], 1),
            d.entropy(),
            sum(c.entropy() for c in d.cats),
        )

    joint, parts, *entropies = run(mode, outputs, np.zeros((50, 5), "f"))
    assert_array_equal(joint, parts)
    assert_allclose(*entropies, rtol=1e-6)


def test_slate_scores(mode):
    actions = np.array([[0, 2], [1, 1], [0, 3]])
    value, gradient = run(
        mode, lambda x: with_gradient(lambda x: slate(x, 2).logp(actions), x), np.zeros((3, 3), "f")
    )
    assert_allclose(value, [-1.791759, IMPOSSIBLE, IMPOSSIBLE], rtol=1e-6)
    assert_allclose(gradient, [[2 / 3, -5 / 6, 1 / 6], [0] * 3, [0] * 3], atol=1e-6)


def test_slate_with_one_dominant_item(mode):
    logp = run(mode, lambda x: slate(x, 3).logp(np.array([[0, 1, 2]])), f32([200, 0, 0, 0]))
    assert_allclose(logp, -np.log(6), atol=1e-4)


def test_slate_of_ten_from_ten_thousand(mode):
    def outputs(x):
        d = slate(x, 10, seed=0)
        return d.sample(), d.deterministic_sample(), d.sampled_action_logp()

    x = np.random.default_rng(0).normal(size=(2, 10_000)).astype("f")
    draws, greedy, logp = run(mode, outputs, x)
    assert_array_equal(greedy, np.argsort(-x)[:, :10])
    weights = np.exp(x.astype(float))
    taken = np.take_along_axis(weights, draws, 1)
    left = weights.sum(1, keepdims=True) - taken.cumsum(1) + taken
    assert_allclose(logp, np.log(taken / left).sum(1), rtol=1e-6)


def test_slate_estimates_and_their_gradients_are_unbiased(mode):
    def outputs(x, y):
        return (
            slate(x, 3, seed=1).sample(),
            *with_gradient(lambda x: slate(x, 3, seed=1).entropy(), x),
            *with_gradient(lambda x: slate(x, 3, seed=1).kl(slate(y, 3)), x),
        )

    pairs = np.array(
        [
            ([0.5, -1, 1.5, 0], [0, 0.5, -1, 1]),
            ([0.5, -INF, 1.5, -INF], [0, -INF, -1, -INF]),  # too few allowed
            ([0.5, -INF, -INF, -INF], [0, 0.5, -1, 1]),  # only ours masked
            ([0.5, -1, 1.5, 0], [-INF] * 4),  # theirs all masked
        ]
    )
    oracle = plackett_luce(3)
    found = run(mode, outputs, *np.repeat(np.float32(pairs), 40_000, 0).swapaxes(0, 1))
    for (x, y), draws, *results in zip(pairs, *(np.split(a, 4) for a in found), strict=True):
        possible = Finite({s: p for s, p in oracle(x).table.items() if p})
        assert possible.fit(draws[:4000]) > 1e-3
        exact = [lambda x: oracle(x).entropy(), lambda x, y=y: oracle(x).kl(oracle(y))]
        for value, gradient, f in zip(results[::2], results[1::2], exact, strict=True):
            assert_allclose(value.mean(), f(x), atol=0.015)
            slopes = [(f(x + h) - f(x - h)) / 2e-5 for h in 1e-5 * np.eye(4)]
            assert_allclose(gradient.mean(0), slopes, atol=0.015)


def test_gumbel_softmax(mode):
    def outputs(x):
        def draw(hard):
            return with_gradient(
                lambda x: (
                    tfad.GumbelSoftmax(x, straight_through=hard, seed=0).sample() * [1, 2, 3, 4]
                ),
                x,
            )

        d = tfad.GumbelSoftmax(x)
        return d.logp([1]), d.sampled_action_logp(), draw(False), draw(True)

    index, drawn, soft, hard = run(mode, outputs, f32([0, 1, 2, -INF]))
    assert_allclose(index, -1.407606, atol=1e-6)
    assert -2.5 < drawn < 0 and soft[0][0, 3] == 0
    assert_array_equal(hard[0] / [1, 2, 3, 4], np.eye(4)[(soft[0] / [1, 2, 3, 4]).argmax(1)])
    assert_allclose(hard[1], soft[1])
    assert soft[1][0, :3].all()


@pytest.mark.parametrize(
    ("make", "x", "action", "cause"),
    [
        (tfad.Categorical, [0, 1, -INF], 2, "action is masked"),
        (tfad.Categorical, [0, 1, 2], 3, "out of range"),
        (tfad.Categorical, [0, 1, 2], np.nan, "action is NaN"),
        (tfad.Categorical, [FMIN] * 3, 0, "every action of a row is masked"),
        (lambda x, **o: slate(x, 2, **o), [0, 1, 2], [1, 1], "repeats an item"),
        (lambda x, **o: slate(x, 2, **o), [0, FMIN, FMIN], [0, 1], "fewer than 2"),
        (
            lambda x, **o: slate(x, 2, all_slates=[[0, 1], [1, 0]], **o),
            [0, 1],
            [1, 1],
            "not in all_slates",
        ),
        (tfad.Beta, [0, 0], [1.5], "out of range"),
        (tfad.Dirichlet, [0, 0], [0, 0], "does not sum to 1"),
    ],
)
def test_validate_names_the_cause(mode, make, x, action, cause):
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match=cause):
        run(mode, lambda x, a: make(x, validate=True).logp(a), f32(x), f32(action))
