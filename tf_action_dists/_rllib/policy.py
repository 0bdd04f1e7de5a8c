"""What a configured policy adds to RLlib's, whatever the algorithm."""

from __future__ import annotations

import contextlib
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
import tensorflow as tf
from ray.rllib.policy.sample_batch import SampleBatch
from ray.rllib.policy.view_requirement import ViewRequirement

from .. import _spaces
from .._distributions import validation
from .._distributions.masks import mask_inputs
from .._exploration.process import Process
from . import observations, pairings
from .connectors import CorrectedConnectors
from .exploration import Sampling
from .hooks import wrap
from .keras_choice import refuse_keras_3
from .parts import LOGP_PARTS, PartRecorder
from .registry import register
from .saved_state import DurableState
from .settings import Settings, with_recipe


class Configured(PartRecorder, CorrectedConnectors, DurableState):
    """A mixin that goes before a TensorFlow policy class of any kind, graph or eager."""

    _ALGORITHM: ClassVar[str] = "this algorithm"

    def __init__(
        self, observation_space: Any, action_space: Any, config: Any, *args: Any, **kwargs: Any
    ) -> None:
        register()
        config = dict(config) if isinstance(config, dict) else config.to_dict()
        self._pairing = pairings.pair(self._ALGORITHM, config, observation_space, action_space)
        self._records_parts = Settings.of(config).record_parts
        self._prepare_config(config, observation_space)
        with validation.suspended():
            super().__init__(observation_space, action_space, config, *args, **kwargs)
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

    def _prepare_config(self, config: dict[str, Any], obs_space: Any) -> None:
        if config.get("minibatch_size") is None:  # the GPU towers of `tf` would divide None
            config["minibatch_size"] = config["train_batch_size"]
        config["model"] = observations.with_buildable_model(config["model"], obs_space)
        if self._pairing:
            config["model"] = with_recipe(config["model"], self._pairing.recipe)

    def _create_exploration(self) -> Any:
        # Every kind of policy calls this after making its models and before running them.
        if getattr(self, "exploration", None) is not None:  # graph policies call it again
            return self.exploration
        refuse_keras_3(self.model)
        pairing = self._pairing
        if pairing is None:
            return super()._create_exploration()
        self._adapt_models(pairing)
        exploration = self._make_exploration(pairing)
        if self._records_parts:
            wrap(exploration, "get_exploration_action", self._record_parts)
        return exploration

    @property
    def _models(self) -> list[Any]:
        return [m for m in (self.model, getattr(self, "target_model", None)) if m is not None]

    def _adapt_models(self, pairing: pairings.Pairing) -> None:
        model_config = self.config["model"]
        # RLlib's recurrent wrappers one-hot the previous action as though it counted from zero.
        shifts = any(map(pairings.has_start, pairing.leaves)) and (
            (model_config["use_lstm"] and model_config["lstm_use_prev_action"])
            or (model_config["use_attention"] and model_config["attention_use_n_prev_actions"])
        )

        def forward(original: Any, input_dict: Any, state: Any, seq_lens: Any) -> Any:
            mask = pairing.mask(input_dict[SampleBatch.OBS]) if pairing.mask else None
            if shifts:
                input_dict[SampleBatch.PREV_ACTIONS] = self._from_zero(
                    input_dict[SampleBatch.PREV_ACTIONS]
                )
            inputs, state = original(input_dict, state, seq_lens)
            return inputs if mask is None else mask_inputs(pairing.cls, inputs, mask), state

        if pairing.mask or shifts:
            for model in self._models:
                wrap(model, "forward", forward)

    def _from_zero(self, actions: Any) -> Any:
        """Actions, with each Discrete or MultiDiscrete leaf counted from zero, not from `start`."""
        leaves = self._pairing.leaves if self._pairing else []
        if not any(map(pairings.has_start, leaves)):
            return actions
        space = self.model.action_space  # the policy's own is disguised within V-trace
        values = _spaces.unpack(space, actions)
        for i, leaf in enumerate(leaves):
            if pairings.has_start(leaf):
                values[i] = tf.cast(values[i], tf.int64) - leaf.low.reshape(leaf.shape)
        return _spaces.pack(space, values)

    def _make_exploration(self, pairing: pairings.Pairing) -> Any:
        config, kind = self.config, pairings.exploration_type(self.config)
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
        exploration = super()._create_exploration()
        leaf = pairing.leaves[0]
        if kind in ("EpsilonGreedy", "PerWorkerEpsilonGreedy") and pairings.has_start(leaf):

            def shifted(original: Any, **kwargs: Any) -> Any:  # it takes an argmax of the inputs
                index, logp = original(**kwargs)
                return index + leaf.low[0], logp

            wrap(exploration, "get_exploration_action", shifted)
        return exploration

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
