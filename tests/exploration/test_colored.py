"""Coloured noise: its spectrum, and that each step is still a draw of the policy."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from numpy.testing import assert_allclose
from scipy import signal, stats

from tf_action_dists import ActionHead, ColoredNoise


def rollout(noise, head, x, steps):
    step = tf.function(lambda state, t: noise(head(x), state, timestep=t, seed=0))
    found = [step(None, tf.constant(0))]
    for t in range(1, steps):
        found.append(step(found[-1].state, tf.constant(t)))
    return found


@pytest.mark.parametrize("beta", [0, 0.5, 1, 2])
def test_the_spectrum_falls_as_a_power_of_the_frequency(beta):
    head = ActionHead(spaces.Box(-np.inf, np.inf, (1,)))
    steps = rollout(ColoredNoise(beta), head, np.zeros((400, 2), "f"), 512)
    z = np.array([step.action for step in steps])[..., 0]
    assert_allclose(z[[0, 1, 100, -1]].std(1), 1, atol=0.12)
    f, power = signal.periodogram(z, window="hann", detrend=False, axis=0)
    slope = np.polyfit(np.log(f[4:64]), np.log(power[4:64].mean(1)), 1)[0]
    assert_allclose(slope, -beta, atol=0.05)


@pytest.mark.parametrize(
    "name", ["diag_gaussian", "squashed_gaussian", "truncated_gaussian", "mixture"]
)
def test_each_step_is_a_draw_of_the_policy(name):
    head = ActionHead(spaces.Box(np.float32([-2, 1]), np.float32([2, 1])), name)
    x = np.tile(np.random.default_rng(0).normal(0, 0.3, head.width).astype("f"), (4000, 1))
    *_, before, (action, logp, _) = rollout(ColoredNoise(), head, x, 4)
    assert stats.ks_2samp(action[:, 0], head(x, seed=1).sample()[:, 0]).pvalue > 1e-3
    assert_allclose(logp, head(x).logp(action), atol=1e-5)
    assert np.corrcoef(action[:, 0], before.action[:, 0])[0, 1] > 0.2 and np.all(action[:, 1] == 1)


def test_a_new_episode_forgets_the_noise_and_leaves_are_independent():
    box = spaces.Box(-np.inf, np.inf, (1,))
    head, noise = ActionHead(spaces.Tuple([box, box, spaces.Discrete(2)])), ColoredNoise(2.0)
    d, is_init = head(np.zeros((4000, 6), "f")), np.arange(4000) < 2000
    first = noise(d, seed=0)
    second = noise(d, first.state, is_init=is_init, seed=0)
    a, b, other = map(np.ravel, [first.action[0], *second.action[:2]])
    assert np.corrcoef(a[~is_init], b[~is_init])[0, 1] > 0.98
    assert (
        np.abs([np.corrcoef(a[is_init], b[is_init])[0, 1], np.corrcoef(b, other)[0, 1]]).max()
        < 0.07
    )
    assert not np.any(noise(d, first.state, explore=False).action[0])


def test_it_needs_a_gaussian():
    with pytest.raises(ValueError, match="ColoredNoise suits none of: Beta"):
        ColoredNoise()(ActionHead(spaces.Box(0, 1, (1,)), "beta")([[0.0, 0.0]]))
    with pytest.raises(ValueError, match="needs a Gaussian policy"):
        ColoredNoise()(np.zeros((2, 2)))
    with pytest.raises(ValueError, match="beta"):
        ColoredNoise(2.5)
