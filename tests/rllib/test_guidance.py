"""Demonstrations beside an env: the cloning loss, and a share of each replayed batch."""

import pickle

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from ray import cloudpickle
from ray.rllib.algorithms.algorithm import Algorithm
from scipy import special

import tf_action_dists as tfad
from tests.candidates.envs import Jobs
from tests.limits.envs import LIMITED, Plant
from tests.rllib.envs import ROWS, Bandit, Car, Masked
from tests.rllib.training import built, first_update, learn, small_config, stats
from tf_action_dists._heads.blur import blurred
from tf_action_dists.demonstrations import record_demonstrations


def untraced(config):
    return config.framework("tf2", eager_tracing=False)


def unrewarded(cls):
    class Unrewarded(cls):
        def step(self, action):
            obs, _, *rest = super().step(action)
            return obs, 0.0, *rest

    return Unrewarded


def log_of(env):
    """It has the best action of a bandit, and no rewards."""

    def column(x):
        if isinstance(x, (dict, tuple)):
            return {k: column(v) for k, v in (x.items() if isinstance(x, dict) else enumerate(x))}
        return np.array([x] * 4)

    return {"obs": column(env.observe()), "actions": column(env.best)}


@pytest.mark.filterwarnings("ignore:The demonstrations have no rewards")
@pytest.mark.parametrize(
    ("algorithm", "framework", "task"),
    [
        ("PPO", "tf", "Dict, nested"),
        ("PPO", "tf2", "Simplex"),
        ("APPO", "tf2", "MultiDiscrete, start"),
        ("IMPALA", "tf", "Box, beta"),
        ("SAC", "tf", "Tuple"),
        ("DQN", "tf2", "Dict, all discrete"),
    ],
)
def test_cloning_alone_teaches_an_env_that_pays_nothing(algorithm, framework, task):
    env = Bandit({"task": task})
    config = small_config(algorithm, framework, unrewarded(Bandit), task=task)
    with built(tfad.configure(config, ROWS[task][1], demonstrations=log_of(env))) as algo:
        result = learn(algo, env, 0.9)
        result = result if result["info"]["learner"] else first_update(algo)
    assert np.isfinite(stats(result)["cloning_loss"])
    assert 0.5 < result["demonstrations"]["weight"] < 1
    assert not result["demonstrations"].get("share")


def test_bytes_are_cloned_in_images_and_in_actions():
    class Screen(Bandit):
        observation_space = spaces.Box(0, 255, (8, 8, 1), np.uint8)

        def observe(self):
            return np.full((8, 8, 1), 200, np.uint8)

    env = Screen({"task": "uint8 Box"})
    config = small_config("PPO", env=unrewarded(Screen), task="uint8 Box")
    with built(tfad.configure(config, demonstrations=log_of(env))) as algo:
        learn(algo, env, 1)


def test_the_loss_is_the_masked_likelihood_and_its_weight_fades():
    obs = {"observation": np.zeros((2, 2, 2, 1)), "action_mask": [[0, 1, 1, 1, 0], [1, 0, 0, 0, 1]]}
    settings = {"action_mask": "action_mask", "cloning_weight": [(0, 3.0), (256, 0.0)]}
    config = untraced(small_config("PPO", env=Masked)).training(lr=0.0, num_epochs=1)
    with built(
        tfad.configure(config, demonstrations={"obs": obs, "acts": [3, 2]}, **settings)
    ) as a:
        with pytest.warns(UserWarning, match="1 take an action that their mask forbids"):
            result = a.train()
        first = {key: np.array(x[0], np.int8) for key, x in obs.items()}
        logits = a.compute_single_action(first, full_fetch=True)[2]["action_dist_inputs"]
        found, expected = stats(result), -special.log_softmax(logits[1:4])[1]
        assert_allclose(found["cloning_loss"], expected, 1e-5)
        assert [result["demonstrations"]["weight"], a.train()["demonstrations"]["weight"]] == [
            1.5,
            0,
        ]


