"""Masks that an env keeps in its info or behind a method, and masks behind a filter."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

import tf_action_dists as tfad
from tests.rllib.envs import Bandit, Masked, Team
from tests.rllib.training import built, sampled_envs, small_config
from tf_action_dists._agent.offers import Joiner, Mask
from tf_action_dists._rllib.env_offers import observing


class Guarded(Bandit):
    """As sb3-contrib's envs are: a list from a method, which fails once the episode is over."""

    observation_space = spaces.Box(100, 200, (2,))

    def __init__(self, config):
        super().__init__({"space": spaces.MultiDiscrete([3, 2])})

    def observe(self):
        self.mask = np.r_[self.np_random.permutation([True, True, False]), False, True].tolist()
        return np.float32(self.np_random.uniform(100, 200, 2))

    def action_masks(self):
        assert len(self.episodes[-1]) < self.length
        return self.mask

    def reward(self, action):
        assert self.mask[action[0]] and action[1] == 1
        return 0.0


class Informed(Team):
    """One agent's mask is in its info. The other steers, and has none."""

    def __init__(self, config):
        super().__init__({"agents": {"a": {"task": "Discrete"}, "b": {"task": "Box"}}})

    def reset(self, **kwargs):
        return super().reset()[0], {"a": {"action_mask": np.int8([0, 1, 0, 1])}}

    def step(self, actions):
        assert actions["a"] in (1, 3)
        return *super().step(actions)[:4], {"a": {"action_mask": np.int8([0, 1, 0, 1])}}


class Wide(gym.Env):
    """It has a mask of as many entries as Atari's RAM has bytes, and observes a list."""

    observation_space, action_space = spaces.Box(0, 9, (2,)), spaces.Discrete(128)

    def __init__(self, config):
        self.task = 0

    def set_task(self, task):
        self.task = task

    def reset(self, **kwargs):
        return [self.task, 1.0], {"action_mask": np.eye(128, dtype=np.uint8)[100 + self.task]}

    def step(self, action):
        obs, info = self.reset()
        return obs, 0.0, True, False, info


def test_a_masked_env_is_reached_and_read_as_it_would_be_without_the_mask():
    config = small_config("PPO").environment(Wide, env_config={})
    with built(tfad.configure(config, action_mask="action_mask")) as algo:
        algo.env_runner.foreach_env(lambda env: env.set_task(2))
        batch = algo.env_runner.sample()["default_policy"]
    assert set(batch["actions"]) == {102}
    assert_array_equal(batch["obs"][0], [*np.eye(128)[102], 2, 1])


def test_taxis_mask_is_taken_from_its_info():
    config = small_config("PPO").environment("Taxi-v3", env_config={})
    with built(tfad.configure(config, action_mask="action_mask")) as algo:
        batch, taxi = algo.env_runner.sample()["default_policy"], sampled_envs(algo)[0].unwrapped
        assert algo.env_runner.input_reader.obstacle is None
        masks, states = batch["obs"][:, :6], batch["obs"][:, 6:].argmax(1)
        assert_array_equal(masks, list(map(taxi.action_mask, states)))
        assert masks[np.arange(len(masks)), batch["actions"]].all()
        assert algo.compute_single_action(7, info={"action_mask": np.eye(6)[4]}) == 4
        with pytest.raises(ValueError, match="in info= to compute_single_action"):
            algo.compute_single_action(7)


@pytest.mark.parametrize(
    ("framework", "fast", "settings"),
    [
        ("tf", True, {"num_env_runners": 1}),
        ("tf2", False, {}),
        ("tf", True, {"_disable_preprocessor_api": True}),
    ],
)
def test_a_filter_spares_the_mask_of_a_method(framework, fast, settings, tmp_path):
    config = small_config("PPO", framework, Guarded).env_runners(observation_filter="MeanStdFilter")
    tfad.configure(config.update_from_dict(settings), action_mask="action_masks", fast=fast)
    with built(config) as algo:
        algo.train()
        algo.save(str(tmp_path))
        algo.restore(str(tmp_path))
        group = algo.env_runner_group
        each = getattr(group, "foreach_env_runner", None) or group.foreach_worker  # Ray 2.40
        is_local = "num_env_runners" not in settings
        obs = each(lambda r: r.sample()["default_policy"]["obs"], local_env_runner=is_local)
    obs = np.hstack(list(obs[0].values())) if isinstance(obs[0], dict) else obs[0]
    assert set(obs[:, :5].ravel()) == {0, 1} and (obs[:, :5].sum(1) == 3).all()
    assert_allclose([obs[:, 5:].mean(), obs[:, 5:].std()], [0, 1], atol=0.25)
    policy = tfad.load_policy(tmp_path)
    for mask in np.eye(3):
        assert policy([150, 150], [*mask, 1, 0], explore=True).tolist() == [mask.argmax(), 0]


def test_each_agent_has_the_mask_in_its_info():
    config = small_config("PPO", env=Informed).multi_agent(
        policies=["a", "b"], policy_mapping_fn=lambda agent, *_, **__: agent
    )
    with built(tfad.configure(config, action_mask="action_mask")) as algo:
        batch = algo.env_runner.sample()
    assert set(batch["a"]["actions"]) == {1, 3} and batch["b"]["obs"].shape[1] == 2


@pytest.mark.parametrize(
    ("env", "name", "place"),
    [
        ("Taxi-v3", "action_mask", "in its info"),
        (Guarded, "action_masks", "as a method"),
        (Masked, "action_mask", "in its observation"),
    ],
)
def test_a_mask_that_goes_unused_draws_a_warning(env, name, place):
    with pytest.warns(UserWarning, match=f"offers the mask '{name}' {place}"):
        tfad.configure(small_config("PPO", env=env))
    with pytest.raises(ValueError, match=f"no mask 'legal'. Did you mean '{name}', {place}"):
        tfad.configure(small_config("PPO", env=env), action_mask="legal")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The env offers")
        for choice in (name, False):
            tfad.configure(small_config("PPO", env=env), action_mask=choice)


def test_a_mask_that_vanishes_or_changes_is_an_error():
    env = observing(gym.make("Taxi-v3"), [Mask("action_mask")])
    env.reset(seed=0)
    for info, message in (({}, "has now left it out"), ({"action_mask": [0, 3]}, r"shape \(2,\)")):
        env.env.step = lambda action, info=info: (0, 0.0, False, False, info)
        with pytest.raises(ValueError, match=message):
            env.step(0)


def test_an_observation_with_its_own_key_observation_is_not_taken_for_the_whole():
    own = spaces.Dict(observation=spaces.Discrete(2))
    whole = spaces.Dict(m=spaces.MultiBinary(1), observation=own)
    assert Joiner(whole, None, [Mask("m")])({"observation": 1}, {"m": [1]})["observation"] == {
        "observation": 1
    }
    whole = spaces.Dict(m=spaces.MultiBinary(1), **own)
    assert Joiner(whole, None, [Mask("m")])({"observation": 1}, {"m": [1]})["observation"] == 1
