"""GPU towers, faked on the CPU, make the updates of the CPU path."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from ray.rllib.execution.train_ops import multi_gpu_train_one_step
from ray.rllib.policy.sample_batch import concat_samples

import tf_action_dists as tfad
from tests.rllib.envs import Masked
from tests.rllib.training import built, small_config, task_config

LSTM = {"use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 5}
RATES = {"actor_learning_rate": 0.01, "critic_learning_rate": 1e-9, "entropy_learning_rate": 0.1}
CASES = {
    "PPO": {"entropy_coeff_schedule": [[0, 0.0], [10, 0.5]], "minibatch_size": 50, "model": LSTM},
    "APPO": {"use_kl_loss": True},
    "IMPALA": {"opt_type": "rmsprop", "grad_clip": 2.0},
    "DQN": {},
    "SAC": {"optimization": RATES},
    "MARWIL": {"moving_average_sqd_adv_norm_update_rate": 0.9},
}


@pytest.mark.parametrize("algorithm", CASES)
def test_updates_are_those_of_the_cpu(algorithm, tmp_path):
    batch, start, results = None, None, []
    for devices in (0, 4 if algorithm == "MARWIL" else 2):
        if algorithm == "MARWIL":
            config, mask = task_config(algorithm, "Box", "tf", tmp_path / str(devices)), None
        else:
            config, mask = small_config(algorithm, env=Masked, stagger=1), "action_mask"
        config.update_from_dict({"gamma": 0.9, "grad_clip": 0.05, **CASES[algorithm]})
        config.resources(num_gpus=devices, _fake_gpus=bool(devices))
        with built(tfad.configure(config, action_mask=mask)) as algo:
            policy = algo.get_policy()
            assert len(policy.devices) == max(devices, 1)
            if batch is None:
                draws = 16 if algorithm in ("DQN", "SAC") else 1
                batch = concat_samples([algo.env_runner.sample() for _ in range(draws)])
                start = policy.get_state()
            policy.set_state(start)
            policy.on_global_var_update({"timestep": 10})
            if hasattr(policy, "update_kl"):
                policy.update_kl(1.0)
            np.random.seed(0)
            for _ in range(3):
                info = multi_gpu_train_one_step(algo, batch.copy())["default_policy"]
            results.append((policy.get_weights(), info))
    (cpu, expected), (towers, found) = results
    assert max(np.abs(cpu[name] - start["weights"][name]).max() for name in cpu) > 1e-3
    for name in cpu:
        assert_allclose(towers[name], cpu[name], atol=2e-4, err_msg=name)
    assert_allclose(found.get("td_error", 0), expected.get("td_error", 0), atol=1e-3)
    if algorithm == "SAC":
        moved = [name for name in cpu if np.abs(towers[name] - start["weights"][name]).max() > 1e-6]
        assert len(moved) == 5  # the actor's two layers, and alpha


def test_cql_leaves_its_cloning_phase(tmp_path):
    config = task_config("CQL", "Box", "tf", tmp_path).training(bc_iters=3, twin_q=False)
    with built(tfad.configure(config.resources(num_gpus=2, _fake_gpus=True))) as algo:
        batch = algo.env_runner.sample()
        batch["actions"][:] = 0.9999  # so unlikely that the cloning loss stands out
        results = [multi_gpu_train_one_step(algo, batch.copy()) for _ in range(5)]
    losses = [result["default_policy"]["learner_stats"]["actor_loss"] for result in results]
    assert losses[0] > 3 and max(np.abs(losses[3:])) < 2
