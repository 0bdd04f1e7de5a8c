"""Dependent actions in RLlib, judged by what the env receives."""

import runpy
import sys

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
import tree
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, OneOf, Tuple
from ray import tune
from ray.rllib.env.multi_agent_env import make_multi_agent

import tf_action_dists as tfad
from tests.conftest import ROOT
from tests.rllib.envs import Team
from tests.rllib.training import (
    built,
    learn,
    sampled_envs,
    small_config,
    stats,
    vtrace_log_rhos,
)
from tf_action_dists._calls import program
from tf_action_dists._calls.xla import Compiler

RULES = {
    "dist": {"squares": "autoregressive"},
    "given": {"order": "unit"},
    "only_if": {"squares": {"order": [1, 3]}},
    "action_mask": "legal",
}


class Army(gym.Env):
    """Every kind of dependence at once. It refuses an illegal action.

    The mask of `squares` is too large for a table. Each of three parts pays a third.
    """

    action_space = Dict(
        unit=Discrete(3, start=1),
        order=Discrete(4),
        squares=MultiDiscrete([17, 241]),
        tool=OneOf([Box(10, 14, (1,)), Discrete(2, start=-1)]),
    )
    observation_space = Dict(
        x=Box(-1, 1, (1,)), legal=Dict(order=MultiBinary([3, 4]), squares=MultiBinary([17, 241]))
    )

    def __init__(self, config=None):
        self.episodes, self.length = [], 8

    def observe(self):
        order = np.int8([[0, 0, 0, 0], [1, 1, 0, 0], [0, 1, 1, 0]])
        order[1, 0] = self.np_random.integers(2)
        squares = np.zeros((17, 241), np.int8)
        squares[[3, 3, 16], [0, 240, 7]] = 1
        self.legal = {"order": order, "squares": squares}
        return {"x": np.ones(1, np.float32), "legal": self.legal}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episodes.append([])
        return self.observe(), {}

    def reward(self, action):
        assert action in self.action_space, action
        assert self.legal["order"][action["unit"] - 1, action["order"]], action
        assert action["order"] != 1 or self.legal["squares"][tuple(action["squares"])], action
        is_there = action["order"] == 1 and action["squares"][1] == 240
        is_near = action["tool"][0] == 0 and action["tool"][1][0] > 12.5
        return np.mean([action["unit"] == 3, is_there, is_near])

    def step(self, action):
        reward = self.reward(action)
        self.episodes[-1].append(action)
        return self.observe(), reward, len(self.episodes[-1]) == self.length, False, {}


def army(algorithm, framework="tf", env=Army, **arguments):
    return tfad.configure(small_config(algorithm, framework, env), **RULES | arguments)


def batch_of(algo):
    return algo.env_runner.sample()["default_policy"]


def test_ppo_learns_on_the_fast_path_and_is_restored_and_exported(tmp_path):
    with built(army("PPO", record_parts=True)) as algo:
        found = stats(learn(algo, goal=1.0))
        policy, batch = algo.get_policy(), batch_of(algo)
        assert algo.env_runner.input_reader.obstacle is None
        assert (
            0 <= found["kl"] < 1 and found["entropy_parts/tool/2"] < found["entropy_parts/tool/0"]
        )
        np.testing.assert_allclose(
            batch["action_logp_parts"].sum(1), batch["action_logp"], atol=1e-4
        )
        assert batch["actions"].shape[1] == 7  # order, two squares, the tool's three, and unit
        assert not batch["action_logp_parts"][batch["actions"][:, 3] == 0, 4].any()

        obs = Army().reset(seed=0)[0]
        greedy = algo.compute_single_action(obs, explore=False)
        algo.save(str(tmp_path / "checkpoint"))
        tfad.export_policy(policy, tmp_path / "model")
        flat = batch["obs"][-1]
        assert algo.compute_actions({"a": obs})["a"] in Army.action_space

    loaded = tfad.load_policy(tmp_path / "checkpoint")  # with the connectors of the checkpoint
    np.testing.assert_equal(loaded(obs), greedy)
    actions, _, again = loaded._policy.compute_actions(np.repeat(flat[None], 200, 0))
    np.testing.assert_allclose(
        again["action_dist_inputs"][0], batch["action_dist_inputs"][-1], 1e-4, 1e-5
    )
    assert np.ptp(actions["tool"][2][actions["tool"][0] == 0]) == 0  # it still knows the OneOf

    act = tf.saved_model.load(str(tmp_path / "model")).signatures
    inputs = {f"legal_{k}": v[None] for k, v in obs["legal"].items()} | {"x": obs["x"][None]}
    out = act["greedy"](**tree.map_structure(tf.constant, inputs))
    assert out["action_tool_0"] == 0 and out["action_unit"] == 3
    np.testing.assert_allclose(out["action_tool_1"][0], greedy["tool"][1], 1e-5)
    out = act["sample"](**tree.map_structure(lambda x: tf.repeat(x, 100, 0), inputs))
    assert obs["legal"]["order"][out["action_unit"] - 1, out["action_order"]].all()