def test_blurred_floats_have_their_spread_and_keep_within_bounds():
    space = spaces.Tuple([spaces.Box(-np.inf, np.inf), spaces.Box(-5, 5, (2,)), spaces.Discrete(3)])
    head, rows = tfad.ActionHead(space, ("diag_gaussian", "beta", "auto")), 4000
    given = np.tile(np.float32([10, 0, 5, 2]), [rows, 1])
    free, kept, choice = blurred(head(np.zeros((rows, head.width), np.float32)), space, given, 0.2)
    assert_allclose([np.mean(free), np.std(free)], [10, 0.2], atol=0.02)
    assert_allclose(np.mean(kept, 0), [0, 5 - np.sqrt(2 / np.pi)], atol=0.08)
    assert np.max(kept) <= 5 and set(np.asarray(choice)) == {2}


# Episodes that terminate, are cut off with a last observation, and lose a step to a NaN.
STEPS = np.arange(12.0)
LOG = {
    "obs": np.stack([STEPS, np.where(STEPS == 10, np.nan, 0)], 1),
    "next_obs": np.stack([STEPS + 1 + 50 * (STEPS == 6), np.where(STEPS == 9, np.nan, 0)], 1),
    "actions": STEPS % 4,
    "rewards": STEPS + 100,
    "terminated": STEPS == 2,
}


@pytest.mark.filterwarnings("ignore:The arrays")
def test_transitions_are_those_that_a_buffer_would_hold():
    config = untraced(small_config("DQN", task="Discrete")).training(gamma=0.5, n_step=2)
    env = Bandit({"task": "Discrete"})
    provider = tfad.demonstrations.load_demonstrations(LOG, env, salvage=True)
    tfad.configure(config.environment(clip_rewards=105.0), demonstrations=provider)
    warned = pytest.warns(UserWarning, match="those rewards are not replayed")
    with built(pickle.loads(cloudpickle.dumps(config))) as algo, warned:
        drawn = algo.get_policy().expert.transitions(400)
    names = "rewards", "n_step", "terminateds", "actions"
    rows = zip(drawn["obs"][:, 0], drawn["new_obs"][:, 0], *map(drawn.get, names), strict=True)
    expected = {(0, 2, 150.5, 2, 0, 0), (1, 2, 152, 2, 1, 1), (2, 2, 102, 1, 1, 2)}
    expected |= {(3, 5, 155, 2, 0, 3), (4, 6, 156.5, 2, 0, 0), (5, 57, 157.5, 2, 0, 1)}
    expected |= {(6, 57, 105, 1, 0, 2), (7, 9, 157.5, 2, 0, 3), (8, 9, 105, 1, 0, 0)}
    expected |= {(11, 12, 105, 1, 0, 3)}
    # What follows a termination does not count.
    assert {(a, 2 if end else b, r, n, end, x) for a, b, r, n, end, x in rows} == expected


@pytest.mark.parametrize("fast", [True, False])
def test_a_share_of_each_batch_outlasts_a_prioritised_buffer(fast):
    """The env pays nothing, and its observation is not the log's."""
    log = {"obs": -np.ones((4, 2)), "acts": range(4), "rews": [1, 4, 3, 2], "dones": [1] * 4}
    config = small_config("DQN", env=unrewarded(Bandit), task="Discrete").training(
        td_error_loss_fn="mse", training_intensity=32
    )
    config.replay_buffer_config |= {"capacity": 64}
    settings = {"cloning_weight": 0, "demonstration_share": 0.5, "fast": fast}
    with built(tfad.configure(config, demonstrations=log, **settings)) as algo:
        result = [algo.train() for _ in range(4)][-1]
        found = algo.compute_single_action(-np.ones(2), full_fetch=True)[2]["q_values"]
        steps = algo.local_replay_buffer.replay_buffers["default_policy"].steps
    assert_allclose(found, log["rews"], atol=0.2)
    assert result["demonstrations"] == {"return": 2.5, "weight": 0, "share": 0.5}
    assert steps.added > 4 * len(steps) and not steps.take(np.arange(64))["rewards"].any()


