"""Every way from an observation to an action agrees, and what an env returns is read rightly."""

import collections
import contextlib

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
import tree
from gymnasium import spaces
from numpy.testing import assert_allclose
from ray.rllib.algorithms.callbacks import DefaultCallbacks, make_multi_callbacks
from ray.rllib.env.vector_env import VectorEnv
from ray.rllib.models.tf.tf_modelv2 import TFModelV2

import tf_action_dists as tfad
from tests.agent.spaces import random_space
from tests.rllib.envs import TASKS, Bandit, check_action
from tests.rllib.test_checkpoints import randomize
from tests.rllib.test_deploying import Logged
from tests.rllib.training import (
    built,
    first_update,
    learn,
    sampled_envs,
    save_without_pickles,
    small_config,
)
from tests.runtimes import opened
from tf_action_dists import _spaces
from tf_action_dists.demonstrations import score_demonstrations

FILTER = {"observation_filter": "MeanStdFilter"}


def stacked(rows):
    return tree.map_structure(lambda *x: np.array(x), *rows)


@pytest.mark.parametrize("seed", range(3))
def test_all_ways_give_the_same_actions_on_random_spaces(seed, tmp_path):
    rng = np.random.default_rng(seed)
    choice = spaces.Discrete(128, start=1)
    (space, dist, _), sees = rng.choice(np.array(list(TASKS.values()), object)), random_space(rng)
    space = spaces.Dict(choice=choice, other=space)
    sees = spaces.Dict([("x", sees), ("legal", spaces.Dict(choice=spaces.MultiBinary(128)))])
    config = small_config("PPO", ("tf", "tf2")[seed % 2], Logged, space=space, sees=sees)
    config.env_runners(
        explore=False, num_envs_per_env_runner=2, rollout_fragment_length=8, **FILTER
    )
    with built(tfad.configure(config, {"other": dist}, action_mask="legal")) as algo:
        randomize(algo)
        algo.env_runner.sample()
        algo.get_policy().agent_connectors.in_eval()
        log = sampled_envs(algo)[0].log
        log[:] = [[]]
        algo.env_runner.sample()
        assert algo.env_runner.input_reader.obstacle is None
        algo.env_runner.input_reader.obstacle = "RLlib's sampler has its turn"
        algo.env_runner.sample()
        seen, _, received = zip(*(step for episode in log for step in episode), strict=True)
        found = {"one by one": [algo.compute_single_action(x, explore=False) for x in seen]}
        found["at once"] = algo.compute_actions(dict(enumerate(seen)), explore=False).values()
        save_without_pickles(algo, tmp_path)
    assert len(seen) > 15 and len({int(x["choice"]) for x in received}) > 1
    for obs, action in zip(seen, received, strict=True):
        check_action(space, action)
        assert obs["legal"]["choice"][action["choice"] - 1]
    found["loaded"] = list(map(policy := tfad.load_policy(tmp_path), seen))
    found = {way: tree.flatten(stacked(actions)) for way, actions in found.items()}

    arrays = {"observations": stacked(seen), "actions": stacked(received)}
    by_name = {"/".join(map(str, path)): x for path, x in tree.flatten_with_path(arrays)}
    scores = score_demonstrations(policy, by_name)
    found["scored"] = tree.flatten(tfad.ActionSpec.from_space(space).from_tuple(scores.greedy))
    format = ("onnx", "tflite", "savedmodel")[seed]
    tfad.export_policy(policy, tmp_path / format, format=format)
    feeds = {"_".join(map(str, path)): x for path, x in tree.flatten_with_path(stacked(seen))}
    outputs = opened(format, tmp_path / format)(**feeds)
    found[format] = [outputs["_".join(map(str, ("action", *p)))] for p, _ in _spaces.walk(space)]
    for way, leaves in found.items():
        for x, expected in zip(leaves, tree.flatten(stacked(received)), strict=True):
            assert_allclose(x, expected, atol=1e-4, err_msg=way)


