"""Dependent heads against enumeration, on seeded random trees with random masks."""

import os

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

import tf_action_dists as tfad
from tests.heads.trees import Tree
from tests.modes import run
from tf_action_dists._heads import steps

SEEDS = range(int(os.environ.get("TFAD_TEST_TREES", 8)))
DRAWS = 4000


def enumerated(tree, d):
    """The class of each of `[classes]` actions, and their logps `[classes, rows]`."""
    stored = {k: tree.in_env_units(k, np.stack([x, x], 1)) for k, x in tree.actions.items()}
    logp = d.logp(stored)
    classes, first, inverse = np.unique(tree.classes(tree.actions), True, True)
    np.testing.assert_allclose(logp, np.asarray(logp)[first][inverse], 1e-14)  # whatever is stored
    return classes, tf.gather(logp, first)


def assert_drawn_from(tree, action, classes, masses):
    """For actions `[draws, rows]`."""
    drawn = tree.classes(tree.indices(action))
    for row, mass in enumerate(np.asarray(masses).T):
        counts = (drawn[:, row, None] == classes).sum(0)
        assert not counts[mass == 0].any()
        chance = stats.binom(len(drawn), np.minimum(mass, 1))
        assert np.minimum(chance.cdf(counts), chance.sf(counts - 1)).min() > 1e-7


def open_rows(tree):
    """Those in which the masks leave some action."""
    return [row for row in range(2) if tree.is_legal(tree.actions, row).any()]


def assert_legal(tree, action):
    indices = tree.indices(action)
    for row in open_rows(tree):
        assert tree.is_legal({k: x[..., row, :] for k, x in indices.items()}, row).all()


@pytest.mark.parametrize("seed", SEEDS)
def test_tables_are_exact(seed):
    tree = Tree(seed)
    x, y = map(tf.constant, tree.inputs)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([x, y])
        p, q = tree.head(x, tree.mask, seed=seed), tree.head(y, tree.mask)
        (classes, ours), (_, theirs) = enumerated(tree, p), enumerated(tree, q)
        mass, is_finite = tf.exp(ours), tf.reduce_all((ours < -1e20) | (theirs > -1e20))
        pairs = [(p.entropy(), -tf.reduce_sum(mass * ours, 0))]
        if is_finite:
            pairs.append((p.kl(q), tf.reduce_sum(mass * (ours - theirs), 0)))
    assert is_finite or tree.has_idle_axis
    np.testing.assert_allclose(np.sum(mass, 0), 1, rtol=1e-10)
    rows = tf.constant([float(row in open_rows(tree)) for row in range(2)], tf.float64)
    for found, expected in pairs:
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-11)
        a, b = (tape.gradient(z, [x, y], rows, "zero") for z in (found, expected))
        np.testing.assert_allclose(a, b, rtol=1e-8, atol=1e-11)

    first = np.unique(tree.classes(tree.actions), True)[1]
    for row in [] if tree.has_idle_axis else open_rows(tree):  # no dead end, and nothing else lost
        np.testing.assert_array_equal(mass[:, row] > 0, tree.is_legal(tree.actions, row)[first])
    for name, probs in p.probs().items():
        index, counts = tree.actions[name][first], tree.counts(name, tree.actions)[first]
        events = [index[:, i] == v for i, n in enumerate(tree.sizes[name]) for v in range(n)]
        expected = np.transpose(mass) @ np.transpose(events & counts)
        np.testing.assert_allclose(
            probs, expected[:, 1::2] if probs.shape[1] == 2 < len(events) else expected, atol=1e-10
        )

    action = p.sample(DRAWS)
    assert_drawn_from(tree, action, classes, mass)
    assert_legal(tree, action)
    assert_legal(tree, p.deterministic_sample())
    np.testing.assert_allclose(p.sampled_action_logp(), tree.head(p.inputs).logp(p.sample()))


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 2])
def test_the_low_rank_form_has_an_exact_logp_and_unbiased_estimates(seed, monkeypatch):
    monkeypatch.setattr(steps, "LARGEST_TABLE", 0 if seed % 2 else 9)
    tree = Tree(100 + seed)
    x, y = map(tf.constant, tree.inputs * 0.5)
    direction = tree.rng.normal(size=tree.inputs.shape)
    with tf.GradientTape(persistent=True) as tape:
        many = [tf.repeat(z[None], DRAWS, 0) for z in (x, y)]
        tape.watch([x, y, *many])
        p, q = tree.head(x, tree.mask, seed=seed), tree.head(y, tree.mask)
        (classes, ours), (_, theirs) = enumerated(tree, p), enumerated(tree, q)
        mask = {name: allowed[None] for name, allowed in tree.mask.items()}
        mass, (wide_p, wide_q) = tf.exp(ours), (tree.head(z, mask, seed=seed) for z in many)
        pairs = [(wide_p.entropy(), -tf.reduce_sum(mass * ours, 0))]
        if not tree.has_idle_axis:
            pairs.append((wide_p.kl(wide_q), tf.reduce_sum(mass * (ours - theirs), 0)))
    np.testing.assert_allclose(np.sum(mass, 0), 1, rtol=1e-10)
    assert_drawn_from(tree, wide_p.sample(), classes, mass)
    assert_legal(tree, wide_p.sample())
    for found, expected in pairs:
        slopes = np.einsum("snrw,srw->nr", tape.gradient(found, many, None, "zero"), direction)
        slope = np.einsum("srw,srw->r", tape.gradient(expected, [x, y], None, "zero"), direction)
        for estimates, truth in ((np.asarray(found), np.asarray(expected)), (slopes, slope)):
            error = np.abs(estimates.mean(0) - truth) - 5 * estimates.std(0) / np.sqrt(DRAWS)
            assert (error[open_rows(tree)] < 1e-9).all()


