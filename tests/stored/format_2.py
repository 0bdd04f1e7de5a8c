"""The runs whose checkpoints e469cfd wrote. Never edit a case, nor the env that they name."""

import copy

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import tf_action_dists as tfad
from tests.rllib.envs import ROWS
from tests.rllib.training import small_config


class Noise(gym.Env):
    """Random observations and rewards. A mask, under "legal", always allows its first entry."""

    def __init__(self, config):
        self.observation_space = copy.deepcopy(config.get("sees", VECTOR))
        self.action_space = config["space"]
        self.observation_space.seed(0)

    def observe(self):
        obs = self.observation_space.sample()
        if isinstance(obs, dict) and "legal" in obs:
            masks = obs["legal"].values() if isinstance(obs["legal"], dict) else [obs["legal"]]
            for mask in masks:
                mask.flat[0] = 1
        return obs

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        return self.observe(), self.np_random.normal(), self.np_random.random() < 0.2, False, {}


def _masked(legal):
    return spaces.Dict(legal=legal, x=VECTOR)


VECTOR, BOX, THREE = spaces.Box(-1, 1, (2,)), spaces.Box(-2, 4, (2,)), spaces.Discrete(3)
PIXELS = spaces.Box(0, 255, (8, 8, 3), np.uint8)
CONV = {"conv_filters": [[2, [4, 4], 2], [4, [4, 4], 1]]}
FAMILIES = {
    "angle": (spaces.Box(0, 360, (1,)), "von_mises"),
    "bins": (BOX, ("discretized", {"bins": 4, "ordinal": True})),
    "cut": (BOX, "truncated_gaussian"),
    "level": (spaces.Discrete(7, start=-3), "ordinal"),
    "mix": (BOX, ("mixture", {"components": 2})),
    "shares": (spaces.Box(0, 1, (3,)), "dirichlet"),
    "steer": (BOX, ("beta", {"initial_std": 0.3, "state_independent_std": True})),
    "team": (spaces.MultiBinary(5), ("subset", {"k": 2})),
}
ARMY = spaces.Dict(
    aim=spaces.Box(-1, 1, (1,)),
    order=spaces.Discrete(4),
    path=spaces.MultiDiscrete([2, 3, 2]),
    power=BOX,
    unit=THREE,
    weapon=THREE,
)
ONE_OF = spaces.OneOf([BOX, THREE])
SLATE = spaces.MultiDiscrete([4, 4])

# A name: the algorithm, the env's config, its `training` settings, and those of `configure`.
CASES = {
    "ppo-families": (
        "PPO",
        {"space": spaces.Dict({key: space for key, (space, _) in FAMILIES.items()})},
        {},
        {"dist": {key: dist for key, (_, dist) in FAMILIES.items()}, "normalize_values": True},
    ),
    "ppo-dependent": (
        "PPO",
        {"space": ARMY, "sees": _masked(spaces.Dict(order=spaces.MultiBinary([3, 4])))},
        {},
        {
            "dist": {"path": "autoregressive"},
            "given": {"order": "unit", "weapon": "aim"},  # a table, and the low-rank form
            "only_if": {"power": {"unit": [0, 2]}},
            "action_mask": "legal",
        },
    ),
    "appo-one-of": ("APPO", {"space": ONE_OF}, {}, {"exploration": tfad.ColoredNoise(1.0)}),
    "ppo-pixels": ("PPO", {"space": THREE, "sees": PIXELS}, {"model": CONV}, {}),
    "ppo-128": ("PPO", {"space": BOX, "sees": spaces.Box(-1, 1, (128,))}, {}, {}),
    "ppo-filtered-ints": ("PPO", {"space": BOX, "sees": spaces.Box(0, 9, (2,), np.int32)}, {}, {}),
    "ppo-huge-bounds": ("PPO", {"space": spaces.Box(-1e38, 1e38, (2,))}, {}, {"dist": "beta"}),
    "sac-box": ("SAC", {"space": BOX}, {}, {}),
    "sac-discrete": ("SAC", {"space": THREE}, {}, {}),
    "sac-box-sees-dict": ("SAC", {"space": BOX, "sees": spaces.Dict(n=THREE, x=VECTOR)}, {}, {}),
    "sac-features": ("SAC", {"space": ONE_OF}, {}, {}),
    "sac-features-drawn": (
        "SAC",
        {"space": spaces.Tuple([spaces.Discrete(40), spaces.MultiDiscrete([7, 7])])},
        {},
        {"dist": ("categorical", "slate")},  # straight through, and by the score function
    ),
    "dqn-discrete": (
        "DQN",
        {"space": THREE, "sees": spaces.Dict(image=PIXELS, ram=spaces.MultiBinary(128))},
        {"model": CONV},
        {},
    ),
    "dqn-distributional": ("DQN", {"space": THREE}, {"num_atoms": 5}, {}),
    "dqn-listed": (
        "DQN",
        {"space": SLATE, "sees": _masked(spaces.MultiBinary(4))},
        {},
        {"dist": "slate", "action_mask": "legal"},
    ),
    "dqn-branching": ("DQN", {"space": spaces.Box(-1, 1, (6,))}, {}, {"dist": "discretized"}),
    "cql-box": ("CQL", {"space": ROWS["Box"][0]}, {}, {}),
    "cql-features": ("CQL", {"space": ROWS["Dict of Boxes"][0]}, {}, {}),
}
DATASETS = ("cql-box", "cql-features")

_QUICK = "--set fcnet_hiddens=[4] --set train_batch_size=128 --set num_epochs=2"
_QUICK += " --set min_sample_timesteps_per_iteration=128 --set env_config.max_episode_steps=8"
# A run's folder, and the command that wrote it.
RUNS = {
    "run": f"train Pendulum-v1 --dist beta --steps 384 {_QUICK}",
    "clone": "clone expert.npz --env Pendulum-v1 --steps 50",
}


def config_of(name, framework):
    """Paths are relative to the folder that holds the checkpoints."""
    algorithm, env_config, training, arguments = CASES[name]
    tiny = {"fcnet_hiddens": [4]}
    config = small_config(algorithm, framework, Noise, **env_config).training(model=tiny)
    config.training(gamma=0.9, **training)
    if algorithm in ("SAC", "CQL"):
        config.training(policy_model_config=tiny, q_model_config=tiny)
    if algorithm == "DQN":
        config.training(hiddens=[4])
    if name == "ppo-filtered-ints":
        config.env_runners(observation_filter="MeanStdFilter")
    if name in DATASETS:
        config.offline_data(input_=f"data/{name}")
    return tfad.configure(config, **arguments)
