"""Settings that learn on small Gymnasium envs, in one process."""

from __future__ import annotations

import math
from typing import Any

import gymnasium as gym

DEFAULT_STEPS = {"ppo": 150_000, "appo": 200_000, "impala": 300_000, "sac": 10_000, "dqn": 40_000}
_MODEL = {"fcnet_hiddens": [64, 64], "fcnet_activation": "relu", "vf_share_layers": False}


def config_for(
    algorithm: str,
    observation_space: gym.Space,
    action_space: gym.Space,
    dist: str = "auto",
    steps: int | None = None,
) -> Any:
    from ray.rllib.algorithms import appo, dqn, impala, ppo, sac

    from .._heads.choice import Recipe

    # With a longer horizon, Pendulum often settles for spinning.
    is_box = isinstance(action_space, gym.spaces.Box)
    # A Gaussian's actions are clipped, so widening it costs nothing. An entropy bonus then widens
    # it for ever, and a spread that shares the network's layers runs away even without one.
    parts = Recipe(dist, normalized=True).parts(action_space)
    is_gaussian = any(part.family.max_entropy == math.inf for part in parts)
    if algorithm == "ppo":
        config = ppo.PPOConfig().env_runners(num_envs_per_env_runner=16)
        config.training(
            lr=2e-3,
            gamma=0.9 if is_box else 0.99,
            lambda_=0.8 if is_box else 0.95,
            train_batch_size=2048,
            minibatch_size=128,
            num_epochs=10,
            use_kl_loss=False,
            clip_param=0.2,
            entropy_coeff=0.0 if is_gaussian else 0.01,
            vf_clip_param=float("inf"),
        )
        if steps:  # at the full rate a good policy keeps wandering, so a run would end anywhere
            config.training(lr_schedule=[[0, 2e-3], [steps // 2 + 1, 2e-3], [steps + 2, 1e-4]])
    elif algorithm in ("appo", "impala"):
        config = appo.APPOConfig() if algorithm == "appo" else impala.IMPALAConfig()
        config.env_runners(num_envs_per_env_runner=16, rollout_fragment_length=16)
        config.training(
            lr=2e-3,
            gamma=0.9 if is_box else 0.98,
            train_batch_size=256,
            entropy_coeff=0.0 if is_gaussian else 0.005,
            vf_loss_coeff=0.1,
        )
    elif algorithm == "sac":
        rates = dict.fromkeys(
            ["actor_learning_rate", "critic_learning_rate", "entropy_learning_rate"], 1e-3
        )
        config = sac.SACConfig().training(
            gamma=0.98,
            initial_alpha=0.2,
            optimization_config=rates,
            train_batch_size=64,  # gathering a batch takes RLlib longer than learning from it
            num_steps_sampled_before_learning_starts=500,
            policy_model_config=_MODEL,
            q_model_config=_MODEL,
            replay_buffer_config={"type": "MultiAgentReplayBuffer", "capacity": 100_000},
        )
        config.reporting(min_sample_timesteps_per_iteration=200)
    else:
        config = dqn.DQNConfig().env_runners(rollout_fragment_length=8)
        config.training(
            lr=2e-3, n_step=3, hiddens=[64], train_batch_size=64, target_network_update_freq=250,
            replay_buffer_config={"type": "MultiAgentReplayBuffer", "capacity": 100_000},
        )  # fmt: skip
    # A filter's drifting statistics would spoil what a replay buffer holds.
    is_vector = isinstance(observation_space, gym.spaces.Box) and len(observation_space.shape) == 1
    if is_vector and algorithm not in ("sac", "dqn"):
        config.env_runners(observation_filter="MeanStdFilter")
    config.model.update(_MODEL, free_log_std=is_gaussian and algorithm not in ("sac", "dqn"))
    config.env_runners(num_env_runners=0).resources(num_gpus=0)
    return config.reporting(
        min_time_s_per_iteration=1 if algorithm in ("appo", "impala") else 0,
        metrics_num_episodes_for_smoothing=10 if algorithm in ("sac", "dqn") else 32,
    )
