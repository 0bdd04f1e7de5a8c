"""What the policies that learn Q-values share: DQN, SAC and CQL.

RLlib builds these from functions. `updates` gives ours, for its `with_updates`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf
import tree
from ray.rllib.utils.replay_buffers import MultiAgentPrioritizedReplayBuffer
from ray.rllib.utils.tf_utils import make_tf_callable

from ... import _spaces
from ..._agent import ACTIONS, OBS
from ..._agent.columns import REWARDS, Columns
from ..._heads import Part
from ..._q_learning.elements import Elements
from ..._q_learning.transitions import (
    DEFAULTS,
    N_STEP,
    NEXT_OBS,
    TERMINATEDS,
    WEIGHTS,
    Losses,
    Transitions,
    missing,
    n_step_sums,
)
from ..._spaces import codec
from ..config.fields import Case, Row
from ..config.settings import ParsedConfig
from ..patches.towers import Gradients
from ..types import ActionHead, Array, Config, SampleBatch, Space, Stock, Tree
from .guided import Guided

LOSS_COLUMNS = (OBS, ACTIONS, REWARDS, NEXT_OBS, TERMINATEDS, WEIGHTS, N_STEP)


def _is_prioritized(case: Case) -> bool:
    cls = case.config["replay_buffer_config"]["type"]
    return isinstance(cls, type) and issubclass(cls, MultiAgentPrioritizedReplayBuffer)


REPLAY_ROWS = (
    Row(
        "num_epochs",
        "Priorities take one error per step; set training_intensity.",
        lambda c: c.value > 1 and _is_prioritized(c),
        fails=True,
    ),
    Row(
        "minibatch_size",
        "Priorities would go to the wrong steps; set train_batch_size.",
        lambda c: c.value < c.config["train_batch_size"] and _is_prioritized(c),
    ),
    Row(
        "replay_buffer_config.type",
        "Use MultiAgentPrioritizedReplayBuffer, also for one agent.",
        lambda c: getattr(c.value, "__name__", "") == "PrioritizedReplayBuffer",
        fails=True,
    ),
)
FEED_FORWARD = Row(
    "*model.use_lstm *model.use_attention *model_config.use_lstm *model_config.use_attention",
    "RLlib's DQN, SAC and CQL have no recurrent form; stack observations in the env.",
    fails=True,
)


class ValuePolicy(Guided):
    _CLONING_STEPS, _DEMONSTRATION_SHARE = 20_000, 0.25
    _elements: Elements | None = None  # It is None if the head keeps RLlib's networks.
    _latest: Losses  # RLlib asks for the loss, and then for its gradients and its statistics.

    @classmethod
    def _suits_rllib(cls, config: ParsedConfig, head: ActionHead) -> bool:
        """Whether its networks take the head as it is. Checkpoints depend on the answer."""
        raise NotImplementedError

    @classmethod
    def _check_rows(cls, config: ParsedConfig, head: ActionHead) -> None:
        super()._check_rows(config, head)
        rule, part = next(part.rule for part in head.parts if part.over), head.parts[0]
        if cls._IS_OFFLINE:
            raise ValueError(f"{cls._ALGORITHM} takes neither picks nor for_each. Use BC.")
        if not (part.leaf.kind == "discrete" and cls._suits_rllib(config, head)):
            raise ValueError(
                f"{rule} cannot work with {cls._ALGORITHM}, which takes picks only where the whole "
                "action is one Discrete, with a plain categorical. Use PPO, APPO or IMPALA."
            )

    @classmethod
    def _takes_limits(cls, config: ParsedConfig, part: Part) -> bool:
        return False

    def _needs_elements(self, config: ParsedConfig, head: ActionHead) -> bool:
        return not self._suits_rllib(config, head)

    def _losses_of(self, batch: Transitions) -> Losses:
        raise NotImplementedError

    def _trained_by(self, part: str) -> list[tf.Variable]:
        return self.model.trainable_variables()

    @classmethod
    def updates(cls) -> dict[str, Stock | None]:
        return {
            "make_model": lambda policy, *args: policy._make_models(*args),
            "action_distribution_fn": lambda policy, model, input_dict, **_: (
                policy._inputs_for(policy, input_dict[OBS]),
                policy._acting_class,
                [],
            ),
            "extra_action_out_fn": lambda policy: policy._acting_fetches(),
            "postprocess_fn": lambda policy, batch, *_: policy._with_sums(batch),
            "loss_fn": lambda policy, model, dist_class, batch: policy._total_loss(batch),
            "compute_gradients_fn": lambda policy, *args: policy._gradients(*args),
            "stats_fn": lambda policy, batch: policy._q_stats(batch),
            "extra_learn_fetches_fn": lambda policy: {"td_error": policy._latest.td_errors},
        }

    def _prepare_config(self, config: ParsedConfig, obs_space: Space) -> None:
        if self._head and self._needs_elements(config, self._head):
            self._elements = Elements(self._head)
            # A lone leaf is never flattened, and RLlib has no flat placeholder for one of bits.
            config["_disable_action_flattening"] |= not self._head.parts[0].leaf.path
        super()._prepare_config(config, obs_space)

    @property
    def _clips_each_tensor(self) -> bool:
        return True

    def _acting_fetches(self) -> Columns:
        return self._part_fetches()

    def _with_sums(self, batch: SampleBatch) -> SampleBatch:
        """It sets no weights, since RLlib's prioritised buffers would take them for priorities."""
        config, replay = self.config, self.config["replay_buffer_config"]
        if not self._is_built:  # A graph gets a placeholder for each column of this dummy.
            return self._completed(batch)
        if N_STEP not in batch or batch[N_STEP].max() <= 1:  # A file may hold sums already.
            for name, x in n_step_sums(batch, config["n_step"], config["gamma"]).items():
                batch[name] = x
        if replay.get("worker_side_prioritization"):
            errors = self.compute_td_error(*map(self._completed(batch).get, LOSS_COLUMNS))
            batch[WEIGHTS] = np.abs(errors) + replay["prioritized_replay_eps"]
        return batch

    def _keep_columns(self) -> None:
        super()._keep_columns()
        for name in (WEIGHTS, N_STEP):  # RLlib's sampler would fill these with zeros.
            self.view_requirements.pop(name, None)

    def _completed(self, batch: SampleBatch) -> SampleBatch:
        for name, x in missing(batch, len(batch[REWARDS])).items():
            batch[name] = x
        return batch

    def _get_loss_inputs_dict(self, train_batch: SampleBatch, shuffle: bool) -> Columns:
        return super()._get_loss_inputs_dict(self._completed(train_batch), shuffle)

    def _transitions(self, batch: Columns) -> Transitions:
        rewards, ends, weights, steps = (
            tf.cast(batch[name] if name in batch else DEFAULTS[name], tf.float32)
            for name in (REWARDS, TERMINATEDS, WEIGHTS, N_STEP)
        )
        is_summed = self.config["input"] == "sampler" or self.config["postprocess_inputs"]
        steps = tf.where(steps > 0, steps, float(self.config["n_step"] if is_summed else 1))
        discounts = (1 - ends) * float(self.config["gamma"]) ** steps
        return Transitions(batch[OBS], batch[ACTIONS], rewards, discounts, batch[NEXT_OBS], weights)

    def _total_loss(self, batch: SampleBatch) -> tf.Tensor:
        with self._learning():
            cloning = self._cloning_term(batch) if self.clones else None
            self._latest = self._losses_of(self._transitions(batch))
        parts = self._latest.parts
        if cloning is not None:
            parts["actor" if "actor" in parts else "q"] += cloning
        return tf.add_n(list(parts.values()))

    @functools.cached_property
    def _demonstration_share(self) -> float:
        given = self.settings.demonstration_share
        share = self._DEMONSTRATION_SHARE if given is None else given
        return share if self.is_guided and share and self.expert.has_transitions else 0.0

    def guidance(self) -> Config:
        return super().guidance() | {"share": self._demonstration_share}

    def mix_in_demonstrations(self, batch: SampleBatch) -> int:
        """Put an expert's steps in the last rows of a replayed batch, and count the others."""
        size = len(batch[REWARDS])
        if not (count := min(math.ceil(size * self._demonstration_share), size - 1)):
            return size
        if WEIGHTS in batch:  # Importance weights are at most 1, and often far less.
            batch[WEIGHTS][-count:] = np.mean(batch[WEIGHTS])
        for name, x in self.expert.mixed(self._completed(batch), count).items():
            batch[name] = x
        return size - count

    def _gradients(self, optimizer: tf.compat.v1.train.Optimizer, total: tf.Tensor) -> Gradients:
        """A lone loss is taken from RLlib, which has added a model's `custom_loss` to it."""
        parts, limit, found = self._latest.parts, self.config["grad_clip"], {}
        for name, loss in parts.items():
            own = [variable for variable in self._trained_by(name) if variable.trainable]
            for x, variable in optimizer.compute_gradients(loss if len(parts) > 1 else total, own):
                found[variable.ref()] = tf.clip_by_norm(x, limit) if limit and x is not None else x
        own = [x.ref() for x in self._trained_by("critic")]
        self._valued = {ref for ref in own if found.get(ref) is not None}  # These need targets.
        return [(found.get(each.ref()), each) for each in self.model.trainable_variables()]

    def _q_stats(self, batch: SampleBatch) -> Columns:
        parts = self._part_stats(lambda: self._inputs_for(self, batch[OBS]), batch)
        return self._latest.stats | parts | self._cloning_stats()

    def compute_td_error(self, obs: Tree, actions: Tree, *rest: Array) -> Array:
        """The `rest` are the rewards, the next observations, the ends and the weights."""
        if _spaces.children(space := self.action_space) is not None:
            actions = codec.to_columns(space, codec.by_leaf(space, actions), np.float64)
        given = dict(zip(LOSS_COLUMNS, (obs, codec.as_array(actions), *rest), strict=False))
        batch = self._completed(SampleBatch(given))
        return self._td_errors(*(batch[name] for name in LOSS_COLUMNS))

    @functools.cached_property
    def _td_errors(self) -> Callable[..., Array]:
        def errors(*columns: Tree) -> tf.Tensor:
            tensors = tree.map_structure(tf.convert_to_tensor, columns)
            batch = self._transitions(dict(zip(LOSS_COLUMNS, tensors, strict=True)))
            return self._losses_of(batch).td_errors

        session = self.get_session()
        with session.graph.as_default() if session else tf.init_scope():
            return make_tf_callable(session, dynamic_shape=True)(errors)
