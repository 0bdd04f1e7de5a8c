"""`recipe`: the settings of the `train` command. docs/performance.md has the evidence."""

from __future__ import annotations

import contextlib
import inspect
import math
import numbers
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from ray.rllib.algorithms import appo, dqn, impala, sac
from ray.rllib.algorithms.ppo import PPOConfig

from .. import _names, _spaces
from .._agent import images
from .._families import FullFamily
from .._heads import HeadSpec
from .._heads.rules import OVER_ROWS
from .._types import Dist, Options, Space
from .config.settings import KEY, Settings
from .configure import configure
from .envs import make_env
from .teams import members
from .teams.assignment import Policies, assign
from .types import AlgorithmConfig

MODEL = {"fcnet_hiddens": [64, 64], "fcnet_activation": "relu", "vf_share_layers": False}
DEFAULT_STEPS = {"ppo": 150_000, "appo": 200_000, "impala": 300_000, "sac": 10_000, "dqn": 40_000}
_STEPS_PER_ITERATION = 2048


def recipe(
    env: Any,
    dist: Dist = "auto",
    *,
    algo: str = "ppo",
    steps: int | None = None,
    env_config: Options | None = None,
    policies: Policies = "shared",
    **settings: Any,
) -> AlgorithmConfig:
    """A configured RLlib config that learns well on small envs, in one process. Change it freely.

    Args:
        env: a Gymnasium id, a class that takes `env_config`, or a PettingZoo module or its name.
        algo: "ppo", "appo", "impala", "sac" or "dqn".
        steps: how long you will train, by default as long as the command does. The learning rate of
            PPO and DQN falls over that time, and then stays low.
        policies: "shared" among agents with the same spaces, "separate", or `{agent: policy}`.
        settings: further arguments of `configure`, which win over the recipe's own.

    Examples:
        >>> recipe("Pendulum-v1", steps=100_000).gamma
        0.997
    """
    if algo not in _RECIPES:
        raise ValueError(_names.unknown("algorithm", algo, list(_RECIPES)))
    steps = DEFAULT_STEPS[algo] if steps is None else steps
    if isinstance(steps, bool) or not isinstance(steps, numbers.Real) or not 1 <= steps < math.inf:
        raise ValueError(f"steps must be a number of at least 1, not {steps!r}.")
    cls, tune = _RECIPES[algo]
    env = env.__name__ if inspect.ismodule(env) else env
    config = cls().environment(env, env_config=dict(env_config or {}))
    with contextlib.closing(make_env(config, settings.get("wrappers") or ())) as made:
        spaces, movers = members.spaces_of(made), members.first_movers(made)
    if not spaces or any(each.acted is None for each in spaces.values()):
        raise ValueError(f"recipe needs an env that states its spaces, not {env!r}. Use configure.")
    for each in spaces.values():
        _spaces.check_size(each.acted)
    assign(config, spaces, policies)
    observed, acted = ([each[i] for each in spaces.values()] for i in range(2))
    task = _Task(
        observed, acted, dist, int(steps), 1 if settings.get("self_play") else movers, settings
    )
    own = tune(_in_one_process(config, task), task)
    if settings.get("demonstrations") is not None:
        for_demonstrations(config, 0, int(steps))
    return configure(config, dist, **{**own, **settings})


def for_demonstrations(config: AlgorithmConfig, start: int, end: int) -> None:
    """The cloning loss is gone when half of the steps are left for passing the teacher."""
    middle = (start + end) // 2 + 1
    setattr(config, KEY, Settings.of(config).to_dict(cloning_span=(start, middle)))
    if start:  # A resumed run keeps its other settings.
        return
    if isinstance(config, sac.SACConfig):
        config.training(initial_alpha=0.01)  # A larger bonus hides a sparse reward.
    if isinstance(config, impala.IMPALAConfig):
        # Cloning needs many updates. Several on each batch would make APPO lose what it learned.
        config.env_runners(num_envs_per_env_runner=4).training(train_batch_size=64)
        config.lr_schedule = [[0, config.lr], [middle, config.lr], [end + 2, config.lr / 20]]


class _Task(NamedTuple):
    observed: list[Space]  # by each agent
    spaces: list[Space]
    dist: Dist
    steps: int
    movers: int  # how many agents act in a step
    settings: Options

    @property
    def sees_images(self) -> bool:
        return not self.has_rows and any(map(sees_images, self.observed))

    @property
    def has_rows(self) -> bool:
        return names_rows(self.settings)

    @property
    def model(self) -> dict[str, Any]:
        if self.has_rows:
            return dict(MODEL)
        observed = gym.spaces.Tuple(self.observed)
        is_game = self.settings.get("self_play") and not self.sees_images
        return _model_for_game(observed) if is_game else model_for(observed)

    @property
    def is_control(self) -> bool:
        return all(
            isinstance(x, gym.spaces.Box) and np.dtype(x.dtype).kind == "f" for x in self.spaces
        )

    @property
    def has_gaussian(self) -> bool:
        """A Gaussian's actions are clipped, so widening it costs nothing.

        An entropy bonus then widens it for ever, and a spread that shares the network's layers runs
        away even without one.
        """
        families = _families(self.spaces, self.dist, self.settings)
        return any(family.max_entropy == math.inf for family in families)


