"""The contract, for every class in every mode."""

import functools

import numpy as np
import pytest
import tensorflow as tf
import tree
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate

import tf_action_dists as tfad
from tests.distributions.cases import CASES, FAMILY_CASES, Finite, row
from tests.modes import run, with_gradient
from tf_action_dists._names import FAMILIES
from tf_action_dists.testing._modes import Programs

every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
# Leading axes, narrow floats, eager kernels and the like are the head's work, whatever the family.
# These stand for a discrete leaf, a continuous one, one with parts, a nest, and a head with steps.
SOME = [
    case
    for case in CASES
    if case.name in ("categorical", "beta", "slate", "multi_action", "ordinal")
]
some_cases = pytest.mark.parametrize("case", SOME, ids=lambda case: case.name)


def across(name, *, every, some):
    """Each case with the values in `every`, and those of SOME with the others too."""
    pairs = [(case, value) for case in CASES for value in every + some * (case in SOME)]
    ids = [f"{getattr(value, 'name', value)}-{case.name}" for case, value in pairs]
    return pytest.mark.parametrize(("case", name), pairs, ids=ids)


def contains(space, action):
    return space.contains(tree.map_structure(np.asarray, action))


def everything(case, x, y):
    d, other = case.make(x, seed=3), case.make(y)
    twin = case.make(d.inputs)
    sample, sample_logp = d.sample_logp()
    actions = {"sample": d.sample(), "again": sample, "greedy": d.deterministic_sample()}
    scores = {
        "drawn": d.sampled_action_logp(),
        "own": sample_logp,
        "stored": twin.logp(d.sample()),
        "entropy": d.entropy(),
        "kl": d.kl(other),
        "self_kl": d.kl(twin),
        "parts": tf.add_n(tree.flatten(d.logp_parts(d.sample()))),
        "entropy_parts": tf.add_n(tree.flatten(d.entropy_parts())),
    }
    return actions, scores, (d.multi_entropy(), d.multi_kl(other))


@across("how", every=[("graph", (5,))], some=[("eager", ()), ("function", (2, 3))])
def test_values(case, how):
    mode, lead = how
    x, y = case.inputs(*lead), case.inputs(*lead, seed=1)
    job = functools.partial(everything, case)
    actions, scores, multi = run(mode, job, x, y, autograph=True)

    assert {(s.shape, s.dtype.name) for s in scores.values()} == {(lead, "float32")}
    tree.map_structure(assert_array_equal, actions["sample"], actions["again"])
    assert_array_equal(scores["self_kl"], 0)
    assert_allclose(scores["entropy_parts"], scores["entropy"], atol=1e-5)
    for value, key in zip(multi, ("entropy", "kl"), strict=True):
        assert_allclose(value.reshape(*lead, -1).sum(-1), scores[key], atol=1e-5)
    for i in np.ndindex(lead):
        oracle = case.oracle(x[i].astype(float))
        assert contains(case.space, row(actions["sample"], i))
        assert contains(case.space, row(actions["greedy"], i))
        expected = oracle.logp(row(actions["sample"], i))
        for key in ("drawn", "own", "stored", "parts"):
            assert_allclose(scores[key][i], expected, atol=1e-4, err_msg=key)
        if not case.estimated and not any(i[:-1]):
            assert_allclose(scores["entropy"][i], oracle.entropy(), atol=1e-5)
            assert_allclose(
                scores["kl"][i], oracle.kl(case.oracle(y[i].astype(float))), rtol=1e-5, atol=1e-5
            )


@across("mode", every=["eager"], some=["xla"])
def test_draws_follow_the_oracle(case, mode):
    x = case.inputs(1)
    draws = run(mode, lambda x: case.make(x, seed=11).sample(), np.repeat(x, 20_000, 0))
    assert case.oracle(x[0].astype(float)).fit(draws) > 1e-3


@pytest.mark.parametrize(
    "case", [c for c in CASES if isinstance(c.oracle(c.inputs()), Finite)], ids=lambda c: c.name
)
def test_discrete_mass_is_one_and_greedy_is_likeliest(case):
    x = case.inputs(1)
    table = case.oracle(x[0]).table
    d = case.make(x)
    actions = np.array(list(table)).reshape(-1, *case.space.shape)
    assert_allclose(np.exp(d.logp(actions)).sum(), 1, atol=1e-5)
    assert tuple(np.ravel(d.deterministic_sample())) == max(table, key=table.get)


@pytest.mark.parametrize(
    ("d", "low", "high"),
    [
        (lambda x: tfad.DiagGaussian(x), -15, 15),
        (lambda x: tfad.SquashedGaussian(x, None, 35, 45), 35, 45),
        (lambda x: tfad.Beta(x, None, -2, 2), -2, 2),
        (lambda x: tfad.Dirichlet(x + 1), 0, 1),
    ],
)
def test_density_integrates_to_one(d, low, high):
    d, grid = d(np.array([[0.3, -0.4]])), np.linspace(low, high, 20001)
    actions = np.stack([grid, 1 - grid], 1) if isinstance(d, tfad.Dirichlet) else grid[:, None]
    assert_allclose(integrate.trapezoid(np.exp(d.logp(actions)), grid), 1, atol=1e-4)


def objective(case, x, y, action):
    """Weighted so that no term's gradient can hide behind another's."""
    p, q = case.make(x), case.make(y)
    value = p.logp(action)
    return value if case.estimated else value + 0.7 * p.entropy() + 1.3 * p.kl(q) + 1.9 * q.kl(p)


