import gymnasium as gym
import numpy as np
import pytest
import tree
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from ray.rllib.models.preprocessors import get_preprocessor

from tests.strategies import action_spaces
from tf_action_dists.demonstrations import LocalDemonstrationProvider, record_demonstrations


class Noise(gym.Env):
    """Ends at random, either way, and remembers every step."""

    observation_space = gym.spaces.Dict(a=gym.spaces.Discrete(3), b=gym.spaces.Box(-1, 1, (2, 2)))

    def __init__(self, space):
        self.action_space, self.steps = space, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def observe(self):
        self.obs = {"a": self.np_random.integers(3), "b": self.np_random.random((2, 2), np.float32)}
        return self.obs

    def step(self, action):
        before, reward = self.obs, self.np_random.random(dtype=np.float32)
        terminated, truncated = self.np_random.random(2) < 0.2
        self.steps.append(
            (before, action, reward, self.observe(), terminated, truncated and not terminated)
        )
        return self.obs, reward, terminated, truncated, {}


@given(space=action_spaces, seed=st.integers(0, 100), max_steps=st.none() | st.integers(1, 9))
def test_round_trip(tmp_path_factory, space, seed, max_steps):
    env, path = Noise(space), tmp_path_factory.getbasetemp() / "round trip.demo"
    space.seed(seed)
    record_demonstrations(
        env, lambda obs: space.sample(), path, episodes=3, max_steps=max_steps, seed=seed
    )
    provider = LocalDemonstrationProvider(path)
    spec, trajectories = provider.get_behavior_spec(), provider.pop_trajectories()
    assert (spec.action_space, spec.observation_space) == (space, env.observation_space)

    flatten = get_preprocessor(env.observation_space)(env.observation_space).transform
    obs, actions, rewards, after, terminated, truncated = zip(*env.steps, strict=True)
    expected = {
        "obs": map(flatten, obs),
        "new_obs": map(flatten, after),
        "rewards": rewards,
        "terminateds": terminated,
        "truncateds": truncated,
    }
    for key, values in expected.items():
        assert_array_equal(
            np.concatenate([t.to_sample_batch()[key] for t in trajectories]), list(values)
        )
    found = [
        spec.action_spec.from_tuple(e.action, batched=False)
        for t in trajectories
        for e in t.experiences
    ]
    tree.map_structure(assert_array_equal, found, list(actions))


def test_masks_from_the_info(tmp_path):
    env = gym.make(max(name for name in gym.registry if name.startswith("Taxi-v")))
    path = record_demonstrations(
        env, lambda state: 0, tmp_path / "a.demo", max_steps=6, seed=0, action_mask="action_mask"
    )
    for e in LocalDemonstrationProvider(path).pop_trajectories()[0].experiences:
        assert_array_equal(e.action_mask, env.unwrapped.action_mask(e.obs[0].argmax()))


def interrupt(obs):
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("policy", "error"), [(interrupt, KeyboardInterrupt), (lambda obs: 5, ValueError)]
)
def test_a_failure_keeps_the_earlier_file(tmp_path, policy, error):
    path = record_demonstrations("CartPole-v1", lambda obs: 0, tmp_path / "a.demo")
    earlier = path.read_bytes()
    with pytest.raises(error):
        record_demonstrations("CartPole-v1", policy, path)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == earlier
