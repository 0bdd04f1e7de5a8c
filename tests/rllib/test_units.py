"""Actions reach the env, the loss and the estimators in the right units."""

import numpy as np
import pytest
import tensorflow as tf
import tree
from gymnasium import spaces
from numpy.testing import assert_allclose
from ray.rllib.models import ModelCatalog
from scipy import stats as scipy

import tf_action_dists as tfad
from tests.rllib.envs import Bandit
from tests.rllib.training import built, sampled_envs, small_config, stats, task_config

INT_BOX, WIDE = spaces.Box(2, 5, (1,), np.int32), spaces.Box(10, 14, (1,))
FIXED = spaces.Box(np.array([-2, 0.1]), np.array([2, 0.1]), dtype=np.float64)
OPEN = spaces.Box(-np.inf, np.inf, (1,))


def zero_weights(algo):
    algo.set_weights(tree.map_structure(np.zeros_like, algo.get_weights()))


def received(algo):
    return [action for env in sampled_envs(algo) for episode in env.episodes for action in episode]


def test_log_likelihoods_of_the_envs_own_actions(framework):
    space = spaces.Tuple([INT_BOX, WIDE, OPEN, FIXED])
    flat = np.float32([[n, 13, 0.5, 1, 0.1] for n in range(2, 6)])
    expected = np.log(1 / 4) + 3 * scipy.norm.logpdf(0.5)
    with built(tfad.configure(small_config("PPO", framework, space=space))) as algo:
        zero_weights(algo)
        for actions in (flat, tuple(np.split(flat, [1, 2, 3], 1))):
            logp = algo.get_policy().compute_log_likelihoods(
                actions, np.ones((4, 2), np.float32), actions_normalized=False
            )
            assert_allclose(logp, expected, 1e-5)


@pytest.mark.parametrize("normalize", [True, False])
def test_what_output_wrote_reads_back(normalize, tmp_path):
    space = spaces.Tuple([INT_BOX, WIDE, FIXED])
    config = small_config("PPO", space=space).offline_data(output=str(tmp_path))
    with built(tfad.configure(config.environment(normalize_actions=normalize))) as algo:
        algo.env_runner.sample()
        taken = np.array([np.hstack(action) for action in received(algo)])
    # The file's note must win over what the config declares.
    config = small_config("BC", space=space).training(train_batch_size=128)
    config.offline_data(input_=str(tmp_path), actions_in_input_normalized=not normalize)
    with built(tfad.configure(config, ("auto", "beta", "auto"))) as algo:
        read = algo.env_runner.sample()["actions"]
        assert stats(algo.train())["policy_loss"] < 10
    as_env = np.clip(read, [0, -1, -1, 0], [3, 1, 1, 0]) * [1, 2, 2, 0] + [2, 12, 0, 0.1]
    assert np.abs(as_env[:, None] - taken).max(2).min(1).max() < 1e-5  # each was taken


@pytest.mark.filterwarnings("ignore:The input comes from RLlib's sampler")
def test_what_stock_rllib_wrote_reads_back_as_the_env_got_it(tmp_path):
    tfad.register()
    space = spaces.Tuple([INT_BOX, spaces.Box(-2, 2, (1,))])
    config = small_config("PPO", space=space).api_stack(False, False)
    with built(config.offline_data(output=str(tmp_path), output_write_episodes=False)) as algo:
        algo.env_runner.sample()
        taken = np.array([np.hstack(action) for action in received(algo)])
    config = small_config("BC", space=space).offline_data(input_=str(tmp_path))
    with built(tfad.configure(config)) as algo:
        read = algo.env_runner.sample()["actions"]
    as_env = np.clip(read, [0, -1], [3, 1]) * [1, 2] + [2, 0]
    assert np.abs(as_env[:, None] - taken).max(2).min(1).max() < 1e-5  # each was taken


def test_cql_knows_the_density_of_its_uniform_actions(tmp_path):
    def conservative_loss(normalize):
        config = task_config("CQL", "Box, squashed_gaussian", "tf2", tmp_path / str(normalize))
        config.environment(normalize_actions=normalize).training(num_actions=300)
        config.framework("tf2", eager_tracing=False)
        with built(tfad.configure(config)) as algo:
            zero_weights(algo)
            return algo.get_policy().learn_on_batch(algo.env_runner.sample())["learner_stats"]

    # With Q = 0 the loss is the log of the summed 1 / density, so it grows by the log of the area.
    gap = conservative_loss(False)["cql_loss"] - conservative_loss(True)["cql_loss"]
    assert_allclose(gap, np.log(4), atol=0.03)


def test_rllibs_noise_stays_around_the_policys_action():
    config = small_config("SAC", "tf2", space=WIDE).api_stack(False, False)
    noise = {"type": "GaussianNoise", "random_timesteps": 0, "stddev": 0.1}
    with built(tfad.configure(config.env_runners(exploration_config=noise))) as algo:
        zero_weights(algo)
        algo.env_runner.sample()
        assert_allclose(received(algo), 12, atol=1)


@pytest.mark.parametrize(("algorithm", "normalize"), [("PPO", False), ("SAC", True)])
def test_a_fixed_dimension_reaches_the_env(algorithm, normalize):
    config = small_config(algorithm, space=FIXED).environment(normalize_actions=normalize)
    with built(tfad.configure(config)) as algo:
        assert stats(algo.train()).get("target_entropy", -1) == pytest.approx(-1)
        assert {action[1] for action in received(algo)} == {0.1}
        assert FIXED.contains(algo.compute_single_action(np.ones(2)))


def test_bounds_that_stand_for_infinity_are_taken_for_it(tmp_path):
    most = np.finfo("f").max
    huge = spaces.Box(np.float32([-most, 0]), np.float32([most, most]))
    with built(tfad.configure(small_config("PPO", space=huge))) as algo:
        algo.train()
        algo.save(str(tmp_path))
        actions = [*received(algo), algo.compute_single_action(np.ones(2))]
    actions.append(tfad.load_policy(tmp_path)(np.ones(2), explore=True))
    assert np.abs(actions).max() < 20 and 0.5 < np.std(actions, 0)[0] < 2


class Pair(tfad.TFActionDistribution):
    """Two coins, whose logp takes RLlib's flat columns and nothing else."""

    def _build_sample_op(self):
        return tuple(tfad.Categorical(x).sample() for x in tf.split(self.inputs, 2, 1))

    def _build_sampled_logp_op(self):
        return self.logp(tf.stack(self.sample_op, 1))

    def deterministic_sample(self):
        return tuple(tf.argmax(x, 1) for x in tf.split(self.inputs, 2, 1))

    def logp(self, x):
        return tfad.MultiCategorical(self.inputs, None, [2, 2]).logp(x[:, :2])

    def entropy(self):
        return tfad.MultiCategorical(self.inputs, None, [2, 2]).entropy()


def test_a_users_distribution_is_exported_with_flat_actions(tmp_path):
    ModelCatalog.register_custom_action_dist("pair", Pair)
    config = small_config("PPO", "tf2", Bandit, space=spaces.Tuple([spaces.Discrete(2)] * 2))
    config.training(model={"custom_action_dist": "pair"}, use_kl_loss=False)
    with built(tfad.configure(config)) as algo:
        zero_weights(algo)
        tfad.export_policy(algo.get_policy(), tmp_path)  # an empty folder that exists
    out = tf.saved_model.load(str(tmp_path)).signatures["greedy"](observation=tf.ones([1, 2]))
    assert_allclose(out["logp"], np.log(1 / 4), 1e-6)
