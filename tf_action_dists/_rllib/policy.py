"""What a configured policy adds to RLlib's, whatever the algorithm."""

from __future__ import annotations

import contextlib
import functools
import os
import pathlib
import threading
import warnings
import zlib
from collections.abc import Callable, Sequence

import gymnasium as gym
import numpy as np
import tensorflow as tf
from ray.rllib.evaluation.episode_v2 import EpisodeV2
from ray.rllib.policy.view_requirement import ViewRequirement
from ray.rllib.utils.exploration import Exploration

from .. import _spaces
from .._agent import (
    ACTIONS,
    NOISE_IN,
    NOISE_OUT,
    OBS,
    Agent,
    Filter,
    LimitReader,
    MaskReader,
    RowFilter,
)
from .._agent.columns import Columns, rows_of
from .._distributions.factory import class_for
from .._exploration.process import Process
from .._heads import validation
from .._spaces import codec
from . import action_spaces, agents, calls, connectors, named, observations, private
from .adapter import Adapter
from .candidates.networks import Design, network_class
from .checkpoints import plain_files, state
from .checkpoints.training_state import TrainingState
from .config.audit import audit
from .config.settings import ParsedConfig
from .diagnosis import Diagnosis
from .exploration import Sampling
from .health import Health
from .hooks import is_users, wrap
from .networks import adapting, image_network, standardizing
from .parts import LOGP_PARTS, PartRecorder
from .patches import free_log_std, previous_actions, stock_exploration
from .patches.keras_choice import refuse_keras_3
from .patches.model_config import with_head_spec
from .patches.towers import OnTowers
from .types import ActionHead, Config, Leaf, ModelV2, Nest, Policy, SampleBatch, Space, Stock, Tree

_PREPARED = "tfad_prepared"  # It marks a policy's own config, which has been audited and altered.
ONLY_ACTS = "tfad_only_acts"  # A policy with this in its config builds no loss.
Acted = tuple[Tree, list[Tree], Columns]  # The actions, the states and the other outputs.


