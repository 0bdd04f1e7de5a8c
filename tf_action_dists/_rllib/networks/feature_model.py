"""SAC's networks for any action space. Its critics take a Box of the action's features."""

from __future__ import annotations

import copy
from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike
from ray.rllib.algorithms.sac.sac_tf_model import SACTFModel
from ray.rllib.models import ModelCatalog
from ray.rllib.models.modelv2 import restore_original_dimensions

from ... import _spaces
from ..._q_learning.elements import Elements
from ..observation_spaces import original
from ..patches.dense_network import FlatteningNetwork
from ..types import Config, ModelV2, Nest, SampleBatch, Space


def joining(config: Config, obs_space: Space, *, may_be_linear: bool) -> Config:
    """The config of a critic that relates the observation to the action.

    Unless the observation is a vector, RLlib would give each input a network of its own, and only
    add up their outputs.
    """
    space = original(obs_space)
    axes = [len(x.shape or ()) * isinstance(x, gym.spaces.Box) for _, x in _spaces.walk(space)]
    if (isinstance(space, gym.spaces.Box) and axes == [1]) or config.get("custom_model"):
        return config
    if 3 not in axes:
        return {**config, "custom_model": FlatteningNetwork}
    if not config.get("post_fcnet_hiddens"):
        return {**config, "post_fcnet_hiddens": [256], "post_fcnet_activation": "relu"}
    is_set = may_be_linear or config.get("post_fcnet_activation")
    return config if is_set else {**config, "post_fcnet_activation": "relu"}


class FeatureModel(SACTFModel):
    def __init__(
        self, obs_space: Space, elements: Elements, config: Config, name: str, alpha: ArrayLike
    ) -> None:
        self._head = elements.head
        own = {
            key: {**copy.deepcopy(config["model"]), **config[key]}
            for key in ("policy_model_config", "q_model_config")
        }
        features = gym.spaces.Box(-np.inf, np.inf, (elements.width,))
        super().__init__(
            *(obs_space, features, None, config["model"], name),
            **own,
            twin_q=config["twin_q"],
            initial_alpha=alpha,
            target_entropy=0.0,
        )
        self.action_space = self._head.space

    def build_policy_model(self, obs_space: Space, _: int, config: Config, name: str) -> ModelV2:
        space, width = self._head.space, self._head.width
        return ModelCatalog.get_model_v2(obs_space, space, width, config, "tf", name)

    def forward(self, input_dict: SampleBatch, state: Nest, seq_lens: Nest) -> Any:
        """Given a nest, the actor would join its parts itself, and fail on all but vectors."""
        is_flat = hasattr(self.obs_space, "original_space")
        return input_dict["obs_flat" if is_flat else SampleBatch.OBS], state

    def _get_q_value(self, model_out: Nest, actions: tf.Tensor, net: ModelV2) -> Any:
        obs = restore_original_dimensions(model_out, self.obs_space, "tf")
        return super()._get_q_value(obs, actions, net)