class Counter(gym.Env):
    """It reuses one array and one info, gives its keys in another order, and overwrites actions."""

    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, config):
        box, self.is_nest = spaces.Box(0, 2, (1,)), config["is_nest"]
        self.observation_space = spaces.Dict(a=box, b=box) if self.is_nest else box
        self.count, self.reward, self.info = np.zeros(1, "f"), np.zeros(1), {}

    def observe(self):
        self.info["count"] = self.count
        nest = collections.OrderedDict(b=[-1.0], a=self.count)
        return nest if self.is_nest else self.count

    def reset(self, *, seed=None, options=None):
        self.count[:] = 0
        return self.observe(), {}

    def step(self, action):
        action[:] = 9
        self.count += 1
        self.reward[:] = 10 * self.count
        return self.observe(), self.reward, self.count[0] == 4, False, self.info


@pytest.mark.parametrize(("fast", "is_nest"), [(True, False), (False, False), (False, True)])
def test_what_an_env_returns_is_copied_and_read_by_key(fast, is_nest):
    config = small_config("PPO", env=Counter, is_nest=is_nest)
    config.env_runners(rollout_fragment_length=8, num_envs_per_env_runner=2)
    with built(tfad.configure(config, fast=fast)) as algo:
        algo.get_policy().view_requirements["infos"].used_for_training = True
        batch = algo.env_runner.sample()["default_policy"]
        assert {m.episode_reward for m in algo.env_runner.get_metrics()} == {100}
    assert batch["obs"][:, 0].tolist() == [0, 1, 2, 3] * 4
    assert batch["rewards"].tolist() == [10, 20, 30, 40] * 4
    assert [info["count"][0] for info in batch["infos"][1:4]] == [1, 2, 3]
    assert np.abs(batch["actions"]).max() < 9


class Batched(VectorEnv):
    """It returns its own arrays, and clears an entry of each in `reset_at`."""

    def __init__(self, config):
        super().__init__(spaces.Box(0, 4, (1,)), spaces.Discrete(2), 4)
        self.obs, self.rewards, self.ends = np.zeros((4, 1), "f"), np.zeros(4), np.zeros(4, bool)

    def vector_reset(self, **kwargs):
        return self.obs, [{}] * 4

    def reset_at(self, index=None, **kwargs):
        self.obs[index] = self.rewards[index] = self.ends[index] = 0
        return self.obs[index], {}

    def vector_step(self, actions):
        self.obs += 1
        self.rewards[:] = self.ends[:] = self.obs[:, 0] == 4
        return self.obs, self.rewards, self.ends, np.zeros(4, bool), [{}] * 4


def test_a_vector_env_may_reuse_its_arrays():
    config = small_config("PPO", env=Batched).env_runners(rollout_fragment_length=16)
    with built(tfad.configure(config)) as algo:
        batch = algo.env_runner.sample()["default_policy"]
    assert batch["rewards"].sum() == batch["terminateds"].sum() == 16
    assert batch["obs"].ravel().tolist() == [0, 1, 2, 3] * 16


class Parity(Bandit):
    """It pays, in an array of one, for saying whether a whole number is above 6."""

    observation_space = spaces.Box(0, 9, (1,), np.uint8)

    def observe(self):
        self.number = self.np_random.integers(10)
        return [self.number]

    def reward(self, action):
        return np.array([action == (self.number > 6)], float)


@pytest.mark.parametrize(("algorithm", "framework"), [("PPO", "tf"), ("DQN", "tf2")])
def test_whole_numbers_are_not_rounded_by_the_filter(algorithm, framework):
    config = small_config(algorithm, framework, Parity, space=spaces.Discrete(2), length=30)
    with built(tfad.configure(config.env_runners(**FILTER))) as algo:
        learn(algo, goal=0.93)
        seen = algo.get_policy().agent.observe(np.arange(10)[:, None]).ravel()
    assert_allclose(seen, (np.arange(10) - 4.5) / np.arange(10).std(), atol=0.3)
    assert len(set(seen)) == 10


def test_a_part_that_no_network_reads_is_named_at_once():
    class Missions(Bandit):
        observation_space = spaces.Dict(mission=spaces.Text(9), x=Bandit.observation_space)

    message = r"part 'mission' is a Text.*FilterObservation\(\['x'\]\)"
    config = small_config("PPO", env=Missions, task="Discrete")
    with pytest.raises(ValueError, match=message):
        tfad.configure(config)
    with pytest.raises(ValueError, match=message):  # `configure` makes no env if it has this space.
        built(tfad.configure(config.environment(action_space=spaces.Discrete(4)))).__enter__()


