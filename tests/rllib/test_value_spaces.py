"""SAC, DQN and CQL on the spaces that RLlib's own refuse. matrix.py runs every combination."""

import numpy as np
import pytest
import tree
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from numpy.testing import assert_allclose, assert_array_equal
from ray.rllib.algorithms.sac.sac_tf_model import SACTFModel
from ray.rllib.utils.spaces.simplex import Simplex
from scipy import special

import tf_action_dists as tfad
from tests.rllib.envs import Bandit, Car, Tools
from tests.rllib.test_checkpoints import randomize
from tests.rllib.training import built, learn, small_config, stats, task_config
from tests.runtimes import opened

PAIR = Tuple([Discrete(3, start=1), MultiBinary(1)])
MANY = MultiDiscrete([5] * 6, start=[2] * 6)


class Pairs(Bandit):
    """A joint mask leaves three pairs at random, and the last of them pays."""

    observation_space = Dict(legal=MultiBinary([2, 3]))

    def __init__(self, config=None):
        super().__init__({"space": MultiDiscrete([2, 3], start=[1, 0])})

    def observe(self):
        self.mask = self.np_random.permutation(np.int8([1, 1, 1, 0, 0, 0])).reshape(2, 3)
        return {"legal": self.mask}

    def reward(self, action):
        assert self.mask[action[0] - 1, action[1]]
        return float((np.argwhere(self.mask)[-1] == action - [1, 0]).all())


def assert_restores_and_exports(algo, env, folder, formats=("savedmodel",)):
    observations = [env.reset(seed=seed)[0] for seed in range(4)]
    expected = [algo.compute_single_action(obs, explore=False) for obs in observations]
    algo.save(str(folder / "checkpoint"))
    policy = tfad.load_policy(folder / "checkpoint")
    for obs, action in zip(observations, expected, strict=True):
        tree.map_structure(lambda *pair: assert_allclose(*pair, atol=1e-5), policy(obs), action)
    for format in formats:
        tfad.export_policy(policy, folder / format, format=format)
        feeds = {key: [obs[key] for obs in observations] for key in observations[0]}
        out = opened(format, folder / format)(**feeds)
        if isinstance(env, Tools):
            assert_array_equal(out["action_0"], [action[0] for action in expected])
        else:
            assert_array_equal(out["action"], expected)


def test_sac_learns_a_masked_one_of_with_a_target_for_each_leaf(tmp_path):
    config = small_config("SAC", env=Tools).training(target_entropy={"2": 0.5})
    with built(tfad.configure(config, action_mask="legal", record_parts=True)) as algo:
        learn(algo, Tools())
        runs = [stats(algo.train()) for _ in range(12)][4:]
        mean = {key: np.mean([run[key] for run in runs]) for key in runs[0] if "parts" in key}
        assert_allclose(mean["target_entropy_parts/0"], 0.25 * np.log(2), rtol=1e-4)
        assert 0.4 < mean["target_entropy_parts/2"] / 0.5 < 0.7  # its chance of counting
        for leaf in "02":
            target = mean[f"target_entropy_parts/{leaf}"]
            assert_allclose(mean[f"entropy_parts/{leaf}"], target, atol=0.1)
        assert_allclose(mean["alpha_parts/3"], 0.05, rtol=1e-4)  # which never counts
        assert_restores_and_exports(algo, Tools(), tmp_path)


def transitions(algo, actions):
    rng = np.random.default_rng(0)
    obs, later = rng.uniform(-1, 1, (2, len(actions), 2)).astype(np.float32)
    rewards, ended = np.float32(rng.normal(size=len(obs))), np.arange(len(obs)) == 0
    randomize(algo)
    algo.get_policy().update_target(0.5)
    return obs, np.array(actions), rewards, later, ended, np.ones(len(obs), np.float32)