def test_sac_replays_a_masked_nest_behind_a_filter_and_restores(tmp_path):
    """Nothing varies in the env's observations, so the filter's scores of others have no limit."""
    row = {"x_0": 1, "x_1": 0.5, "legal_0": 1, "legal_1": 0, "legal_2": 1, "reward": 1, "done": 1}
    frame = pd.DataFrame([row | {"push": 1, "move_0": 10, "move_1": 13, "gear": -1}])
    frame.to_csv(tmp_path / "log.csv")
    config = small_config("SAC", "tf2", Car).env_runners(observation_filter="MeanStdFilter")
    tfad.configure(config, action_mask="legal", demonstrations=tmp_path / "log.csv")
    with built(config) as algo:
        result = first_update(algo)
        drawn = algo.get_policy().expert.transitions(1)
        algo.save(str(tmp_path / "run"))
    assert result["demonstrations"] == {"return": 1, "weight": 0, "share": 0.25}
    assert abs(stats(result)["max_q"]) < 50
    assert_array_equal(drawn["obs"], [[1, 0, 1, 0, -10]])
    assert_allclose(drawn["actions"], [[-1, -1, 0.5, 0.5]])
    (tmp_path / "log.csv").unlink()
    assert tfad.load_policy(tmp_path / "run")(Car().observe())["gear"] != 0
    restored = Algorithm.from_checkpoint(str(tmp_path / "run"))
    with pytest.raises(FileNotFoundError, match=r"log\.csv"):
        restored.train()
    restored.stop()


def test_limits_and_rows_are_cloned_beside_their_envs(tmp_path):
    plant, jobs = Plant({"source": "observation"}), Jobs({"form": "graph", "n": 5})
    offers = {"action_mask": "legal", "seed": 0}
    limits = {"action_bounds": "limits", "total": "money"}
    record_demonstrations(plant, plant.expert, tmp_path / "a.demo", **offers, **limits)
    record_demonstrations(
        jobs, lambda _: jobs.best(), tmp_path / "b.demo", max_rows={"jobs": 5}, **offers
    )
    picks = {"picks": "jobs", "fixed_actions": 1, "max_rows": {"jobs": 5}, "action_mask": "legal"}
    split = {"only_if": {"power/1": {"tool": [0, 1]}}}
    for config, name, settings in (
        (small_config("PPO", env=Plant, source="observation"), "a.demo", LIMITED | split),
        (small_config("PPO", env=Jobs, form="graph", n=5), "b.demo", picks),
    ):
        config = untraced(config).training(num_epochs=2, lr=0.003)
        tfad.configure(config, demonstrations=tmp_path / name, cloning_weight=10, **settings)
        with built(config) as algo:
            first, second = (stats(algo.train())["cloning_loss"] for _ in range(2))
        assert 0 != second < first < 100


def test_what_cannot_work_is_said(tmp_path):
    demo = record_demonstrations("Taxi-v3", lambda _: 0, tmp_path / "a.demo", max_steps=2)
    with pytest.warns(UserWarning, match="may lack the mask 'action_mask'"):
        tfad.recipe("Taxi-v3", action_mask="action_mask", demonstrations=demo)
    with pytest.raises(ValueError, match=r"recording has 500 observed values.*the env has 4"):
        tfad.recipe("CartPole-v1", demonstrations=demo)
    log, task = log_of(Bandit({"task": "Discrete"})), {"task": "Discrete"}
    with pytest.warns(UserWarning, match="no rewards, so they serve only the cloning loss"):
        tfad.configure(small_config("DQN", **task), demonstrations=log)
    recurrent = small_config("PPO", **task).training(model={"use_lstm": True})
    for config, settings, message in [
        (small_config("SAC", **task), {"cloning_weight": 0}, "no rewards.*cloning_weight is 0"),
        (small_config("PPO", **task), {"demonstration_share": 0.5}, "SAC or DQN"),
        (small_config("BC", **task), {"cloning_weight": 1}, "an algorithm that samples"),
        (small_config("DQN", **task), {"demonstration_share": 25}, r"within \[0, 1\]"),
        (small_config("PPO", **task), {"cloning_weight": 1, "demonstrations": None}, "needs demo"),
        (recurrent, {}, "feed-forward"),
    ]:
        with pytest.raises(ValueError, match=message):
            tfad.configure(config, **{"demonstrations": log} | settings)
