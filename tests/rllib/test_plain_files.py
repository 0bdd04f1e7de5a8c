"""A policy opens from its plain files alone, and a pickle says which Python it needs."""

import json
import pathlib

import numpy as np
import pytest
import tree
from gymnasium import spaces
from numpy.testing import assert_allclose
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.callbacks import DefaultCallbacks
from ray.rllib.algorithms.ppo.ppo_tf_policy import PPOTF1Policy
from ray.rllib.models.tf.fcnet import FullyConnectedNetwork
from ray.rllib.utils.schedules import PiecewiseSchedule

import tf_action_dists as tfad
from tests.own import Logistic
from tests.rllib.envs import Car
from tests.rllib.test_checkpoints import randomize
from tests.rllib.training import built, small_config
from tf_action_dists import migrate
from tf_action_dists._rllib.checkpoints import plain_data


class Network(FullyConnectedNetwork):
    def __init__(self, *args, factor):
        super().__init__(*args)
        self.factor = factor

    def forward(self, input_dict, state, seq_lens):
        outputs, state = super().forward(input_dict, state, seq_lens)
        return outputs * self.factor[0], state


class MyPolicy(PPOTF1Policy):
    pass


def test_settings_of_every_kind_come_back_from_json():
    schedule = PiecewiseSchedule([(0, 1.0), (9, 0.5)], outside_value=0.5)
    given = {
        "numbers": [1, 2.5, float("inf"), None, True, (1, "é"), {1: {2}}, {"$tuple": 1}],
        "others": [pathlib.Path("a/b"), spaces.Dict(a=spaces.Box(-np.inf, 1, (2,))), Network],
        "objects": [np.int8([[1, 2]]), tfad.EpsilonGreedy(schedule)],
    }
    write = plain_data.Writer()
    found = plain_data.read(json.loads(json.dumps(write(given), allow_nan=False)), write.arrays)
    array, process = found.pop("objects")
    assert found == {key: given[key] for key in found}
    assert (array.dtype, array.tolist(), process.epsilon(3)) == (np.int8, [[1, 2]], schedule(3))
    with pytest.raises(plain_data.NeedsPickle, match="lambda"):
        plain_data.read(write(lambda: 0), {})
    with pytest.raises(ValueError, match="no class of settings"):
        plain_data.read({"$object": [{"$import": "subprocess:Popen"}, {}]}, {})


def saved(config, folder, **arguments):
    with built(tfad.configure(config, action_mask="legal", **arguments)) as algo:
        algo.env_runner.sample()
        randomize(algo)
        algo.save(str(folder))
        return tree.flatten(algo.compute_single_action(Car().observe(), explore=False))


def check(folder, expected):
    found = tree.flatten(tfad.load_policy(folder)(Car().observe()))
    assert_allclose(np.hstack(found), np.hstack(expected), atol=1e-5)


def test_a_policy_of_a_users_classes_is_loaded_evaluated_and_exported_without_its_pickles(
    command, tmp_path, monkeypatch
):
    config = small_config("PPO", env=Car).env_runners(observation_filter="MeanStdFilter")
    config.training(
        model={"custom_model": Network, "custom_model_config": {"factor": np.ones(1) * 2}}
    )
    config.multi_agent(policies={"default_policy": (MyPolicy, None, None, {})})
    config.callbacks(type("Local", (DefaultCallbacks,), {"on_train_result": lambda *_, **__: 0}))
    noise = {"push": tfad.OrnsteinUhlenbeck()}
    with pytest.warns(UserWarning, match="behaviour log-prob"):
        expected = saved(
            config, folder := tmp_path / "run", dist={"move": Logistic}, exploration=noise
        )

    # Its callbacks are pickled as bytecode, on which another Python may crash.
    monkeypatch.setattr(migrate, "python_version", lambda: "3.99")
    with pytest.raises(ValueError, match=r"needs Python 3\.\d+, not 3\.99"):
        Algorithm.from_checkpoint(str(folder))
    assert "not 3.99" in command("train", "--resume", folder, code=2).err

    for file in folder.rglob("*.pkl"):
        file.unlink()
    check(folder, expected)
    assert command("evaluate", folder, "--episodes", 1, "--explore").out.startswith("Mean return")
    assert "Wrote" in command("export", folder).out
    (file := folder / "policies/default_policy/policy.json").write_text(file.read_text()[:99])
    assert "is damaged" in command("evaluate", folder, code=2).err


def test_only_a_class_without_a_module_needs_the_pickle(tmp_path):
    class Local(Logistic):
        pass

    expected = saved(small_config("PPO", "tf2", Car), tmp_path, dist={"move": Local})
    check(tmp_path, expected)
    (tmp_path / "policies/default_policy/policy_state.pkl").unlink()
    with pytest.raises(ValueError, match=r"needs .*Local, which cannot be imported by name"):
        tfad.load_policy(tmp_path)


def test_an_ordinary_run_pickles_no_bytecode_and_so_resumes_under_any_python(tmp_path):
    with built(
        tfad.configure(small_config("PPO", env=Car), action_mask="legal", fast=False)
    ) as algo:
        algo.env_runner.sample()
        algo.save(str(tmp_path))
    pickles = [file.read_bytes() for file in tmp_path.rglob("*.pkl")]
    assert len(pickles) == 2
    assert not any(word in data for data in pickles for word in (b"CodeType", b"require_python"))
