"""The commands, one after another, as a user would chain them."""

import csv
import pathlib
import pickle
import re
import struct

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from PIL import Image
from tensorboardX.proto.event_pb2 import Event

import tf_action_dists as tfad
from tests.rllib.envs import Bandit
from tests.runtimes import opened
from tf_action_dists._cli.evaluate import FIRST_SEED
from tf_action_dists._cli.outputs import Outputs

QUICK = ["--set", "train_batch_size=128", "--set", "min_sample_timesteps_per_iteration=128"]
QUICK += ["--set", "num_epochs=2"]


class Aim(Bandit):
    """The best action is the observation plus 11."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, nested=False):
        box = spaces.Box(10, 12, (1,))
        super().__init__({"space": spaces.Dict(a=box, b=spaces.Discrete(3)) if nested else box})

    def observe(self):
        self.obs = np.float32(self.np_random.uniform(-1, 1, 1))
        return self.obs

    def reward(self, action):
        return -abs(
            float(((action["a"] if isinstance(action, dict) else action) - self.obs - 11)[0])
        )


gym.register("Aim-v0", Aim)


def rows_of(file):
    with open(file) as table:
        return [{k: float(v) for k, v in row.items() if v} for row in csv.DictReader(table)]


def events_in(folder, tag):
    """A TFRecord is a length, a checksum, the data and another checksum."""
    found = {}
    for data in (file.read_bytes() for file in pathlib.Path(folder).iterdir()):
        while data:
            (size,) = struct.unpack("<Q", data[:8])
            event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
            found.update((event.step, v.simple_value) for v in event.summary.value if v.tag == tag)
    return found


def config_in(checkpoint):
    return pickle.loads(pathlib.Path(checkpoint, "algorithm_state.pkl").read_bytes())["config"]


def test_train_resume_evaluate_and_export_with_taxis_mask(command):
    train = ["train", "Taxi-v3", "--mask", "action_mask", "--set", "gamma=0.98", *QUICK]
    done = command(*train, "--set", "env_config.max_episode_steps=8", "--steps", 256, "--out", "a")
    assert done.out.startswith("Mean return -8.0 after 256 steps") and "warning" not in done.err
    before, first = rows_of("a/progress.csv"), config_in("a/checkpoint")
    assert "after 512 steps" in command("train", "--resume", "a", "--steps", 256).out
    rows, config = rows_of("a/progress.csv"), config_in("a/checkpoint")
    assert rows[:2] == before and [row["steps"] for row in rows] == [128, 256, 384, 512]
    assert config["gamma"] == 0.98 and config["seed"] != first["seed"]
    assert config["lr_schedule"][-1][0] == 2 * first["lr_schedule"][-1][0]
    assert all(0 < row["entropy/action"] <= row["max_entropy/action"] < np.log(4) for row in rows)
    assert events_in("a/events", "kl") == pytest.approx({r["steps"]: r["kl"] for r in rows})
    assert not list(pathlib.Path("a").glob("*-2*"))

    out = command("evaluate", "a", "--episodes", 2, "--video", "a.gif").out
    assert out.startswith("Mean return -8.00 ± 0.00") and "a/best-checkpoint" in out
    assert Image.open("a.gif").n_frames > 1
    command("export", "a", "--out", "a.tflite")
    run, policy = opened("tflite", pathlib.Path("a.tflite")), tfad.load_policy("a")
    masks = list(map(gym.make("Taxi-v3").unwrapped.action_mask, range(60)))
    actions = run(observation=range(60), action_mask=masks)["action"]
    assert actions.tolist() == list(map(policy, range(60), masks))

    for arguments, message in [
        (["train", "--resume", "a", "--dist", "ordinal"], "dist='categorical', not 'ordinal'"),
        (["train", "--resume", "a", "--algo", "dqn"], "trained with ppo, not dqn"),
        (["train", "--init-from", "a", "--mask", "legal"], "mask='action_mask', not 'legal'"),
        (["train", "--init-from", "a", "--set", "fcnet_hiddens=[8]"], r"\[64, 64\], not \[8\]"),
        (["train", "--init-from", "a", "--algo", "dqn"], "DQN cannot start from PPO"),
        (["train", "Taxi-v3", "--set", "gama=0.9"], "Did you mean 'gamma'"),
        (["train", "Taxi-v3", "--set", "model.fcnet_hidens=[8]"], "mean 'model.fcnet_hiddens'"),
        (["train", "Taxi-v3", "--set", "gamma=0,98"], "gamma"),
        (["train", "Taxi-v3", "--set", "temperature=hot"], "must be a number"),
        (["evaluate", "a", "--env", "CartPole-v1"], "but the env takes Discrete"),
        (["evaluate", "b"], "b does not exist"),
        (["evaluate", "a", "--video", "a.avi"], ".gif, .mp4"),
        (["export", "a", "--out", "a.tflite"], "exists"),
    ]:
        (line,) = command(*arguments, code=2).err.splitlines()
        assert re.search(message, line)
    with Outputs(pathlib.Path("a"), "", "").held():
        assert "still training" in command("train", "--resume", "a", code=2).err
    assert rows_of("a/progress.csv") == rows and not pathlib.Path("runs").exists()


def test_init_from_takes_the_classes_model_and_filter(command):
    nest = ["--set", "env_config.nested=true", "--dist", "a=beta,b=ordinal", "--steps", 128]
    options = ["--set", "temperature=0.5", "--set", "fcnet_hiddens=[8]", "--set", "lr=0.02"]
    done = command(
        "train", "Aim-v0", *nest, *options, *QUICK, "--set", "td_error_loss_fn=1", code=2
    )
    assert "Unknown key" in done.err
    done = command("train", "Aim-v0", *nest, *options, *QUICK, "--set", "kl_target=1", "--out", "a")
    assert "warning: kl_target=1 is not honoured" in done.err
    assert rows_of("a/progress.csv")[0]["learner/cur_lr"] == pytest.approx(0.02)
    command("train", "--init-from", "a/checkpoint", *QUICK, "--steps", 128, "--out", "b")
    source, start = tfad.load_policy("a/checkpoint"), tfad.load_policy("b/best-checkpoint")
    for obs in np.float32([[-0.9], [0.0], [0.9]]):
        assert_allclose(start(obs)["a"], source(obs)["a"], rtol=1e-6)
    assert np.ptp([source([x])["a"] for x in (-1.0, 1.0)]) > 1e-3
    assert config_in("b/checkpoint")["tfad"] == config_in("a/checkpoint")["tfad"]
    assert {"spread/a", "on_bound/a", "entropy/b"} < set(rows_of("b/progress.csv")[0])


def test_a_clone_of_arrays_is_scored_in_its_env_and_starts_a_run(command):
    obs = np.random.default_rng(0).uniform(-1, 1, (400, 1))
    np.savez(
        "expert.npz",
        obs=obs,
        acts=obs + 11,
        rews=np.full(400, -0.125),
        dones=np.arange(400) % 8 == 7,
    )
    assert "guessed from the data" in command("inspect", "expert.npz").out
    out = command("clone", "expert.npz", "--env", "Aim-v0", "--steps", 300, "--out", "a").out
    assert "demonstrations' mean return is -1.00" in out
    assert command("evaluate", "a").out.splitlines()[0] == out.splitlines()[0]

    policy, env, returns = tfad.load_policy("a"), Aim(), np.zeros(10)
    for i in range(10):
        env.reset(seed=FIRST_SEED + i)
        returns[i] = sum(env.step(policy(env.obs))[1] for _ in range(8))
    error = returns.std(ddof=1) / np.sqrt(10)
    assert out.startswith(f"Mean return {returns.mean():.2f} ± {error:.2f}") and returns.mean() > -2

    command("train", "Aim-v0", "--init-from", "a", *QUICK, "--steps", 128, "--out", "b")
    assert_allclose(tfad.load_policy("b")([0.5]), policy([0.5]), rtol=1e-6)
    assert "Use --init-from" in command("train", "--resume", "a", code=2).err
    assert "The source acts in" in command("train", "Pendulum-v1", "--init-from", "a", code=2).err
