"""Play episodes with a loaded policy, and sum up their returns."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from .. import _spaces
from .._agent.encoding import check_space
from .._rllib import action_spaces, env_masks
from .._rllib.agents import agent_of
from .._rllib.config.settings import ParsedConfig
from .._rllib.loading import LoadedPolicy, unwrapped
from .text import figure

_MOST_STEPS = 10_000  # of an episode without a limit: a greedy policy may go round for ever


class Played(NamedTuple):
    returns: np.ndarray
    lengths: np.ndarray
    cut_off: int
    explore: bool

    def __str__(self) -> str:
        returns, n = self.returns, len(self.returns)
        mean, low, high = (figure(x, 2) for x in (returns.mean(), returns.min(), returns.max()))
        if n > 1:
            mean += f" ± {figure(returns.std(ddof=1) / math.sqrt(n), 2)} (standard error)"
        episodes = f"{n} {'exploring' if self.explore else 'greedy'} episode{'s' * (n > 1)}"
        lines = [
            f"Mean return {mean} over {episodes}.",
            f"Returns ran from {low} to {high}, and the mean length was "
            f"{self.lengths.mean():.1f} steps.",
        ]
        if self.cut_off:
            lines.append(
                f"{self.cut_off} were cut off at {self.lengths.max():,} steps (--max-steps)."
            )
        return "\n".join(lines)


def fitted(env: gym.Env, loaded: LoadedPolicy) -> gym.Env:
    """The env with the policy's mask in its observations, or an error that says what differs."""
    policy = unwrapped(loaded)
    if getattr(env, "possible_agents", None) or not isinstance(env, gym.Env):
        raise ValueError("evaluate needs an env with a single agent. Use tfad.load_policy.")
    agent, config = agent_of(policy), ParsedConfig(policy.config)
    ours, theirs = policy.action_space, action_spaces.for_policy(env.action_space, config)
    if not _is_within(ours, theirs):
        raise ValueError(f"The policy acts in {ours}, but the env takes {env.action_space}.")
    observed, mask = agent.encoding.space, config.settings.action_mask
    env = env_masks.with_mask(env, mask)
    if mask and mask not in getattr(env.observation_space, "spaces", ()):
        raise ValueError(f"The policy needs the mask {mask!r}, which the env does not offer.")
    check_space(env.observation_space)
    if gym.spaces.flatdim(observed) != gym.spaces.flatdim(env.observation_space):
        raise ValueError(
            f"The policy observes {_spaces.describe(observed, ())}, but the env gives "
            f"{_spaces.describe(env.observation_space, ())}."
        )
    return env


def _is_within(ours: gym.Space, theirs: gym.Space) -> bool:
    """A clone that was made without an env knows only the actions that it has seen."""
    own, given = _spaces.leaves(ours), _spaces.leaves(theirs)
    return len(own) == len(given) and all(
        (a.path, a.is_discrete, a.shape) == (b.path, b.is_discrete, b.shape)
        and (np.float32(a.low) >= np.float32(b.low)).all()
        and (np.float32(a.high) <= np.float32(b.high)).all()
        for a, b in zip(own, given, strict=True)
    )


def play(
    env: gym.Env,
    policy: LoadedPolicy,
    episodes: int,
    seed: int,
    *,
    explore: bool = False,
    most_steps: int | None = None,
    enough_steps: float = math.inf,
    watch: Callable[[gym.Env], object] = lambda env: None,
) -> Played:
    """Episode i is reset with `seed + i`, so that two policies meet the same ones.

    No further episode begins once they have taken `enough_steps` in all.
    """
    has_limit = env.spec is not None and env.spec.max_episode_steps
    limit = most_steps or (math.inf if has_limit else _MOST_STEPS)
    returns, lengths, cut_off = np.zeros(episodes), np.zeros(episodes, int), 0
    for i in range(episodes):
        obs, reward, is_over = env.reset(seed=seed + i)[0], 0.0, False
        policy.reset()
        watch(env)
        while not is_over and lengths[i] < limit:
            obs, earned, *ends, _ = env.step(policy(obs, explore=explore, reward=reward))
            reward, is_over = float(np.asarray(earned).item()), any(ends)
            returns[i] += reward
            lengths[i] += 1
            watch(env)
        cut_off += not is_over
        if lengths.sum() >= enough_steps:
            break
    return Played(returns[: i + 1], lengths[: i + 1], cut_off, explore)