def _ppo(config: PPOConfig, task: _Task) -> Options:
    config.training(minibatch_size=128, use_kl_loss=False, clip_param=0.2, vf_clip_param=math.inf)
    config.reporting(min_sample_timesteps_per_iteration=_STEPS_PER_ITERATION)
    own = (_for_control if task.is_control else _for_choices)(config, task)
    if task.has_rows:
        own = {**own, **_for_rows(config)}
    elif task.sees_images:
        _for_images(config)
    elif task.settings.get("self_play") and not task.is_control:
        _for_games(config)
    # PPO's schedules count the steps of all agents.
    config.lr_schedule = [[step * task.movers, rate] for step, rate in config.lr_schedule]
    return own


def _vtrace(config: AlgorithmConfig, task: _Task) -> Options:
    is_gaussian = task.has_gaussian
    config.env_runners(num_envs_per_env_runner=16, rollout_fragment_length=16)
    config.training(
        lr=5e-4 if task.sees_images else 2e-3,
        # With a longer horizon, Pendulum often settles for spinning.
        gamma=0.9 if all(isinstance(x, gym.spaces.Box) for x in task.spaces) else 0.98,
        train_batch_size=256,
        entropy_coeff=0.0 if is_gaussian else 0.005,
        vf_loss_coeff=0.1,
    )
    config.reporting(min_time_s_per_iteration=1).model["free_log_std"] = is_gaussian
    return {}


