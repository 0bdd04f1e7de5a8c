"""What a configured policy adds to RLlib's, whatever the algorithm."""

from __future__ import annotations

import contextlib
import threading
import warnings
import zlib
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
import tensorflow as tf
from ray.rllib.policy.sample_batch import SampleBatch
from ray.rllib.policy.view_requirement import ViewRequirement

from .. import _spaces
from .._distributions import validation
from .._exploration.process import Process
from ..demonstrations._trajectory import side_by_side
from . import pairings, units
from .audit import audit
from .connectors import CorrectedConnectors
from .exploration import Sampling
from .health import Watched
from .hooks import wrap
from .keras_choice import refuse_keras_3
from .networks import AdaptedNetworks
from .parts import LOGP_PARTS, PartRecorder
from .patches import stock_exploration
from .patches.towers import OnTowers
from .registry import register
from .saved_state import DurableState
from .settings import Settings, has_fixed_dimension

_PREPARED = "tfad_prepared"  # marks a policy's own config, which has been audited and altered


class Configured(
    Watched, OnTowers, AdaptedNetworks, PartRecorder, CorrectedConnectors, DurableState
):
    """A mixin that goes before a TensorFlow policy class of any kind, graph or eager."""

    _ALGORITHM: ClassVar[str] = "this algorithm"
    action_space: Any

    def __init__(
        self, observation_space: Any, action_space: Any, config: Any, *args: Any, **kwargs: Any
    ) -> None:
        register()
        self._given_config = dict(config) if isinstance(config, dict) else config.to_dict()
        config = self._resolve(self._given_config, observation_space, action_space)
        self._records_parts = Settings.of(config).record_parts
        self._lock = threading.RLock()
        self._prepare_config(config, observation_space)
        asked = self._hide_free_log_std(config)
        if config["framework"] == "tf" and kwargs.get("existing_inputs") is None:
            _give_own_seed(config.get("__policy_id", "default_policy"))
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
        if self._pairing and self._records_parts:
            self._keep_column(LOGP_PARTS, (len(self._pairing.picks),))
        if Settings.of(config).exploration:
            self._keep_column(SampleBatch.ACTION_LOGP, ())
        if self._memory:
            self.view_requirements[SampleBatch.AGENT_INDEX].used_for_compute_actions = True
            if hasattr(self, "_value"):  # a graph's takes only the columns that it was built with
                wrap(self, "_value", lambda value, agent_index=None, **columns: value(**columns))

    def _keep_column(self, name: str, shape: tuple[int, ...]) -> None:
        space = gym.spaces.Box(-np.inf, np.inf, shape)
        self.view_requirements[name] = ViewRequirement(space=space, used_for_compute_actions=False)

    def _resolve(self, given: dict[str, Any], obs_space: Any, space: Any) -> dict[str, Any]:
        """Translate the config and choose the classes. One policy of each id gives the warnings."""
        self._is_primary = not (given.get("worker_index") or given["in_evaluation"])
        config, messages, depends = audit(self._ALGORITHM, given, obs_space, space)
        self._pairing = pairing = pairings.pair(self._ALGORITHM, config, obs_space, space)
        models = [config[key] for key in ("model", *self._MODEL_CONFIGS)]
        self._depends_on_format = depends or (
            pairing is not None
            and (
                has_fixed_dimension(space)
                or any(model.get("free_log_std") for model in models)
                or pairings.limits_log_std(config)
            )
        )
        if self._is_primary and not given.get(_PREPARED) and Settings.of(config).format > 1:
            for message in messages + (pairings.remarks(config, pairing) if pairing else []):
                warnings.warn(message, stacklevel=1)
        return {**config, _PREPARED: True}

    def _prepare_config(self, config: dict[str, Any], obs_space: Any) -> None:
        if config.get("minibatch_size") is None:
            config["minibatch_size"] = config["train_batch_size"]
        for key in ("lr", "entropy_coeff"):  # RLlib would make an int variable of an int
            if isinstance(config.get(key), int):
                config[key] = float(config[key])
        self._prepare_model(config, obs_space)

    def _create_exploration(self) -> Any:
        # Every kind of policy calls this after making its models and before running them.
        if getattr(self, "exploration", None) is not None:  # graph policies call it again
            return self.exploration
        refuse_keras_3(self.model)
        pairing = self._pairing
        if pairing is None:
            return super()._create_exploration()
        self._adapt_networks(pairing)
        exploration = self._make_exploration(pairing)
        if self._records_parts:
            wrap(exploration, "get_exploration_action", self._record_parts)
        return exploration

    def _make_exploration(self, pairing: pairings.Pairing) -> Any:
        config, kind = self.config, stock_exploration.kind_of(self.config)
        if kind == "StochasticSampling" or Settings.of(config).exploration:
            warm_up = config["exploration_config"].get("random_timesteps")
            default = Process(random_steps=warm_up) if warm_up else None
            return Sampling(
                processes=[process or default for process in pairing.processes],
                leaves=pairing.leaves,
                random_timesteps=warm_up or 0,
                action_space=self.action_space,
                framework=self.framework,
                policy_config=config,
                model=self.model,
                num_workers=config.get("num_env_runners", 0),
                worker_index=config.get("worker_index", 0),
            )
        space = self.action_space
        if kind:  # RLlib's own take bounds from the space, so show them the policy's units
            self.action_space = units.emitted_space(space, pairing.leaves)
        try:
            exploration = super()._create_exploration()
        finally:
            self.action_space = space
        if kind:
            stock_exploration.correct(exploration, kind, pairing.leaves[0])
        return exploration

    def learn_on_batch(self, postprocessed_batch: SampleBatch) -> Any:
        # In `tf2` an earlier epoch leaves the batch making tensors of everything, infos too.
        postprocessed_batch.set_get_interceptor(None)
        return super().learn_on_batch(postprocessed_batch)

    def compute_log_likelihoods(
        self,
        actions: Any,
        obs_batch: Any,
        state_batches: Any = None,
        prev_action_batch: Any = None,
        prev_reward_batch: Any = None,
        actions_normalized: bool = True,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        # RLlib's conversion forgets int Boxes and flat nests, and divides by any range.
        if self._pairing and not actions_normalized:
            picks, leaves, space = self._pairing.picks, self._pairing.leaves, self.action_space
            actions = units.map_leaves(
                lambda i, x: units.convert(x, picks[i].leaf, leaves[i]), space, actions
            )
            if self._flattens_actions and not isinstance(actions, np.ndarray):
                actions = side_by_side(_spaces.unpack(space, actions))
            actions_normalized = True
        return super().compute_log_likelihoods(
            actions,
            obs_batch,
            state_batches,
            prev_action_batch,
            prev_reward_batch,
            actions_normalized,
            *args,
            **kwargs,
        )

    @property
    def _memory(self) -> Any:
        exploration = getattr(self, "exploration", None)  # a multi-GPU tower has none
        return exploration.memory if isinstance(exploration, Sampling) else None

    def compute_actions_from_input_dict(
        self,
        input_dict: Any,
        explore: Any = None,
        timestep: Any = None,
        episodes: Any = None,
        **kwargs: Any,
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


def _give_own_seed(policy_id: str) -> None:
    """RLlib seeds each policy's graph alike, so agents with like networks would draw alike."""
    graph = tf.compat.v1.get_default_graph()
    if graph.seed is not None and policy_id != "default_policy":
        graph.seed += zlib.crc32(str(policy_id).encode())
