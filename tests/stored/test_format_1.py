"""What 85cc1a5 stored still opens, and does what it did."""

import itertools
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.policy.policy import Policy

import tf_action_dists as tfad
from tests.processes import script
from tests.rllib.training import built
from tests.stored.behaviour import scores
from tests.stored.format_1 import CASES, config_of, observations
from tf_action_dists.demonstrations import LocalDemonstrationProvider

FORMAT = 1
# For these, today's config gives another policy.
REBUILT = [("ppo-free-nest", "tf"), ("ppo-rl-module", "tf"), ("sac-fixed", "tf2")]


@pytest.fixture
def check(opening, unpacked):
    def check(policy, name):
        expected = json.loads((unpacked / "expected.json").read_text())[name]
        for key, values in scores(policy, observations(policy), expected["actions"]).items():
            assert_allclose(values, expected[key], rtol=1e-4, atol=1e-4, err_msg=key)

    return check


@pytest.mark.parametrize(("case", "framework"), zip(CASES, itertools.cycle(["tf", "tf2"])))
def test_from_checkpoint(case, framework, check, unpacked):
    algo = Algorithm.from_checkpoint(str(unpacked / f"{case}-{framework}"))
    try:
        check(algo.get_policy(), f"{case}-{framework}")
        if framework == "tf":
            assert algo.train()["training_iteration"] > 1
    finally:
        algo.stop()


@pytest.mark.parametrize(("case", "framework"), REBUILT)
def test_restore_into_todays_config_and_save_again(case, framework, check, unpacked, tmp_path):
    name = f"{case}-{framework}"
    with built(config_of(case, framework)) as algo:
        algo.restore(str(unpacked / name))
        check(algo.get_policy(), name)
        algo.save(str(tmp_path))
        assert algo.train()["training_iteration"] > 1
    if case == "ppo-free-nest":
        check(Policy.from_checkpoint(str(tmp_path))["default_policy"], name)
        with built(config_of(case, framework)) as algo:
            algo.restore(str(tmp_path))
            check(algo.get_policy(), name)


def test_a_policy_alone_keeps_the_order_of_its_observations_keys(check, unpacked):
    """In a process that imports RLlib first and registers nothing."""
    code = """
        import sys, pytest
        from ray.rllib.policy.policy import Policy
        tests.haste.after_imports()
        policy = Policy.from_checkpoint(sys.argv[1] + "/sac-masked-tf")["default_policy"]
        import tf_action_dists as tfad
        with pytest.raises(RuntimeError, match="Import tensorflow before"):
            tfad.load_policy(sys.argv[1] + "/dqn-masked-tf2")
        print(*policy.observation_space.original_space.spaces)
    """
    assert script(code, unpacked).splitlines()[-1] == "observation action_mask"
    name = "dqn-masked-tf2"
    check(Policy.from_checkpoint(str(unpacked / name))["default_policy"], name)


@pytest.mark.parametrize("name", ["sac-masked-tf2", "bc-demo-tf"])
def test_it_is_loaded_and_exported(name, check, unpacked, command):
    check(tfad.load_policy(unpacked / name)._policy, name)
    assert "Inputs:" in command("export", unpacked / name, "--out", "policy.onnx").out
    if name == "sac-masked-tf2":
        assert command("evaluate", unpacked / name).out.startswith("Mean return")


def test_a_lost_target_network_starts_as_the_model(check, unpacked):
    policy = Policy.from_checkpoint(str(unpacked / "cql-tf2"))["default_policy"]
    for ours, target in zip(policy.variables(), policy.target_model.variables(), strict=True):
        assert_allclose(ours, target)
    assert int(policy.global_step) == 20  # past the cloning phase


def test_the_recording(unpacked):
    episodes = LocalDemonstrationProvider(unpacked / "tuple.demo").pop_trajectories()
    actions = np.concatenate([episode.to_sample_batch()["actions"] for episode in episodes])
    assert list(map(len, episodes)) == [8, 8]
    assert actions.tolist() == [[t / 8 - 1, 1 + t % 3] for t in range(16)]
