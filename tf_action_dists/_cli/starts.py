"""The three ways in which `train` begins: anew, from another run's policy, or where it stopped."""

from __future__ import annotations

import argparse
import pathlib
from typing import Any

import psutil
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.policy.policy import PolicySpec

from .._exploration.colored import ColoredNoise
from .._rllib import inheritance, reading
from .._rllib.config.settings import Settings
from .._rllib.recipe import DEFAULT_STEPS, recipe
from .._types import Dist
from . import envs
from .arguments import ALGORITHMS
from .overrides import Overrides
from .recipes import FINE_TUNING_RATE, build
from .record import Record

_SUCCESSORS = {"bc": "ppo", "marwil": "ppo", "cql": "sac"}  # of the offline algorithms
_RUNNER_BYTES = 2**29  # TensorFlow and RLlib alone take more


def _check_memory(config: AlgorithmConfig) -> None:
    runners = (config.num_env_runners or 0) + (config.evaluation_num_env_runners or 0)
    if runners > (most := psutil.virtual_memory().total // _RUNNER_BYTES):
        raise ValueError(
            f"num_env_runners={runners} is too many: each takes over 0.5 GiB, so this machine's "
            f"memory holds at most {most}."
        )


class Start:
    """An algorithm that is ready to train from `done` env steps to `goal`."""

    def __init__(self, args: argparse.Namespace, source: pathlib.Path | None) -> None:
        flags = {"action_mask": args.mask, "initial_std": args.initial_std}
        flags["wrappers"] = args.wrappers or None
        if args.colored_noise is not None:
            flags["exploration"] = ColoredNoise(args.colored_noise)
        pairs = list(args.set)
        if args.env_runners is not None:
            if dict(pairs).get("num_env_runners", args.env_runners) != args.env_runners:
                raise ValueError("--env-runners conflicts with --set num_env_runners.")
            pairs.append(("num_env_runners", args.env_runners))
        self._args, self._source, self.done = args, source, 0
        self._overrides = Overrides(pairs, {k: v for k, v in flags.items() if v is not None})
        try:
            if source is None:
                self.algo = build(self._finished(self._anew(args.algo or "ppo", args.env)))
            else:
                self.algo = self._resumed(source) if args.resume else self._inherited(source)
        except TypeError as error:  # as `configure` raises for an option's value
            raise ValueError(str(error)) from error

    def _anew(self, name: str, env: str, **settings: Any) -> AlgorithmConfig:
        """Given `settings`, the flags for the distributions are left for later."""
        args, overrides = self._args, self._overrides
        self.goal = args.steps or DEFAULT_STEPS[name]
        self.record = Record(self.goal)
        dist = "auto" if settings else args.dist or "auto"
        settings = settings or overrides.settings
        # It names a wrong id or argument more clearly than RLlib would.
        envs.spaces_of(env, settings.get("wrappers", ()), **overrides.env_config)
        config = recipe(
            env, dist, algo=name, steps=self.goal, env_config=overrides.env_config, **settings
        )
        return config.debugging(seed=args.seed or 0)

    def _finished(self, config: AlgorithmConfig, *dist: Dist) -> AlgorithmConfig:
        runners, count = config.num_env_runners, config.num_envs_per_env_runner
        config.fault_tolerance(
            delay_between_env_runner_restarts_s=0, env_runner_restore_timeout_s=300
        )
        self._overrides.apply(config)
        _check_memory(config)
        self.record.has_own_rate |= self._overrides.sets("lr", "lr_schedule")
        if not self._overrides.sets("num_envs_per_env_runner"):  # share them out
            total = count * max(runners, 1)
            config.num_envs_per_env_runner = max(total // max(config.num_env_runners, 1), 1)
        if config.num_env_runners or config.evaluation_num_env_runners:
            config.num_cpus_per_env_runner = 0  # so that Ray starts however many are asked for
        options = Settings.of(config).options if dist else {}
        settings = {"diagnose": True, **options, **self._overrides.settings}
        return inheritance.reconfigure(config, *dist, **settings)

    def _unchanged(self, config: AlgorithmConfig, state: dict[str, Any]) -> AlgorithmConfig:
        """`_finished`, unless a flag would change what the source's weights mean."""
        before, dist = config.copy(copy_frozen=False), self._args.dist
        space = PolicySpec.deserialize(state["policy_spec"]).action_space
        mask = self._overrides.settings.get("action_mask", own := Settings.of(config).action_mask)
        found = f"mask={own!r}, not {mask!r}" if (mask or None) != (own or None) else None
        if not found:
            config = self._finished(config, dist) if dist else self._finished(config)
            found = next(inheritance.conflicts(config, before, space), None)
        if found:
            raise ValueError(f"A flag conflicts with {self._source}, which has {found}.")
        return config

    def _inherited(self, path: pathlib.Path) -> Any:
        source, state = reading.algorithm_of(path)[0], reading.policy_state(path)
        name, env = source.algo_class.__name__.lower(), self._args.env or source.env
        if not isinstance(env, str):
            raise ValueError(f"{path} names no Gymnasium env. Give one, as in: train ENV.")
        if env == source.env:
            self._overrides.env_config = {**source.env_config, **self._overrides.env_config}
        is_clone, name = name in _SUCCESSORS, self._args.algo or _SUCCESSORS.get(name, name)
        if name not in ALGORITHMS:
            raise ValueError(f"{path} was trained with {name}. Choose an --algo.")
        inherited = Settings.of(source)
        wrappers = self._args.wrappers or inherited.wrappers
        config = self._anew(name, env, action_mask=inherited.action_mask, wrappers=wrappers)
        inheritance.adopt(config, source)
        if is_clone and config.get("lr_schedule"):
            config.lr_schedule = [
                [t, min(rate, FINE_TUNING_RATE)] for t, rate in config.lr_schedule
            ]
        algo = build(self._unchanged(config, state))
        try:
            inheritance.take_weights(algo, reading.policy_from(state))
        except BaseException:
            algo.stop()
            raise
        return algo

    def _resumed(self, path: pathlib.Path) -> Any:
        args, (config, self.done) = self._args, reading.algorithm_of(path)
        name = config.algo_class.__name__.lower()
        if name not in ALGORITHMS:
            raise ValueError(f"{path} was trained with {name}, not in an env. Use --init-from.")
        for given, own in ((args.env, config.env), (args.algo, name)):
            if given not in (None, own):
                raise ValueError(f"{path} was trained with {own}, not {given}. Use --init-from.")
        record = self.record = Record.read(path)
        rest = record.planned - self.done
        self.goal = self.done + (args.steps or (rest if rest > 0 else DEFAULT_STEPS[name]))
        if self.goal > record.planned > 0:
            if config.get("lr_schedule") and not record.has_own_rate:
                config.lr_schedule = [
                    [t * self.goal // record.planned, rate] for t, rate in config.lr_schedule
                ]
            record.planned = self.goal
        if record.warm_up:
            config.num_steps_sampled_before_learning_starts, record.warm_up = record.warm_up, 0
        config.env_config = {**config.env_config, **self._overrides.env_config}
        # The same seed would replay the first episodes.
        config.debugging(seed=(config.seed or 0) + self.done if args.seed is None else args.seed)
        algo = build(self._unchanged(config, reading.policy_state(path)))
        algo.restore(str(path))
        return algo
