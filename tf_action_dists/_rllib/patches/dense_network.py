"""A dense network for small grids, which RLlib would fail to convolve.

It takes any 3-D Box for an image, such as the board of a PettingZoo game, and has filters for only
a few sizes. Checkpoints pickle the class here by its name.
"""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf
from ray.rllib.models.tf.fcnet import FullyConnectedNetwork
from ray.rllib.models.utils import get_filter_config

from ... import _spaces
from ..._agent.encoding import Part
from ..observation_spaces import original
from ..types import Config, Nest, SampleBatch, Space


class FlatteningNetwork(FullyConnectedNetwork):
    """RLlib's dense network, for observations that arrive as nests or with several axes."""

    def __init__(self, obs_space: Space, *args: object, **kwargs: object) -> None:
        space = original(obs_space)
        width = sum(map(width_of, (part for _, part in _spaces.walk(space))))
        super().__init__(gym.spaces.Box(-np.inf, np.inf, (width,)), *args, **kwargs)
        self.obs_space, self.view_requirements[SampleBatch.OBS].space = space, obs_space

    def forward(self, input_dict: SampleBatch, state: Nest, seq_lens: Nest) -> Any:
        parts = (part for _, part in _spaces.walk(self.obs_space))
        values = _spaces.unpack(self.obs_space, input_dict[SampleBatch.OBS], "observation")
        columns = list(map(as_columns, parts, values))
        return FullyConnectedNetwork.forward(
            self, {"obs_flat": tf.concat(columns, 1)}, state, seq_lens
        )


def width_of(space: Space) -> int:
    return Part((), space).width


def as_columns(space: Space, x: tf.Tensor) -> tf.Tensor:
    """A leaf of the observation. Floats for a discrete space are one-hot already."""
    if tf.as_dtype(x.dtype).is_floating:
        return tf.reshape(tf.cast(x, tf.float32), [-1, width_of(space)])
    return Part((), space).flat(x)


def lacks_filters(model_config: Config, obs_space: Space | None) -> bool:
    if model_config.get("custom_model") or model_config.get("conv_filters"):
        return False
    try:
        for _, space in _spaces.walk(original(obs_space)):
            if isinstance(space, gym.spaces.Box) and len(space.shape) == 3:
                get_filter_config((*space.shape[:2], 1))  # its networks are channels-last
    except ValueError:
        return True
    return False


def with_buildable_model(
    model_config: Config, obs_space: Space, *, is_flat: bool
) -> dict[str, Any]:
    """`is_flat` says whether RLlib will hand the network its observations as vectors."""
    if not lacks_filters(model_config, obs_space):
        return model_config
    return {**model_config, "custom_model": FullyConnectedNetwork if is_flat else FlatteningNetwork}
