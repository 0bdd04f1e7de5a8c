"""What DQN and SAC learn in RLlib, on tasks whose answers are known, and their training step."""

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
import tree
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from numpy.testing import assert_allclose, assert_array_equal
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.callbacks import DefaultCallbacks
from ray.rllib.env.wrappers.pettingzoo_env import PettingZooEnv
from ray.rllib.models.tf.fcnet import FullyConnectedNetwork

import tf_action_dists as tfad
from tests.rllib.training import built, learn, small_config, stats
from tests.stored.behaviour import fixed_draws
from tf_action_dists._rllib.off_policy import fused


class Counter(gym.Env):
    """It pays `reward` for five steps, counts them if it `ends`, and else meets a time limit."""

    observation_space = Box(0, 1, (5,))

    def __init__(self, config):
        self.config, self.action_space = config, config.get("space", Discrete(2))

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.eye(5, dtype=np.float32)[0], {}

    def step(self, action):
        self.t, ends = self.t + 1, self.config.get("ends", False)
        obs, is_over = np.eye(5, dtype=np.float32)[self.t * ends % 5], self.t == 5
        return obs, self.config.get("reward", 1.0), is_over and ends, is_over and not ends, {}


class Watching(DefaultCallbacks):
    def on_sample_end(self, *, samples, **kwargs):
        self.steps = getattr(self, "steps", 0) + len(samples)


def held(algo):
    steps = algo.local_replay_buffer.replay_buffers["default_policy"].steps
    return steps, steps.take(steps.latest(len(steps)))


@pytest.mark.parametrize(
    ("ends", "expected"), [(False, [10]), (True, [4.0951, 3.439, 2.71, 1.9, 1])]
)
def test_n_step_q_values_are_exact_at_time_limits_and_true_ends(ends, expected):
    config = small_config("DQN", env=Counter, ends=ends).env_runners(num_envs_per_env_runner=1)
    config.training(gamma=0.9, n_step=3, target_network_update_freq=12, td_error_loss_fn="mse")
    config.training(lr_schedule=[[0, 0.03], [1200, 0.001]])
    with built(tfad.configure(config, exploration=tfad.EpsilonGreedy(1.0))) as algo:
        while (result := algo.train())["timesteps_total"] < 1200:
            pass
        assert_allclose(stats(result)["cur_lr"], 0.001)
        obs = np.eye(5, dtype=np.float32)[: len(expected)]
        q = algo.get_policy().compute_actions(obs)[2]["q_values"]
    assert_allclose(q, np.transpose([expected] * 2), atol=0.05)


@pytest.mark.parametrize("algorithm", ["DQN", "SAC"])
def test_both_training_steps_store_and_count_alike_and_new_steps_come_first(algorithm):
    found = []
    for callbacks in (DefaultCallbacks, Watching):
        config = small_config(algorithm, env=Counter, ends=True, reward=100.0).callbacks(callbacks)
        config.training(gamma=0.9, n_step=3, training_intensity=16, target_network_update_freq=30)
        with built(tfad.configure(config.env_runners(num_envs_per_env_runner=1))) as algo:
            assert fused.suits(algo) == (callbacks is DefaultCallbacks)
            counters = algo.train()["counters"]
            algo.local_replay_buffer.add(algo.env_runner.sample())
            steps, rows = held(algo)
            assert steps.priorities.values[len(steps) - 1] == steps.priorities.greatest > 250
            names = ("obs", "new_obs", "rewards", "terminateds", "truncateds", "n_step")
            found.append([counters, algo.get_policy().num_grad_updates, *map(rows.get, names)])
    assert found[0][1] > 5
    tree.map_structure(assert_array_equal, *found)


@pytest.mark.parametrize(("algorithm", "framework"), [("SAC", "tf"), ("DQN", "tf2")])
def test_the_fused_call_is_an_update_a_move_of_the_target_and_an_action(algorithm, framework):
    config = small_config(algorithm, framework, task="Box" if algorithm == "SAC" else "Discrete")
    config.training(gamma=0.9, tau=0.3, target_network_update_freq=0).env_runners(explore=False)
    with fixed_draws(), built(tfad.configure(config)) as algo:
        algo.train()
        policy, batch = algo.get_policy(), algo.local_replay_buffer.sample(64)["default_policy"]
        start, obs = policy.get_state(), batch["obs"][:4]
        outputs, errors = fused.update_of(policy)(dict(batch), {"obs": obs}, 0)
        found = (
            outputs["actions"],
            errors,
            policy.get_weights(),
            policy.learn_on_batch(batch)["td_error"],
        )
        policy.set_state(start)
        errors = policy.learn_on_batch(batch)["td_error"]
        policy.update_target()
        actions = policy.compute_actions(obs)[0]
        expected = actions, errors, policy.get_weights(), policy.learn_on_batch(batch)["td_error"]
    tree.map_structure(lambda a, b: assert_allclose(a, b, 1e-5, 1e-6), found, expected)


class Sides(gym.Env):
    """The best action is -0.6 on one side, and 0.6 on the other."""

    action_space = Box(-1, 1, (1,))

    def __init__(self, config):
        self.observation_space = config["sees"]

    def view(self, side):
        is_dict = isinstance(self.observation_space, Dict)
        return {"grid": np.full((2, 2), side, np.float32), "x": np.ones(1)} if is_dict else side

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        return self.view(self.side), {}

    def step(self, action):
        return self.view(0), -abs(action[0] + 0.6 - 1.2 * self.side), True, False, {}


