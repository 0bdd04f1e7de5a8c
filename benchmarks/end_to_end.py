"""Steps per second of whole training runs, against stock RLlib, Stable-Baselines3 and SBX."""

from __future__ import annotations

import contextlib
import gc
import importlib.util
import pathlib
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
from dependent_tasks import platforms
from free_envs import ACTION_SPACES, PIXELS, RECIPE, REPLAY_RUNS, REPLAY_STEPS, TEAM, Free
from ray.rllib.algorithms import dqn, ppo, sac
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.algorithms.callbacks import DefaultCallbacks
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.rllib.utils import replay_buffers
from scaling import resident_mb
from timing import summarize

import tf_action_dists as tfad
from tf_action_dists._cli.recipes import build
from tf_action_dists._rllib import replay

HOPPER = "Hopper-v5"
RUNS = [*ACTION_SPACES, HOPPER, PIXELS, TEAM, *REPLAY_RUNS]
STOCK, OURS = "RLlib", "ours"
PEERS = {"Stable-Baselines3": "stable_baselines3", "SBX": "sbx"}
_WARM_UP = 2  # iterations, within which calls are traced and compiled
_MODEL = {"fcnet_hiddens": [64, 64]}
Turn = Callable[[], float]  # trains for an iteration, and gives the agent steps per second


class Logging(DefaultCallbacks):
    """It reads each step's info, and reports a metric for each episode."""

    def on_episode_step(self, *, episode: Any, **kwargs: Any) -> None:
        episode.user_data.setdefault("sizes", []).append(len(episode.last_info_for()))

    def on_episode_end(self, *, episode: Any, **kwargs: Any) -> None:
        episode.custom_metrics["size"] = sum(episode.user_data["sizes"])


class FreeTeam(MultiAgentEnv):
    """Four agents that act at once, each in a free env."""

    def __init__(self, config: object = None) -> None:
        super().__init__()
        self.env = Free({"name": "Discrete(6)"})
        self.agents = self.possible_agents = list("abcd")
        self.observation_spaces = dict.fromkeys(self.agents, self.env.observation_space)
        self.action_spaces = dict.fromkeys(self.agents, self.env.action_space)

    def reset(self, *, seed: object = None, options: object = None) -> tuple[dict, dict]:
        return dict.fromkeys(self.agents, self.env.reset()[0]), {}

    def step(self, actions: dict) -> tuple[dict, ...]:
        obs, reward, has_ended, *_ = self.env.step(actions)
        each = dict.fromkeys(self.agents, obs), dict.fromkeys(self.agents, reward)
        return *each, {"__all__": has_ended}, {"__all__": False}, {}


def stock_config(name: str, device: str) -> AlgorithmConfig:
    if run := REPLAY_RUNS.get(name):
        model = {"fcnet_hiddens": [run.size] * 2}
        config = dqn.DQNConfig().training(hiddens=[], dueling=False, double_q=False)  # as in SB3
        if run.algorithm == "SAC":
            config = sac.SACConfig().training(policy_model_config=model, q_model_config=model)
        config.environment(run.env or platforms.Platforms).reporting(
            min_sample_timesteps_per_iteration=REPLAY_STEPS, min_time_s_per_iteration=0
        )
        # RLlib's own buffer needs a class that the latest Ray can still build.
        buffer = replay.searchable(getattr(replay_buffers, run.buffer))
        config.training(
            train_batch_size=run.size,
            train_batch_size_per_learner=run.size,  # which the latest Ray's SAC reads in its place
            num_steps_sampled_before_learning_starts=REPLAY_STEPS,
            replay_buffer_config={"type": buffer, "capacity": 50_000},
        )
    else:
        config = ppo.PPOConfig().env_runners(num_envs_per_env_runner=8)
        if name == HOPPER:
            config.environment(name)
        else:
            config.environment(Free, env_config={"name": name})
        batch, epochs = (512, 2) if name == PIXELS else (2048, 10)
        config.training(train_batch_size=batch, minibatch_size=128, num_epochs=epochs)
    config.model.update({"vf_share_layers": True} if name == PIXELS else _MODEL)
    config.api_stack(False, False).framework("tf").env_runners(num_env_runners=0)
    return config.resources(num_gpus=int(device == "gpu")).debugging(log_level="ERROR")


