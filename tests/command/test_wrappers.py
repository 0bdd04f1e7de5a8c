"""`--wrapper`."""

import gymnasium as gym
import pytest

import tf_action_dists as tfad
from tf_action_dists import _wrappers

STACK = "gymnasium.wrappers.FrameStackObservation"


@pytest.mark.parametrize(
    ("texts", "shape"),
    [
        ([STACK], (4, 3)),
        ([f"{STACK}(2)", "gymnasium.wrappers.FlattenObservation"], (6,)),
        ([f" {STACK} (stack_size=3, padding_type=zero)"], (3, 3)),
        (["gymnasium.wrappers:ReshapeObservation((3, 1))"], (3, 1)),
    ],
)
def test_wrappers_are_read_as_people_type_them(texts, shape):
    assert _wrappers.wrapped(lambda: gym.make("Pendulum-v1"), texts).reset()[0].shape == shape


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gymnasium.wrappers.Nothing", "has no attribute 'Nothing'"),
        ("nowhere.Class", "No module named 'nowhere'"),
        ("gymnasium.wrappers.ResizeObservation", "missing a required argument: 'shape'"),
        (f"{STACK}(2", "Write it as module.Class"),
        (f"{STACK}(exit())", "Write it as module.Class"),
        ("gymnasium.wrappers.GrayscaleObservation", "does not fit the env"),
    ],
)
def test_a_wrong_wrapper_is_named_before_training(text, message, command):
    assert message in command("train", "Pendulum-v1", "--wrapper", text, code=2).err


def test_a_run_keeps_its_wrappers(command):
    quick = ["--steps", 1, "--episodes", 1, "--set", "min_sample_timesteps_per_iteration=1"]
    limit = "gymnasium.wrappers.TimeLimit(5)"
    command("train", "Pendulum-v1", "--wrapper", STACK, "--wrapper", limit, *quick, "--out", "run")
    assert "mean length was 5.0" in command("evaluate", "run").out
    assert "wrappers=" in command("train", "--resume", "run", "--wrapper", STACK, code=2).err
    command("train", "--init-from", "run", *quick, "--out", "next")
    assert tfad.load_policy("next")([[1, 0, 0]] * 4).shape == (1,)
