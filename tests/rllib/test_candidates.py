"""Leaves over rows under each algorithm, and at other sizes than they were trained with."""

import numpy as np
import pytest
import tree
from numpy.testing import assert_allclose
from ray.rllib.env.multi_agent_env import MultiAgentEnv

import tf_action_dists as tfad
from tests.candidates.envs import EVERY_LEAF, Jobs, feeds_for
from tests.rllib.test_checkpoints import randomize
from tests.rllib.training import built, first_update, small_config, stats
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


@pytest.mark.parametrize(
    ("algorithm", "framework", "form", "formats"),
    [("PPO", "tf", "graph", ["onnx", "tflite"]), ("IMPALA", "tf2", "box", ["savedmodel"])],
)
def test_every_kind_of_leaf_trains_and_acts_at_any_size(
    algorithm, framework, form, formats, tmp_path
):
    """The env checks each action."""
    env = {"form": form, "nest": True}
    config = small_config(algorithm, framework, Jobs, **env)
    config.env_runners(observation_filter="MeanStdFilter")
    config.model.update(
        {"use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 4} if form == "graph" else {}
    )
    settings = {"action_mask": "legal", "diagnose": True, "row_attention": form == "graph"}
    with built(tfad.configure(config, **EVERY_LEAF, **settings)) as algo:
        result = first_update(algo)
        assert np.isfinite(tree.flatten(stats(result))).all()
        assert not result["diagnosis"]["default_policy"]["remarks"]
        randomize(algo.get_policy())
        algo.save(str(tmp_path / "run"))
    policy = tfad.load_policy(tmp_path / "run")
    episodes = [play(policy, Jobs(env | {"n": n})) for n in (5, 3, 12, 60)]
    assert len(policy._policy.twins) == 1
    for format in formats:
        tfad.export_policy(policy, tmp_path / format, format=format, max_rows=64)
        run = opened(format, tmp_path / format)
        for episode in episodes:
            state = {}
            for feeds, action in episode:
                found = run(**feeds, **state)
                state = {k.replace("out", "in"): x for k, x in found.items() if "state" in k}
                for key, x in action.items():
                    assert_allclose(found[f"action_{key}"][0], x, atol=1e-4)
        too_many = Jobs(env | {"n": 65})
        with pytest.raises(Exception, match=r"(?i)at most 64 rows|negative|>= 0|expand|fill"):
            run(**feeds_for(too_many, too_many.reset()[0]))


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