@pytest.mark.parametrize("case", FAMILY_CASES, ids=lambda case: case.name)
def test_conformance(case, monkeypatch):
    """XLA must give what eager mode does, which `test_values` and others hold to the oracle."""
    if case.name != "categorical":  # Its checks of gradients run in a graph all the same.
        monkeypatch.setattr(Programs, "_MODES", ("eager",))
    tfad.testing.check_family(case.dist, case.space, skip=case.skip)


def test_every_family_has_a_case():
    heads = [tfad.ActionHead(case.space, case.dist) for case in FAMILY_CASES]
    named = {part.name for head in heads for part in head.parts}
    assert named | {"gumbel_softmax"} >= set(FAMILIES)


@pytest.mark.parametrize(
    "case", [c for c in CASES if c in SOME or not hasattr(c.make, "_head")], ids=lambda c: c.name
)
def test_the_class_and_the_head_agree(case):
    x, y = tf.constant(case.inputs(2, 20))

    def outputs(make):
        d = make(x, seed=7)
        action = tree.map_structure(tf.identity, d.sample())
        scores = d.entropy(), d.kl(make(y)), d.multi_entropy(), d.multi_kl(make(y))
        return (
            action,
            d.deterministic_sample(),
            scores,
            with_gradient(lambda x: make(x).logp(action), x),
        )

    head = tfad.ActionHead(case.space, case.dist)
    tree.map_structure(assert_array_equal, outputs(case.make), outputs(head))


@every_case
def test_float64_has_all_its_digits(case):
    x = case.inputs(3, dtype=np.float64)

    def outputs(x):
        d = case.make(x, seed=0)
        return d.sample(), d.logp(tree.map_structure(tf.identity, d.sample()))

    action, logp = run("graph", outputs, x)
    assert_allclose(logp, [case.oracle(x[i]).logp(row(action, i)) for i in range(3)], 0, 1e-9)


@pytest.mark.parametrize(
    ("case", "dtype"), zip(SOME[:4], [tf.float16, tf.bfloat16] * 2, strict=True)
)
def test_narrow_floats(case, dtype):
    x = tf.cast(case.inputs(3), dtype)
    action = tree.map_structure(np.asarray, case.make(x, seed=0).sample())
    y = case.inputs(3, seed=1)

    def score(x):
        return with_gradient(lambda x: objective(case, x, tf.cast(y, x.dtype), action), x)

    value, gradient = run("graph", score, x)
    assert value.dtype == np.float32
    assert gradient.dtype == dtype.as_numpy_dtype
    assert np.isfinite(gradient.astype(float)).all()
    expected = [case.oracle(np.asarray(x[i]).astype(float)).logp(row(action, i)) for i in range(3)]
    assert_allclose(case.make(x).logp(action), expected, atol=1e-4)


@every_case
def test_a_graph_takes_nan_zero_padding_no_rows_and_actions_of_unknown_shape(case):
    x = case.inputs(4)
    spoiled = x.copy()
    spoiled[0], spoiled[1, 0], spoiled[2, -1] = np.nan, np.nan, np.nan
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        inputs = tf.compat.v1.placeholder(tf.float32, [None, case.width])
        d = case.make(inputs)
        vague = tree.map_structure(
            lambda a: tf.compat.v1.placeholder_with_default(a, None), d.sample()
        )
        logp, gradient = with_gradient(lambda _: d.logp(vague), inputs)
        fetches = d.sample(), d.deterministic_sample(), d.sampled_action_logp(), logp, d.entropy()

        def given(action):
            return dict(zip(tree.flatten(vague), tree.flatten(action), strict=True))

        action, _, drawn, stored, _ = session.run(fetches, {inputs: x})
        sample, greedy, *scores, _ = session.run(fetches, {inputs: spoiled} | given(action))
        empty = session.run(fetches, {inputs: x[:0]})
        zeros = given(tree.map_structure(np.zeros_like, action))
        padded = session.run((logp, gradient), {inputs: x} | zeros)
    assert_allclose(drawn, stored, atol=1e-5)
    assert np.isnan(scores).tolist() == [[True, True, True, False]] * 2
    assert all(contains(case.space, row(a, i)) for a in (sample, greedy) for i in range(4))
    assert {len(a) for a in tree.flatten(empty)} == {0}
    assert all(np.isfinite(a).all() for a in padded)


@some_cases
def test_graph_draw_is_shared_between_cond_branches(case):
    def outputs(x, flag):
        d = case.make(x)
        action = tf.cond(flag, d.sample, d.deterministic_sample)
        logp = tf.cond(flag, d.sampled_action_logp, lambda: 0 * x[:, 0])
        return logp, case.make(x).logp(action)

    assert_allclose(*run("graph", outputs, case.inputs(30), True), atol=1e-5)


@every_case
def test_tuples_sum_to_logp(case):
    d = case.make(case.inputs(4), seed=0)
    actions, logps = d.action_tuple(d.sample()), d.log_probs_tuple(d.sample())
    assert actions == tfad.ActionSpec.from_space(case.space).to_tuple(d.sample())
    assert logps.continuous.shape == actions.continuous.shape
    assert logps.discrete.shape == actions.discrete.shape
    assert_allclose(logps.continuous.sum(1) + logps.discrete.sum(1), d.logp(d.sample()), atol=1e-5)


@across("mode", every=["eager"], some=["graph"])
def test_validate_passes_good_input_and_names_nan(case, mode):
    def score(x):
        d = case.make(x, seed=0, validate=True)
        return d.logp(d.sample())

    x = case.inputs(2)
    assert np.isfinite(run(mode, score, x)).all()
    x[1, 0] = np.nan
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match="inputs hold NaN"):
        run(mode, score, x)
