"""`subset` and `ordinal`, beyond the common contract."""

import mpmath
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from tests.distributions.cases import subsets
from tests.modes import run, with_gradient
from tf_action_dists import ActionHead, Boltzmann, EpsilonGreedy


def log_normaliser(logits, k):
    sums = [mpmath.mpf(1)] + [mpmath.mpf(0)] * k
    for weight in map(mpmath.exp, logits.tolist()):
        sums[1:] = [a + weight * b for a, b in zip(sums[1:], sums, strict=False)]
    return float(mpmath.log(sums[k]))


@pytest.mark.parametrize(("k", "scale"), [(1, 1), (10, 0), (10, 60), (120, 2)])
def test_a_subset_of_a_thousand_is_exact(k, scale):
    x = np.float32(scale * np.random.default_rng(0).normal(size=(1, 1000)))
    head = ActionHead(spaces.MultiBinary(1000), "subset", k=k)

    def outputs(x):
        d = head(x, seed=0)
        return *d.sample_logp(), d.probs(), d.entropy()

    bits, logp, probs, entropy = run("graph", outputs, x)
    whole, x = log_normaliser(x[0], k), x[0].astype(float)
    assert bits.sum() == k
    assert_allclose(logp, bits @ x - whole, 1e-6, 1e-4)
    for i in (x.argmax(), 500):
        rest = log_normaliser(np.delete(x, i), k - 1)
        assert_allclose(probs[0, i], np.exp(x[i] + rest - whole), 1e-4, 1e-30)
    assert_allclose(probs.sum(), k, 1e-5)
    assert_allclose(entropy, whole - probs @ x, atol=1e-5 * (k + np.abs(x) @ probs[0]))


@pytest.mark.parametrize(("n", "k"), [(1, 1), (2, 1), (4, 4), (7, 3), (9, 8)])
def test_subsets_of_any_size_follow_the_enumeration(n, k):
    x = np.random.default_rng(n).normal(size=(2, n))
    head = ActionHead(spaces.MultiBinary(n), "subset", k=k, temperature=2.0)
    ours, theirs = map(subsets(k), x / 2)

    def outputs(x, y):
        d = head(x, seed=0)
        return d.sample(4000), d.entropy(), d.kl(head(y))

    draws, entropy, kl = run("graph", outputs, x[:1], x[1:])
    assert_allclose([entropy[0], kl[0]], [ours.entropy(), ours.kl(theirs)], atol=1e-9)
    assert (draws.sum(-1) == k).all() and (n == k or ours.fit(draws) > 1e-3)


def test_with_k_items_or_fewer_a_subset_takes_all_that_are_allowed():
    head = ActionHead(spaces.MultiBinary(5), "subset", k=3)
    mask = np.int8([[0, 1, 0, 0, 1], [0, 0, 0, 0, 0], [1, 0, 1, 1, 0]])
    x = np.random.default_rng(0).normal(size=(3, 5)).astype("f")
    d = head(x, mask)
    for bits in (d.sample(), d.deterministic_sample(), d.probs(), EpsilonGreedy(1.0)(d).action):
        assert_array_equal(bits, mask)
    assert_array_equal([d.sampled_action_logp(), d.entropy(), d.kl(head(-x, mask))], 0)
    assert_array_equal(d.logp(np.int8([[1, 1, 0, 0, 1]])), np.float32(-1e30))
    assert not run(
        "eager", lambda x: with_gradient(lambda x: head(x, mask).logp(mask), x)[1], x
    ).any()
    with pytest.raises(ValueError, match="fewer than k=3"):
        head(x, mask, validate=True)


def test_an_ordinal_has_one_peak_from_two_outputs_and_takes_a_mask():
    head = ActionHead(spaces.Box(0, 1000, (), np.int32), "ordinal")
    x, values = np.float32([[0.2, -3.0]]), np.arange(1001)
    logits = stats.norm(600, 250 * np.exp(-3.0)).logpdf(values)
    assert head.width == 2 and head(x).deterministic_sample() == 600
    assert_allclose(head(x).probs()[0], special.softmax(logits), atol=1e-6)

    allowed = (values % 7 == 0) & (values < 590)
    expected = special.softmax(np.where(allowed, logits, -np.inf))
    d = head(head.masked(x, allowed), seed=0)  # as RLlib rebuilds it from what it has stored
    assert d.deterministic_sample() == 588 and allowed[d.sample(500)].all()
    assert_allclose(d.entropy(), stats.entropy(expected), atol=1e-5)
    assert_allclose(d.kl(head(x)), stats.entropy(expected, special.softmax(logits)), atol=1e-5)
    action, logp, _ = EpsilonGreedy(1.0)(d)
    assert allowed[action] and np.isclose(logp, -np.log(allowed.sum()))
    action, logp, _ = Boltzmann(4.0)(d, seed=0)
    assert_allclose(logp, special.log_softmax(np.where(allowed, logits / 4, -np.inf))[action], 1e-5)


def test_the_new_families_serve_dependent_leaves_with_conditional_masks():
    space = spaces.Dict(
        a=spaces.Discrete(3), b=spaces.Discrete(4), c=spaces.MultiBinary(3), d=spaces.Box(0, 1, ())
    )
    dist = {"a": "ordinal", "b": "ordinal", "c": "subset", "d": "discretized"}
    head = ActionHead(space, dist, given=dict.fromkeys("bcd", "a"), k=2, bins=2)
    mask = {
        "b": np.array([[[1, 1, 0, 0], [0, 0, 0, 1], [1, 1, 1, 1]]]),
        "c": np.array([[[1, 1, 1], [0, 1, 1], [0, 0, 1]]]),  # the last is a dead end
        "d": np.array([[[1, 0], [1, 1], [1, 1]]]),
    }

    def outputs(x):
        d = head(x, mask, seed=0)
        return *d.sample_logp(3000), d.entropy()

    x = np.random.default_rng(0).normal(0, 0.5, (1, head.width)).astype("f")
    draws, logp, entropy = run("graph", outputs, x)
    a, b, c, d = (draws[key][:, 0].astype(int) for key in "abcd")
    assert set(a) == {0, 1} and mask["b"][0, a, b].all() and mask["d"][0, a, d].all()
    assert (c <= mask["c"][0, a]).all()
    _, first, counts = np.unique(np.c_[a, b, c, d], axis=0, return_index=True, return_counts=True)
    masses = np.exp(logp[first, 0].astype(float))
    assert_allclose([masses.sum(), entropy[0]], [1, stats.entropy(masses)], atol=1e-5)
    assert stats.chisquare(counts, 3000 * masses / masses.sum()).pvalue > 1e-3
