"""The Exploration of a configured policy.

RLlib's StochasticSampling always traces its `Random` too, which fails on MultiBinary, n-D
MultiDiscrete, unsigned and scalar Boxes, and knows no mask or `start`. This one does not.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from ray.rllib.utils.exploration.stochastic_sampling import StochasticSampling

from .. import _spaces
from .._exploration import process
from .._exploration.noise_state import NoiseState
from .._heads import Distribution
from .._numerics.ops import select
from .types import Leaf, Policy, TensorLike


class Sampling(StochasticSampling):
    """Runs a process, or None for plain sampling, at each leaf."""

    def __init__(
        self,
        *,
        processes: Sequence[process.Process | None],
        leaves: Sequence[Leaf],
        **kwargs: object,
    ) -> None:
        super().__init__(**kwargs)
        self._processes = processes
        self._shapes = {  # of the two parts of each leaf's NoiseState
            i: [(*leaves[i].shape, *axes), leaves[i].shape]
            for i, axes in enumerate(map(process.noise_axes, processes))
            if axes is not None
        }
        self._widths = [math.prod(shape) for pair in self._shapes.values() for shape in pair]
        self.memory = Memory(sum(self._widths)) if self._widths else None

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
        if self.memory is None:
            return process.run(self._processes, dist, None, None, timestep, explore, None)[:2]

        table = self.memory.read(tf.shape(dist.inputs)[0])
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
        with tf.control_dependencies([self.memory.write(tf.concat(after, 1))]):
            return tf.nest.map_structure(tf.identity, step.action), step.logp

    def on_episode_end(self, policy: Policy, *, episode: object = None, **kwargs: object) -> None:
        if self.memory is not None:
            self.memory.forget(getattr(episode, "episode_id", None))


class Memory:
    """Noise state for each agent of each running episode. A row of zeros is a fresh start.

    RLlib tells an Exploration nothing about the rows of a batch, and their order and number
    vary. So the policy loads the right rows into a variable around each call.
    """

    def __init__(self, width: int) -> None:
        self._fresh = np.zeros(width, np.float32)
        self._episodes: dict[object, dict[int, np.ndarray]] = {}
        shape = tf.TensorShape([None, width])
        self._table = tf.Variable(tf.zeros([0, width]), trainable=False, shape=shape, name="noise")
        if not tf.executing_eagerly():
            self._feed = tf.compat.v1.placeholder(tf.float32, shape)
            self._load = self._table.assign(self._feed, read_value=False)

    def read(self, rows: tf.Tensor) -> tf.Tensor:
        """The loaded rows. A call from outside the sampler continues those of the call before."""
        table = self._table.read_value()[:rows]
        table = tf.pad(table, [[0, rows - tf.shape(table)[0]], [0, 0]])
        return tf.ensure_shape(table, self._table.shape)

    def write(self, table: tf.Tensor) -> Any:
        return self._table.assign(tf.cast(table, tf.float32))

    @contextlib.contextmanager
    def loaded(
        self, keys: Sequence[tuple[object, int]], session: tf.compat.v1.Session | None
    ) -> Iterator[None]:
        """Hold the state of each `(episode, agent)` while the policy acts, and then keep it."""
        rows = np.stack([self._episodes.get(e, {}).get(agent, self._fresh) for e, agent in keys])
        if session is None:
            self._table.assign(rows)
        else:
            session.run(self._load, {self._feed: rows})
        yield
        rows = self._table.numpy() if session is None else session.run(self._table)
        for (episode, agent), row in zip(keys, rows, strict=True):
            self._episodes.setdefault(episode, {})[agent] = row

    def forget(self, episode: object) -> None:
        self._episodes.pop(episode, None)
