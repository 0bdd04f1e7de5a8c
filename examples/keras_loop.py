"""Train CartPole by REINFORCE in a plain Keras 3 loop, with an ActionHead and no Ray.

Run it with: python examples/keras_loop.py
"""

from __future__ import annotations

import argparse

import gymnasium as gym
import keras
import numpy as np
import tensorflow as tf

import tf_action_dists as tfad

ENVS, STEPS, GAMMA = 16, 128, 0.97


def train(env_id: str = "CartPole-v1", updates: int = 60) -> list[float]:
    """Gives the return of each episode."""
    keras.utils.set_random_seed(0)
    envs = [gym.make(env_id) for _ in range(ENVS)]
    head = tfad.ActionHead(envs[0].action_space)
    model = keras.Sequential(
        [
            keras.Input(envs[0].observation_space.shape),
            keras.layers.Dense(64, "tanh"),
            keras.layers.Dense(head.width, kernel_initializer="zeros"),
        ]
    )
    optimizer = keras.optimizers.Adam(0.02)

    @tf.function
    def act(obs: tf.Tensor) -> tf.Tensor:
        return head(model(obs)).sample()

    @tf.function
    def learn(obs: tf.Tensor, actions: tf.Tensor, advantages: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            dist = head(model(obs))
            loss = -tf.reduce_mean(dist.logp(actions) * advantages + 0.01 * dist.entropy())
        weights = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))

    obs = np.float32([env.reset(seed=i)[0] for i, env in enumerate(envs)])
    running, returns = np.zeros(ENVS), []
    for update in range(updates):
        seen, taken, rewards, goes_on = [], [], *np.zeros((2, STEPS, ENVS), np.float32)
        for t in range(STEPS):
            seen.append(obs.copy())
            taken.append(act(obs).numpy())
            for i, env in enumerate(envs):
                obs[i], rewards[t, i], terminated, truncated, _ = env.step(taken[t][i])
                running[i] += rewards[t, i]
                goes_on[t, i] = not (terminated or truncated)
                if not goes_on[t, i]:
                    returns.append(running[i])
                    obs[i], running[i] = env.reset()[0], 0
        for t in reversed(range(STEPS - 1)):
            rewards[t] += GAMMA * goes_on[t] * rewards[t + 1]
        advantages = rewards - rewards.mean(1, keepdims=True)  # against the other envs
        advantages = advantages.ravel() / (advantages.std() + 1e-6)
        learn(np.concatenate(seen), np.concatenate(taken), advantages)
        print(f"Update {update + 1}: mean return {np.mean(returns[-20:]):.0f}")
    return returns


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=60)
    train(updates=parser.parse_args().updates)
