"""Allocations of whole units and of floats, on a head."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, optimize, special, stats

import tf_action_dists as tfad
from tests.distributions.cases import allocations
from tests.limits.test_bounds import inputs
from tf_action_dists import ActionHead
from tf_action_dists._numerics import sums
from tf_action_dists.testing import check_family

SIZES = [4, 6, 3, 5, 2]
IMPOSSIBLE = np.float32(-1e30)


@pytest.mark.parametrize("word", ["total", "at_most"])
def test_whole_units_against_enumeration(word):
    """Each row has its own total, bounds and mask, and the last has inputs far from zero."""
    start, rng = np.array([0, -2, 1, 0, 0]), np.random.default_rng(0)
    head = ActionHead(spaces.MultiDiscrete(SIZES, start=start), "allocation", **{word: "stock"})
    x, y = (inputs(head, 4, seed) * np.float32([[1], [1], [2], [9]]) for seed in range(2))
    totals, mask = np.array([7, 4, 9, 6]), np.ones((4, sum(SIZES)), bool)
    mask[1:, [1, 5, 6, 14]] = False
    low, high = np.zeros((4, 5), int), np.tile(np.array(SIZES) - 1, (4, 1))
    low[2], high[2, 3] = [0, 1, 1, 2, 0], 2
    limits = {"bounds": (low + start, high + start), "total": totals + start.sum()}
    p, q = (head(each, mask, **limits, seed=1) for each in (x, y))
    draws, greedy, probs = p.sample(1000).numpy() - start, p.deterministic_sample(), p.probs()
    for row, total in enumerate(totals):
        allowed = [
            own & (np.arange(len(own)) >= a) & (np.arange(len(own)) <= b)
            for own, a, b in zip(
                np.split(mask[row], np.cumsum(SIZES)[:-1]), low[row], high[row], strict=True
            )
        ]
        oracle = allocations(SIZES, total, at_most=word == "at_most", allowed=allowed)
        ours, theirs = oracle(x[row]), oracle(y[row])
        masses, one = np.exp(ours.logps), head(p.inputs[row])
        assert_allclose(one.logp(ours.actions + start), ours.logps, 1e-5, 1e-5)
        assert_allclose(p.entropy()[row], -masses @ ours.logps, atol=1e-5)
        assert_allclose(p.kl(q)[row], masses @ (ours.logps - theirs.logps), 1e-5, 1e-5)
        assert_array_equal(greedy[row] - start, ours.actions[masses.argmax()])
        marginals = [np.bincount(ours.actions[:, i], masses, n) for i, n in enumerate(SIZES)]
        assert_allclose(probs[row], np.concatenate(marginals), atol=1e-6)
        seen = (draws[:, row, None] == ours.actions).all(2).sum(0)
        assert seen.sum() == 1000
        assert (stats.binom(1000, masses).sf(seen - 1) > 1e-6).all()
        others = rng.integers(SIZES, size=(50, 5))
        is_feasible = (others[:, None] == ours.actions).all(2).any(1)
        assert_array_equal(one.logp(others + start) > IMPOSSIBLE, is_feasible)


def test_large_tables_are_joined_in_a_loop_with_the_same_results(monkeypatch):
    def results(start):  # Each start has its own traces.
        space = spaces.MultiDiscrete(SIZES, start=[start, 0, 0, 0, 0])
        head = ActionHead(space, "allocation", total=7 + start)
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            x = tf.constant(inputs(head, 3))
            d = head(x, seed=0)
            scores = d.sample_logp()[1] + d.entropy()
            actions = [
                a - np.array([start, 0, 0, 0, 0]) for a in (d.sample(), d.deterministic_sample())
            ]
            return session.run([scores, *tf.gradients(scores, x), *actions])

    whole = results(0)
    monkeypatch.setattr(sums, "_MOST_AT_ONCE", 200)
    monkeypatch.setattr(sums, "_TERMS_IN_A_CHUNK", 130)
    for ours, expected in zip(results(1), whole, strict=True):
        assert_allclose(ours, expected, atol=1e-6)


def test_a_hundred_elements_share_a_thousand_units():
    """Flat curves count the allocations, and narrow ones leave the one that the logits name."""
    head = ActionHead(spaces.MultiDiscrete([26] * 100), "allocation", total=1000)
    wanted = np.tile([0, 20, 7, 13], 25)
    x = np.float32([np.repeat([0, 99], 100), [*np.log(wanted + 1e-9), *[-9] * 100]])
    count = np.ones(1, object)
    for _ in range(100):
        count = np.convolve(count, np.ones(26, object))[:1001]
    d, log_count = head(x, seed=0), float(np.log(float(count[1000])))
    assert head.width == 200
    assert_array_equal(d.sample().numpy().sum(1), 1000)
    assert_array_equal(d.sample()[1], wanted)
    assert_allclose(d.sampled_action_logp(), [-log_count, 0], 1e-6, 1e-6)
    assert ActionHead(spaces.MultiDiscrete([1001] * 100), "allocation", total=1000).width == 200
    with pytest.raises(ValueError, match="over the limit of"):
        ActionHead(spaces.MultiDiscrete([2001] * 100), "allocation", total=2000)


def test_a_total_that_cannot_be_met_gives_the_range_that_can():
    space = spaces.Box(1, 5, (3,), np.int32)
    with pytest.raises(ValueError, match=r"total=16 cannot be met.* between 3 and 15"):
        ActionHead(space, "allocation", total=16)
    with pytest.raises(ValueError, match=r"at_most=0\.5 cannot be met.* between 3 and 15"):
        ActionHead(spaces.Box(1, 5, (3,)), "allocation", at_most=0.5)
    head, x = ActionHead(space, "allocation", total="stock", max_total=12), np.zeros((2, 6))
    for limits, message in [
        ({"total": [5, 2]}, r"total 2 of .* between 3 and 15"),
        ({"total": 4.5}, "in whole units"),
        ({"total": 7, "bounds": (1, 2)}, "between 3 and 6"),
        ({"total": 13}, "above 12.* max_total"),
        ({"total": 4, "mask": np.tile([1, 0, 0, 1, 1], 3)}, "no total between 3 and 6"),
        ({}, "comes with each step, as 'stock'"),
    ]:
        with pytest.raises(ValueError, match=message):
            head(x, **limits).sample()
    floats = ActionHead(spaces.Box(0, 1, (3,)), "allocation", total=2.5)
    with pytest.raises(ValueError, match=r"between 0 and 2\."):
        floats(x, mask=[1, 0, 1])
    with pytest.raises(tf.errors.InvalidArgumentError, match="cannot be met"):
        tf.function(lambda total: floats(x, total=total).sample())(tf.constant(3.5))


@pytest.mark.parametrize("word", ["total", "at_most"])
def test_a_budget_conforms(word):
    box = spaces.Box(np.float32([0, -1, 0.5]), np.float32([1, 2, 1.5]))
    skip = ["xla"] if word == "at_most" else ["shapes", "seeds", "gradients"]
    check_family(("allocation", {word: 1.6}), box, skip=skip)


def test_a_budget_of_two_against_scipy():
    """The first element is an increasing function of the difference of two normals."""
    caps, total = np.array([1.0, 1.3]), 1.5
    head = ActionHead(spaces.Box(0, caps, dtype=np.float64), "allocation", total=total)
    x, y = inputs(head, 2).astype(float)

    def difference(a):
        return special.logit(a / caps[0]) - special.logit((total - a) / caps[1])

    def normal(z):
        return stats.norm(z[0] - z[1], 0.5 * np.hypot(*np.exp(z[2:])))

    grid, h = np.linspace(0.21, 0.99, 40), 1e-6
    density = (normal(x).cdf(difference(grid + h)) - normal(x).cdf(difference(grid - h))) / (2 * h)
    assert_allclose(np.exp(head(x).logp(np.stack([grid, total - grid], 1))), density, 1e-6, 1e-8)
    assert stats.kstest(difference(head(x, seed=0).sample(2000)[:, 0]), normal(x).cdf).pvalue > 1e-3
    median = optimize.brentq(lambda a: difference(a) - normal(x).mean(), 0.2001, 0.9999, xtol=1e-15)
    assert_allclose(head(x).deterministic_sample(), [median, total - median], 1e-12)
    kl = integrate.quad(lambda z: special.rel_entr(normal(x).pdf(z), normal(y).pdf(z)), -9, 9)[0]
    assert_allclose(head(x).kl(head(y)), kl, 1e-6)


@pytest.mark.parametrize("word", ["total", "at_most"])
def test_a_budget_is_feasible_at_the_edges_of_float32(word):
    rng, rows, n = np.random.default_rng(0), 600, 12
    head = ActionHead(spaces.Box(-5, np.inf, (n,)), "allocation", **{word: "cash"})
    low = rng.choice([0, -0.1, 1000], (rows, n), p=[0.8, 0.18, 0.02]).astype(np.float32)
    high = low + rng.choice([0, 1e-7, 1e-3, 1, 300], (rows, n)).astype(np.float32)
    least, most = low.sum(1, float), high.sum(1, float)
    total = np.float32(least + rng.choice([0, 1e-6, 0.3, 1 - 1e-7, 1], rows) * (most - least))
    x = tf.constant(inputs(head, rows) * rng.choice([1, 10, 1e4], (rows, 1)).astype(np.float32))
    with tf.GradientTape() as tape:
        tape.watch(x)
        d = head(x, bounds=(low, high), total=total, seed=0)
        greedy = d.deterministic_sample()
        scores = [d.sample_logp()[1], d.sampled_action_logp(), d.logp(greedy), d.kl(d)]
    assert (np.abs(scores) < 1e29).all()
    assert np.isfinite(tape.gradient([scores, d.sample()], x)).all()
    for action in (d.sample().numpy(), greedy.numpy()):
        assert ((action >= low) & (action <= high)).all()
        if word == "total":
            error = np.abs(action.sum(1, float) - total)
            assert (error <= 2e-7 * np.abs(action).sum(1) + 1e-30).all()
        else:
            is_open = (action > low).any(1)
            for summed in (action.sum(1, float), action.sum(1), action.cumsum(1)[:, -1]):
                assert (summed <= total)[is_open].all()


def test_allocations_in_a_nest_explore_feasibly():
    space = spaces.Dict(
        cash=spaces.Box(0, 1, (3,)), go=spaces.Discrete(2), units=spaces.MultiDiscrete([4] * 3)
    )
    dist = {"cash": ("allocation", {"total": 2}), "units": ("allocation", {"total": "n"})}
    head = ActionHead(space, dist, given={"units": "go"}, only_if={"cash": {"go": 1}})
    totals = np.arange(200) % 10
    d = head(inputs(head, 200), total={"units": totals})
    action = tfad.EpsilonGreedy(0.9)(d, seed=0).action
    assert_array_equal(action["units"].numpy().sum(1), totals)
    assert_allclose(action["cash"].numpy().sum(1), 2, 1e-6)
    closed = head(inputs(head), {"cash": [0, 0, 0]}, total={"units": 5})
    assert_array_equal(closed.probs()["go"], [[1, 0]])
    table = np.reshape(inputs(head)[0, 8:], (2, 6))
    weights = special.softmax(inputs(head)[0, 6:8])
    expected = weights @ [allocations([4] * 3, 5)(row).entropy() for row in table]
    assert_allclose(head(inputs(head), total={"units": 5}).entropy_parts()["units"], expected, 1e-5)
