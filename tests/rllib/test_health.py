"""A ruined run does not pass in silence."""

import numpy as np
import pytest
import tree

import tf_action_dists as tfad
from tests.rllib.envs import Spoiled
from tests.rllib.training import built, small_config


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