def test_v_trace_learns_in_tf2_under_rllibs_sampler():
    exploration = {"unit": tfad.EpsilonGreedy(0.5), "squares": tfad.Boltzmann(2, random_steps=100)}
    with built(army("APPO", "tf2", exploration=exploration, fast=False)) as algo:
        learn(algo, goal=1.0, iterations=200)


def test_v_trace_scores_under_a_mask_that_follows_the_outputs():
    with built(army("IMPALA")) as algo:
        policy, batch = algo.get_policy(), batch_of(algo)
        assert np.isin(batch["actions"][:, 0], [1, 3]).any()  # so that the squares count
        log_rhos = vtrace_log_rhos(policy, batch)
    np.testing.assert_allclose(log_rhos, 0, atol=1e-5)


def test_a_recording_is_cloned(tmp_path):
    best = {"unit": 3, "order": 1, "squares": np.array([3, 240]), "tool": (0, np.float32([13]))}
    path = tmp_path / "army.demo"
    tfad.demonstrations.record_demonstrations(
        Army(), lambda _: best, path, episodes=2, action_mask="legal"
    )
    config = small_config("BC", env=None)
    with built(tfad.configure(config, **RULES, demonstrations=path)) as algo:
        learn(algo, Army(), goal=1.0)
        assert algo.config.action_space["tool"] == Army.action_space["tool"]


def test_an_lstm_takes_the_envs_action_as_its_previous_one():
    config = small_config("PPO", env=Army).training(use_kl_loss=False)
    recurrent = {"use_lstm": True, "lstm_use_prev_action": True, "lstm_cell_size": 8}
    config.training(model=recurrent | {"max_seq_len": 5, "free_log_std": True})
    noise = {"tool/1": tfad.OrnsteinUhlenbeck()}
    with pytest.warns(UserWarning, match="behaviour log-prob"):
        tfad.configure(
            config, **RULES | {"given": {"order": "unit", "tool/1": "unit"}}, exploration=noise
        )
    with built(config) as algo:
        assert np.isfinite(stats(algo.train())["total_loss"])
        batch, env = batch_of(algo), sampled_envs(algo)[0]
        episode = batch.split_by_episode()[1]
        sent = next(
            actions
            for env in sampled_envs(algo)
            for actions in env.episodes[::-1]
            if [a["unit"] for a in actions] == episode["actions"][:, -1].tolist()
            and [a["tool"][0] for a in actions] == episode["actions"][:, 3].tolist()
        )
        state, obs = algo.get_policy().get_initial_state(), env.observe()
        calls = [
            algo.compute_single_action(obs, state, prev_action=previous, explore=False)[2]
            for t in range(len(sent))
            for previous in (sent[t], episode["actions"][t])
        ]
        inputs = np.array([call["action_dist_inputs"] for call in calls])
        np.testing.assert_allclose(inputs[0::2], inputs[1::2], atol=1e-5)
        assert len(np.unique(inputs, axis=0)) > 1
        assert algo.get_policy().model.log_std_var.shape == [3]  # one for each unit


