"""What earlier releases stored still opens, and does what it did. write.py made the archives."""

import json
import pathlib
import sys
import tarfile
import warnings

import numpy as np
import pytest
import ray
import tensorflow as tf
from numpy.testing import assert_allclose
from packaging.version import Version
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.policy.policy import Policy

import tf_action_dists as tfad
from tests.processes import script
from tests.rllib.training import built
from tests.stored.cases import CASES, behaviour, config_of
from tf_action_dists.demonstrations import LocalDemonstrationProvider

HERE = pathlib.Path(__file__).parent
REBUILT = ["ppo-free-nest", "ppo-rl-module", "sac-fixed"]  # today's config gives another policy
each_framework = pytest.mark.parametrize("framework", ["tf", "tf2"])


@pytest.fixture(scope="module")
def archive():
    """The newest one that this Ray can read."""
    archives = {Version(p.name.split("-")[3]): p for p in HERE.glob("format-1-*.xz")}
    return archives[max(v for v in archives if v <= Version(ray.__version__))]


@pytest.fixture(scope="module")
def unpacked(archive, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(archive) as file:
        file.extraction_filter = getattr(tarfile, "data_filter", None)  # new in Python 3.11.4
        file.extractall(folder)
    return folder


@pytest.fixture
def check(archive, unpacked, monkeypatch, ray_started):
    if not archive.name.endswith(f"python-3.{sys.version_info.minor}.tar.xz"):
        pytest.skip(f"RLlib pickled another Python's bytecode into {archive.name}")
    monkeypatch.chdir(unpacked)
    tfad.register()

    def check(policy, name):
        expected = json.loads((unpacked / "expected.json").read_text())[name]
        for key, values in behaviour(policy, expected["actions"]).items():
            assert_allclose(values, expected[key], rtol=1e-4, atol=1e-4, err_msg=key)

    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The checkpoint")
        warnings.filterwarnings("ignore", ".*(behaviour log-prob|model_config)")
        yield check
    tf.random.set_seed(None)


@each_framework
@pytest.mark.parametrize("case", CASES)
def test_from_checkpoint(case, framework, check, unpacked):
    algo = Algorithm.from_checkpoint(str(unpacked / f"{case}-{framework}"))
    try:
        check(algo.get_policy(), f"{case}-{framework}")
        if framework == "tf" and case != "bc-demo":  # which names its recording by a full path
            assert algo.train()["training_iteration"] > 1
    finally:
        algo.stop()


@each_framework
@pytest.mark.parametrize("case", [*REBUILT, "dqn-masked"])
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
        policy = Policy.from_checkpoint(sys.argv[1] + "/sac-masked-tf")["default_policy"]
        import tf_action_dists as tfad
        with pytest.raises(RuntimeError, match="Import tensorflow before"):
            tfad.load_policy(sys.argv[1] + "/dqn-masked-tf2")
        print(*policy.observation_space.original_space.spaces)
    """
    assert script(code, unpacked).splitlines()[-1] == "observation action_mask"
    name = "dqn-masked-tf2"
    check(Policy.from_checkpoint(str(unpacked / name))["default_policy"], name)


@pytest.mark.parametrize("name", ["ppo-nest-tf", "sac-masked-tf2", "bc-demo-tf"])
def test_it_is_loaded_and_exported(name, check, unpacked, command):
    check(tfad.load_policy(unpacked / name)._policy, name)
    assert "Inputs:" in command("export", unpacked / name, "--out", "policy.onnx").out
    if name == "ppo-nest-tf":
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