def _configs(name: str, device: str) -> dict[str, AlgorithmConfig]:
    if name == RECIPE:
        recipe = tfad.recipe(HOPPER, algo="sac").resources(num_gpus=int(device == "gpu"))
        return {OURS: recipe.reporting(min_sample_timesteps_per_iteration=REPLAY_STEPS + 100)}
    if name == TEAM:
        one = stock_config("Discrete(6)", device)
        stocks = {"": one.copy().environment(FreeTeam), ", one agent": one}
        ours = {OURS + suffix: tfad.configure(x.copy()) for suffix, x in stocks.items()}
        return ours | {STOCK + suffix: x for suffix, x in stocks.items()}
    stock = stock_config(name, device)
    variants = {"": stock}
    if name == "Box(6)":
        variants[", a logging callback"] = stock.copy().callbacks(Logging)
    run = REPLAY_RUNS.get(name)
    # It comes last, since building a graph spoils Keras's eager models.
    if name in ACTION_SPACES or run:
        variants[", tf2"] = stock.copy().framework("tf2")
    if name == HOPPER:
        remote = stock.copy().env_runners(num_env_runners=2, num_envs_per_env_runner=4)
        variants[", two runners"] = remote.env_runners(num_cpus_per_env_runner=0)
    configs = {}
    for suffix, config in variants.items():
        ours = config.copy()
        if run:
            ours.replay_buffer_config["type"] = run.buffer
        configs[OURS + suffix] = tfad.configure(ours)  # The first sets the process's threads.
        if not run or (run.env and not suffix):
            configs[STOCK + suffix] = config
    return configs


@contextlib.contextmanager
def _rllib(config: AlgorithmConfig) -> Iterator[Turn]:
    algo, done = build(config), [0]

    def turn() -> float:
        start = time.perf_counter()
        steps = algo.train()["num_agent_steps_sampled"]
        done.append(steps)
        return (steps - done[-2]) / (time.perf_counter() - start)

    try:
        for _ in range(_WARM_UP):
            turn()
        yield turn
    finally:
        algo.stop()


@contextlib.contextmanager
def _peer(python: str, module: str, name: str, device: str) -> Iterator[tuple[Turn, str]]:
    script = pathlib.Path(__file__).with_name("sb3_peer.py")
    command = [python, str(script), module, name, "cuda" if device == "gpu" else "cpu"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:

        def turn() -> float:
            print(file=process.stdin, flush=True)
            return float(process.stdout.readline())

        if not (version := process.stdout.readline().strip()):
            sys.exit(f"{python} could not run {module} on {name}.")
        yield turn, version


def _has(python: str, module: str) -> bool:
    code = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec({module!r}))"
    return not subprocess.run([python, "-c", code], check=False).returncode


def steps_per_second(name: str, rounds: int, device: str, peer: str | None) -> dict[str, Any]:
    """Quartiles over training iterations, the libraries taking turns, and every round's rates.

    Args:
        peer: the Python in which to look for Stable-Baselines3 and SBX. By default this one.
    """
    tfad.register()  # RLlib's own classes need Keras 2 as well
    peer, versions = peer or sys.executable, {}
    with contextlib.ExitStack() as stack:
        turns = {k: stack.enter_context(_rllib(c)) for k, c in _configs(name, device).items()}
        is_served = name in ACTION_SPACES and not isinstance(ACTION_SPACES[name], gym.spaces.Dict)
        is_served |= name == HOPPER or (name in REPLAY_RUNS and REPLAY_RUNS[name].has_peers)
        for key, module in PEERS.items() if is_served else ():
            if _has(peer, module):
                turns[key], versions[key] = stack.enter_context(_peer(peer, module, name, device))
        samples = [{key: turn() for key, turn in turns.items()} for _ in range(rounds)]
    gc.collect()
    return {"peers": versions, "rates": summarize(samples), "rounds": samples}


def available_runs() -> list[str]:
    return [name for name in RUNS if HOPPER not in name or importlib.util.find_spec("mujoco")]


def memory(framework: str, device: str) -> dict[int, float | None]:
    """The resident megabytes after some steps, and after ten times as many."""
    config = tfad.configure(stock_config("Box(6)", device).framework(framework))
    found = {}
    with _rllib(config) as turn:
        for iteration in range(_WARM_UP + 1, 101):
            turn()
            if iteration in (10, 100):
                gc.collect()
                found[2048 * iteration] = resident_mb()
    return found
