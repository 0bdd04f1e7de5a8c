"""Settings that learn on small Gymnasium envs, in one process."""

from __future__ import annotations

from typing import Any

import gymnasium as gym

from .._types import Dist, Options

DEFAULT_STEPS = {"ppo": 150_000, "appo": 200_000, "impala": 300_000, "sac": 10_000, "dqn": 40_000}
# A clone's spread is narrow. At the recipe's rate, one update moved a Hopper clone by 58 nats.
FINE_TUNING_RATE = 1e-4


def build(config: Any) -> Any:
    return config.build_algo() if hasattr(config, "build_algo") else config.build()  # Ray 2.40


def config_for(
    algorithm: str,
    env: str,
    spaces: tuple[gym.Space, gym.Space],
    dist: Dist,
    steps: int,
    env_config: Options | None = None,
    **settings: Any,
) -> Any:
    """It is configured, with `settings` as further arguments."""
    from ray.rllib.algorithms import appo, dqn, impala, sac

    from .._rllib.configure import configure
    from .._rllib.recipe import has_gaussian, in_one_process, model_for, recipe, sees_images

    if algorithm == "ppo":
        return recipe(env, dist, steps=steps, env_config=env_config, **settings)
    # With a longer horizon, Pendulum often settles for spinning.
    is_box, is_gaussian = (
        isinstance(spaces[1], gym.spaces.Box),
        has_gaussian(spaces[1], dist, settings),
    )
    if algorithm in ("appo", "impala"):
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
            train_batch_size=64,
            num_steps_sampled_before_learning_starts=500,
            policy_model_config=model_for(spaces[0]),
            q_model_config=model_for(spaces[0]),
            replay_buffer_config={"type": "MultiAgentReplayBuffer", "capacity": 100_000},
        )
        config.reporting(min_sample_timesteps_per_iteration=200)
    else:
        config = dqn.DQNConfig().env_runners(rollout_fragment_length=8)
        config.training(
            lr=2e-3, n_step=3, hiddens=[64], train_batch_size=64, target_network_update_freq=250,
            replay_buffer_config={"type": "MultiAgentReplayBuffer", "capacity": 100_000},
        )  # fmt: skip
    if algorithm in ("sac", "dqn"):
        # A filter's drifting statistics would spoil what a replay buffer holds.
        in_one_process(config, spaces[0]).reporting(metrics_num_episodes_for_smoothing=10)
        config.env_runners(observation_filter="NoFilter")
    else:
        in_one_process(config, spaces[0], settings.get("action_mask"))
        config.reporting(min_time_s_per_iteration=1)
        config.model["free_log_std"] = is_gaussian
    if sees_images(spaces[0]) and algorithm != "sac":
        config.training(lr=5e-4)
    return configure(config.environment(env, env_config=dict(env_config or {})), dist, **settings)
