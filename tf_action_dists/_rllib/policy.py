"""What a configured policy adds to RLlib's, whatever the algorithm."""

from __future__ import annotations

import contextlib
import threading
import warnings
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from ray.rllib.evaluation.episode_v2 import EpisodeV2
from ray.rllib.policy.view_requirement import ViewRequirement

from .._distributions.factory import class_for
from .._exploration.process import Process
from .._heads import has_fixed_dimension, validation
from . import action_spaces, named, one_of
from .adapter import Adapter, limits_log_std
from .audit import audit
from .connectors import CorrectedConnectors
from .diagnosis import Diagnosed
from .exploration import Memory, Sampling
from .fast.policy import Quickened
from .health import Watched
from .hooks import wrap
from .networks import AdaptedNetworks
from .observations import MaskReader
from .parts import LOGP_PARTS, PartRecorder
from .patches import key_order, quiet_summaries, stock_exploration
from .patches.keras_choice import refuse_keras_3
from .patches.log_likelihoods import InEnvUnits
from .patches.own_seed import give_own_seed
from .patches.towers import OnTowers
from .saved_state import DurableState
from .settings import Settings
from .types import ActionHead, Config, SampleBatch, Space

_PREPARED = "tfad_prepared"  # marks a policy's own config, which has been audited and altered

key_order.install()  # on import, which is all that unpickling a checkpoint does before it is needed
quiet_summaries.install()


def _fill_in_numbers(config: Config) -> None:
    if config.get("minibatch_size") is None:  # a graph policy compares it with its batches
        config["minibatch_size"] = config["train_batch_size"]
    for key in ("lr", "entropy_coeff"):  # RLlib would make an int variable of an int
        if isinstance(config.get(key), int):
            config[key] = float(config[key])