class Configured(Adapter, OnTowers):
    """It goes before a TensorFlow policy class of any kind, graph or eager.

    Attributes:
        given: the arguments that it was built from.
        agent: the way from observations to actions. A tower on a GPU has none.
        twins: its copies for other numbers of rows, which the players of a team share.
    """

    agent: Agent
    action_space: Space

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        config: Config,
        *args: object,
        **kwargs: object,
    ) -> None:
        config = ParsedConfig(config if isinstance(config, dict) else config.to_dict())
        self.given = state.Given(observation_space, action_space, config)
        self._is_built, self._lock = False, threading.RLock()
        self._is_primary = not (config.get("worker_index") or config["in_evaluation"])
        self._schedule_step = 0  # The schedules were last read at this timestep.
        named.install(config.settings.own_classes())

        own_space = action_spaces.for_policy(action_space, config)
        observation_space = observations.space_for(config, observation_space, own_space)
        config, messages = audit(type(self), config, observation_space, own_space)
        self.settings = settings = config.settings
        self._head = head = self._head_for(config, observation_space, own_space)
        if self._is_primary and not config.get(_PREPARED):
            for message in messages + (self._remarks(config, head) if head else []):
                warnings.warn(message, stacklevel=1)
        config |= {_PREPARED: True, **(action_spaces.note(own_space) if head else {})}
        self._head_class = class_for(head) if head else None
        self._read_mask = (
            observations.mask_reader(config, observation_space, head) if head else None
        )
        self._parts = PartRecorder(head) if head and settings.record_parts else None

        models = {key: config[key] for key in ("model", *self._MODEL_CONFIGS)}
        self._has_users_model = any(model.get("custom_model") for model in models.values())
        actor = {**config["model"], **config[self._MODEL_CONFIGS[0]]}
        self._frees_log_std = bool(
            head and actor["free_log_std"] and not settings.legacy.frees_half_of_outputs
        )
        self._design, self.twins = None, dict[str, Policy]()
        filter_: Filter | None
        if candidates := head and observations.candidates_for(config, observation_space, head):
            flags = settings.row_attention, self._frees_log_std, actor["use_lstm"]
            self._design, encoding = Design(candidates, *flags), candidates.encoding
            filter_ = None if config["observation_filter"] == "NoFilter" else RowFilter(candidates)
            self._limits = candidates.limits
        else:
            self._limits = observations.limits_for(config, observation_space, head)
            sees_images = image_network.suits(actor, observation_space)
            encoding = observations.encoding_for(config, observation_space, head)
            filter_ = observations.filter_for(
                config, encoding, scales_images=sees_images and not settings.legacy.has_rllib_vision
            )
        observation_space = observations.shown_space(encoding, filter_)
        private.lay_out(encoding)
        self._prepare_config(config, observation_space)
        if head and self._frees_log_std:
            adapting.hide_free_log_std(config, self._MODEL_CONFIGS, head)

        is_tower = kwargs.get("existing_inputs") is not None
        if config["framework"] == "tf" and not is_tower:
            _give_own_seed(config.get("__policy_id", "default_policy"))
        action_space = own_space if head else action_space
        with validation.suspended():
            super().__init__(observation_space, action_space, dict(config), *args, **kwargs)
        if is_tower:
            return
        self._put_back(models)
        self._compiler = calls.quicken(self, is_fast=settings.fast)
        self.agent = agents.assemble(self, encoding, filter_, head, self._read_mask, self._compiler)
        self.agent.candidates, self.agent.limits = candidates or None, self._limits
        if self.agent.constraints:
            wrap(self.agent, "step", self._checked_step)
        self._keep_columns()
        connectors.install(self, self.agent)
        if self._has_users_model and len(self._models) > 1:
            adapting.share_statistics(self)
        self.health = Health(head, self._input_width if head else 0, self.get_weights)
        self.diagnosis = Diagnosis(self, self._chooser) if head and settings.diagnose else None
        self._is_built = True

    # Building. RLlib calls the methods with its own names, and adapters extend the others.

    @property
    def _models(self) -> list[ModelV2]:
        return [m for m in (self.model, getattr(self, "target_model", None)) if m is not None]

    @property
    def _leaves(self) -> list[Leaf]:
        return [part.leaf for part in self._head.parts] if self._head else []

    @property
    def _chooser(self) -> ActionHead:
        """The head whose inputs the model gives."""
        assert self._head
        return self._head

    @property
    def _input_width(self) -> int:
        """That of the distribution's inputs, after which a mask may be carried."""
        return (self._design.candidates if self._design else self._reader or self._chooser).width

    @property
    def _reader(self) -> LimitReader | MaskReader | None:
        return self._limits if self._limits and self._limits.reads else self._read_mask

    @property
    def _masked_models(self) -> list[ModelV2]:
        return self._models

    @property
    def _flattens_actions(self) -> bool:
        is_nest = _spaces.children(self.action_space) is not None
        return is_nest and not self.config["_disable_action_flattening"]

    def _prepare_config(self, config: ParsedConfig, obs_space: Space) -> None:
        _fill_in_numbers(config)
        adapting.accept_whole_nests(config, obs_space)
        is_whole = config["model"]["_disable_preprocessor_api"] or _spaces.children(obs_space)
        model = adapting.chosen_model(config, config["model"], obs_space, is_flat=not is_whole)
        if self._design:  # RLlib would put its own LSTM after the scores.
            model = {**model, "custom_model": network_class(self._design), "use_lstm": False}
        if spec := self._head_spec(config):
            model = with_head_spec(model, str(config.settings.name_in(config)), spec)
            if previous_actions.need_help(model, self._leaves):
                model["_disable_action_flattening"] = True
        config["model"] = dict(model)

    def _put_back(self, models: dict[str, Config]) -> None:
        """Undo what only building needed, so that a saved config builds the same policy again."""
        for key, asked in models.items():
            own = {k: v for k, v in self.config[key].items() if k not in _ONLY_FOR_BUILDING}
            self.config[key] = own | {k: asked[k] for k in _ONLY_FOR_BUILDING if k in asked}
        stacks = "num_multi_gpu_tower_stacks"
        self.config[stacks] = self.given.config.get(stacks, 1)
        self.config["_disable_action_flattening"] = self.given.config["_disable_action_flattening"]
        if self._towers:
            self.multi_gpu_tower_stacks = [self._towers]

    def _init_dist_class(self) -> type | None:
        """RLlib finds the class that is registered under our name, which would only forward."""
        found = super()._init_dist_class()
        return found and (self._head_class or found)

    def _update_model_view_requirements_from_init_state(self) -> None:
        # Every kind of policy calls this between making its model and its placeholders.
        adapting.keep_one_hots(self.model, self.observation_space)
        if (
            previous_actions.need_help(self.config["model"], self._leaves)
            and self._flattens_actions
        ):
            previous_actions.declare_flat(self.model, self._leaves)
        super()._update_model_view_requirements_from_init_state()

    def _initialize_loss_from_dummy_batch(self, *args: object, **kwargs: object) -> None:
        if not self.config.get(ONLY_ACTS):
            super()._initialize_loss_from_dummy_batch(*args, **kwargs)
        elif session := self.get_session():
            session.run(tf.compat.v1.global_variables_initializer())

    def _create_exploration(self) -> Exploration:
        # Every kind of policy calls this after making its models and before running them.
        if getattr(self, "exploration", None) is not None:  # Graph policies call it again.
            return self.exploration
        refuse_keras_3(self.model)
        if head := self._head:
            self._adapt_networks(head)
        for model in self._models if self._has_users_model else ():
            for each in (model, *(x for x in vars(model).values() if isinstance(x, ModelV2))):
                adapting.tell_training(each, is_target=model is not self.model)
        exploration = self._make_exploration(head) if head else super()._create_exploration()
        if self._parts:
            self._parts.follow(exploration)
        return exploration

    def _adapt_networks(self, head: ActionHead) -> None:
        candidates = self._design and self._design.candidates  # Their network masks by itself.
        for model in self._models:
            if not candidates:
                actor = getattr(model, "action_model", model)
                free_log_std.install(actor, head, of_all=self._frees_log_std)
            if self.settings.standardizes:
                standardizing.install(model, self.observation_space, candidates)
            if previous_actions.need_help(self.config["model"], self._leaves):
                previous_actions.install(model, self._leaves)
        if (reader := self._reader) and not candidates:
            for model in self._masked_models:
                adapting.mask_outputs(model, head, reader)

    def _processes(self, head: ActionHead) -> list[Process | None]:
        return self.settings.processes(self.config, head)

    def _make_exploration(self, head: ActionHead) -> Exploration:
        kind, space = stock_exploration.kind_of(self.config), self.action_space
        if kind == "StochasticSampling" or self.settings.exploration:
            return Sampling(self, self._processes(head), [part.leaf for part in head.parts])
        self.action_space = stock_exploration.space_to_show(head) if kind else space
        try:
            exploration = super()._create_exploration()
        finally:
            self.action_space = space
        if kind:
            stock_exploration.correct(exploration, kind, head.parts[0].leaf)
        return exploration

    def _keep_columns(self) -> None:
        """RLlib has just dropped every column that its loss and model did not read."""
        shapes = {LOGP_PARTS: [len(self._leaves)]} if self._parts else {}
        shapes |= {SampleBatch.ACTION_LOGP: []} if self.settings.exploration else {}
        for name, shape in shapes.items():
            space = gym.spaces.Box(-np.inf, np.inf, shape)
            self.view_requirements[name] = ViewRequirement(
                space=space, used_for_compute_actions=False
            )
        if NOISE_IN in self.agent.history.recalled:  # RLlib's sampler must say whose noise it is.
            self.view_requirements[SampleBatch.AGENT_INDEX].used_for_compute_actions = True
            if hasattr(self, "_value"):  # A graph's takes only the columns that it was built with.
                wrap(self, "_value", lambda value, agent_index=None, **columns: value(**columns))

    # Acting. These take encoded observations, and give actions in the policy's units.

    def _checked_step(
        self, step: Stock, inputs: Columns, *args: object, **kwargs: object
    ) -> Columns:
        self.agent.check(inputs)
        return step(inputs, *args, **kwargs)

    def compute_actions(
        self,
        obs_batch: Nest,
        state_batches: Sequence[np.ndarray] | None = None,
        prev_action_batch: Nest = None,
        prev_reward_batch: Nest = None,
        info_batch: Nest = None,
        episodes: Sequence[EpisodeV2] | None = None,
        explore: bool | None = None,
        timestep: int | None = None,
        **kwargs: object,
    ) -> Acted:
        columns = {
            OBS: obs_batch,
            SampleBatch.PREV_ACTIONS: prev_action_batch,
            SampleBatch.PREV_REWARDS: prev_reward_batch,
            SampleBatch.INFOS: info_batch,
            **{f"state_in_{i}": x for i, x in enumerate(state_batches or ())},
        }
        batch = SampleBatch({name: x for name, x in columns.items() if x is not None})
        return self.compute_actions_from_input_dict(batch, explore, timestep, episodes, **kwargs)

    def compute_actions_from_input_dict(
        self,
        input_dict: SampleBatch,
        explore: bool | None = None,
        timestep: int | None = None,
        episodes: Sequence[EpisodeV2] | None = None,
        **kwargs: object,
    ) -> Acted:
        if not self._is_built or self.users_way_of_acting:
            return super().compute_actions_from_input_dict(
                input_dict=input_dict,
                explore=explore,
                timestep=timestep,
                episodes=episodes,
                **kwargs,
            )
        inputs = dict(dict.items(input_dict))
        if SampleBatch.INFOS not in self.agent.history.unknown:
            inputs.pop(SampleBatch.INFOS, None)
        if NOISE_IN in self.agent.history.recalled:
            rows = rows_of(inputs)
            whose = self.exploration.keys(episodes, inputs.get(SampleBatch.AGENT_INDEX), rows)
            inputs[NOISE_IN] = self.exploration.recall(whose)
        outputs = self.agent.step(inputs, explore, timestep)
        if NOISE_OUT in outputs:
            self.exploration.keep(whose, outputs.pop(NOISE_OUT))
        states = [outputs.pop(name) for name in list(outputs) if name.startswith("state_out_")]
        return outputs.pop(ACTIONS), states, outputs

    @functools.cached_property
    def users_way_of_acting(self) -> str | None:
        """A method of a user's subclass that must be called, and be given RLlib's episodes."""
        return is_users(self, "compute_actions_from_input_dict", "action_sampler_fn")

    def compute_log_likelihoods(
        self,
        actions: Nest,
        obs_batch: Nest,
        state_batches: Nest = None,
        prev_action_batch: Nest = None,
        prev_reward_batch: Nest = None,
        actions_normalized: bool = True,
        *args: object,
        **kwargs: object,
    ) -> np.ndarray:
        """RLlib, converting an env's actions, forgets int Boxes and nests, and divides by zero."""
        if self._head and not actions_normalized:
            parts, space, actions_normalized = self._head.parts, self.action_space, True
            actions = codec.map_leaves(
                lambda i, x: codec.convert(np.asarray(x), parts[i].env, parts[i].leaf),
                space,
                actions,
            )
            if self._flattens_actions:
                actions = codec.to_columns(space, codec.by_leaf(space, actions))
        history = state_batches, prev_action_batch, prev_reward_batch
        return super().compute_log_likelihoods(
            actions, obs_batch, *history, actions_normalized, *args, **kwargs
        )

    # Learning.

    def _learning(self) -> contextlib.AbstractContextManager[None]:
        return adapting.learning(self._is_built or self.framework == "tf")

    def _part_fetches(self) -> dict[str, tf.Tensor]:
        return self._parts.fetches if self._parts else {}

    def _part_stats(self, inputs: Callable[[], tf.Tensor], batch: SampleBatch) -> Columns:
        if not (self._parts and self._head_class):
            return {}
        lengths = batch[SampleBatch.SEQ_LENS] if self.model.get_initial_state() else None
        return self._parts.statistics(self._head_class(inputs(), self.model), lengths)

    def postprocess_trajectory(
        self,
        sample_batch: SampleBatch,
        other_agent_batches: object = None,
        episode: EpisodeV2 | None = None,
    ) -> SampleBatch:
        if self._is_built:  # Until then, batches are RLlib's dummies.
            self.health.inspect_data(sample_batch)
        return super().postprocess_trajectory(sample_batch, other_agent_batches, episode)

    def learn_on_batch(self, postprocessed_batch: SampleBatch) -> Columns:
        if self.framework == "tf2":
            self.health.inspect(postprocessed_batch)
        with private.quiet_summaries():
            results = super().learn_on_batch(postprocessed_batch)
        # `tf2` leaves the batch making tensors of everything, infos too, so a second epoch fails.
        postprocessed_batch.set_get_interceptor(None)
        if self.diagnosis and self.framework == "tf2":
            self.diagnosis.note(postprocessed_batch.copy(shallow=True))
        return results

    def _get_loss_inputs_dict(self, train_batch: SampleBatch, shuffle: bool) -> Columns:
        # Every batch that a graph learns from passes here, and not all pass `learn_on_batch`.
        feeds = None if shuffle or not self.settings.fast else private.flat_feeds(self, train_batch)
        if feeds is None:
            with private.quiet_summaries():
                feeds = super()._get_loss_inputs_dict(train_batch, shuffle)
        if self._is_built:
            self.health.inspect(train_batch)
            if self.diagnosis:
                self.diagnosis.note(train_batch, dict(feeds))
        return feeds

    def on_global_var_update(self, global_vars: Config) -> None:
        self._follow_schedules(global_vars)
        if self._is_primary:  # This follows each training step, even in RLlib's own classes.
            self.health.check_weights()

    def _follow_schedules(self, global_vars: Config) -> None:
        super().on_global_var_update(global_vars)
        self._schedule_step = int(global_vars["timestep"])

    # Saving and restoring.

    def _all_optimizers(self) -> list[object]:
        return self._optimizers

    @functools.cached_property
    def _training_state(self) -> TrainingState:
        return TrainingState(self)

    def get_state(self) -> Config:
        if ruin := self.health.ruin():
            warnings.warn(f"Saving a ruined policy. {ruin}", stacklevel=2)
        with self._lock, state.own_graph(self):
            return state.completed(self, super().get_state())

    def set_state(self, saved: Config) -> None:
        state.become_as_trained(self, saved)
        self.twins.clear()
        with self._lock, state.own_graph(self):
            state.restore(self, saved, super().set_state)

    def restore_connectors(self, saved: Config) -> None:
        connectors.restore(self, self.agent, saved.get("connector_configs", {}))

    def export_checkpoint(
        self,
        export_dir: str | os.PathLike[str],
        *,
        policy_state: Config | None = None,
        **kwargs: object,
    ) -> None:
        saved = state.for_file(policy_state or self.get_state())
        super().export_checkpoint(export_dir, policy_state=saved, **kwargs)
        plain_files.write(pathlib.Path(export_dir), saved)


_ONLY_FOR_BUILDING = ("custom_model", "free_log_std", "use_lstm")


def _fill_in_numbers(config: Config) -> None:
    if config.get("minibatch_size") is None:  # A graph policy compares it with its batches.
        config["minibatch_size"] = config["train_batch_size"]
    for key in ("lr", "entropy_coeff"):  # RLlib would make an int variable of an int.
        if isinstance(config.get(key), int):
            config[key] = float(config[key])


def _give_own_seed(policy_id: str) -> None:
    """RLlib seeds each policy's graph alike, so agents with like networks would draw alike."""
    graph = tf.compat.v1.get_default_graph()
    if graph.seed is not None and policy_id != "default_policy":
        graph.seed += zlib.crc32(str(policy_id).encode())
