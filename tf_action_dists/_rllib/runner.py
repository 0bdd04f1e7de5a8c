"""The env runner of a configured algorithm. Checkpoints pickle it by this name."""

from __future__ import annotations

import functools
import warnings
from typing import Any

from ray.rllib.evaluation import rollout_worker
from ray.rllib.evaluation.rollout_worker import RolloutWorker
from ray.rllib.offline.input_reader import InputReader
from ray.rllib.policy.policy import PolicySpec

from . import env_masks
from .fast.sampler import BatchedSampler
from .patches import file_units
from .policies import adapt_policy
from .policy import Configured
from .settings import KEY, Settings
from .types import AlgorithmConfig, Policy, Stock


def _masking(creator: Stock, name: str) -> Stock:
    return lambda context: env_masks.with_mask(creator(context), name)


class Runner(RolloutWorker):
    """Finds masks, samples in batches, configures later policies, and knows files' units."""

    input_reader: InputReader

    def __init__(self, *, env_creator: Stock, **kwargs: Any) -> None:
        config = kwargs.get("config") or {}
        mask = Settings.of(config).action_mask
        super().__init__(env_creator=_masking(env_creator, mask) if mask else env_creator, **kwargs)
        if all(getattr(policy, "_head", None) for policy in self.policy_map.values()):
            file_units.convert_for_policies(self)
        file_units.note_units(self)
        if self.worker_index == 0 and not self.config.in_evaluation:
            self._warn_of_unused_rules()
        speaks = self.worker_index == min(1, self.num_workers) and not self.config.in_evaluation
        if speaks and mask is None and Settings.of(config).format > 1:
            for message in env_masks.unused(self.env, self.config.model, may_reset=False):
                warnings.warn(message, stacklevel=1)
        is_online = self.sampler is not None and self.input_reader is self.sampler
        if is_online and Settings.of(self.config).fast:
            self.input_reader = BatchedSampler(self)

    def sample(self, **kwargs: object) -> Any:
        # Callbacks are given this global, which another runner may have taken or cleared.
        rollout_worker._global_worker = self
        return super().sample(**kwargs)

    def stop(self) -> None:
        super().stop()
        # RLlib keeps the latest runner in a global, which would keep its policies alive.
        if rollout_worker.get_global_worker() is self:
            rollout_worker._global_worker = None

    def _warn_of_unused_rules(self) -> None:
        """`configure` refuses these if it knows the spaces."""
        settings = Settings.of(self.config)
        if settings.given or settings.only_if:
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
