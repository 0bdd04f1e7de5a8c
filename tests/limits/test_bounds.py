"""Bounds for each step, on a head."""

import dataclasses
import pickle

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

import tf_action_dists as tfad
from tf_action_dists import ActionHead
from tf_action_dists._distributions.for_head import class_for_part
from tf_action_dists._heads.choice import HeadSpec

BOX = spaces.Box(-10, 10, (3,))
LOW, HIGH = np.float32([-3, 0.25, 2]), np.float32([1, 0.25, 9.5])
BOUNDED = ["truncated_gaussian", "beta", "squashed_gaussian", "von_mises", "mixture"]


def inputs(head, rows=1, seed=0):
    return np.random.default_rng(seed).normal(0, 0.6, (rows, head.width)).astype(np.float32)


@pytest.mark.parametrize("name", BOUNDED)
def test_a_family_within_bounds_is_that_family_on_a_box_of_those_bounds(name):
    """Those on a fixed Box are checked against SciPy. The middle element is fixed."""
    moving, fixed = ActionHead(BOX, name), ActionHead(spaces.Box(LOW, HIGH), name)
    x, y = inputs(moving, 200), inputs(moving, 200, 1)
    p, q = (moving(each, bounds=(LOW, HIGH), seed=1) for each in (x, y))
    action = p.sample().numpy()
    assert ((action >= LOW) & (action <= HIGH)).all()
    # Beside a bound, the two round the gap to it differently.
    is_inside = (np.minimum(action - LOW, HIGH - action)[:, [0, 2]] > 0.01).all(1)
    assert_allclose(
        p.sampled_action_logp()[is_inside], fixed(x).logp(action)[is_inside], 2e-4, 2e-4
    )
    assert_allclose(p.logp(action), p.sampled_action_logp(), atol=1e-5)
    assert (p.logp(action + np.float32([0, 0.01, 0])) == np.float32(-1e30)).numpy().all()
    assert (p.logp(np.float32([1.1, 0.25, 3])) == np.float32(-1e30)).numpy().all()
    if name != "mixture":
        assert_allclose(p.deterministic_sample(), fixed(x).deterministic_sample(), atol=1e-5)
        assert_allclose(p.entropy(), fixed(x).entropy(), atol=1e-5)
        assert_allclose(p.kl(q), fixed(x).kl(fixed(y)), atol=1e-5)
    assert np.isnan(p.kl(moving(y, bounds=(LOW - 1, HIGH)))).all()


def test_gradients_through_a_draw_match_finite_differences():
    head = ActionHead(BOX, "squashed_gaussian")

    def score(x):
        d = head(x, bounds=(LOW, HIGH), seed=0)
        action, logp = d.sample_logp()
        return tf.reduce_sum(action, 1) + logp + d.entropy()

    x = tf.constant(inputs(head, 4))
    with tf.GradientTape() as tape:
        tape.watch(x)
        found = score(x)
    slopes = [(score(x + h) - score(x - h)) / 0.02 for h in 0.01 * np.eye(6, dtype=np.float32)]
    assert_allclose(tape.gradient(found, x), np.transpose(slopes), atol=2e-3)


def test_the_default_is_a_truncated_gaussian_with_the_bounds_of_its_own_row():
    head = pickle.loads(pickle.dumps(ActionHead(spaces.Box(0, np.inf, (1,)))))
    bounds = np.float32([[[0], [4]], [[100], [101]]])
    d = head([[0.5, -1.0]] * 2, bounds=bounds, seed=0)
    for row, (low, high) in enumerate(bounds[..., 0].astype(float)):
        half, std = (high - low) / 2, np.exp(-1)
        truth = stats.truncnorm(-1.5 / std, 0.5 / std, low + 1.5 * half, half * std)
        assert_allclose(d.entropy()[row], truth.entropy(), atol=1e-5)
        assert stats.kstest(d.sample(2000)[:, row, 0], truth.cdf).pvalue > 1e-3
        grid = np.linspace(low, high, 513)
        logp = head([[0.5, -1.0]], bounds=bounds[row]).logp(grid[:, None])
        assert_allclose(logp, truth.logpdf(grid), atol=1e-4)
        assert_allclose(integrate.simpson(np.exp(logp), x=grid), 1, atol=1e-5)


