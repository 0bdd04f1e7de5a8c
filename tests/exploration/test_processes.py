import numpy as np
import pytest
import tensorflow as tf
import tree
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from ray.rllib.utils.schedules import PiecewiseSchedule
from scipy import special, stats

import tf_action_dists as tfad
from tests.distributions.cases import row
from tests.distributions.test_conformance import contains
from tests.modes import f32, run

OU = tfad.OrnsteinUhlenbeck


def test_ou_variance_autocorrelation_and_independence():
    process, state, history = OU(theta=2, mu=1, sigma=0.6, dt=0.1), None, []
    for _ in range(40):
        action, _, state = process(np.zeros((4000, 2, 1)), state, seed=0)
        history.append(action.numpy()[..., 0])
    last, keep = history[-1], 1 - 2 * 0.1
    assert_allclose(last.mean(), 1, atol=0.02)
    assert_allclose(last.var(), 0.6**2 * 0.1 / (1 - keep**2), rtol=0.05)
    assert_allclose(np.corrcoef(history[-4][:, 0], last[:, 0])[0, 1], keep**3, atol=0.04)
    assert abs(np.corrcoef(last[::2, 0], last[1::2, 0])[0, 1]) < 0.06  # envs
    assert abs(np.corrcoef(last.T)[0, 1]) < 0.05  # agents


@pytest.mark.parametrize(
    ("mode", "shape"), [("eager", (2,)), ("graph", (2, 1)), ("xla", (2, 1, 1, 1))], ids=str
)
def test_is_init_restarts_its_rows_before_the_step(mode, shape):
    def second_step(x, is_init):
        process = OU(theta=0.5, mu=4, sigma=0, dt=1, x0=2, scale=10)
        return process(x, process(x).state, is_init=is_init).action

    actions = run(mode, second_step, np.ones((2, 3, 2), "f"), np.reshape([True, False], shape))
    assert_array_equal(actions, np.broadcast_to([[[31]], [[36]]], (2, 3, 2)))


def test_sigma_anneals_over_each_episode():
    process, state, stds = OU(theta=1, sigma=1, dt=1, sigma_min=0.2, anneal_steps=2), None, []
    for t in range(5):
        action, _, state = process(
            np.zeros((20_000, 1)), state, is_init=np.full(20_000, t == 4), seed=t
        )
        stds.append(np.std(action))
    assert_allclose(stds, [1, 0.6, 0.2, 0.2, 1], rtol=0.03)


def test_gaussian_noise_is_scaled_and_projected():
    space = spaces.Box(np.float32([-50, 0]), np.float32([50, 1]))
    action = tfad.GaussianNoise(0.5, scale=4)(
        np.zeros((5000, 2), "f"), space=space, seed=0
    ).action.numpy()
    assert stats.kstest(action[:, 0], stats.norm(0, 2).cdf).pvalue > 1e-3
    assert_allclose(
        [np.mean(action[:, 1] == 0), np.mean(action[:, 1] == 1)],
        stats.norm.sf([0, 0.5]),
        atol=0.025,
    )


def frequencies(actions, logp):
    found, first, counts = np.unique(actions, axis=0, return_index=True, return_counts=True)
    assert_allclose(counts / len(actions), np.exp(logp[first]), atol=0.012)
    return found.tolist(), np.exp(logp[first])


@pytest.mark.parametrize("mode", ["eager", "graph"])
def test_epsilon_flips_one_coin_per_row_and_respects_masks(mode):
    cls = tfad.distribution_for(
        spaces.Tuple([spaces.Discrete(3, start=1), spaces.MultiDiscrete([3, 3])]), ("auto", "slate")
    )

    def step(x):
        return tfad.EpsilonGreedy(0.4)(cls(tfad.mask_logits(x, [1, 0, 1, 0, 1, 1])), seed=0)[:2]

    action, logp = run(mode, step, np.tile(f32([0, 9, 1, 9, 0, 1]), (20_000, 1)))
    found, probabilities = frequencies(np.column_stack(action), logp)
    assert found == [[1, 1, 2], [1, 2, 1], [3, 1, 2], [3, 2, 1]]
    assert_allclose(probabilities, [0.1, 0.1, 0.1, 0.7], atol=1e-6)


@pytest.mark.parametrize(("epsilon", "expected"), [(0, [1.0]), (1, [0.5, 0.5])])
def test_epsilon_at_its_ends(epsilon, expected):
    action, logp, _ = tfad.EpsilonGreedy(epsilon)(np.tile(f32([0, -1e9, 1]), (20_000, 1)), seed=0)
    assert_allclose(frequencies(action.numpy(), logp.numpy())[1], expected, atol=1e-6)


