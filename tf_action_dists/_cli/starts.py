"""The three ways in which `train` begins: anew, from another run's policy, or where it stopped."""

from __future__ import annotations

import argparse
import contextlib
import pathlib
from typing import Any

import psutil
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.policy.policy import PolicySpec

from .. import _runs
from .._demonstrations.reading import Reading
from .._demonstrations.sources import Saved
from .._exploration.colored import ColoredNoise
from .._heads.rules import OVER_ROWS, as_mapping
from .._rllib import inheritance, reading
from .._rllib.config.settings import Settings, demonstrations_in
from .._rllib.recipe import DEFAULT_STEPS, for_demonstrations, recipe
from .._rllib.teams import members, seat
from .._rllib.teams.assignment import Assignment, Policies, assign
from .._types import Dist
from . import cluster, envs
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


def _states(path: pathlib.Path) -> dict[str, dict[str, Any]]:
    return {name: reading.policy_state(path, name) for name in _runs.policy_names(path)}


def _check_sharing(config: AlgorithmConfig, policies: str, path: pathlib.Path) -> None:
    with contextlib.closing(envs.of_policy(config, Settings.of(config).wrappers)) as env:
        assign(asked := AlgorithmConfig(), members.spaces_of(env), policies)
    if set(asked.policies) != set(config.policies):
        raise ValueError(f"--policies conflicts with {path}, which has {list(config.policies)}.")


def _of_rows(settings: Settings) -> dict[str, Any]:
    """The recipe for leaves over rows differs, and some of their spaces need these to be valid."""
    found = {what: as_mapping(getattr(settings, what)) for what in OVER_ROWS}
    found |= {name: getattr(settings, name) for name in ("dist", "fixed_actions", "max_rows")}
    return found | settings.options if settings.has_rows else {}


class Start:
    """An algorithm that is ready to train from `done` env steps to `goal`.

    Attributes:
        notes: what has been chosen for the user.
    """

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
        self.notes: list[str] = []
        self._reading = Reading.of(vars(args))
        if not args.demonstrations and self._reading != Reading():
            raise ValueError("The flags that say how to read demonstrations need --demonstrations.")
        self._overrides = Overrides(pairs, {k: v for k, v in flags.items() if v is not None})
        try:
            if source is None:
                self.algo = build(self._finished(self._anew(args.algo or "ppo", args.env)))
            else:
                self.algo = self._resumed(source) if args.resume else self._inherited(source)
        except TypeError as error:  # as `configure` raises for an option's value
            raise ValueError(str(error)) from error
        try:  # A resumed run reads its demonstrations anew, and must fail before it saves.
            self.algo.guidance()
        except BaseException:
            self.algo.stop()
            raise

    def _anew(
        self, name: str, env: str, policies: Policies = "shared", **settings: Any
    ) -> AlgorithmConfig:
        """Given `settings`, the flags for the distributions are left for later."""
        args, overrides = self._args, self._overrides
        self.goal = args.steps or DEFAULT_STEPS[name]
        self.record = Record(self.goal)
        dist = settings.pop("dist", "auto") if settings else args.dist or "auto"
        settings, policies = dict(settings or overrides.settings), args.policies or policies
        # It names a wrong id or argument more clearly than RLlib would.
        named = {"env": env, "env_config": overrides.env_config}
        with contextlib.closing(envs.of_policy(named, settings.get("wrappers", ()))) as made:
            is_duel = seat.is_duel(made) and policies == "shared"
        if "self_play" in overrides.settings:
            settings["self_play"] = overrides.settings["self_play"]
        elif is_duel and not overrides.settings.get("central_critic"):
            settings["self_play"] = True
            self.notes.append(
                "Two players take turns, so this is self-play. --set self_play=false turns it off."
            )
        for key in ("cloning_weight", "demonstration_share"):  # They wait for the demonstrations.
            settings.pop(key, None)
        config = recipe(
            env,
            dist,
            algo=name,
            steps=self.goal,
            env_config=overrides.env_config,
            policies=policies,
            **settings,
        )
        return config.debugging(seed=args.seed or 0)

    def _finished(self, config: AlgorithmConfig, *dist: Dist) -> AlgorithmConfig:
        if self._args.demonstrations and not demonstrations_in(config):
            for_demonstrations(config, self.done, self.goal)
        runners, count = config.num_env_runners, config.num_envs_per_env_runner
        config.fault_tolerance(
            delay_between_env_runner_restarts_s=0, env_runner_restore_timeout_s=300
        )
        self._overrides.apply(config)
        total = count * max(runners, 1)
        if self._args.ray_address:
            wanted = config.num_env_runners if self._overrides.sets("num_env_runners") else None
            self.notes.append(cluster.place(config, wanted, total))
        else:
            _check_memory(config)
            if config.num_env_runners or config.evaluation_num_env_runners:
                config.num_cpus_per_env_runner = 0  # so that Ray starts however many are asked for
        self.record.has_own_rate |= self._overrides.sets("lr", "lr_schedule")
        if not self._overrides.sets("num_envs_per_env_runner"):  # share them out
            config.num_envs_per_env_runner = max(total // max(config.num_env_runners, 1), 1)
        options = Settings.of(config).options if dist else {}
        settings = {"diagnose": True, **options, **self._overrides.settings}
        if path := self._args.demonstrations:
            settings["demonstrations"] = Saved(path, self._reading)
        return inheritance.reconfigure(config, *dist, **settings)

    def _unchanged(self, config: AlgorithmConfig, states: list[dict[str, Any]]) -> AlgorithmConfig:
        """`_finished`, unless a flag would change what the source's weights mean."""
        before, dist = config.copy(copy_frozen=False), self._args.dist
        spaces = [PolicySpec.deserialize(state["policy_spec"]).action_space for state in states]
        mask = self._overrides.settings.get("action_mask", own := Settings.of(config).action_mask)
        found = f"mask={own!r}, not {mask!r}" if (mask or None) != (own or None) else None
        if not found:
            config = self._finished(config, dist) if dist else self._finished(config)
            found = next(
                (x for space in spaces for x in inheritance.conflicts(config, before, space)), None
            )
        if found:
            raise ValueError(f"A flag conflicts with {self._source}, which has {found}.")
        return config

    def _inherited(self, path: pathlib.Path) -> Any:
        source, states = reading.algorithm_of(path)[0], _states(path)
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
        mapping = source.policy_mapping_fn
        policies = mapping.policies if isinstance(mapping, Assignment) else "shared"
        config = self._anew(
            name,
            env,
            policies,
            action_mask=inherited.action_mask,
            wrappers=wrappers,
            **_of_rows(inherited),
        )
        inheritance.adopt(config, source)
        if is_clone and config.get("lr_schedule"):
            config.lr_schedule = [
                [t, min(rate, FINE_TUNING_RATE)] for t, rate in config.lr_schedule
            ]
        algo = build(self._unchanged(config, list(states.values())))
        try:
            for own in algo.config.policies:
                state = states[own if own in states else _runs.policy_folder(path, None).name]
                inheritance.take_weights(algo, own, reading.policy_from(state))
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
        if args.policies:
            _check_sharing(config, args.policies, path)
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
        algo = build(self._unchanged(config, list(_states(path).values())))
        algo.restore(str(path))
        return algo
