import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from ray import cloudpickle
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.bc import BCConfig
from scipy import special, stats

import tf_action_dists as tfad
from tests.demonstrations.files import demo_bytes, record
from tests.rllib.envs import TASKS, Bandit, Masked
from tests.rllib.training import built, learn, small_config
from tf_action_dists._cli.report import baseline
from tf_action_dists._demonstrations.trajectory import join, learnable
from tf_action_dists.demonstrations import (
    LocalDemonstrationProvider,
    record_demonstrations,
    score_demonstrations,
)


def offline_config(algorithm, framework):
    config = small_config(algorithm, framework)
    config.env = None
    return config


def test_bc_clones_a_nest_in_its_own_units_and_restores_without_the_file(tmp_path):
    env, path = Bandit({"task": "Dict, nested"}), tmp_path / "a.demo"
    best = {"steer": np.float32(-1.2), "more": (np.int8([1, 0]), np.int8([4]))}
    record_demonstrations(env, lambda obs: best, path, episodes=4)
    config = tfad.configure(
        offline_config("BC", "tf"), TASKS["Dict, nested"][1], demonstrations=path
    )
    with built(config) as algo:
        learn(algo, env, 0.95)
        algo.save(str(tmp_path / "checkpoint"))
    path.unlink()
    restored = Algorithm.from_checkpoint(str(tmp_path / "checkpoint"))
    assert restored.compute_single_action(np.ones(2), explore=False)["more"][1] == 4
    restored.stop()


def test_marwil_improves_on_random_play_under_masks(tmp_path):
    env, rng = Masked({}), np.random.default_rng(0)
    path = record_demonstrations(
        env,
        lambda obs: 1 + rng.choice(np.flatnonzero(obs["action_mask"])),
        tmp_path / "a.demo",
        episodes=100,
        seed=0,
        action_mask="action_mask",
    )
    config = offline_config("MARWIL", "tf2").training(moving_average_sqd_adv_norm_start=0.2)
    with built(tfad.configure(config, demonstrations=LocalDemonstrationProvider(path))) as algo:
        learn(algo, env)
        algo.save(str(tmp_path / "checkpoint"))
    restored = Algorithm.from_checkpoint(
        str(tmp_path / "checkpoint")
    )  # it holds a provider's steps
    learn(restored, env)
    restored.stop()


def test_scores_match_scipy_and_apply_the_recorded_masks(tmp_path):
    actions = [([1.0], [0]), ([-1.0], [2]), ([0.5], [1])]
    forbidden = [[False, True, False], [], [True, False, False], []]
    records = [record([[t]], *([[0.0], [0]], *actions)[t], mask=forbidden[t]) for t in range(4)]
    (path := tmp_path / "a.demo").write_bytes(demo_bytes(records, continuous=1, branches=[3]))
    config = offline_config("BC", "tf2").environment(
        observation_space=spaces.Box(-9, 9, (1,)),
        action_space=spaces.Tuple([spaces.Box(-2, 2, (1,)), spaces.Discrete(3)]),
    )
    with built(tfad.configure(config, ("beta", "auto"))) as algo:
        policy = algo.get_policy()
        scores = score_demonstrations(policy, path)
        assert int(policy.global_timestep) == 0
        x = policy.compute_actions(np.float32([[0], [1], [2]]))[2]["action_dist_inputs"].astype(
            float
        )
    beta = stats.beta(*(1 + np.logaddexp(0, x[:, :2].T)), loc=-2, scale=4)
    logits = np.where([[1, 0, 1], [1, 1, 1], [0, 1, 1]], x[:, 2:], -np.inf)
    assert_allclose(scores.parts.continuous[:, 0], beta.logpdf([1, -1, 0.5]), atol=1e-5)
    assert_allclose(
        scores.parts.discrete[:, 0], special.log_softmax(logits, 1)[range(3), [0, 2, 1]], atol=1e-5
    )
    assert_allclose(scores.logp, scores.parts.continuous[:, 0] + scores.parts.discrete[:, 0])
    assert_allclose(scores.greedy.continuous[:, 0], beta.mean(), atol=1e-5)

    with built(
        tfad.configure(
            offline_config("BC", "tf"), ("squashed_gaussian", "auto"), demonstrations=path
        )
    ) as algo:
        assert list(algo.config.observation_space) == ["action_mask", "observation"]
        before = score_demonstrations(algo, path).logp  # two actions lie on a bound
        algo.train()
        assert before.min() > -100 and score_demonstrations(algo, path).logp.sum() > before.sum()


def test_a_refusal_leaves_the_provider_full(tmp_path):
    provider = LocalDemonstrationProvider(
        record_demonstrations(gym.make("CartPole-v1"), lambda obs: 0, tmp_path / "a.demo")
    )
    with pytest.raises(ValueError, match="cannot work with CQLConfig"):
        tfad.configure(small_config("CQL"), demonstrations=provider)
    with pytest.raises(ValueError, match="Beta cannot serve"):
        tfad.configure(BCConfig(), "beta", demonstrations=provider)
    assert len(provider.pop_trajectories()) == 1


class Either(gym.Env):
    """The first value of the Discrete is masked, and is the blank of a step that takes the Box."""

    action_space = spaces.OneOf([spaces.Discrete(2), spaces.Box(1, 9, (1,))])
    observation_space = spaces.Dict(legal=spaces.MultiBinary(4))

    def reset(self, *, seed=None, options=None):
        return {"legal": np.int8([1, 1, 0, 1])}, {}

    def step(self, action):
        return self.reset()[0], 0.0, True, False, {}


def test_an_alternative_that_was_not_taken_breaks_no_mask_and_is_not_scored(tmp_path):
    actions, path = iter([(0, 1), (1, [4.0]), (1, [6.0]), (0, 0)]), tmp_path / "a.demo"
    record_demonstrations(Either(), lambda _: next(actions), path, episodes=4, action_mask="legal")
    provider = LocalDemonstrationProvider(path)
    spec, steps = provider.get_behavior_spec(), join(provider.pop_trajectories())
    assert isinstance(spec.action_space, spaces.OneOf)
    assert learnable(steps, spec.action_spec)[0].tolist() == [0, 1, 2]
    legal = steps.rows(np.arange(3))
    expected = np.log([2 / 5, 3 / 5, 3 / 5]) + np.array([0, 1, 1]) * stats.norm.logpdf(1)
    assert_allclose(baseline(spec.action_spec, legal, legal).logp, expected, 1e-6)


def test_arrays_take_the_envs_spaces_and_a_checkpoint_finds_them_again(tmp_path):
    masks = np.eye(6)[np.arange(40) % 6] + np.eye(6)[5]
    arrays = {"obs": np.arange(40), "acts": np.arange(40) % 6, "action_mask": masks}
    np.savez(tmp_path / "a.npz", **arrays)
    config = small_config("BC").environment("Taxi-v3", env_config={})
    tfad.configure(config, action_mask="action_mask", demonstrations=tmp_path / "a.npz")
    with built(pickle.loads(cloudpickle.dumps(config))) as algo:
        before = score_demonstrations(algo, arrays).logp
        algo.train()
        after = score_demonstrations(algo, tmp_path / "a.npz").logp
    assert_allclose(before, np.where(arrays["acts"] == 5, 0, -np.log(2)), atol=0.02)
    assert after.mean() > -0.1
    with pytest.raises(ValueError, match="row 6 of 'acts' holds 6"):
        tfad.configure(config, demonstrations=arrays | {"acts": np.arange(40)})
