"""The Exploration of a configured policy.

RLlib's StochasticSampling always traces its `Random` too, which fails on MultiBinary, n-D
MultiDiscrete, unsigned and scalar Boxes, and knows no mask or `start`. This one does not.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from ray.rllib.evaluation.episode_v2 import EpisodeV2
from ray.rllib.utils.exploration.stochastic_sampling import StochasticSampling

from .. import _spaces
from .._exploration import process
from .._exploration.noise_state import NoiseState
from .._heads import Distribution
from .._numerics.ops import select
from .types import Leaf, Policy, TensorLike

Whose = tuple[object, int]  # An episode's id and an agent's index.


class Sampling(StochasticSampling):
    """Runs a process, or None for plain sampling, at each leaf.

    The processes' state is a row for each env, which goes in as `noise_in` and comes out as
    `noise_out`. A row of zeros is a fresh start.
    """

    def __init__(
        self, policy: Policy, processes: Sequence[process.Process | None], leaves: Sequence[Leaf]
    ) -> None:
        config = policy.config
        warm_up = config["exploration_config"].get("random_timesteps") or 0
        super().__init__(
            policy.action_space,
            framework=policy.framework,
            model=policy.model,
            random_timesteps=warm_up,
            policy_config=config,
            num_workers=config.get("num_env_runners", 0),
            worker_index=config.get("worker_index", 0),
        )
        default = process.Process(random_steps=warm_up) if warm_up else None
        self._processes = [each or default for each in processes]
        self._shapes = {  # These are of the two parts of each leaf's NoiseState.
            i: [(*leaves[i].shape, *axes), leaves[i].shape]
            for i, axes in enumerate(map(process.noise_axes, processes))
            if axes is not None
        }
        self._widths = [math.prod(shape) for pair in self._shapes.values() for shape in pair]
        self.noise_width = sum(self._widths)
        self.noise_in: tf.Tensor | None = None
        self.noise_out: tf.Tensor | None = None
        self._episodes: dict[object, dict[int, np.ndarray]] = {}

    def get_exploration_action(
        self,
        *,
        action_distribution: Distribution,
        timestep: TensorLike | None = None,
        explore: TensorLike = True,
    ) -> tuple[Any, tf.Tensor]:
        dist = action_distribution
        if not any(self._processes):
            action = tf.nest.map_structure(
                lambda drawn, greedy: select(explore, drawn, greedy),
                dist.sample(),
                dist.deterministic_sample(),
            )
            logp = dist.sampled_action_logp()
            return action, select(explore, logp, tf.zeros_like(logp))
        timestep = 0 if timestep is None else timestep
        if not self.noise_width:
            return process.run(self._processes, dist, None, None, timestep, explore, None)[:2]

        if (table := self.noise_in) is None:
            table = tf.zeros([tf.shape(dist.inputs)[0], self.noise_width])
            if self.framework == "tf":
                shape = [None, self.noise_width]
                table = self.noise_in = tf.compat.v1.placeholder_with_default(table, shape)
        columns = iter(tf.split(table, self._widths, 1))
        states: list[Any] = [()] * len(self._processes)
        for i, pair in self._shapes.items():
            states[i] = NoiseState(*(tf.reshape(next(columns), [-1, *shape]) for shape in pair))
        is_init = tf.equal(table[:, -1], 0)  # the last column counts steps
        step = process.run(
            self._processes,
            dist,
            _spaces.pack(self.action_space, states),
            is_init,
            timestep,
            explore,
            None,
        )
        after = [tf.reshape(x, [tf.shape(table)[0], -1]) for x in tf.nest.flatten(step.state)]
        self.noise_out = tf.cast(tf.concat(after, 1), tf.float32)
        return step.action, step.logp

    # RLlib's sampler carries no noise, and the order and number of its rows vary. So for it, the
    # state of each running episode is kept here.

    @staticmethod
    def keys(
        episodes: Sequence[EpisodeV2] | None, agents: np.ndarray | None, rows: int
    ) -> list[Whose]:
        """A call without episodes continues the rows of the last such call."""
        if not episodes:
            return [(None, row) for row in range(rows)]
        indices = [0] * rows if agents is None else np.asarray(agents).tolist()
        return [(each.episode_id, i) for each, i in zip(episodes, indices, strict=True)]

    def recall(self, keys: Sequence[Whose]) -> np.ndarray:
        fresh = np.zeros(self.noise_width, np.float32)
        return np.stack([self._episodes.get(e, {}).get(agent, fresh) for e, agent in keys])

    def keep(self, keys: Sequence[Whose], rows: np.ndarray) -> None:
        for (episode, agent), row in zip(keys, rows, strict=True):
            self._episodes.setdefault(episode, {})[agent] = row

    def on_episode_end(self, policy: Policy, *, episode: object = None, **kwargs: object) -> None:
        self._episodes.pop(getattr(episode, "episode_id", None), None)