def test_sacs_target_is_the_exact_soft_value():
    config = small_config("SAC", "tf2", space=PAIR).training(gamma=0.9, n_step=2)
    with built(tfad.configure(config)) as algo:
        policy = algo.get_policy()
        columns = obs, actions, rewards, later, ended, _ = transitions(
            algo, [[1, 0], [3, 1], [2, 0]]
        )
        found = policy.compute_td_error(*columns)

        def twins(model, obs, a, b):
            features = np.float32(np.hstack([np.eye(3)[a], np.eye(2)[b]]) * np.ones((3, 1)))
            pair = model.get_q_values(obs, features), model.get_twin_q_values(obs, features)
            return np.array([q[:, 0] for q, _ in pair])

        x = policy.compute_actions(later)[2]["action_dist_inputs"]
        first, bit = special.softmax(x[:, :3], 1), special.softmax(x[:, 3:] * [0, 1], 1)
        value = sum(
            first[:, a] * bit[:, b] * twins(policy.target_model, later, a, b).min(0)
            for a, b in np.ndindex(3, 2)
        )
        for p, alpha in zip((first, bit), np.exp(policy.model.log_alpha), strict=True):
            value += alpha * (special.entr(p).sum(1) - 0.25 * np.log(p.shape[1]))
        now = twins(policy.model, obs, actions[:, 0] - 1, actions[:, 1])
    assert_allclose(found, np.abs(now - rewards - 0.81 * ~ended * value).mean(0), atol=1e-4)


class Shares(Car):
    def __init__(self, config):
        Bandit.__init__(self, {"space": Simplex((3,))})

    def reward(self, action):
        return float(action[1] == 0)


def test_sac_keeps_the_target_of_masked_shares_within_reach():
    with built(tfad.configure(small_config("SAC", env=Shares), action_mask="legal")) as algo:
        result = algo.train()
    assert result["env_runners"]["episode_return_min"] == 8
    assert_allclose(stats(result)["target_entropy"], -1 - np.log(2), atol=1e-3)


def test_format_1_keeps_rllibs_critic_for_masked_shares():
    config = tfad.configure(small_config("SAC", env=Shares), action_mask="legal")
    config.tfad["format"] = 1
    with built(config) as algo:
        assert type(algo.get_policy().model.q_net).__name__ == "ComplexInputNetwork"


def test_dqn_learns_under_a_joint_mask(tmp_path):
    config = small_config("DQN", env=Pairs).training(n_step=2)
    with built(
        tfad.configure(config, "autoregressive", action_mask="legal", diagnose=True)
    ) as algo:
        assert learn(algo)["diagnosis"]["default_policy"]["leaves"]["action"]["max_entropy"] < 1.1
        assert_restores_and_exports(algo, Pairs(), tmp_path, ("tflite", "onnx"))


def test_dqn_on_a_list_is_rllibs_on_the_discrete_that_numbers_it():
    found, weights = [], None
    for space, actions in ((Discrete(6), [0, 5, 2]), (PAIR, [[1, 0], [3, 1], [2, 0]])):
        config = small_config("DQN", "tf2", space=space).training(gamma=0.9, n_step=3, num_atoms=5)
        with built(tfad.configure(config)) as algo:
            policy, columns = algo.get_policy(), transitions(algo, actions)
            models = policy.model.variables() + policy.target_model.variables()
            weights = weights or [variable.numpy() for variable in models]
            for variable, value in zip(models, weights, strict=True):
                variable.assign(value)
            found.append(policy.compute_td_error(*columns))
    assert np.ptp(found[0]) > 0.01
    assert_allclose(*found, rtol=1e-5)


