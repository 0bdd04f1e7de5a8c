"""The commands, one after another, as a user would chain them."""

import pathlib
import pickle
import re
import shutil
import struct

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from PIL import Image
from scipy import stats
from tensorboardX.proto.event_pb2 import Event

import tf_action_dists as tfad
from tests.command.runs import QUICK, rows_of, state_in
from tests.rllib.envs import Bandit
from tests.runtimes import opened
from tf_action_dists._cli.evaluate import FIRST_SEED
from tf_action_dists._cli.outputs import Outputs

# In so short a run no episode ends, so its best checkpoint is the policy that it started from.
NO_EPISODE = [*QUICK, "--steps", 128, "--set", "num_envs_per_env_runner=32"]


class Aim(Bandit):
    """The best action is a number from -1 to 1, which the observation shows, plus 11."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, nested=False, shift=0, scale=1):
        self.shift, self.scale = shift, scale
        box = spaces.Box(10, 12, (1,))
        super().__init__({"space": spaces.Dict(a=box, b=spaces.Discrete(3)) if nested else box})

    def observe(self):
        self.obs = np.float32(self.np_random.uniform(-1, 1, 1))
        return self.shift + self.scale * self.obs

    def reward(self, action):
        return -abs(
            float(((action["a"] if isinstance(action, dict) else action) - self.obs - 11)[0])
        )


gym.register("Aim-v0", Aim)
FAR = {"shift": 1000, "scale": 0.1}  # far outside the declared bounds
gym.register("FarAim-v0", Aim, kwargs=FAR)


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
    return state_in(checkpoint)["config"]


def test_a_resumed_run_goes_on_with_its_experience(command):
    def held(run):
        files = sorted(pathlib.Path(run, "experience").iterdir())
        sizes = [
            len(pickle.loads(f.read_bytes())["default_policy"]["leaves"]["obs"][0]) for f in files
        ]
        return dict(zip((int(file.stem) for file in files), sizes, strict=True))

    def updates(run):
        return state_in(f"{run}/checkpoint")["counters"]["num_env_steps_trained"] // 16

    settings = "min_sample_timesteps_per_iteration=40 num_steps_sampled_before_learning_starts=64"
    settings += " replay_buffer_config.capacity=80 train_batch_size=16"
    settings += " num_envs_per_env_runner=1 training_intensity=2"
    flags = [word for each in settings.split() for word in ("--set", each)]
    again = ["train", "--resume", "a", "--steps", 40, "--episodes", 0]
    command(
        "train", "CartPole-v1", "--algo", "dqn", *flags, *again[3:], "--steps", 160, "--out", "a"
    )
    assert held("a") == {80: 40, 120: 40, 160: 40} and updates("a") == 12
    pathlib.Path("a/experience/000000000999.pkl").write_text("from a run that was killed")
    command(*again)
    assert held("a") == {120: 40, 160: 40, 200: 40} and updates("a") == 17
    command(*again, "--out", "b")
    assert held("b") == {200: 80, 240: 40} and updates("b") == 22
    # An earlier release kept no experience, and had the true warm-up in the run's record.
    shutil.rmtree("a/experience")
    record = pathlib.Path("a/checkpoint/run.json")
    record.write_text(record.read_text().replace('"warm_up": 0', '"warm_up": 24'))
    command(*again)
    assert updates("a") == 19


def test_train_resume_evaluate_and_export_with_taxis_mask(command):
    train = ["train", "Taxi-v3", "--mask", "action_mask", "--set", "gamma=0.98", *QUICK]
    done = command(*train, "--set", "env_config.max_episode_steps=8", "--steps", 256, "--out", "a")
    assert done.out.startswith("Mean return -8.00 after 256 steps") and "warning" not in done.err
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
        (["train", "Taxi-v3", "--set", "lr=-0.001"], "lr needs .* at least 0, not -0.001"),
        (["train", "--resume", "a", "--set", "num_epochs=0"], "num_epochs needs .* from 1"),
        (["train", "Taxi-v3", "--set", "fcnet_hiddens=[100000,100000]"], "hiddens.*the limit"),
        (["train", "Taxi-v3", "--env-runners", "60000"], "num_env_runners=60000 is too many"),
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
    command("train", "--init-from", "a/checkpoint", *NO_EPISODE, "--out", "b")
    source, start = tfad.load_policy("a/checkpoint"), tfad.load_policy("b/best-checkpoint")
    for obs in np.float32([[-0.9], [0.0], [0.9]]):
        assert_allclose(start(obs)["a"], source(obs)["a"], rtol=1e-6)
    assert np.ptp([source([x])["a"] for x in (-1.0, 1.0)]) > 1e-3
    assert config_in("b/checkpoint")["tfad"] == config_in("a/checkpoint")["tfad"]
    assert {"spread/a", "on_bound/a", "entropy/b"} < set(rows_of("b/progress.csv")[0])


def test_a_clone_of_far_observations_is_scored_in_its_env_exported_and_starts_a_run(command):
    obs = np.random.default_rng(0).uniform(-1, 1, (400, 1))
    np.savez(
        "expert.npz",
        obs=1000 + 0.1 * obs,
        acts=obs + 11,
        rews=np.full(400, -0.125),
        dones=np.arange(400) % 8 == 7,
    )
    assert "guessed from the data" in command("inspect", "expert.npz").out
    done = command("clone", "expert.npz", "--env", "FarAim-v0", "--steps", 300, "--out", "a")
    out = done.out
    assert "in 400 rows, 'obs' lies outside" in done.err and "mean return is -1.00" in out
    assert command("evaluate", "a").out.splitlines()[0] == out.splitlines()[0]

    policy, env, returns = tfad.load_policy("a"), Aim(**FAR), np.zeros(10)
    for i in range(10):
        env.reset(seed=FIRST_SEED + i)
        returns[i] = sum(env.step(policy(1000 + 0.1 * env.obs))[1] for _ in range(8))
    mean, error = map(float, re.match(r"Mean return (\S+) ± (\S+)", out).groups())
    assert_allclose([mean, error], [returns.mean(), stats.sem(returns)], rtol=5e-3)
    assert mean > -0.5

    command("export", "a", "--out", "a.onnx")
    sent = opened("onnx", pathlib.Path("a.onnx"))(observation=[[1000.05]])["action"][0]
    command("train", "FarAim-v0", "--init-from", "a", *NO_EPISODE, "--out", "b")
    assert_allclose([sent, tfad.load_policy("b")([1000.05])], [policy([1000.05])] * 2, rtol=1e-5)
    assert "Use --init-from" in command("train", "--resume", "a", code=2).err
    assert "The source acts in" in command("train", "Pendulum-v1", "--init-from", "a", code=2).err
