"""What e469cfd stored still opens, and does what it did."""

import json
import pathlib
import pickle
import shutil
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from ray.rllib.algorithms.algorithm import Algorithm

import tf_action_dists as tfad
from tests.command.runs import rows_of
from tests.rllib.training import built, first_update
from tests.runtimes import opened
from tests.stored.behaviour import behaviour, update
from tests.stored.format_2 import CASES, config_of
from tf_action_dists._q_learning import sac
from tf_action_dists._rllib import reading

FORMAT = 2


def update_as_rllibs(policy, observations, actions):
    """Our losses, with their two deliberate differences from those of e469cfd undone.

    SAC's critics had Huber's loss, whose fixed point is not the mean return. And the actor of a
    Discrete followed the first critic alone, where the paper has the lesser of the twins.
    """

    def huber(errors):
        return tf.where(tf.abs(errors) < 1, errors**2 / 2, tf.abs(errors) - 0.5)

    with mock.patch.object(sac, "half_square", huber):
        found = update(policy, observations, actions)
    if getattr(policy.model, "discrete", False):
        with mock.patch.object(sac, "least", lambda twins: twins[0]):
            first = update(policy, observations, actions)
        found |= {key: x for key, x in first.items() if key.startswith("actor")}
    return found


@pytest.fixture
def check(opening, unpacked):
    def check(policy, name):
        stored = json.loads((unpacked / "expected.json").read_text())[name]
        observations, expected = stored["observations"], stored["behaviour"]
        found = behaviour(policy, observations, expected["actions"])
        if "update" in stored:
            expected = expected | stored["update"]
            found |= update_as_rllibs(policy, observations, expected["actions"])
        assert found.keys() == expected.keys()
        for key, values in found.items():
            assert_allclose(values, expected[key], rtol=1e-4, atol=1e-4, err_msg=key)

    return check


@pytest.mark.parametrize("case", CASES)
def test_a_policy_acts_as_it_did_and_has_the_same_losses_and_gradients(case, check, op_by_op):
    check(tfad.load_policy(f"{case}-tf2")._policy, f"{case}-tf2")


@pytest.mark.parametrize("case", ["ppo-filtered-ints", "sac-box-sees-dict", "dqn-listed"])
def test_a_graph_policy_acts_as_it_did_and_trains_on(case, check, unpacked):
    algo = Algorithm.from_checkpoint(str(unpacked / f"{case}-tf"))
    try:
        check(algo.get_policy(), f"{case}-tf")
        assert first_update(algo)["training_iteration"] > 1
    finally:
        algo.stop()


@pytest.mark.parametrize("name", ["sac-box-sees-dict-tf", "sac-features-tf2"])
def test_the_moments_of_sacs_optimizers_go_to_their_weights(name, opening, op_by_op):
    state = pickle.loads(
        pathlib.Path(name, "policies/default_policy/policy_state.pkl").read_bytes()
    )
    old, policy = state["tfad"]["variables"], reading.policy_from(state)
    if policy.framework == "tf2":
        policy._apply(
            [(tf.zeros_like(x), x) for x in policy.variables() if "value_out" not in x.name]
        )
    count, means, _ = policy.get_state()["tfad"]["variables"]["optimizer_0"]
    is_eager = policy.framework == "tf2"  # Then it has made one more step, with no gradient.
    assert count == state["num_grad_updates"] + is_eager > 1
    first, alpha = (np.ravel(old[f"optimizer_{i}"][is_eager]) * 0.9**is_eager for i in (0, 3))
    assert_allclose(np.r_[means[: first.size], means[-alpha.size :]], np.r_[first, alpha], 1e-5)


@pytest.mark.parametrize("case", ["ppo-pixels", "ppo-filtered-ints"])
def test_old_encodings_stay_in_todays_config_and_in_its_plain_files(case, check, tmp_path):
    with built(config_of(case, "tf")) as algo:
        algo.env_runner.sample()
        algo.restore(str(pathlib.Path(f"{case}-tf").absolute()))
        algo.save(str(tmp_path))
        assert first_update(algo)["training_iteration"] > 1
    (tmp_path / "policies/default_policy/policy_state.pkl").unlink()
    check(tfad.load_policy(tmp_path)._policy, f"{case}-tf")


def test_huge_bounds_keep_their_meaning_in_todays_config(check):
    config = config_of("ppo-128", "tf").environment(env_config=CASES["ppo-huge-bounds"][1])
    config.env_config.pop("sees")
    with built(config) as algo, pytest.warns(UserWarning, match="trained with beta"):
        algo.restore(str(pathlib.Path("ppo-huge-bounds-tf").absolute()))
        assert algo.get_policy().action_space.is_bounded()


@pytest.mark.parametrize("name", ["run", "clone"])
def test_a_folder_is_evaluated_exported_and_started_from(name, check, unpacked, command):
    shutil.copytree(unpacked / name, name)
    policy = tfad.load_policy(name)
    check(policy._policy, name)
    assert command("evaluate", name, "--episodes", 1).out.startswith("Mean return -")
    command("export", name, "--out", "policy.onnx")
    obs = np.float32([0.6, 0.8, 1])
    found = opened("onnx", pathlib.Path("policy.onnx"))(observation=[obs])
    assert_allclose(found["action"][0], policy(obs), atol=1e-5)
    unmoved = ["--set", "lr=0", "--set", "min_sample_timesteps_per_iteration=1", "--episodes", 1]
    command("train", "--init-from", name, "--steps", 1, *unmoved, "--out", "next")
    weights = (tfad.load_policy(run)._policy.get_weights() for run in (name, "next/checkpoint"))
    assert_allclose(*(each["default_policy/fc_out/kernel"] for each in weights))


def test_a_run_resumes_with_its_curve(opening, unpacked, command):
    shutil.copytree(unpacked / "run", "run")
    before = rows_of("run/progress.csv")
    assert "after 512 steps" in command("train", "--resume", "run", "--steps", 128).out
    assert len(before) == 3 and rows_of("run/progress.csv")[:-1] == before
