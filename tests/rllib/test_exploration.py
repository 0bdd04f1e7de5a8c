"""Exploration, judged by the actions that envs receive."""

import warnings

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from numpy.testing import assert_allclose
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.ppo import PPOConfig

import tf_action_dists as tfad
from tests.rllib.envs import Masked, Team
from tests.rllib.training import built, learn, sampled_envs, small_config

pytestmark = pytest.mark.filterwarnings("ignore:.*behaviour log-prob")
BOX = spaces.Box(0, 20, (2,))


def zero_weights(algo):
    algo.set_weights(tf.nest.map_structure(np.zeros_like, algo.get_weights()))


@pytest.mark.parametrize(("framework", "normalize"), [("tf", True), ("tf2", False)])
def test_noise_restarts_with_each_envs_own_episode(framework, normalize):
    space = spaces.Dict(arm=spaces.Dict(a=BOX, b=BOX), fire=spaces.Discrete(3))
    config = small_config("PPO", framework, space=space, length=5, stagger=2).environment(
        normalize_actions=normalize
    )
    drift = tfad.OrnsteinUhlenbeck(theta=0.5, mu=4, sigma=0, dt=1)  # 2, 3, 3.5, ...
    with built(tfad.configure(config, "auto", exploration={("arm", "a"): drift})) as algo:
        zero_weights(algo)
        for _ in range(2):
            algo.env_runner.sample()
        greedy = 10 if normalize else 0
        assert_allclose(algo.compute_single_action(np.ones(2), explore=False)["arm"]["a"], greedy)
        envs = sampled_envs(algo)
    assert len({max(map(len, env.episodes)) for env in envs}) == 4
    for episode in filter(None, (episode for env in envs for episode in env.episodes)):
        expected = greedy + 4 * (1 - 0.5 ** np.arange(1, len(episode) + 1))
        assert_allclose([action["arm"]["a"][0] for action in episode], expected, atol=1e-4)
    assert len({action["fire"] for episode in envs[0].episodes for action in episode}) == 3


def test_each_agent_has_its_own_noise():
    config = small_config("PPO", env=Team, agents={a: {"space": BOX, "length": 30} for a in "xy"})
    config.multi_agent(policies={"shared"}, policy_mapping_fn=lambda *_, **__: "shared").training(
        train_batch_size=960
    )
    with built(
        tfad.configure(config, exploration=tfad.OrnsteinUhlenbeck(theta=0, sigma=0.1, dt=1))
    ) as algo:
        zero_weights(algo)
        algo.env_runner.sample()
        assert len(algo.get_policy("shared").exploration._episodes) <= len(sampled_envs(algo))
        walks = [
            [e for env in sampled_envs(algo) for e in env.members[a].episodes if len(e) == 30]
            for a in "xy"
        ]
    steps = np.diff(walks, axis=2).reshape(2, -1)
    assert_allclose(steps.std(1), 0.1, rtol=0.1)
    assert abs(np.corrcoef(steps)[0, 1]) < 0.1


def test_epsilon_under_masks_and_its_schedule_after_a_restore(tmp_path):
    config = small_config("DQN", env=Masked)
    process = tfad.EpsilonGreedy([(0, 1.0), (128, 0.3)], random_steps=16)
    with built(tfad.configure(config, action_mask="action_mask", exploration=process)) as algo:
        assert_allclose(
            algo.env_runner.sample()["default_policy"]["action_logp"], np.log(1 / 3), atol=1e-6
        )
        learn(algo)
        algo.save(str(tmp_path))
    restored = Algorithm.from_checkpoint(str(tmp_path))
    logp = np.concatenate(
        [restored.env_runner.sample()["default_policy"]["action_logp"] for _ in range(150)]
    )
    restored.stop()
    assert_allclose(np.unique(np.exp(logp).round(4)), [0.1, 0.8])
    assert_allclose(np.mean(logp > -1), 0.8, atol=0.06)


def test_rllibs_own_warm_up_respects_masks():
    config = small_config("PPO", env=Masked).env_runners(
        exploration_config={"random_timesteps": 1000}
    )
    with built(tfad.configure(config, action_mask="action_mask", temperature=1e-3)) as algo:
        assert_allclose(
            algo.env_runner.sample()["default_policy"]["action_logp"], np.log(1 / 3), atol=1e-6
        )


def test_sac_learns_with_noise():
    config = small_config("SAC", task="Box")
    with built(
        tfad.configure(config, exploration=tfad.OrnsteinUhlenbeck(sigma=0.5, dt=1, random_steps=64))
    ) as algo:
        assert learn(algo)["timesteps_total"] > 64


def test_it_warns_only_where_a_needed_logp_is_missing():
    for config in (PPOConfig(), small_config("IMPALA", space=BOX)):
        with pytest.warns(UserWarning, match="relies on the behaviour log-prob"):
            tfad.configure(config, exploration=tfad.GaussianNoise(0.1))
    with pytest.warns(UserWarning, match="EpsilonGreedy has none"):
        tfad.configure(small_config("PPO", space=BOX), exploration=tfad.EpsilonGreedy())
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*behaviour log-prob")
        tfad.configure(small_config("SAC", space=BOX), exploration=tfad.GaussianNoise(0.1))
        tfad.configure(small_config("PPO", task="Discrete"), exploration=tfad.EpsilonGreedy())