class Diary(DefaultCallbacks):
    """It notes all that each event shows of the episode and of the env."""

    def note(self, event, episode, base_env=None, **kwargs):
        env = base_env and base_env.get_sub_environments()[episode.env_id]
        shown = episode.length, episode.total_reward, dict(episode.agent_rewards)
        shown += episode.last_info_for(), episode.is_done("agent0"), episode.get_agents()
        diary = vars(kwargs["worker"]).setdefault("diary", {}).setdefault(episode.env_id, [])
        diary.append((event, env and len(env.episodes[-1]), *shown))

    def on_episode_created(self, **kwargs):
        self.note("created", **kwargs)

    def on_episode_start(self, **kwargs):
        self.note("start", **kwargs)

    def on_episode_step(self, **kwargs):
        self.note("step", **kwargs)

    def on_postprocess_trajectory(self, *, postprocessed_batch, **kwargs):
        self.note("postprocess", **kwargs)
        postprocessed_batch["rewards"] += 100

    def on_episode_end(self, *, episode, **kwargs):
        self.note("end", episode, **kwargs)
        episode.custom_metrics["length"] = episode.length


def test_callbacks_keep_the_batched_sampler_and_see_what_rllibs_shows():
    class Inherited(make_multi_callbacks([Diary])):
        pass

    found = []
    for fast in (True, False):
        config = small_config("PPO", env=Logged).callbacks(Inherited)
        with built(tfad.configure(config, fast=fast)) as algo:
            runner = algo.env_runner
            assert runner.sample()["default_policy"]["rewards"].min() > 90
            assert not fast or runner.input_reader.obstacle is None
            assert all(
                m.custom_metrics == {"length": m.episode_length} for m in runner.get_metrics()
            )
            found.append(runner.diary)
    assert found[0] == found[1] and len({entry[0] for entry in found[0][0]}) == 5


class Prying(DefaultCallbacks):
    def on_episode_end(self, *, episode, **kwargs):
        with contextlib.suppress(Exception):
            episode.custom_metrics["agents"] = len(episode._agent_collectors)


def test_a_callback_that_reaches_into_rllibs_sampler_gets_it():
    with built(tfad.configure(small_config("PPO", task="Box").callbacks(Prying))) as algo:
        assert algo.env_runner.sample().count == 128
        assert "_agent_collectors" in algo.env_runner.input_reader.obstacle
        assert algo.env_runner.get_metrics()[-1].custom_metrics == {"agents": 1}


class Normalising(TFModelV2):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        super().__init__(obs_space, action_space, num_outputs, model_config, name)
        self.norm = tf.keras.layers.BatchNormalization(momentum=0.5)
        self.out = tf.keras.layers.Dense(num_outputs + 1)
        self.out(self.norm(tf.zeros([1, *obs_space.shape])))

    def forward(self, input_dict, state, seq_lens):
        x = self.out(self.norm(input_dict["obs"], training=input_dict["is_training"]))
        self.value = x[:, -1]
        return x[:, :-1], state

    def value_function(self):
        return self.value


@pytest.mark.parametrize(
    ("algorithm", "framework"), [("PPO", "tf"), ("IMPALA", "tf2"), ("DQN", "tf"), ("SAC", "tf2")]
)
def test_a_model_is_told_when_it_trains(algorithm, framework):
    config = small_config(
        algorithm, framework, Logged, task="Discrete", sees=spaces.Box(4, 6, (2,))
    )
    for key in ("policy_model_config", "q_model_config") if algorithm == "SAC" else ("model",):
        setattr(config, key, {**config[key], "custom_model": Normalising})

    def moving_means(model):
        means = [x for x in model.variables() if "moving_mean" in x.name]
        return np.array(policy.get_session().run(means) if framework == "tf" else means)

    with built(tfad.configure(config)) as algo:
        policy = algo.get_policy()
        algo.env_runner.sample()
        assert not moving_means(policy.model).any()
        while policy.num_grad_updates < 5 and np.min(moving_means(policy.model)) < 4.5:
            first_update(algo)
        assert_allclose(moving_means(policy.model), 5, atol=0.5)
        if algorithm in ("DQN", "SAC"):
            policy.update_target()
            assert_allclose(moving_means(policy.target_model), moving_means(policy.model))
