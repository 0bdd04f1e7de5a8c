"""What a configured policy adds to RLlib's, whatever the algorithm."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar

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
from .exploration import Sampling
from .keras_choice import refuse_keras_3
from .registry import register
from .settings import KEY, Settings, with_recipe

if TYPE_CHECKING:
    from ray.rllib.policy.policy import Policy as _Base
else:
    _Base = object

LOGP_PARTS = "action_logp_parts"


def wrap(owner: Any, method: str, wrapper: Callable[..., Any]) -> None:
    """Route one object's method through `wrapper(original, ...)`. Its class and weights stay."""
    original = getattr(owner, method)
    setattr(owner, method, lambda *args, **kwargs: wrapper(original, *args, **kwargs))


@contextlib.contextmanager
def replaced(batch: Any, **columns: Any) -> Iterator[None]:
    """Show a loss other columns. RLlib then reads its placeholders back from this very batch."""
    stored = {key: batch[key] for key in columns}
    try:
        for key, column in columns.items():
            batch[key] = column
        yield
    finally:
        for key, column in stored.items():
            batch[key] = column


class Configured(_Base):
    """A mixin that goes before a TensorFlow policy class of any kind, graph or eager."""

    _ALGORITHM: ClassVar[str] = "this algorithm"

    def __init__(
        self, observation_space: Any, action_space: Any, config: Any, *args: Any, **kwargs: Any
    ) -> None:
        register()
        config = dict(config) if isinstance(config, dict) else config.to_dict()
        self._pairing = pairings.pair(self._ALGORITHM, config, observation_space, action_space)
        self._records_parts = Settings.of(config).record_parts
        self._logp_parts = None
        self._prepare_config(config, observation_space)
        with validation.suspended():
            super().__init__(observation_space, action_space, config, *args, **kwargs)
        # RLlib has just dropped every column that its loss and model did not read.
        if self._pairing and self._records_parts:
            space = gym.spaces.Box(-np.inf, np.inf, (len(self._pairing.picks),))
            self.view_requirements[LOGP_PARTS] = ViewRequirement(
                space=space, used_for_compute_actions=False
            )
        if self._memory:
            self.view_requirements[SampleBatch.AGENT_INDEX].used_for_compute_actions = True

    def _prepare_config(self, config: dict[str, Any], obs_space: Any) -> None:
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
        return _spaces.pack(
            self.model.action_space,
            (
                tf.cast(x, tf.int64) - leaf.low.reshape(leaf.shape)
                if pairings.has_start(leaf)
                else x
                for leaf, x in zip(
                    leaves, _spaces.unpack(self.model.action_space, actions), strict=True
                )
            ),
        )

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

    def _record_parts(self, original: Any, *, action_distribution: Any, **kwargs: Any) -> Any:
        action, logp = original(action_distribution=action_distribution, **kwargs)
        stored = tf.nest.map_structure(tf.identity, action)  # scored as it will be later
        parts = _spaces.unpack(self.action_space, action_distribution.logp_parts(stored))
        self._logp_parts = tf.stack(parts, -1)
        return action, logp

    def _part_fetches(self) -> dict[str, tf.Tensor]:
        return {} if self._logp_parts is None else {LOGP_PARTS: self._logp_parts}

    def _part_stats(self, inputs: Callable[[], tf.Tensor], batch: Any) -> dict[str, tf.Tensor]:
        if not (self._pairing and self._records_parts):
            return {}
        dist = self._pairing.cls(inputs(), self.model)
        entropies = tf.stack([part.entropy() for part in dist._parts], -1)
        if self.model.get_initial_state():  # leave the padding out
            lengths = batch[SampleBatch.SEQ_LENS]
            valid = tf.sequence_mask(lengths, tf.shape(entropies)[0] // tf.shape(lengths)[0])
            entropies = tf.boolean_mask(entropies, tf.reshape(valid, [-1]))
        means = tf.reduce_mean(entropies, 0)
        return {
            f"entropy_parts/{_spaces.path_name(leaf.path) or 'action'}": means[i]
            for i, leaf in enumerate(self._pairing.leaves)
        }

    @property
    def agent_connectors(self) -> Any:
        return vars(self).get("_agent_connectors")

    @agent_connectors.setter
    def agent_connectors(self, connectors: Any) -> None:
        if connectors is not None:
            observations.keep_key_order(connectors, self.observation_space)
        self._agent_connectors = connectors

    def get_state(self) -> dict[str, Any]:
        state = super().get_state()
        # RLlib names the class by its `__name__`, which would restore the stock one.
        state["policy_spec"]["policy_class"] = self._durable_class()
        _save_starts(state["policy_spec"]["action_space"]["space"], self.action_space)
        return state

    def _durable_class(self) -> type:
        """The class to build this policy from: for a stock algorithm, one that pickles by name."""
        cls = type(self)
        cls = cls.__base__ if cls.__name__.endswith("_traced") else cls  # type: ignore[assignment]
        return vars(cls).get("_saved_as", cls)

    def set_state(self, state: dict[str, Any]) -> None:
        own = {key: self.config.get(key) for key in ("model", KEY)}
        super().set_state(state)
        # RLlib adopts the state's config, which may be a stock policy's. This policy stays as built.
        self.config = {**self.config, **own}


def _save_starts(saved: dict[str, Any], space: Any) -> None:
    """RLlib leaves a MultiDiscrete's `start` out of a checkpoint, but does read one back."""
    if isinstance(space, gym.spaces.MultiDiscrete) and space.start.any():
        saved["start"] = space.start.tolist()
    for key, part in (_spaces.children(space) or {}).items():
        _save_starts(saved["spaces"][key], part)
