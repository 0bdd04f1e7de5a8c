"""A clone's model shifts and scales its observations, by the statistics of the demonstrations.

They are a variable of the model, which training leaves alone. So they reach checkpoints, exports
and later runs with its weights, and unlike a running filter's they never drift.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf
from ray.rllib.models.modelv2 import restore_original_dimensions

from ..._agent import Candidates, RowFilter, images
from ..hooks import replaced, wrap
from ..types import ModelV2, Nest, Policy, SampleBatch, Space, Stock

_ROUNDING = 4 * float(np.finfo(np.float32).eps)


def install(model: ModelV2, obs_space: Space, candidates: Candidates | None) -> None:
    """The rows of candidates share their statistics, as in their filter."""
    size, shared = math.prod(obs_space.shape or ()), candidates and RowFilter(candidates)
    start = np.array(shared.shifts_and_gains() if shared else [[0] * size, [1] * size], np.float32)
    variable = tf.Variable(start, trainable=False, name="observation_shift_and_scale")
    model.observation_shift_and_scale = variable

    def forward(stock: Stock, input_dict: SampleBatch, state: Nest, seq_lens: Nest) -> Any:
        flat = tf.reshape(tf.cast(input_dict["obs_flat"], tf.float32), [-1, size])
        own = tf.gather(variable, shared.features % start.shape[1], axis=1) if shared else variable
        shift, scale = tf.unstack(own, 2)
        flat = (flat - shift) / scale
        shaped = tf.reshape(flat, [-1, *(obs_space.shape or ())])
        obs = restore_original_dimensions(shaped, obs_space, "tf")
        with replaced(input_dict, obs=obs, obs_flat=flat):
            return stock(input_dict, state, seq_lens)

    wrap(model, "forward", forward)


def fit(policy: Policy, chunks: Callable[[], Iterable[np.ndarray]]) -> None:
    """Set the statistics of a `tf` policy. Each call of `chunks` gives all of its observations."""
    if candidates := policy.agent.candidates:
        shared = RowFilter(candidates)
        for x in chunks():
            shared.batch(x, update=True)
        mean, gains = shared.shifts_and_gains()
        scale = 1 / np.maximum(gains, 1e-30)
    else:
        mean, scale = _statistics(policy, chunks)
    with (session := policy.get_session()).graph.as_default():
        policy.model.observation_shift_and_scale.load([mean, scale], session)


def _statistics(
    policy: Policy, chunks: Callable[[], Iterable[np.ndarray]]
) -> tuple[np.ndarray, np.ndarray]:
    rows, total, squares = 0, np.zeros(()), np.zeros(())
    for x in chunks():
        rows, total = rows + len(x), total + x.sum(0, float).ravel()
    mean = total / rows
    for x in chunks():
        squares = squares + np.square(x.reshape(len(x), -1) - mean).sum(0)
    variance, start = squares / rows, 0
    for part in policy.agent.encoding.parts:
        own, leaf = slice(start, start := start + part.width), part.space
        is_image = images.is_image(leaf)
        # One-hots and bits are well scaled already, and the network scales an image by its bounds.
        if not isinstance(leaf, gym.spaces.Box) or (is_image and leaf.is_bounded()):
            mean[own], variance[own] = 0, 1
        elif is_image:  # A convolution needs one scale for all pixels.
            variance[own] = variance[own].mean() + mean[own].var()
            mean[own] = mean[own].mean()
    std = np.sqrt(variance)
    return mean, np.where(std > _ROUNDING * np.abs(mean), std, 1)
