"""Every class and algorithm learns in real RLlib. matrix.py runs every combination."""

import concurrent.futures
import sys

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from numpy.testing import assert_allclose
from ray.rllib.utils.spaces.simplex import Simplex

import tf_action_dists as tfad
from tests.rllib.envs import TASKS, Bandit, Team
from tests.rllib.training import (
    built,
    greedy_reward,
    learn,
    sampled_envs,
    small_config,
    stats,
    task_config,
    vtrace_log_rhos,
)
from tf_action_dists._rllib.algorithms.cql import _spare_tfp

BY_NAME = {
    "categorical": "Discrete, start",
    "gumbel_softmax": "Discrete, gumbel_softmax",
    "squashed_gaussian": "Box, squashed_gaussian",
    "dirichlet": "Simplex",
    "multi_action": "Tuple",
}


@pytest.mark.parametrize("name", BY_NAME)
def test_ppo_learns_with_a_name_alone_and_restores(name, tmp_path):
    tfad.register()
    config = task_config("PPO", BY_NAME[name]).api_stack(False, False)
    config.training(model={"custom_action_dist": f"tfad_{name}"})
    with built(config) as algo:
        learn(algo)
        algo.save(str(tmp_path))
        algo.set_weights(tf.nest.map_structure(np.zeros_like, algo.get_weights()))
        env = Bandit(config.env_config)
        assert greedy_reward(algo, env) < 0.85
        algo.restore(str(tmp_path))
        assert greedy_reward(algo, env) >= 0.85


@pytest.mark.parametrize(
    ("algorithm", "task", "framework"),
    [
        ("APPO", "Dict, nested", "tf2"),
        ("DQN", "Discrete, start", "tf"),
        ("MARWIL", "int Box", "tf"),
        ("BC", "Box, beta", "tf2"),
    ],
)
def test_algorithms_learn(algorithm, task, framework, tmp_path):
    with built(
        tfad.configure(task_config(algorithm, task, framework, tmp_path), TASKS[task][1])
    ) as algo:
        assert np.isfinite([v for v in stats(learn(algo)).values() if np.isscalar(v)]).all()


def test_sac_learns_and_its_alpha_moves():
    with built(tfad.configure(task_config("SAC", "Box", "tf2"))) as algo:
        policy = algo.get_policy()
        assert abs(stats(learn(algo))["alpha_value"] - 0.05) > 1e-3
        assert isinstance(policy.dist_class(np.zeros((1, 4)), policy.model), tfad.SquashedGaussian)


def test_cql_learns_and_leaves_its_cloning_phase(tmp_path):
    config = task_config("CQL", "Box, squashed_gaussian", "tf", tmp_path).training(bc_iters=3)
    with built(tfad.configure(config)) as algo:
        policy, batch = algo.get_policy(), algo.env_runner.sample()
        batch["actions"][:] = 0.9999  # so unlikely that the cloning loss stands out
        losses = [
            policy.learn_on_batch(batch.copy())["learner_stats"]["actor_loss"] for _ in range(5)
        ]
        assert losses[0] > 3 and max(np.abs(losses[3:])) < 2
        learn(algo)


@pytest.mark.parametrize(
    ("task", "unflattened", "framework"),
    [("slate", False, "tf"), ("MultiDiscrete, start", False, "tf2"), ("Tuple", True, "tf")],
)
def test_vtrace_scores_with_our_class(task, unflattened, framework):
    config = task_config("IMPALA", task, framework).framework(framework, eager_tracing=False)
    config.experimental(_disable_action_flattening=unflattened)
    with built(tfad.configure(config, TASKS[task][1], temperature=0.3)) as algo:
        policy, rng = algo.get_policy(), np.random.default_rng(0)
        untrained = policy.get_weights()
        policy.set_weights(
            tf.nest.map_structure(lambda w: rng.normal(0, 0.2, w.shape).astype("f"), untrained)
        )
        batch = algo.env_runner.sample()["default_policy"]
        log_rhos = vtrace_log_rhos(policy, batch)
        assert np.size(log_rhos) == 64
        assert_allclose(log_rhos, 0, atol=1e-5)
        if task == "slate":
            policy.set_weights(untrained)
            learn(algo)


def test_lstm_with_padding_outside_the_support():
    config = small_config("PPO", space=spaces.Discrete(3, start=4), best=6, length=5, stagger=1)
    config.training(
        model={
            "use_lstm": True,
            "lstm_cell_size": 8,
            "max_seq_len": 4,
            "lstm_use_prev_action": True,
        }
    )
    with built(tfad.configure(config, record_parts=True)) as algo:
        result = stats(learn(algo))
        assert np.isfinite(result["total_loss"])
        assert_allclose(result["entropy_parts/action"], result["entropy"], rtol=1e-4)