def test_agents_share_a_policy_under_rllibs_sampler():
    config = small_config("PPO", "tf", make_multi_agent(Army), num_agents=2)
    with built(tfad.configure(config.framework("tf2"), **RULES)) as algo:
        assert algo.env_runner.sample().agent_steps() == 256  # The env checks each action.


def test_free_log_std_keeps_the_observation_from_a_low_rank_leafs_spread():
    config = small_config("PPO", space=Dict(a=Box(-1, 1, (1,)), b=Box(-np.inf, np.inf, (1,))))
    tfad.configure(config.training(model={"free_log_std": True}), given={"b": "a"})
    with built(config) as algo:
        algo.train()
        policy = algo.get_policy()
        inputs = policy.compute_actions(np.eye(2))[2]["action_dist_inputs"]
    head = tfad.ActionHead(policy.action_space, given={"b": "a"})
    entropies = head(np.repeat(inputs, 5, 0)).entropy_parts()["b"]
    assert np.ptp(inputs, 0).any() and np.ptp(entropies) == 0


def test_a_rule_need_not_fit_each_policy_but_must_fit_one():
    pair = Dict(unit=Discrete(3), order=Discrete(4))
    agents = {"a": {"space": pair}, "b": {"space": Tuple([Discrete(2)])}}
    config = small_config("PPO", "tf2", Team, agents=agents)
    config.multi_agent(policies={"a", "b"}, policy_mapping_fn=lambda agent, *_, **__: agent)
    with pytest.raises(ValueError, match=r"'odrer'.*fits no policy"):
        tfad.configure(config, given={"odrer": "unit"})
    with built(tfad.configure(config, given={"order": "unit"})) as algo:
        assert [algo.get_policy(name).model.num_outputs for name in "ab"] == [15, 2]


def test_configure_refuses_at_once_and_names_the_leaf():
    wrong = {
        "'order' depends on 'unit'": {"given": {"order": "unit", "unit": "order"}},
        "names 4, which is not in .* at 'order'": {"only_if": {"tool": {"order": 4}}},
        r"'order' has shape \[3, 4\], but needs \[4\]": {"given": {}},
        r"'order' has shape \[3, 4\], but needs \[4\] or \[2, 4\]": {"given": {"order": "tool/0"}},
        "'squares'": {"dist": "auto"},
    }
    for message, arguments in wrong.items():
        with pytest.raises(ValueError, match=message):
            army("PPO", **arguments)
    random = small_config("PPO", space=Army.action_space["tool"])
    with pytest.raises(ValueError, match=r"EpsilonGreedy\(1.0\)"):
        tfad.configure(random.env_runners(exploration_config={"type": "Random"}))


def test_rules_can_be_searched_and_a_restore_warns_if_they_differ(tmp_path):
    space = Dict(unit=Discrete(3), order=Discrete(3))
    config = tfad.configure(
        small_config("PPO", space=space), given=tune.grid_search([None, {"order": "unit"}])
    )
    trials = [v for _, v in tune.search.variant_generator.generate_variants(config.to_dict())]
    assert len(trials) == 2
    with built(config.copy().update_from_dict({"tfad": trials[1]["tfad"]})) as algo:
        assert algo.get_policy().model.num_outputs == 12
        state = algo.get_policy().get_state()
    warns = pytest.warns(UserWarning, match=r"trained with.*given={'order': 'unit'}")
    with built(tfad.configure(config, given={"unit": "order"})) as algo, warns:
        algo.get_policy().set_state(state)


def test_the_examples_run_compiled(monkeypatch, capsys):
    monkeypatch.setattr(program, "CALLS_BEFORE_COMPILING", 8)
    outcomes = []
    monkeypatch.setattr(Compiler, "note", lambda _, outcome: outcomes.append(outcome))
    for name in ("board", "platforms"):
        monkeypatch.setattr(sys, "argv", [name, "--steps", "2049"])
        runpy.run_path(str(ROOT / f"examples/{name}.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert "\n0 illegal moves" in printed and "of the way\nFirst move: (" in printed
    assert outcomes.count("compiled") == 4  # acting and learning, in each
