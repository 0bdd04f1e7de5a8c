"""The env runner of a configured algorithm. Checkpoints pickle it by this name."""

from __future__ import annotations

import contextlib
import functools
import warnings
from typing import Any

from ray.rllib.env.env_context import EnvContext
from ray.rllib.evaluation import rollout_worker
from ray.rllib.evaluation.rollout_worker import RolloutWorker
from ray.rllib.offline.input_reader import InputReader
from ray.rllib.policy.policy import PolicySpec

from . import calls, env_offers, envs, private
from .config.settings import KEY, ParsedConfig, Settings
from .observations import space_for
from .opponents import Opponents
from .patches import file_units, turns
from .policies import adapt_policy
from .policy import Configured
from .sampler.batched import BatchedSampler
from .teams.pool import Pool
from .teams.seat import Seat
from .teams.whole_view import WholeView
from .types import AlgorithmConfig, Config, Policy, SampleBatch, Stock

_POOL = "tfad_pool"


def _prepared(creator: Stock, settings: Settings, opponents: Opponents | None) -> Stock:
    def create(context: EnvContext) -> env_offers.Env:
        env = envs.wrapped(creator, context, settings.wrappers)
        env = env_offers.observing(env, settings.offers)
        if env is not None and settings.central_critic:
            env = WholeView(env, settings.critic_width)
        return Seat(env, opponents) if env is not None and opponents else env

    return create


class Runner(RolloutWorker):
    """Finds masks, samples in batches, configures later policies, and knows files' units."""

    input_reader: InputReader

    def __init__(self, *, env_creator: Stock, **kwargs: Any) -> None:
        settings, self._has_sampled = Settings.of(kwargs.get("config") or {}), False
        if settings.fast and isinstance(config := kwargs.get("config"), AlgorithmConfig):
            calls.fit_threads(config)
        self.opponents = Opponents(self) if settings.self_play else None
        super().__init__(env_creator=_prepared(env_creator, settings, self.opponents), **kwargs)
        if all(getattr(policy, "_head", None) for policy in self.policy_map.values()):
            file_units.convert_for_policies(self)
        file_units.note_units(self)
        if self.worker_index == 0 and not self.config.in_evaluation:
            self._warn_of_unused_rules(settings)
        speaks = self.worker_index == min(1, self.num_workers) and not self.config.in_evaluation
        if speaks and settings.action_mask is None:
            for message in env_offers.unused(self.env, self.config.model, may_reset=False):
                warnings.warn(message, stacklevel=1)
        if self.sampler is not None:
            turns.allow_waiting(self.sampler)
        is_online = self.sampler is not None and self.input_reader is self.sampler
        if is_online and settings.fast:
            self.input_reader = BatchedSampler(self)

    def sample(self, **kwargs: object) -> Any:
        # Callbacks are given this global, which another runner may have taken or cleared.
        private.set_global_worker(self)
        is_first, self._has_sampled = not self._has_sampled, True
        with private.quiet_summaries() if is_first else contextlib.nullcontext():
            return super().sample(**kwargs)

    def learn_on_batch(self, samples: SampleBatch) -> Config:
        with private.quiet_summaries():
            return super().learn_on_batch(samples)

    def get_state(self) -> Config:
        return super().get_state() | ({_POOL: self.opponents.pool} if self.opponents else {})

    def set_state(self, state: Config) -> None:
        super().set_state(state)
        if isinstance(state, dict) and _POOL in state:
            self.set_pool(state[_POOL])

    def set_pool(self, pool: Pool) -> None:
        if self.opponents:
            self.opponents.pool = pool

    def stop(self) -> None:
        super().stop()
        # RLlib keeps the latest runner in a global, which would keep its policies alive.
        if rollout_worker.get_global_worker() is self:
            private.set_global_worker(None)

    def _warn_of_unused_rules(self, settings: Settings) -> None:
        """`configure` refuses these if it knows the spaces."""
        if any(settings.rules.values()):
            heads = [getattr(policy, "_head", None) for policy in self.policy_map.values()]
            try:
                settings.check_rules_used([head for head in heads if head])
            except ValueError as error:
                warnings.warn(str(error), stacklevel=1)

    def _update_policy_map(
        self, *, policy_dict: dict[str, PolicySpec], policy: Policy | None = None, **kwargs: object
    ) -> None:
        for name, spec in policy_dict.items():
            try:
                adapted = adapt_policy(spec.policy_class)
            except ValueError as error:
                warnings.warn(f"Policy {name!r} is not configured. {error}", stacklevel=2)
                continue
            if policy is not None:
                if issubclass(adapted, Configured) and not isinstance(policy, Configured):
                    warnings.warn(
                        f"Policy {name!r} was built without configure, so it has none of its "
                        "distributions, masks or exploration. Add it by class, with policy_state=.",
                        stacklevel=2,
                    )
                continue
            spec.policy_class = adapted
            if issubclass(adapted, Configured):
                own = {KEY: (spec.config or {}).get(KEY) or self.config.get(KEY)}
                config = ParsedConfig(own, policies={*self.config.policies, name})
                spec.observation_space = space_for(
                    config, spec.observation_space, spec.action_space
                )
            if isinstance(spec.config, AlgorithmConfig) and not spec.config.get(KEY):
                spec.config = spec.config.copy(copy_frozen=False)
                setattr(spec.config, KEY, self.config.get(KEY))
        super()._update_policy_map(policy_dict=policy_dict, policy=policy, **kwargs)


@functools.cache
def adapt_runner(cls: type | None) -> type:
    if cls is None or cls is RolloutWorker:
        return Runner
    if issubclass(cls, Runner) or not issubclass(cls, RolloutWorker):
        return cls
    return type(cls.__name__, (Runner, cls), {"__module__": __name__})