@pytest.mark.parametrize("name", BOUNDED[:3])
def test_edges_in_float32(name):
    low = np.array([0.1, 1e-40, -1e6, 1000, 0.7, -1e-9])
    high = np.array([0.3, 2e-40, 1e6, 1000.0001, 0.7 + 1e-7, 0])
    head = ActionHead(spaces.Box(-1e7, 1e7, (6,), np.float64), name)
    x = tf.constant(np.repeat([[-60], [-8], [0], [8], [60]], head.width, 1), tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(x)
        d = head(x, bounds=(low, high), seed=0)
        scores = [d.sample_logp()[1], d.logp(low), d.logp(high), d.entropy(), d.kl(d)]
    for action in (d.sample().numpy(), d.deterministic_sample().numpy()):
        assert ((action >= low) & (action <= high))[:, [0, 2, 3, 4, 5]].all()
    assert (np.abs(scores) < 1e29).all()
    assert np.isfinite(tape.gradient(scores, x)).all()


def test_float64_inputs_keep_a_float32_action_within_float64_bounds():
    d = ActionHead(BOX, "squashed_gaussian")(np.repeat([50.0, 0], 3), bounds=(0, 0.1))
    assert 0.0999999 < float(d.deterministic_sample()[0]) <= 0.1


@pytest.mark.parametrize(
    ("space", "dist", "values"),
    [
        (spaces.Box(-2, 2, (2,), np.int32), "auto", np.arange(-2, 3)),
        (spaces.MultiDiscrete([5, 5], start=[-2, -2]), "ordinal", np.arange(-2, 3)),
        (spaces.MultiDiscrete([5, 5], start=[-2, -2]), "autoregressive", np.arange(-2, 3)),
        (spaces.Box(-2, 2, (2,)), ("discretized", {"bins": 5}), np.arange(-2.0, 3)),
    ],
)
def test_bounds_rule_out_values_as_a_mask_does(space, dist, values):
    head, bounds, mask = ActionHead(space, dist), ([-1.5, 1], [2, 1]), np.ones(10, bool)
    mask[2] = False
    both = mask & np.concatenate([values >= -1.5, values == 1])
    d, masked = head(x := inputs(head), mask, bounds=bounds), head(x, both)
    every = np.stack(np.meshgrid(values, values), -1).reshape(-1, 2)
    assert_array_equal(d.logp(every), masked.logp(every))
    assert (d.logp(every).numpy() > -1e29).sum() == 3
    assert_allclose(d.entropy(), special.entr(np.exp(d.logp(every))).sum(), atol=1e-6)
    with pytest.raises(ValueError, match=r"leave element 1 no value, with low=0\.2 and high=0\.7"):
        head(x, bounds=([0, 0.2], [1, 0.7]))
    with pytest.raises(ValueError, match=r"The mask and the bounds .* element 0 no value"):
        head(x, mask, bounds=(0, 0))


def test_bounds_in_a_nest_with_dependent_leaves():
    space = spaces.Dict(
        kind=spaces.Discrete(2),
        arm=spaces.Tuple([spaces.Box(0, 9, (1,)), spaces.Box(0, 4, (), np.int64)]),
    )
    head = ActionHead(space, "auto", given={"arm/0": "kind"}, only_if={"arm/1": {"kind": 1}})
    x, bounds = inputs(head), {"arm": ((2.0, 6.0), (1, 2))}
    d = head(x, bounds=bounds)
    assert_array_equal(d.inputs, head(x, bounds={"arm/0": [2.0, 6.0], ("arm", 1): [1, 2]}).inputs)
    grid, mass, entropy = np.linspace(2, 6, 401), 0, 0
    for kind, count in [(0, 1), (1, 1), (1, 2)]:
        logp = d.logp({"kind": [kind], "arm": (grid[:, None], [count])}).numpy()
        mass += integrate.simpson(np.exp(logp), x=grid)
        entropy -= integrate.simpson(np.exp(logp) * logp, x=grid)
    assert_allclose([mass, entropy], [1, d.entropy()[0]], atol=1e-5)
    with pytest.raises(ValueError, match="must be a mapping with some of the leaves"):
        head(x, bounds=(0, 1))
    with pytest.raises(ValueError, match="names 'leg'"):
        head(x, bounds={"leg": (0, 1)})


@pytest.mark.parametrize("low", [3.0, np.nan, -11.0, -np.inf])
def test_unsound_bounds_name_the_leaf_and_the_element(low):
    head, x = ActionHead(spaces.Dict(power=BOX)), np.zeros((2, 6), np.float32)
    lows = np.float32([[0, 0, 0], [0, 0, low]])
    with pytest.raises(ValueError, match=rf"at 'power' .* element 2 has low={low:g} and high=2"):
        head(x, bounds={"power": (lows, 2.0)})


def test_a_graph_checks_its_bounds_when_it_runs():
    head, x = ActionHead(spaces.Dict(power=BOX)), np.zeros((1, 6), np.float32)
    act = tf.function(
        lambda low: head(x, bounds={"power": (low, 2.0)}).sample(), [tf.TensorSpec([None, 3])]
    )
    assert (act([[1.0, 1, 2]])["power"].numpy() >= [1, 1, 2]).all()
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"power.*element\] \[1\]"):
        act([[1.0, 3, 2]])