@pytest.mark.parametrize("mode", ["eager", "graph"])
def test_boltzmann(mode):
    action, logp = run(
        mode,
        lambda x: tfad.Boltzmann(2.0)(x, seed=0)[:2],
        np.tile(f32([0, -np.inf, 3]), (20_000, 1)),
    )
    found, probabilities = frequencies(action, logp)
    assert found == [0, 2]
    assert_allclose(probabilities, special.softmax([0, 1.5]), atol=1e-6)


NEST = spaces.Dict(
    a=spaces.Box(2, 5, (2,)),
    b=spaces.MultiBinary(2),
    c=spaces.Box(0, np.inf, ()),
    d=spaces.Box(1, 3, (1,), np.uint8),
)
PROCESSES = [
    OU(sigma=30, random_steps=5),
    tfad.GaussianNoise(3, random_steps=5),
    tfad.EpsilonGreedy(0.5, random_steps=5),
    tfad.Boltzmann(9, random_steps=5),
]


@pytest.mark.parametrize("process", PROCESSES, ids=lambda p: type(p).__name__)
def test_nests_warm_up_and_greedy(process):
    def steps(x, off):
        dist = tfad.distribution_for(NEST, {"a": "beta"})(x, seed=0)
        warm = process(dist, timestep=4, seed=0)
        later = process(dist, warm.state, timestep=5, seed=0)
        return (
            warm[:2],
            later[:2],
            process(dist, later.state, explore=off)[:2],
            dist.deterministic_sample(),
        )

    x = np.tile(f32([9, 9, 0, 0, 4, 4, 1, 0, 0, 0, 9]), (3000, 1))
    warm, later, (action, logp), greedy = run("graph", steps, x, False)
    tree.map_structure(assert_array_equal, action, greedy)
    assert not logp.any()
    for actions, logp in (warm, later):
        assert all(contains(NEST, row(actions, i)) for i in range(100)) and np.isfinite(logp).all()
    if not isinstance(process, tfad.Boltzmann):
        assert stats.kstest(warm[0]["a"][:, 0], stats.uniform(2, 3).cdf).pvalue > 1e-3
        assert stats.kstest(later[0]["a"][:, 0], stats.uniform(2, 3).cdf).pvalue < 1e-3
    is_covered = isinstance(process, (tfad.Boltzmann, tfad.EpsilonGreedy))
    assert_allclose(warm[0]["b"].mean(), 0.5 if is_covered else special.expit(4), atol=0.03)


@pytest.mark.parametrize("mode", ["eager", "graph"])
@pytest.mark.parametrize(
    "schedule",
    [
        [(0, 4), (10, 2), (30, 1)],
        lambda t: float(np.interp(t, [0, 10, 30], [4, 2, 1])),
        PiecewiseSchedule([(0, 4), (10, 2), (30, 1)], outside_value=1),
    ],
    ids=["points", "function", "rllib"],
)
def test_schedules(mode, schedule):
    def scales(t):
        process = OU(theta=1, mu=1, sigma=0, dt=1, scale=schedule)
        return [process(tf.zeros([1, 1]), timestep=t[i]).action[0, 0] for i in range(4)]

    assert_allclose(run(mode, scales, [0, 5, 20, 99]), [4, 3, 1.5, 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: OU()(np.zeros((4, 3, 2)), is_init=np.zeros((4, 2))), r"\[4, 2\].*\[4, 3, 2\]"),
        (lambda: OU()(np.zeros((4, 2)), is_init=np.zeros(2)), r"\[2\].*\[4, 2\]"),
        (lambda: OU()(np.zeros((4, 2)), OU()(np.zeros((3, 2))).state), r"\[3, 2\].*\[4, 2\]"),
        (lambda: OU()(tfad.Categorical([[0.0]])), "suits none"),
        (lambda: OU(sigma=0.1, sigma_min=0.2), "sigma_min"),
        (lambda: OU(theta=3, dt=1), "diverges"),
        (lambda: tfad.EpsilonGreedy(1.5), "epsilon"),
        (lambda: tfad.EpsilonGreedy([(5, 1), (5, 0)]), "must increase"),
        (lambda: tfad.Boltzmann(0), "temperature"),
        (lambda: tfad.GaussianNoise(-1), "std"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()