@pytest.mark.parametrize("sees", [Discrete(2), Dict(grid=Box(0, 1, (2, 2)), x=Box(0, 1, (1,)))])
def test_a_critic_relates_any_observation_to_the_action(sees):
    with built(tfad.configure(small_config("SAC", env=Sides, sees=sees))) as algo:
        learn(algo, goal=-0.15, iterations=20)
        env = Sides({"sees": sees})
        found = [algo.compute_single_action(env.view(side), explore=False)[0] for side in (0, 1)]
    assert_allclose(found, [-0.6, 0.6], atol=0.25)


def tic_tac_toe(_):
    from pettingzoo.classic import tictactoe_v3

    env = PettingZooEnv(tictactoe_v3.env())
    env.observation_space, env.action_space = (
        spaces["player_1"] for spaces in (env.observation_space, env.action_space)
    )
    return env


@pytest.mark.parametrize(("algorithm", "fast"), [("DQN", True), ("SAC", False)])
def test_a_turn_based_game_trains(algorithm, fast):
    from ray.tune import register_env

    register_env("tic-tac-toe", tic_tac_toe)
    config = small_config(algorithm, env="tic-tac-toe").env_runners(num_envs_per_env_runner=1)
    with built(tfad.configure(config, action_mask="action_mask", fast=fast)) as algo:
        result = algo.train()
        rows = held(algo)[1]
    assert np.isfinite(stats(result)["mean_q"])
    # Every game ends for both players, and none by an illegal move, which only costs its maker.
    games = result["env_runners"]["hist_stats"]["episode_reward"]
    assert set(games) == {0} and rows["terminateds"].sum() == 2 * len(games) > 10
    assert (rows["rewards"] == 1).sum() == (rows["rewards"] == -1).sum() > 0


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_restore_without_the_buffer_waits_out_the_warm_up(is_stored, tmp_path):
    config = small_config("DQN", env=Counter).training(store_buffer_in_checkpoints=is_stored)
    with built(tfad.configure(config)) as algo:
        algo.train()
        algo.save(str(tmp_path))
        assert algo.get_policy().num_grad_updates == 16
    algo = Algorithm.from_checkpoint(str(tmp_path))
    algo.train()
    assert algo.get_policy().num_grad_updates == 16 + (32 if is_stored else 16)
    algo.stop()


def test_steps_from_elsewhere_get_the_configs_n_step_and_spoil_no_weights():
    config = small_config("DQN", "tf2", Counter).training(gamma=0.5, n_step=2, dueling=False)
    config.training(double_q=False, replay_buffer_config={"type": "MultiAgentReplayBuffer"})
    with built(tfad.configure(config)) as algo:
        policy, given = algo.get_policy(), algo.env_runner.sample()["default_policy"][:2]
        del given["n_step"]
        given["weights"] = np.float32([3, 3])
        algo.local_replay_buffer.add(given)
        algo.local_replay_buffer.add(algo.env_runner.sample())
        rows = held(algo)[1]
        assert rows["weights"][:4].tolist() == [3, 3, 1, 1]
        assert policy._transitions(rows).discounts.numpy()[:4].tolist() == [0.25, 0.25, 0.25, 0.5]


class OwnQValues(FullyConnectedNetwork):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        own = {**model_config, "no_final_linear": False}
        super().__init__(obs_space, action_space, action_space.n, own, name)


def test_a_model_may_give_its_own_q_values():
    config = small_config("DQN", task="Discrete").training(model={"custom_model": OwnQValues})
    with pytest.warns(UserWarning, match="own Q-values"), built(tfad.configure(config)) as algo:
        learn(algo)


class FewLeft(Counter):
    observation_space = Dict(legal=MultiBinary(5))

    def reset(self, *, seed=None, options=None):
        return {"legal": np.int8([0, 0, 0, 1, 0])}, {}

    def step(self, action):
        assert action.tolist() == [0, 0, 0, 1, 0]
        return self.reset()[0], 1.0, True, False, {}


def test_dqn_leaves_out_the_masked_items_of_a_subset_and_learns_what_is_left():
    config = small_config("DQN", env=FewLeft, space=MultiBinary(5))
    with built(tfad.configure(config, "subset", k=2, action_mask="legal", diagnose=True)) as algo:
        assert_allclose([stats(algo.train())["mean_q"] for _ in range(3)][-1], 1, atol=0.05)


@pytest.mark.parametrize(
    ("algorithm", "space", "most"),
    [
        ("DQN", MultiDiscrete(np.tile([6, 4, 4, 4, 4, 7, 9], (256, 1))), 2500),
        ("SAC", Dict({f"{i:02}": Discrete(4) if i % 2 else Box(-1, 1) for i in range(50)}), 6000),
    ],
)
def test_a_large_space_needs_few_ops(algorithm, space, most):
    with built(tfad.configure(small_config(algorithm, env=Counter, space=space))) as algo:
        graph: tf.Graph = algo.get_policy().get_session().graph
        assert len(graph.get_operations()) < most
