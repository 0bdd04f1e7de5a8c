"""A ruined run does not pass in silence."""

import types

import numpy as np
import pytest
import tree
from ray.rllib.algorithms import Algorithm

import tf_action_dists as tfad
from tests.rllib.envs import Spoiled
from tests.rllib.training import built, small_config
from tf_action_dists._rllib import runner_failures


@pytest.mark.parametrize(
    ("algorithm", "framework", "spoils"),
    [("PPO", "tf", "a reward"), ("PPO", "tf2", "an observation"), ("SAC", "tf", "a reward")],
)
def test_nan_stops_training_and_names_its_cause(algorithm, framework, spoils, tmp_path):
    config = small_config(algorithm, framework, Spoiled, task="Box", spoils=spoils, at=5)
    with built(tfad.configure(config)) as algo, pytest.warns(UserWarning, match=f"{spoils} is NaN"):
        with pytest.raises(FloatingPointError, match=f"weights are NaN, because {spoils} is NaN"):
            algo.train()
        with pytest.raises(ValueError, match="weights are NaN"):
            tfad.export_policy(algo.get_policy(), tmp_path / "model")
        with pytest.warns(UserWarning, match="Saving a ruined policy"):
            algo.save(str(tmp_path / "checkpoint"))


def test_a_runaway_spread_is_named(framework):
    config = small_config("PPO", framework, task="Box").training(
        entropy_coeff=1.0, lr=0.05, use_kl_loss=False
    )
    with built(tfad.configure(config)) as algo, pytest.warns(UserWarning, match="entropy_coeff=0"):
        for _ in range(4):
            algo.train()
        assert all(np.isfinite(w).all() for w in tree.flatten(algo.get_weights()))


@pytest.mark.parametrize(("healthy", "most"), [(1, 10), (0, 100)])
def test_a_lost_runner_gets_a_tenth_of_the_time_while_others_sample(healthy, most, monkeypatch):
    clock = types.SimpleNamespace(now=0.0, waited=0, monotonic=lambda: clock.now)

    def probe():
        clock.now, clock.waited = clock.now + 10, clock.waited + 1
        return []

    monkeypatch.setattr(runner_failures, "time", clock)
    with built(tfad.configure(small_config("PPO", task="Box"))) as algo:
        group, is_new = algo.env_runner_group, hasattr(Algorithm, "restore_env_runners")
        group.num_healthy_remote_workers = lambda: healthy
        group.probe_unhealthy_workers = group.probe_unhealthy_env_runners = probe
        for _ in range(100):
            (algo.restore_env_runners if is_new else algo.restore_workers)(group)
            clock.now += 10
    assert clock.waited == most
