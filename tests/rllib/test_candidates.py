"""Leaves over rows under each algorithm, and at other sizes than they were trained with."""

import numpy as np
import pytest
import tensorflow as tf
import tree
from numpy.testing import assert_allclose
from ray.rllib.env.multi_agent_env import MultiAgentEnv

import tf_action_dists as tfad
from tests.candidates.envs import EVERY_LEAF, Jobs, feeds_for
from tests.rllib.test_checkpoints import randomize
from tests.rllib.training import built, first_update, save_without_pickles, small_config, stats
from tests.runtimes import opened
from tf_action_dists._rllib.loading import LoadedPolicy


def regret(policy, env):
    """The mean shortfall from the best pick. Picking at random falls short by 0.8 or more."""
    obs, found = env.reset(seed=0)[0], []
    for _ in range(60):
        worths = np.append(np.resize(env.x[:, 0], env.n), 0)
        best, (obs, reward, is_over, *_) = worths[env.best() - 1], env.step(policy(obs))
        found.append(best - reward)
        obs = env.reset()[0] if is_over else obs
    return np.mean(found)


@pytest.mark.parametrize(
    ("algorithm", "framework", "form", "masked"),
    [
        ("DQN", "tf", "sequence", True),
        ("SAC", "tf2", "repeated", False),
        ("APPO", "tf", "box", True),
    ],
)
def test_a_pick_is_learned_on_few_rows_and_made_among_many(algorithm, framework, form, masked):
    env = {"form": form, "masked": masked}
    config = small_config(algorithm, framework, Jobs, **env)
    if algorithm == "DQN":
        config.training(num_atoms=11, v_min=-3, v_max=3)
    tfad.configure(config, picks="jobs", fixed_actions=1, action_mask=masked and "legal")
    with built(config) as algo:
        own = LoadedPolicy(algo.get_policy())
        next(_ for _ in range(100) if algo.train() and regret(own, Jobs(env)) < 0.05)
        larger = LoadedPolicy(algo.get_policy(), None if masked else 30)
        assert regret(larger, Jobs(env | {"n": 30})) < 0.3


def play(policy, env, steps=3):
    obs, found = env.reset(seed=1)[0], []
    policy.reset()
    for _ in range(steps):
        found.append((feeds_for(env, obs), action := policy(obs)))
        obs = env.step(action)[0]
    return found


def check_other_sizes(policy, env, folder, *formats):
    """The env checks each action, and each export must give the same."""
    episodes = [play(policy, Jobs(env | {"n": n})) for n in (5, 3, 12, 60)]
    assert len(policy._policy.twins) == 1
    for format in formats:
        tfad.export_policy(policy, folder / format, format=format, max_rows=64)
        run = opened(format, folder / format)
        for episode in episodes:
            state = {}
            for feeds, action in episode:
                found = run(**feeds, **state)
                state = {k.replace("out", "in"): x for k, x in found.items() if "state" in k}
                for path, x in tree.flatten_with_path(action):
                    assert_allclose(found["_".join(["action", *path])][0], x, atol=1e-4)
        too_many = Jobs(env | {"n": 65})
        with pytest.raises(Exception, match=r"(?i)at most 64 rows|negative|>= 0|expand|fill"):
            run(**feeds_for(too_many, too_many.reset()[0]))


def test_every_kind_of_leaf_trains_and_acts_at_any_size(tmp_path):
    env = {"form": "stacked", "nest": True}
    config = small_config("IMPALA", "tf2", Jobs, **env).framework("tf2", eager_tracing=False)
    config.reporting(min_sample_timesteps_per_iteration=0)
    with built(tfad.configure(config, **EVERY_LEAF, action_mask="legal")) as algo:
        assert np.isfinite(tree.flatten(stats(first_update(algo)))).all()
    randomize(algo)
    check_other_sizes(LoadedPolicy(algo.get_policy()), env, tmp_path, "tflite")


def test_a_graph_with_attention_and_memory_is_saved_and_acts_at_any_size(tmp_path, request):
    tf.compat.v1.disable_v2_tensorshape()  # RLlib does this if it is imported first.
    request.addfinalizer(tf.compat.v1.enable_v2_tensorshape)
    config = small_config("PPO", "tf", Jobs, **(env := {"form": "graph"}))
    config.env_runners(observation_filter="MeanStdFilter")
    config.model.update(use_lstm=True, lstm_cell_size=4, max_seq_len=4)
    tfad.configure(config, picks="jobs", fixed_actions=1, action_mask="legal", row_attention=True)
    with built(config) as algo:
        assert np.isfinite(tree.flatten(stats(algo.train()))).all()
        randomize(algo)
        save_without_pickles(algo, tmp_path / "run")
        own = play(LoadedPolicy(algo.get_policy()), Jobs(env))
    policy = tfad.load_policy(tmp_path / "run")
    assert [action for _, action in play(policy, Jobs(env))] == [action for _, action in own]
    check_other_sizes(policy, env, tmp_path, "onnx", "savedmodel")


class Crew(MultiAgentEnv):
    """One agent picks a job, and another has the same action with a flat observation."""

    def __init__(self, config):
        self.jobs, self.possible_agents = Jobs({"form": "columns", "masked": False}), ["a", "b"]
        clock = self.jobs.observation_space["clock"]
        self.observation_spaces = {"a": self.jobs.observation_space, "b": clock}
        self.action_spaces = dict.fromkeys("ab", self.jobs.action_space)
        self.agents = ["a", "b"]
        super().__init__()

    def reset(self, *, seed=None, options=None):
        return {"a": self.jobs.reset(seed=seed)[0], "b": 0}, {}

    def step(self, actions):
        obs, reward, is_over, *_ = self.jobs.step(actions["a"])
        ends = {"__all__": is_over}, {"__all__": False}
        return {"a": obs, "b": 0}, dict.fromkeys("ab", reward), *ends, {}


def test_only_the_policies_that_observe_the_rows_pick_among_them():
    config = small_config("PPO", env=Crew)
    config.multi_agent(policies={"a", "b"}, policy_mapping_fn=lambda agent, *_, **__: agent)
    with pytest.raises(ValueError, match=r"picks=.*'job'.* fits no policy"):
        tfad.configure(config, picks="job")
    with built(tfad.configure(config, picks="jobs")) as algo:
        assert set(algo.train()["info"]["learner"]) == {"a", "b"}
        assert algo.get_policy("a").agent.candidates and not algo.get_policy("b").agent.candidates