@pytest.mark.parametrize(
    ("space", "dist"),
    [
        (BOX, "diag_gaussian"),
        (BOX, "deterministic"),
        (spaces.Box(0, 1, (3,)), "dirichlet"),
        (spaces.MultiDiscrete([3, 3, 3]), "slate"),
    ],
)
def test_a_family_that_could_not_keep_to_bounds_is_refused(space, dist):
    head = ActionHead(space, dist)
    with pytest.raises(ValueError, match=f"{dist} cannot keep .* within bounds for each step"):
        head(inputs(head), bounds=(0, 1))


def test_an_option_given_to_a_policys_class_keeps_the_bounds():
    cls = class_for_part(*HeadSpec("truncated_gaussian", bounded=["action"]).parts(BOX))
    d = cls([[0.3] * 6 + [*LOW, *HIGH]], None, initial_std=0.2)
    same = ActionHead(BOX, "truncated_gaussian", initial_std=0.2)([[0.3] * 6], bounds=(LOW, HIGH))
    action, logp = same.sample_logp()
    assert_allclose(d.logp(action), logp, 1e-4)


def test_a_users_bounded_family_serves():
    @dataclasses.dataclass(frozen=True)
    class Flat(tfad.Family):
        bounded, width = True, 1

        def sample(self, p, seed):
            return tf.random.stateless_uniform([tf.shape(p)[0], self.size], seed, -1, 1)

        def mode(self, p):
            return tf.zeros([tf.shape(p)[0], self.size])

        def logp(self, p, x):
            return 0 * x - np.log(self.space.high - self.space.low)

    d = ActionHead(BOX, Flat)([[0.0]], bounds=(LOW, HIGH))
    assert_allclose(d.sample_logp()[1], [-np.log(4 * 7.5)], 1e-6)
    assert_allclose(d.deterministic_sample(), [(LOW + HIGH) / 2])


@pytest.mark.parametrize(
    "process",
    [tfad.GaussianNoise(3.0), tfad.ColoredNoise(), tfad.EpsilonGreedy(1.0)],
    ids=lambda process: type(process).__name__,
)
def test_exploration_keeps_within_the_bounds(process):
    head = ActionHead(BOX)
    action = process(head(inputs(head, 500), bounds=(LOW, HIGH)), seed=0).action.numpy()
    assert ((action >= LOW) & (action <= HIGH)).all()
    assert (np.ptp(action, axis=0) >= 0.9 * (HIGH - LOW)).all()