class Configured(
    Adapter,
    InEnvUnits,
    Watched,
    Diagnosed,
    Quickened,
    OnTowers,
    AdaptedNetworks,
    PartRecorder,
    CorrectedConnectors,
    DurableState,
):
    """A mixin that goes before a TensorFlow policy class of any kind, graph or eager."""

    action_space: Any

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        config: Config,
        *args: object,
        **kwargs: object,
    ) -> None:
        self._given_config = dict(config) if isinstance(config, dict) else config.to_dict()
        named.install(Settings.of(self._given_config).own_classes())
        self._given_space = action_space
        own_space = action_spaces.for_policy(action_space, self._given_config)
        config = self._resolve(self._given_config, observation_space, own_space)
        if self._head:
            action_space = own_space
            config |= one_of.note(action_space)
        self._records_parts = Settings.of(config).record_parts
        self._diagnoses = bool(self._head) and Settings.of(config).diagnose
        self._is_fast = Settings.of(config).fast
        self._lock = threading.RLock()
        self._prepare_config(config, observation_space)
        asked = self._hide_free_log_std(config)
        if config["framework"] == "tf" and kwargs.get("existing_inputs") is None:
            give_own_seed(config.get("__policy_id", "default_policy"))
        with validation.suspended():
            super().__init__(observation_space, action_space, config, *args, **kwargs)
        self._is_built = True
        self.config.update(
            asked,
            num_multi_gpu_tower_stacks=self._given_config.get("num_multi_gpu_tower_stacks", 1),
        )
        if self._towers:
            self.multi_gpu_tower_stacks = [self._towers]
        # RLlib has just dropped every column that its loss and model did not read.
        if self._head and self._records_parts:
            self._keep_column(LOGP_PARTS, (len(self._head.parts),))
        if Settings.of(config).exploration:
            self._keep_column(SampleBatch.ACTION_LOGP, ())
        if self._memory:
            self.view_requirements[SampleBatch.AGENT_INDEX].used_for_compute_actions = True
            if hasattr(self, "_value"):  # a graph's takes only the columns that it was built with
                wrap(self, "_value", lambda value, agent_index=None, **columns: value(**columns))
        if self._is_fast and kwargs.get("existing_inputs") is None:
            self._quicken()

    def _keep_column(self, name: str, shape: tuple[int, ...]) -> None:
        space = gym.spaces.Box(-np.inf, np.inf, shape)
        self.view_requirements[name] = ViewRequirement(space=space, used_for_compute_actions=False)

    def _resolve(self, given: Config, obs_space: Space, space: Space) -> dict[str, Any]:
        """Translate the config and choose the classes. One policy of each id gives the warnings."""
        self._is_primary = not (given.get("worker_index") or given["in_evaluation"])
        config, messages, depends = audit(type(self), given, obs_space, space)
        self._head = head = self._head_for(config, obs_space, space)
        self._head_class = head and class_for(head)
        self._read_mask = head and MaskReader.of(config, obs_space, head)
        models = [config[key] for key in ("model", *self._MODEL_CONFIGS)]
        self._depends_on_format = depends or (
            head is not None
            and (
                has_fixed_dimension(space)
                or action_spaces.has_huge_bounds(self._given_space)
                or any(model.get("free_log_std") for model in models)
                or limits_log_std(config)
            )
        )
        if self._is_primary and not given.get(_PREPARED) and Settings.of(config).format > 1:
            for message in messages + (self._remarks(config, head) if head else []):
                warnings.warn(message, stacklevel=1)
        return {**config, _PREPARED: True}

    def _prepare_config(self, config: Config, obs_space: Space) -> None:
        _fill_in_numbers(config)
        self._prepare_model(config, obs_space)

    def _create_exploration(self) -> Any:
        # Every kind of policy calls this after making its models and before running them.
        if getattr(self, "exploration", None) is not None:  # graph policies call it again
            return self.exploration
        refuse_keras_3(self.model)
        if (head := self._head) is None:
            return super()._create_exploration()
        self._adapt_networks(head)
        exploration = self._make_exploration(head)
        if self._records_parts:
            wrap(exploration, "get_exploration_action", self._record_parts)
        return exploration

    def _processes(self, head: ActionHead) -> list[Process | None]:
        return Settings.of(self.config).processes(self.config, head)

    def _make_exploration(self, head: ActionHead) -> Any:
        config, kind = self.config, stock_exploration.kind_of(self.config)
        if kind == "StochasticSampling" or Settings.of(config).exploration:
            warm_up = config["exploration_config"].get("random_timesteps")
            default = Process(random_steps=warm_up) if warm_up else None
            return Sampling(
                processes=[process or default for process in self._processes(head)],
                leaves=[part.leaf for part in head.parts],
                random_timesteps=warm_up or 0,
                action_space=self.action_space,
                framework=self.framework,
                policy_config=config,
                model=self.model,
                num_workers=config.get("num_env_runners", 0),
                worker_index=config.get("worker_index", 0),
            )
        space = self.action_space
        self.action_space = stock_exploration.space_to_show(head) if kind else space
        try:
            exploration = super()._create_exploration()
        finally:
            self.action_space = space
        if kind:
            stock_exploration.correct(exploration, kind, head.parts[0].leaf)
        return exploration

    def learn_on_batch(self, postprocessed_batch: SampleBatch) -> Any:
        results = super().learn_on_batch(postprocessed_batch)
        # `tf2` leaves the batch making tensors of everything, infos too, so a second epoch fails.
        postprocessed_batch.set_get_interceptor(None)
        return results

    @property
    def _memory(self) -> Memory | None:
        exploration = getattr(self, "exploration", None)  # a multi-GPU tower has none
        return exploration.memory if isinstance(exploration, Sampling) else None

    def compute_actions_from_input_dict(
        self,
        input_dict: SampleBatch,
        explore: bool | None = None,
        timestep: int | None = None,
        episodes: Sequence[EpisodeV2] | None = None,
        **kwargs: object,
    ) -> Any:
        loaded: Any = contextlib.nullcontext()
        if episodes and self._memory:
            agents = np.asarray(
                input_dict.get(SampleBatch.AGENT_INDEX, [0] * len(episodes))
            ).tolist()
            keys = [(e.episode_id, agent) for e, agent in zip(episodes, agents, strict=True)]
            loaded = self._memory.loaded(keys, self.get_session())
        with loaded:
            return super().compute_actions_from_input_dict(
                input_dict=input_dict,
                explore=explore,
                timestep=timestep,
                episodes=episodes,
                **kwargs,
            )
