"""A restored run goes on as the unbroken one does."""

import numpy as np
import pytest
import tree
from numpy.testing import assert_allclose
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.policy.sample_batch import concat_samples

import tf_action_dists as tfad
from tests.rllib.training import built, first_update, small_config, task_config
from tests.stored.behaviour import fixed_draws
from tf_action_dists._rllib.patches import learner_thread

RUNS = [(algorithm, "tf") for algorithm in ("PPO", "APPO", "DQN", "CQL", "MARWIL")]
RUNS += [("IMPALA", "tf2"), ("SAC", "tf2")]
SCHEDULES = {
    "lr_schedule": [[0, 0.02], [64, 0.002]],
    "entropy_coeff_schedule": [[0, 0.0], [64, 0.3]],
}
SETTINGS = {
    "PPO": {**SCHEDULES, "observation_filter": "MeanStdFilter"},
    "APPO": {**SCHEDULES, "tau": 0.5, "use_kl_loss": True},
    "IMPALA": {**SCHEDULES, "_separate_vf_optimizer": True},
    "DQN": {"lr_schedule": SCHEDULES["lr_schedule"], "store_buffer_in_checkpoints": True},
    "MARWIL": {"moving_average_sqd_adv_norm_update_rate": 0.5},
}


@pytest.fixture
def fixed():
    """SAC and CQL draw within their losses."""
    with fixed_draws():
        yield


def go_on(algo, batch):
    """Two more updates, and all that they leave."""
    policy = algo.get_policy()
    stats = [policy.learn_on_batch(batch.copy())["learner_stats"] for _ in range(2)]
    running = getattr(algo.env_runner.filters["default_policy"], "running_stats", None)
    return {
        "weights": tree.flatten(policy.get_weights()),
        "stats": stats,
        "counters": [policy.num_grad_updates, int(policy.global_timestep), algo.iteration],
        "steps": algo._counters["num_env_steps_sampled"],
        "buffer": len(algo.local_replay_buffer)
        if algo.config.get("store_buffer_in_checkpoints")
        else 0,
        "filter": [running.n, running.mean] if running else [],
    }


@pytest.mark.parametrize(("algorithm", "framework"), RUNS)
def test_a_restored_algorithm_makes_the_same_next_updates(algorithm, framework, fixed, tmp_path):
    task = "Discrete" if algorithm == "DQN" else "Box"
    config = task_config(algorithm, task, framework, tmp_path / "data")
    config.update_from_dict({"gamma": 0.9, **SETTINGS.get(algorithm, {})})
    with built(tfad.configure(config)) as algo:
        first_update(algo)
        if thread := getattr(algo, "_learner_thread", None):
            learner_thread.stop(thread)
            algo.env_runner.set_global_vars({"timestep": 64})
        samples = [algo.env_runner.sample() for _ in range(8 if algorithm in ("DQN", "SAC") else 1)]
        batch = concat_samples(samples).as_multi_agent()["default_policy"]
        algo.save(str(tmp_path / "saved"))
        expected = go_on(algo, batch)
    algo = Algorithm.from_checkpoint(str(tmp_path / "saved"))
    found = go_on(algo, batch)
    algo.stop()
    tree.map_structure_with_path(
        lambda path, a, b: assert_allclose(a, b, 1e-5, 1e-6, err_msg=str(path)), found, expected
    )


def test_restore_keeps_the_configs_own_settings_and_its_filter_shared(tmp_path):
    def config(dist, **settings):
        config = task_config("PPO", "Box").update_from_dict(settings)
        config.evaluation(evaluation_interval=9, evaluation_config={"explore": False})
        return tfad.configure(config.env_runners(observation_filter="MeanStdFilter"), dist)

    with built(config("squashed_gaussian")) as algo:
        algo.train()
        algo.save(str(tmp_path))
    with built(config("auto", lr=1e-5)) as algo:
        with pytest.warns(
            UserWarning, match="trained with squashed_gaussian, but this config has diag_gaussian"
        ):
            algo.restore(str(tmp_path))
        actions = algo.eval_env_runner.get_policy().compute_actions(np.ones((5, 2), np.float32))[0]
        assert np.ptp(actions, 0).max() < 1e-6
        learner = algo.train()["info"]["learner"]["default_policy"]
        assert_allclose(learner["learner_stats"]["cur_lr"], 1e-5)
        assert algo.env_runner.filters["default_policy"].running_stats.n > 256


def test_going_back_to_a_state_from_before_the_first_update():
    with built(tfad.configure(small_config("PPO", "tf2", task="Box"))) as algo:
        policy, batch = algo.get_policy(), algo.env_runner.sample()["default_policy"]
        start, results = policy.get_state(), []
        for _ in range(2):
            policy.set_state(start)
            results.append(go_on(algo, batch)["weights"])
    tree.map_structure(assert_allclose, *results)