def test_policies_with_different_spaces():
    agents = {"a": {"task": "Discrete, start"}, "b": {"task": "Box, beta"}}
    config = tfad.configure(small_config("PPO", "tf", Team, agents=agents))
    override = {"model": {"custom_action_dist": "tfad_beta"}}
    policies = {"a": (None, None, None, {}), "b": (None, None, None, override)}
    config.multi_agent(
        policies=policies, policy_mapping_fn=lambda agent, *_, **__: agent
    )  # afterwards
    with built(config) as algo:
        for agent, own in agents.items():
            learn(algo, Bandit(own), policy_id=agent)
        policy = algo.get_policy("b")
        assert isinstance(policy.dist_class(np.zeros((1, 4)), policy.model), tfad.Beta)


ODD = {
    "int8": spaces.Box(-100, 100, (3,), np.int8),
    "many": spaces.Box(-1, 1, (100,), np.int32),
    "bool": spaces.Box(0, 1, (2,), np.bool_),
    "half": spaces.Box(0.1, 0.3, (2,), np.float16),
    "narrow": spaces.Box(0.1, 0.3, (2, 3), np.float64),
    "mixed": spaces.Box(np.float32([0, -np.inf, 1]), np.float32([0.1, 0, 1])),
    "simplex": Simplex((3, 4)),
}
USUAL = ["Discrete, start", "MultiDiscrete, 2-D", "MultiBinary", "uint8 Box", "Box, scalar"]
EVERYTHING = spaces.Dict(odd=spaces.Dict(ODD), usual=spaces.Tuple([TASKS[t][0] for t in USUAL]))


def act_and_learn(space, framework, normalize, flatten=True):
    """The env checks each action. Without an update, PPO must reproduce the stored logp."""
    config = small_config("PPO", framework, space=space).environment(normalize_actions=normalize)
    config.training(lr=0.0, num_epochs=1).experimental(_disable_action_flattening=not flatten)
    with built(tfad.configure(config)) as algo:
        result = stats(algo.train())
        assert abs(result["policy_loss"]) < 1e-3 and result["kl"] < 1e-4
        greedy_reward(algo, Bandit({"space": space}))
        return [
            action for env in sampled_envs(algo) for episode in env.episodes for action in episode
        ]


@pytest.mark.parametrize(
    ("framework", "normalize", "flatten"),
    [("tf", True, True), ("tf", False, False)],
)
def test_every_leaf_in_one_nest_gets_legal_actions(framework, normalize, flatten):
    int8 = [
        action["odd"]["int8"] for action in act_and_learn(EVERYTHING, framework, normalize, flatten)
    ]
    assert np.min(int8) < -80 and np.max(int8) > 80


@pytest.mark.parametrize(
    ("space", "normalize"),
    [
        (TASKS["Simplex, 2-D"][0], True),
        (ODD["int8"], True),
        (ODD["many"], False),
        (ODD["narrow"], False),
    ],
    ids=lambda value: str(value)[:25],
)
def test_odd_spaces_alone_get_legal_actions(space, normalize):
    assert len(act_and_learn(space, "tf", normalize)) >= 128


def test_cql_builds_without_tfp(tmp_path, monkeypatch):
    monkeypatch.setattr("ray.rllib.algorithms.cql.cql.tfp", None)
    monkeypatch.setitem(sys.modules, "tensorflow_probability", None)
    _spare_tfp()  # as on import, had RLlib found none
    with built(tfad.configure(task_config("CQL", "Box", "tf2", tmp_path))) as algo:
        assert algo.get_weights()["default_policy"]


def test_marwil_reports_its_norm_after_the_update(tmp_path):
    config = task_config("MARWIL", "Box", "tf", tmp_path)
    config.training(moving_average_sqd_adv_norm_update_rate=0.1)
    with built(tfad.configure(config)) as algo:
        policy, batch = algo.get_policy(), algo.env_runner.sample()
        for _ in range(20):
            reported = policy.learn_on_batch(batch)["learner_stats"]["moving_average_sqd_adv_norm"]
            assert reported == policy.get_session().run(policy._moving_average_sqd_adv_norm)


def test_sampling_waits_for_the_learner():
    """Both run the one model of a `tf2` IMPALA, which keeps its latest value."""
    with built(tfad.configure(task_config("IMPALA", "Discrete", "tf2"))) as algo:
        policy, obs = algo.get_policy(), np.ones((1, 2), np.float32)
        policy._value(obs=obs)
        with concurrent.futures.ThreadPoolExecutor() as pool:
            with policy._lock:  # as the learner holds it
                value = pool.submit(policy._value, obs=obs)
                assert not concurrent.futures.wait([value], timeout=0.5).done
            assert np.isfinite(value.result())
