"""The runs whose checkpoints 85cc1a5 wrote. Never edit a case."""

import numpy as np
from gymnasium import spaces

import tf_action_dists as tfad
from tests.rllib.envs import TASKS, Masked
from tests.rllib.training import small_config

TINY = {"fcnet_hiddens": [4]}
LSTM = {"use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 4}
FREE = {"free_log_std": True}
BOX = spaces.Box(-2, 2, (1,))
FIXED = spaces.Box(np.float32([-2, 0.5]), np.float32([2, 0.5]))
NEST = spaces.Dict(
    items=spaces.MultiDiscrete([4, 4], start=[3, 3]),
    n=spaces.Box(2, 4, (1,), np.int8),
    steer=spaces.Box(2, 6, (2,)),
)
MASKED = {"action_mask": "action_mask"}

# A name: the algorithm, the env's config, the model's, and the arguments of `configure`.
CASES = {
    "ppo-nest": (
        "PPO",
        {"space": NEST},
        {},
        {
            "dist": {"items": ("slate", {"temperature": 0.5}), "steer": "beta"},
            "exploration": {"steer": tfad.OrnsteinUhlenbeck(), "n": tfad.Boltzmann(2.0)},
            "record_parts": True,
        },
    ),
    "ppo-free-nest": ("PPO", {"space": spaces.Tuple([BOX, spaces.Discrete(2)])}, FREE, {}),
    "ppo-free-box": ("PPO", {"task": "Box"}, FREE, {}),
    "ppo-rl-module": ("PPO", {"task": "Discrete"}, {}, {}),
    "appo-masked": ("APPO", {"env": Masked}, {}, {**MASKED, "exploration": tfad.EpsilonGreedy()}),
    "impala": ("IMPALA", {"task": "MultiDiscrete, start"}, {}, {"temperature": 0.7}),
    "dqn-masked": ("DQN", {"env": Masked}, {}, MASKED),
    "sac-masked": ("SAC", {"env": Masked}, {}, MASKED),
    "sac-fixed": ("SAC", {"space": FIXED}, {}, {"exploration": tfad.GaussianNoise(0.1)}),
    "cql": ("CQL", {"task": "Box"}, {}, {}),
    "marwil": ("MARWIL", {"task": "int Box"}, {}, {}),
    "bc-demo": ("BC", {"task": "Tuple"}, {}, {"dist": TASKS["Tuple"][1]}),
}


def config_of(name, framework):
    """Paths are relative to the folder that holds the checkpoints."""
    algorithm, env_config, model, arguments = CASES[name]
    config = small_config(algorithm, framework, **env_config).training(model={**TINY, **model})
    if algorithm in ("SAC", "CQL"):
        config.training(policy_model_config=TINY, q_model_config=TINY)
    if algorithm == "DQN":
        config.training(hiddens=[4])
    if name == "ppo-nest":
        config.env_runners(observation_filter="MeanStdFilter")
    if name == "ppo-rl-module":  # format 1 ignored this
        config.rl_module(model_config={**LSTM, "fcnet_activation": "relu"})
    if name in ("cql", "marwil"):
        config.offline_data(input_=f"data/{name}")
    if name == "bc-demo":
        arguments = {**arguments, "demonstrations": "tuple.demo"}
    return tfad.configure(config, **arguments)


def observations(policy):
    """Three inputs of the model. For Masked, the last five columns are the mask."""
    obs = np.random.default_rng(0).uniform(-1, 1, (3, *policy.observation_space.shape))
    if hasattr(policy.observation_space, "original_space"):
        obs[:, -5:] = [[1, 1, 0, 1, 0], [0, 1, 1, 1, 0], [1, 0, 0, 1, 1]]
    return obs.astype(np.float32)