def _replaying(config: AlgorithmConfig, task: _Task, *, replays: int) -> None:
    """Each step is replayed so often. With images or rows, that and a batch are halved."""
    share = 2 if task.sees_images or task.has_rows else 1
    config.training(train_batch_size=128 // share, training_intensity=replays // share)
    config.training(replay_buffer_config={"type": "MultiAgentReplayBuffer", "capacity": 100_000})
    # A filter's drifting statistics would spoil what a replay buffer holds.
    config.env_runners(observation_filter="NoFilter", rollout_fragment_length=8)
    config.reporting(min_sample_timesteps_per_iteration=1000, metrics_num_episodes_for_smoothing=10)


def _sac(config: AlgorithmConfig, task: _Task) -> Options:
    _replaying(config, task, replays=128)
    model = task.model
    model |= {} if task.sees_images or task.has_rows else {"fcnet_hiddens": [128, 128]}
    config.training(policy_model_config=model, q_model_config=dict(model))
    # A slowly falling alpha keeps Hopper exploring, where a low one settles early.
    rates = {"actor": 1e-3, "critic": 1e-3, "entropy": 3e-4}
    config.training(optimization_config={f"{k}_learning_rate": x for k, x in rates.items()})
    config.training(n_step=3, tau=0.01, num_steps_sampled_before_learning_starts=500)
    return {}


def _dqn(config: AlgorithmConfig, task: _Task) -> Options:
    _replaying(config, task, replays=32)
    config.env_runners(num_envs_per_env_runner=4)
    # Under Huber's loss, a rare fall counts too little beside the many steps that go well.
    config.training(td_error_loss_fn="mse", n_step=5, hiddens=[64], target_network_update_freq=250)
    rate, steps = 5e-4 if task.sees_images else 2e-3, task.steps
    config.training(lr=rate, lr_schedule=[[0, rate], [steps // 2 + 1, rate], [steps + 2, 1e-5]])
    return {}


_RECIPES = {
    "ppo": (PPOConfig, _ppo),
    "appo": (appo.APPOConfig, _vtrace),
    "impala": (impala.IMPALAConfig, _vtrace),
    "sac": (sac.SACConfig, _sac),
    "dqn": (dqn.DQNConfig, _dqn),
}


def _for_control(config: PPOConfig, task: _Task) -> Options:
    # With a shorter horizon, a body that can fall learns to dive forwards, and stays at that.
    config.training(gamma=0.997, lambda_=0.97, train_batch_size=512, num_epochs=7)
    config.training(lr=1e-3, lr_schedule=[[0, 1e-3], [task.steps, 5e-5]], entropy_coeff=0.0)
    config.env_runners(num_envs_per_env_runner=8)
    return {"normalize_values": True, **free_spread(task.spaces, task.dist, 0.5, task.settings)}


def _for_choices(config: PPOConfig, task: _Task) -> Options:
    is_gaussian, steps = task.has_gaussian, task.steps
    config.training(gamma=0.99, lambda_=0.95, train_batch_size=2048, num_epochs=10)
    config.training(entropy_coeff=0.0 if is_gaussian else 0.01)
    # At the full rate a good policy keeps wandering, so a run would end anywhere.
    config.training(lr=2e-3, lr_schedule=[[0, 2e-3], [steps // 2 + 1, 2e-3], [steps + 2, 1e-4]])
    config.env_runners(num_envs_per_env_runner=16).model["free_log_std"] = is_gaussian
    if options := {} if is_gaussian else free_spread(task.spaces, task.dist, 0.5, task.settings):
        # One large gradient can throw a narrow peak past a bound, where nothing brings it back.
        config.training(grad_clip=0.5)
    return options


def _for_images(config: PPOConfig) -> None:
    """An update costs far more than a step here, and a wide network needs a lower rate."""
    config.training(train_batch_size=512, minibatch_size=64, num_epochs=4, grad_clip=0.5)
    _at_rate(config.training(vf_loss_coeff=0.5), 1e-3)


def _for_rows(config: PPOConfig) -> Options:
    """An update costs as much as one for each row, and a schedule or a tour pays off late."""
    config.training(gamma=0.997, lambda_=0.97, num_epochs=4, grad_clip=0.5)
    _at_rate(config, 1e-3)
    return {"normalize_values": True}


def _for_games(config: PPOConfig) -> None:
    """A policy that settles early meets only the few positions that it plays itself."""
    config.training(num_epochs=6, entropy_coeff=4 * config.entropy_coeff)
    if config.model.get("conv_filters"):  # A game on a small board is short.
        config.training(gamma=0.9)
    _at_rate(config.training(vf_loss_coeff=0.5), 1e-3)


def _at_rate(config: PPOConfig, rate: float) -> None:
    config.lr_schedule = [[step, x * rate / config.lr] for step, x in config.lr_schedule]
    config.lr = rate


def _model_for_game(observed: Space) -> dict[str, Any]:
    """A convolution learns a pattern on a board once, and not anew for each place."""
    parts = zip(_spaces.walk(observed), images.among(observed, any_grid=True), strict=True)
    shapes = [part.shape or () for (_, part), is_board in parts if is_board]
    if not shapes:
        return MODEL | {"fcnet_hiddens": [256, 256]}
    side = min(4, *(shape[axis] for shape in shapes for axis in images.spatial_axes(shape)))
    layers = {"conv_filters": [[64, side, 1]], "fcnet_hiddens": [], "post_fcnet_hiddens": [128]}
    return MODEL | layers | {"vf_share_layers": True}


def names_rows(settings: Options) -> bool:
    return any(map(settings.get, OVER_ROWS))


def sees_images(observed: Space | None) -> bool:
    return observed is not None and any(images.among(observed))


def model_for(observed: Space | None) -> dict[str, Any]:
    """Convolutions are dear, so the actor and the critic share them."""
    if observed is None or not sees_images(observed):
        return dict(MODEL)
    has_others = not all(images.among(observed))
    return {**(MODEL if has_others else {}), "vf_share_layers": True}


def _in_one_process(config: AlgorithmConfig, task: _Task) -> AlgorithmConfig:
    """With a small network, and a filter if every agent observes a vector, or rows."""
    config.model.update(task.model)
    mask, bounds = map(task.settings.get, ("action_mask", "action_bounds"))
    names = [x.name for x in Settings(task.dist, dict(task.settings), mask, bounds).offers]
    if task.has_rows or all(_is_vector(each, names) for each in task.observed):
        config.env_runners(observation_filter="MeanStdFilter")
    config.env_runners(num_env_runners=0).resources(num_gpus=0)
    return config.reporting(min_time_s_per_iteration=0, metrics_num_episodes_for_smoothing=32)


def _is_vector(observed: Space, names: list[str]) -> bool:
    """With or without a mask or limits beside it."""
    if isinstance(observed, gym.spaces.Dict):
        rest = [part for key, part in observed.spaces.items() if key not in names]
        observed = rest[0] if len(observed) > len(rest) == 1 else observed
    return isinstance(observed, gym.spaces.Box) and len(observed.shape) == 1


def free_spread(
    spaces: list[Space], dist: Dist, initial_std: float, settings: Options
) -> dict[str, Any]:
    """The options for a spread that ignores the state, if some leaf takes them."""
    options = {"state_independent_std": True, "initial_std": initial_std}
    families = _families(spaces, dist, {**settings, **options})
    return options if any(family.has_free_spread for family in families) else {}


def _families(spaces: list[Space], dist: Dist, settings: Options) -> list[FullFamily]:
    keywords = inspect.getfullargspec(configure).kwonlyargs
    options = {key: value for key, value in settings.items() if key not in keywords}
    spec = HeadSpec(dist, options, normalized=True)
    return [part.family for space in spaces for part in spec.parts(space)]
