"""The command, with leaves over rows."""

import re

import gymnasium as gym
import numpy as np
import pytest

import tf_action_dists as tfad
from examples.salesman import Salesman
from tests.candidates.envs import Jobs
from tf_action_dists.demonstrations import record_demonstrations

SALESMAN = "examples.salesman.Salesman"


def mean_return(out):
    return float(re.search(r"Mean return (\S+)", out)[1])


def test_a_run_is_evaluated_and_continued_at_another_size(command):
    small = "--steps", 1, "--episodes", 0, "--set", "train_batch_size=128"
    small += "--set", "min_sample_timesteps_per_iteration=0", "--set", "diagnose=false"
    own = (
        "--set",
        "picks=cities",
        "--mask",
        "unvisited",
        "--set",
        "env_config.n=4",
        "--set",
        "fcnet_hiddens=[8]",
    )
    command("train", SALESMAN, *own, *small, "--out", "few")
    out = command("evaluate", "few", "--set", "env_config.n=30", "--episodes", 2).out
    assert "the mean length was 29.0 steps" in out
    assert "cannot set gamma" in command("evaluate", "few", "--set", "gamma=1", code=2).err
    still = "--set", "lr=1e-30", "--set", "env_config.n=9"
    command("train", "--init-from", "few", *still, *small, "--out", "more")
    few, more = (tfad.load_policy(name)._policy.get_weights() for name in ("few", "more"))
    assert all(np.allclose(x, more[name]) for name, x in few.items() if "moments" not in name)
    with pytest.raises(ValueError, match=r"The mask has 5 entries, but the rows .* need 6"):
        tfad.load_policy("more")(Salesman({"n": 6}).reset()[0] | {"unvisited": np.ones(5)})


def test_a_clone_of_few_varying_rows_picks_among_many(command):
    gym.register("Jobs-v0", lambda n=5: Jobs({"form": "graph", "n": n}), disable_env_checker=True)
    env, mask = gym.make("Jobs-v0"), {"action_mask": "legal", "episodes": 200, "seed": 0}
    with pytest.raises(ValueError, match="with max_rows"):
        record_demonstrations(env, None, "best.demo", **mask)
    expert = env.unwrapped.best
    record_demonstrations(env, lambda _: expert(), "best.demo", max_rows={"jobs": 5}, **mask)
    own = "--set", "picks=jobs", "--set", "fixed_actions=1"
    command("clone", "best.demo", "--env", "Jobs-v0", *own, "--steps", 100, "--out", "clone")
    out = command("evaluate", "clone", "--set", "env_config.n=30", "--episodes", 30).out
    assert mean_return(out) > 3.5  # The expert's is 4.7, and that of random picks 0.
