"""What a policy that learns in an env takes from demonstrations: a cloning loss that fades."""

from __future__ import annotations

import functools

import numpy as np
import tensorflow as tf
import tree
from ray.rllib.evaluation.episode_v2 import EpisodeV2

from ..._agent.columns import ACTIONS, OBS, Columns
from ..._heads import Distribution
from ..._heads.blur import blurred
from ..._numerics.ops import IMPOSSIBLE
from ..._spaces import codec
from ..config.settings import demonstrations_in
from ..expert import Expert
from ..policy import Configured
from ..types import Config, SampleBatch, Tree

# Each row that a policy learns from has an expert's step beside it, and the loss's weight.
CLONING_COLUMNS = EXPERT_OBS, EXPERT_ACTIONS, WEIGHT = "expert_obs", "expert_actions", "cloning"
# An exact copy of a scripted expert has no spread left to explore with, and one update ruins it.
_BLUR = 0.2


class Guided(Configured):
    _TAKES_DEMONSTRATIONS = True
    _CLONING_STEPS = 150_000  # By default the weight fades over so many.

    @property
    def _clones_by_default(self) -> bool:
        return True

    @property
    def is_guided(self) -> bool:
        return not self._IS_OFFLINE and demonstrations_in(self.config) is not None

    @functools.cached_property
    def expert(self) -> Expert:
        """Only a policy that learns reads the demonstrations."""
        source = demonstrations_in(self.config)
        return Expert(self, source.spec, source.recording())

    @functools.cached_property
    def _weights(self) -> np.ndarray:
        """Give the timesteps of the schedule, above its values."""
        if (given := self.settings.cloning_weight) is None:
            start, end = self.settings.cloning_span or (0, self._CLONING_STEPS)
            given = [(start, float(self._clones_by_default)), (end, 0.0)]
        return np.array(given if isinstance(given, list) else [(0, given)]).T

    @functools.cached_property
    def clones(self) -> bool:
        return self.is_guided and bool(self._weights[1].any())

    @property
    def cloning_weight(self) -> float:
        return float(np.interp(self._schedule_step, *self._weights))

    def guidance(self) -> Config:
        """Give what an iteration's result says about the demonstrations."""
        return {"return": self.expert.recording.mean_return(), "weight": self.cloning_weight}

    def cloning_columns(self, rows: int) -> Columns:
        if not self.clones:
            return {}
        return self._as_columns(self.expert.decisions(self.expert.rows(rows)), self.cloning_weight)

    def _as_columns(self, steps: Columns, weight: float) -> Columns:
        """RLlib makes no placeholder for an added column that is a nest, or is unsigned."""
        if tree.is_nested(actions := steps[ACTIONS]):
            actions = codec.to_columns(self.action_space, codec.by_leaf(self.action_space, actions))
        obs, actions = (
            x.astype(np.result_type(x, np.int8)) for x in map(np.asarray, (steps[OBS], actions))
        )
        weights = np.full(len(obs), weight, np.float32)
        return {EXPERT_OBS: obs, EXPERT_ACTIONS: actions, WEIGHT: weights}

    def add_cloning_columns(self, batch: SampleBatch) -> SampleBatch:
        if self.clones and self._is_built:
            for name, x in self.cloning_columns(len(dict.__getitem__(batch, OBS))).items():
                batch[name] = x
        return batch

    def postprocess_trajectory(
        self,
        sample_batch: SampleBatch,
        other_agent_batches: object = None,
        episode: EpisodeV2 | None = None,
    ) -> SampleBatch:
        batch = super().postprocess_trajectory(sample_batch, other_agent_batches, episode)
        if self.clones and not self._is_built:  # A graph gets a placeholder for each column.
            for name, x in self._as_columns(dict(dict.items(batch)), 0.0).items():
                batch[name] = x
        return batch

    def _keep_columns(self) -> None:
        super()._keep_columns()
        for name in CLONING_COLUMNS:  # RLlib's sampler would fill these with zeros.
            self.view_requirements.pop(name, None)

    def _get_loss_inputs_dict(self, train_batch: SampleBatch, shuffle: bool) -> Columns:
        return super()._get_loss_inputs_dict(self.add_cloning_columns(train_batch), shuffle)

    def learn_on_batch(self, postprocessed_batch: SampleBatch) -> Columns:
        return super().learn_on_batch(self._for_eager_loss(postprocessed_batch))

    def compute_gradients(self, postprocessed_batch: SampleBatch) -> Tree:
        return super().compute_gradients(self._for_eager_loss(postprocessed_batch))

    def _for_eager_loss(self, batch: SampleBatch) -> SampleBatch:
        return batch if self.get_session() else self.add_cloning_columns(batch)

    def _distribution_at(self, obs: tf.Tensor) -> Distribution:
        return self.dist_class(self._inputs_for(self, obs), self.model)

    def _cloning_term(self, batch: SampleBatch) -> tf.Tensor:
        """Call it before the other losses, since a model remembers only its latest outputs."""
        dist = self._distribution_at(tf.cast(batch[EXPERT_OBS], batch[OBS].dtype))
        actions = batch[EXPERT_ACTIONS]
        if self._head and any(part.family.fills_box for part in self._head.parts):
            actions = blurred(dist, self._head.space, actions, _BLUR)
        logp = dist.logp(actions)
        costs = tf.where(logp > IMPOSSIBLE, -logp, 0.0)
        self._cloning_loss = tf.reduce_mean(costs)
        return (tf.reduce_sum if self._SUMS_LOSS else tf.reduce_mean)(batch[WEIGHT] * costs)

    def _cloning_stats(self) -> Columns:
        return {"cloning_loss": self._cloning_loss} if self.clones else {}