def test_branches_share_a_double_target_and_explore_one_by_one():
    config = small_config("DQN", "tf2", space=MANY).training(gamma=0.9)
    with built(tfad.configure(config, exploration=tfad.EpsilonGreedy(0.25))) as algo:
        policy, actions = algo.get_policy(), np.random.default_rng(0).integers(2, 7, (3, 6))
        columns = obs, _, rewards, later, ended, _ = transitions(algo, actions)

        def q(model, obs):
            out = model({"obs": obs})[0]
            advantages = np.reshape(model.get_q_value_distributions(out)[0], (3, 6, 5))
            value = model.get_state_value(out).numpy()[..., None]
            return value + advantages - advantages.mean(2, keepdims=True)

        best = q(policy.model, later).argmax(2)[..., None]
        value = np.take_along_axis(q(policy.target_model, later), best, 2).mean((1, 2))
        now = np.take_along_axis(q(policy.model, obs), actions[..., None] - 2, 2)[..., 0]
        expected = np.abs(now - (rewards + 0.9 * ~ended * value)[:, None]).mean(1)
        assert_allclose(policy.compute_td_error(*columns), expected, atol=1e-4)

        drawn, _, extra = policy.compute_actions(np.tile(later[:1], (4000, 1)))
    misses = (drawn != best[0, :, 0] + 2).sum(1)
    assert_allclose([misses.mean(), misses.var()], [6 * 0.2, 6 * 0.2 * 0.8], atol=0.07)
    logp = misses * np.log(0.05) + (6 - misses) * np.log(0.8)
    assert_allclose(extra["action_logp"], logp, rtol=1e-4)


def test_branching_dqn_learns_bits_and_follows_rllibs_schedule():
    config = small_config("DQN", space=MultiBinary(13), best=np.arange(13) % 2)
    config.api_stack(False, False).exploration_config |= {
        "epsilon_timesteps": 500,
        "final_epsilon": 0.1,
    }
    with built(tfad.configure(config)) as algo:
        learn(algo, goal=0.9)
        while algo.train()["timesteps_total"] < 600:
            pass
        policy = algo.get_policy()
        assert policy.model.action_space.n == 26
        assert_allclose(policy.get_exploration_state()["cur_epsilon"], 0.1)


def test_cql_learns_a_nest_of_boxes(tmp_path):
    with built(tfad.configure(task_config("CQL", "Dict of Boxes", "tf", tmp_path))) as algo:
        assert stats(learn(algo))["target_entropy"] == -3


@pytest.mark.parametrize(
    ("algorithm", "space", "fields", "arguments", "message"),
    [
        ("SAC", PAIR, {"target_entropy": 0.5}, {}, r"mapping from some of \['0', '1'\]"),
        ("SAC", PAIR, {"target_entropy": {"2": 0.5}}, {}, "mapping from some of"),
        ("SAC", Discrete(2), {"target_entropy": {"action": 0.5}}, {}, "'auto' or a number"),
        ("SAC", PAIR, {"_deterministic_loss": True}, {}, "Leave it False"),
        ("SAC", PAIR, {"model": {"custom_model": SACTFModel}}, {}, "policy_model_config and"),
        ("SAC", Tuple([Box(0, 1)]), {}, {"dist": "von_mises"}, "von_mises's have no gradient"),
        ("DQN", PAIR, {"num_atoms": 5, "hiddens": []}, {}, "It needs hiddens"),
        ("DQN", PAIR, {}, {"exploration": {0: tfad.Boltzmann()}}, "a single process"),
        ("DQN", PAIR, {}, {"dist": {0: ("categorical", {"temperature": 2})}}, "one temperature"),
        ("DQN", PAIR, {"exploration_config": {"type": "ParameterNoise"}}, {}, "noisy=True"),
        ("DQN", MANY, {"exploration_config": {"type": "SoftQ"}}, {}, "Boltzmann"),
        ("DQN", MANY, {}, {"dist": "autoregressive"}, "over 4096 actions.*autoregressive"),
        ("DQN", MultiDiscrete([99] * 2), {}, {"dist": "slate"}, "items of slate distinct"),
        ("DQN", Box(0, 1), {}, {"dist": "discretized", "ordinal": True}, "not take with.*ordinal"),
        ("CQL", Tuple([Box(0, 1), Box(0, np.inf)]), {}, {}, "not from Box.* at '1'"),
    ],
)
def test_a_refusal_gives_its_reason(algorithm, space, fields, arguments, message):
    config = small_config(algorithm, space=space).update_from_dict(fields)
    with pytest.raises(ValueError, match=message):
        tfad.configure(config, **arguments)
