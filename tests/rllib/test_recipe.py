"""What the PPO recipe rests on: shuffled minibatches, and a critic for returns of any scale."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from ray.rllib.algorithms.callbacks import DefaultCallbacks

import tf_action_dists as tfad
from tests.rllib.envs import Bandit
from tests.rllib.training import built, small_config, stats
from tf_action_dists._rllib.epochs import minibatch_rows


@pytest.mark.parametrize("shuffles", [True, False])
def test_each_epoch_shuffles_the_rows_unless_told_not_to(shuffles):
    config = small_config("PPO", task="Box").training(shuffle_batch_per_epoch=shuffles)
    seen = []

    class Watching(DefaultCallbacks):  # For it, RLlib loops over the minibatches.
        def on_learn_on_batch(self, *, train_batch, **kwargs):
            seen.append(frozenset(train_batch["actions"][:, 0].tolist()))

    with built(tfad.configure(config.callbacks(Watching))) as algo:
        algo.train()
    for each in (seen, list(map(frozenset, minibatch_rows(128, 64, 3, shuffles=shuffles)))):
        assert {len(each[i] | each[i + 1]) for i in (0, 2, 4)} == {128}
        assert len(set(each)) == (6 if shuffles else 2)


class Rich(Bandit):
    def reward(self, action):
        return 5e4 + 1e3 * super().reward(action)


@pytest.mark.parametrize(("framework", "gpus"), [("tf", 0), ("tf", 2), ("tf2", 0)])
def test_a_critic_with_normalised_values_reaches_large_returns_at_once(framework, gpus):
    config = small_config("PPO", framework, env=Rich, task="Box")
    config.resources(num_gpus=gpus, _fake_gpus=bool(gpus))
    with built(tfad.configure(config, normalize_values=True)) as algo:
        result, policy = algo.train(), algo.get_policy()
        state, value = policy.get_state(), predicted(policy)
        assert_allclose(value, result["env_runners"]["episode_return_mean"] / 8, atol=300)
        assert value > 4.9e4 and 0.5 < stats(result)["vf_loss"] < 2
        algo.train()
        assert predicted(policy) != value
        policy.set_state(state)
        assert predicted(policy) == value


def predicted(policy):
    return policy.compute_single_action(np.ones(2, "f"))[2]["vf_preds"]


@pytest.mark.parametrize(
    ("dist", "options"),
    [("beta", {"initial_std": 0.5, "state_independent_std": True}), ("discretized", {})],
)
def test_the_recipe_gives_each_family_the_options_that_it_takes(dist, options):
    config = tfad.recipe("Pendulum-v1", dist, steps=1000)
    assert config.tfad["options"] == options and config.tfad["normalize_values"]
    assert config.lr_schedule[-1][0] == 1000 and config.observation_filter == "MeanStdFilter"


@pytest.mark.parametrize(("dist", "grad_clip"), [("ordinal", 0.5), ("categorical", None)])
def test_the_recipe_clips_the_gradient_of_an_ordinal(dist, grad_clip):
    assert tfad.recipe("CartPole-v1", dist).grad_clip == grad_clip


def test_the_recipe_yields_to_the_callers_settings():
    config = tfad.recipe(Bandit, env_config={"task": "Box"}, initial_std=2, normalize_values=False)
    assert config.tfad["options"]["initial_std"] == 2 and not config.tfad["normalize_values"]
    assert tfad.recipe(Bandit, "subset", env_config={"task": "MultiBinary"}, k=2).entropy_coeff > 0


def test_a_narrow_start_that_widens_is_no_runaway():
    with built(tfad.configure(small_config("PPO", task="Box"), initial_std=1e-3)) as algo:
        policy = algo.get_policy()
        policy.health.inspect({"action_dist_inputs": np.full((8, 4), 6.0)})
        assert not policy.health.runaway
        with pytest.warns(UserWarning, match="running away"):
            policy.health.inspect({"action_dist_inputs": np.full((8, 4), 10.0)})


@pytest.mark.parametrize("algo", ["appo", "impala", "sac", "dqn"])
def test_each_algorithm_has_a_recipe_whose_settings_all_count(algo):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        config = tfad.recipe("CartPole-v1", algo=algo)
    assert config.algo_class.__name__ == algo.upper()
    with pytest.raises(ValueError, match=f"Did you mean '{algo}'"):
        tfad.recipe("CartPole-v1", algo=f"{algo}s")