@pytest.mark.parametrize(("mode", "seed"), [("graph", 5), ("xla", 3)])
def test_every_mode_agrees_with_eager(mode, seed):
    tree = Tree(seed)
    inputs = [*np.float32(tree.inputs), *tree.mask.values()]

    def scores(x, y, *masks):
        p, q = (tree.head(z, dict(zip(tree.mask, masks, strict=True))) for z in (x, y))
        greedy = p.deterministic_sample()
        gap = p.sampled_action_logp() - p.logp(tf.nest.map_structure(tf.identity, p.sample()))
        return [greedy, p.logp(greedy), p.entropy(), tf.minimum(p.kl(q), 1e6), gap]

    found, expected = (tf.nest.flatten(run(m, scores, *inputs)) for m in (mode, "eager"))
    np.testing.assert_allclose(
        np.hstack([x.ravel() for x in found]), np.hstack([x.ravel() for x in expected]), atol=2e-5
    )


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 4])
@pytest.mark.parametrize(
    "process", [tfad.EpsilonGreedy(0.6), tfad.Boltzmann(2.0), tfad.Boltzmann(random_steps=5)]
)
def test_a_process_keeps_to_the_masks_and_reports_its_true_logp(seed, process):
    tree = Tree(200 + seed)
    mask = {name: allowed[None] for name, allowed in tree.mask.items()}
    d = tree.head(np.repeat(tree.inputs[:1], DRAWS, 0), mask)
    action, logp, _ = process(d, seed=seed)
    assert_legal(tree, action)
    drawn = tree.classes(tree.indices(action))
    for row in range(2):
        _, first, inverse, counts = np.unique(drawn[:, row], True, True, True)
        mass = np.exp(np.asarray(logp)[first, row])
        np.testing.assert_allclose(np.exp(logp[:, row]), mass[inverse])
        chance = stats.binom(DRAWS, np.minimum(mass, 1))
        assert np.minimum(chance.cdf(counts), chance.sf(counts - 1)).min() > 1e-7
    calm = process(d, explore=False).action
    tf.nest.map_structure(np.testing.assert_array_equal, calm, d.deterministic_sample())
