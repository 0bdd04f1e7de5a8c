"""A user's family or class as a leaf of an RLlib policy."""

import sys

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from numpy.testing import assert_allclose
from ray.rllib.models import ModelCatalog
from ray.rllib.models.tf import tf_action_dist as stock
from ray.rllib.policy.policy import Policy
from ray.rllib.policy.sample_batch import SampleBatch
from scipy import stats as oracles

import tf_action_dists as tfad
from tests.own import Laplace, Logistic, Softmax, Squashed
from tests.processes import script
from tests.rllib.envs import Car, Masked, Team
from tests.rllib.training import built, learn, small_config, stats, task_config
from tests.test_processes import examples


@pytest.mark.parametrize(
    ("framework", "dist", "oracle"),
    [
        ("tf", {"move": Laplace, "gear": stock.Categorical}, oracles.laplace),
        ("tf2", {"move": "logistic", "gear": Softmax}, oracles.logistic),
    ],
)
def test_it_learns_explores_restores_and_exports(framework, dist, oracle, tmp_path):
    Laplace.shown, config = (), small_config("PPO", framework, Car)
    exploration = {"gear": tfad.EpsilonGreedy(0.2)} if framework == "tf" else tfad.Boltzmann(1.2)
    tfad.configure(config, dist, action_mask="legal", exploration=exploration, record_parts=True)
    with built(config) as algo:
        batch = algo.env_runner.sample()["default_policy"]
        assert np.isfinite(stats(learn(algo))["entropy_parts/move"])
        algo.save(str(tmp_path / "saved"))
        expected = algo.compute_single_action(Car().observe(), explore=False)
    x = batch[SampleBatch.ACTION_DIST_INPUTS]
    logp = oracle(x[:, 3:5], np.exp(x[:, 5:7])).logpdf(batch[SampleBatch.ACTIONS][:, 1:3]).sum(1)
    assert_allclose(batch["action_logp_parts"][:, 1], logp, atol=1e-4)
    assert all(space == spaces.Box(-1, 1, (2,)) for space in Laplace.shown)

    policy = Policy.from_checkpoint(str(tmp_path / "saved"))["default_policy"]
    tfad.export_policy(policy, tmp_path / "model")
    model = tf.saved_model.load(str(tmp_path / "model"))
    obs = {key: tf.constant([value] * 50) for key, value in Car().observe().items()}
    obs["legal"] = tf.cast(obs["legal"], tf.int8)
    assert_allclose(model.signatures["greedy"](**obs)["action_move"][0], expected["move"], 1e-5)
    drawn = model.signatures["sample"](**obs)
    assert np.all(drawn["action_gear"] != 0) and np.ptp(drawn["action_move"], 0).min() > 0


def test_the_manuals_distributions_reach_runners_and_a_process_that_never_saw_them(tmp_path):
    """The Ray here starts with Keras 3, which its runners must not keep."""
    train = """
import ray
ray.init(num_cpus=2, include_dashboard=False, object_store_memory=2**28)
from tests.rllib.envs import Car
from tests.rllib.training import built, small_config
tests.haste.after_imports()
config = small_config("PPO", env=Car).env_runners(num_env_runners=1)
dist = {"move": "laplace", "push": Logistic}
with built(tfad.configure(config, dist, action_mask="legal", temperature=0.8)) as algo:
    assert algo.train()["num_healthy_workers"] == 1
    algo.save(sys.argv[1])
    print(*algo.get_policy().compute_log_likelihoods(np.ones((1, 4)), np.ones((1, 5))))
"""
    restore = """
        import sys, numpy as np, tf_action_dists as tfad
        from ray.rllib.policy.policy import Policy
        tfad.register()
        tests.haste.after_imports()
        policy = Policy.from_checkpoint(sys.argv[1])["default_policy"]
        print(*policy.compute_log_likelihoods(np.ones((1, 4)), np.ones((1, 5))))
    """
    codes = "import sys\n" + examples("docs/how-to/own-family.md") + train, restore
    found = [np.float32(script(code, tmp_path).splitlines()[-1].split()) for code in codes]
    assert_allclose(*found, atol=1e-6)


def test_a_restore_that_lacks_the_class_names_it(tmp_path, monkeypatch):
    config = tfad.configure(task_config("PPO", "Box", "tf2"), Laplace)
    with built(config) as algo:
        algo.save(str(tmp_path))
    monkeypatch.setattr(
        "tf_action_dists._rllib.config.own_classes._loaded", {}
    )  # as in a new process
    monkeypatch.setitem(sys.modules, "tests.own", None)
    with pytest.raises(ImportError, match=r"needs your class tests\.own\.Laplace"):
        Policy.from_checkpoint(str(tmp_path))
    with (
        built(tfad.configure(task_config("PPO", "Box", "tf2"))) as algo,
        pytest.warns(UserWarning, match=r"trained with tests\.own\.Laplace"),
    ):
        algo.restore(str(tmp_path))


def test_sac_learns_with_it():
    with built(tfad.configure(task_config("SAC", "Box"), Squashed)) as algo:
        assert np.isfinite(stats(learn(algo))["actor_loss"])


def test_dqn_obeys_its_mask_with_it():
    config = small_config("DQN", env=Masked)
    tfad.configure(config, Softmax, action_mask="action_mask", exploration=tfad.Boltzmann())
    with built(config) as algo:
        assert len(set(algo.env_runner.sample()["default_policy"]["actions"])) > 1


def test_one_policy_may_name_a_family():
    agents = {"a": {"task": "Box"}, "b": {"task": "Box"}}
    override = {"model": {"custom_action_dist": "tfad_logistic", "free_log_std": True}}
    config = small_config("PPO", env=Team, agents=agents).multi_agent(
        policies={"a": (None, None, None, override), "b": (None, None, None, {})},
        policy_mapping_fn=lambda agent, *_, **__: agent,
    )
    with built(tfad.configure(config)) as algo:
        batch = algo.env_runner.sample()["a"]
    assert list(config.tfad["own"]) == ["logistic"]
    x = batch[SampleBatch.ACTION_DIST_INPUTS]
    assert not x[:, 2:].any()
    logp = oracles.logistic(x[:, :2]).logpdf(batch[SampleBatch.ACTIONS]).sum(1)
    assert_allclose(batch[SampleBatch.ACTION_LOGP], logp, atol=1e-4)


def test_two_classes_of_one_name_stay_apart():
    cold, hot = map(tfad.get_categorical_class_with_temperature, (0.5, 2.0))
    space = spaces.Tuple([spaces.Discrete(2)] * 2)
    config = tfad.configure(small_config("PPO", space=space), (cold, hot))
    model = type("Model", (), {"action_space": space, "model_config": config.model})
    d = ModelCatalog.get_action_dist(space, config.model)[0](np.float32([[0, 1, 0, 1]]), model)
    assert_allclose([p[0, 1] for p in d.probs()], oracles.logistic.cdf([2, 0.5]), 1e-6)


def test_what_an_algorithm_cannot_use_is_named():
    rigid = type("Rigid", (Logistic,), {"differentiable": False})
    with pytest.raises(ValueError, match="SAC learns through draws"):
        tfad.configure(task_config("SAC", "Box"), rigid)
    with pytest.raises(ValueError, match="Q-value per action, which"):
        tfad.configure(task_config("DQN", "Discrete"), type("Own", (Softmax,), {"width": 2}))
    with pytest.warns(UserWarning, match="logistic may leave Box.*clip_actions"):
        tfad.configure(task_config("PPO", "Box").environment(normalize_actions=False), "logistic")
