"""A restored run goes on as the unbroken one does."""

import contextlib
import itertools
import pickle
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
import tree
from numpy.testing import assert_allclose
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.policy.sample_batch import concat_samples

import tf_action_dists as tfad
from tests import repeats
from tests.processes import script
from tests.rllib.training import ALGORITHMS, built, first_update, small_config, task_config

RUNS = [
    (algorithm, framework)
    for algorithm, framework in itertools.product(ALGORITHMS, ["tf", "tf2"])
    if (framework == "tf" and algorithm not in ("BC", "IMPALA"))
    or algorithm in ("PPO", "SAC")
    or repeats.ARE_WANTED
]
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


@contextlib.contextmanager
def fixed_draws():
    """SAC and CQL draw within their losses. TensorFlow's own ops are made to give constants.

    Kernels traced meanwhile keep them, so this is only for a process of its own.
    """

    def constant(shape, dtype=tf.float32, **_):
        return tf.fill(shape, tf.constant(0.3, dtype))

    with (
        mock.patch.object(tf.raw_ops, "StatelessRandomNormal", constant),
        mock.patch.object(tf.random, "uniform", constant),
    ):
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


def train_all(folder):
    batches, expected = {}, {}
    for algorithm, framework in RUNS:
        name, task = f"{algorithm}-{framework}", "Discrete" if algorithm == "DQN" else "Box"
        config = task_config(algorithm, task, framework, folder / f"{name}-data")
        config.update_from_dict({"gamma": 0.9, **SETTINGS.get(algorithm, {})})
        with built(tfad.configure(config)) as algo:
            first_update(algo)
            if thread := getattr(algo, "_learner_thread", None):
                thread.stopped = True
                thread.join(0.5)
                algo.env_runner.set_global_vars({"timestep": 64})
            samples = [
                algo.env_runner.sample() for _ in range(8 if algorithm in ("DQN", "SAC") else 1)
            ]
            batches[name] = concat_samples(samples).as_multi_agent()["default_policy"]
            algo.save(str(folder / name))
            expected[name] = go_on(algo, batches[name])
    (folder / "batches").write_bytes(pickle.dumps(batches))
    return expected


def restore_all(folder):
    tfad.register()
    found = {}
    for name, batch in pickle.loads((folder / "batches").read_bytes()).items():
        algo = Algorithm.from_checkpoint(str(folder / name))
        found[name] = go_on(algo, batch)
        algo.stop()
    return found


def test_every_algorithm_makes_the_same_next_updates_in_a_fresh_process(tmp_path):
    code = """
        import pathlib, pickle, sys, tensorflow
        from tests import haste
        from tests.rllib import test_restores
        haste.skip_op_stacks()
        folder, job = pathlib.Path(sys.argv[1]), sys.argv[2]
        with test_restores.fixed_draws():
            (folder / job).write_bytes(pickle.dumps(getattr(test_restores, job)(folder)))
    """
    results = []
    for job in ("train_all", "restore_all"):
        script(code, tmp_path, job)
        results.append(pickle.loads((tmp_path / job).read_bytes()))
    assert len(results[0]) == len(RUNS)
    tree.map_structure_with_path(
        lambda path, a, b: assert_allclose(b, a, 1e-5, 1e-6, err_msg=str(path)), *results
    )


def test_restore_keeps_the_configs_own_settings_and_its_filter_shared(framework, tmp_path):
    def config(dist, **settings):
        config = task_config("PPO", "Box, beta", framework).update_from_dict(settings)
        config.evaluation(evaluation_interval=9, evaluation_config={"explore": False})
        return tfad.configure(config.env_runners(observation_filter="MeanStdFilter"), dist)

    with built(config("beta")) as algo:
        algo.train()
        algo.save(str(tmp_path))
    with built(config("auto", lr=1e-5)) as algo:
        with pytest.warns(
            UserWarning, match="trained with beta, but this config has diag_gaussian"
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
