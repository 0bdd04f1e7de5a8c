"""Images of any size and channel order get scaling and a network that fits them."""

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

import tf_action_dists as tfad
from tests.rllib.envs import Bandit, Wanderer
from tests.rllib.training import built, first_update, learn, save_without_pickles, small_config
from tf_action_dists._rllib.networks.image_network import ImageNetwork


def pixels(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


class Sides(Bandit):
    """It pays for naming the side of the picture that is lit."""

    observation_space = pixels(3, 20, 24)

    def __init__(self, config=None):
        super().__init__({"space": spaces.Discrete(2)})

    def observe(self):
        self.side, picture = self.np_random.integers(2), np.zeros((3, 20, 24), np.uint8)
        picture[:, :, 12 * self.side :][:, :, :12] = 255
        return picture

    def reward(self, action):
        return float(action == self.side)


def test_the_recipe_learns_from_pixels():
    config = tfad.recipe(Sides).reporting(min_sample_timesteps_per_iteration=1).debugging(seed=0)
    with built(config) as algo:
        learn(algo, goal=1, iterations=4)


def outputs(space, obs, **model):
    config = small_config("BC").model | model
    network = ImageNetwork(space, spaces.Discrete(2), 2, config, "network")
    rng = np.random.default_rng(0)
    for variable in network.variables():
        variable.assign(rng.normal(0, 0.1, variable.shape))
    return network({"obs": obs})[0]


def test_every_layout_and_range_of_an_image_gives_the_same_outputs():
    x = np.random.default_rng(0).integers(256, size=(2, 37, 9, 4), dtype=np.uint8)
    expected = outputs(pixels(37, 9, 4), x)
    frames = x.reshape(2, 37, 9, 2, 2).transpose(0, 3, 1, 2, 4)
    assert_allclose(outputs(pixels(4, 37, 9), x.transpose(0, 3, 1, 2)), expected, 1e-5)
    assert_allclose(outputs(pixels(2, 37, 9, 2), frames), expected, 1e-5)
    assert_allclose(outputs(spaces.Box(0, 1, (37, 9, 4)), np.float32(x / 255)), expected, 1e-4)
    assert_allclose(outputs(pixels(37, 9), x[..., 0]), outputs(pixels(37, 9, 1), x[..., :1]), 1e-5)


def test_a_small_grid_of_bytes_is_read_on_a_logarithmic_scale():
    x = np.random.default_rng(0).choice(np.uint8([0, 1, 2, 10, 255]), (2, 9, 9, 3))
    scaled = np.float32(np.log2(x + 1.0) / 8)
    expected = outputs(spaces.Box(0, 1, (9, 9, 3)), scaled)
    assert_allclose(outputs(pixels(9, 9, 3), x), expected, 1e-4)


SCREEN = spaces.Dict(z=pixels(210, 160, 3), a=spaces.Discrete(3))
MIXED = spaces.Dict(view=pixels(7, 7, 3), a=spaces.Discrete(3), speed=spaces.Box(-9, 9, (2,)))


@pytest.mark.parametrize(
    ("algorithm", "framework", "sees", "task", "model"),
    [
        ("PPO", "tf", MIXED, "Box", {"use_lstm": True, "lstm_cell_size": 4}),
        ("SAC", "tf", MIXED, "Box", {}),
        ("SAC", "tf2", pixels(9, 9), "Tuple", {}),
        ("DQN", "tf2", pixels(2, 12, 12, 3), "Discrete", {}),
    ],
)
def test_each_algorithm_trains_on_images_and_loads(
    algorithm, framework, sees, task, model, tmp_path
):
    config = small_config(algorithm, framework, Wanderer, task=task, sees=sees).training(
        model=model
    )
    config.env_runners(observation_filter="MeanStdFilter" if sees is MIXED else "NoFilter")
    with built(tfad.configure(config)) as algo:
        first_update(algo)
        policy, obs = algo.get_policy(), sees.sample()
        assert isinstance(getattr(policy.model, "action_model", policy.model), ImageNetwork)
        state = policy.get_initial_state()
        action = algo.compute_single_action(obs, state, explore=False, full_fetch=True)[0]
        if sees is MIXED:  # The filter leaves the image to the network.
            assert_allclose(policy.agent.observe([obs])[0, :147], obs["view"].ravel())
        save_without_pickles(algo, tmp_path)
    if task == "Box":
        assert_allclose(tfad.load_policy(tmp_path)(obs), action, atol=1e-5)


def test_a_part_with_the_shape_of_ataris_screen_is_an_image_like_any_other():
    config = small_config("BC", "tf2", env=None)
    config.environment(observation_space=SCREEN, action_space=spaces.Discrete(2))
    with built(tfad.configure(config)) as algo:
        assert algo.get_policy().model.base_model.inputs[0].shape.as_list() == [None, 210, 160, 3]
        assert algo.compute_single_action(SCREEN.sample()) in (0, 1)
