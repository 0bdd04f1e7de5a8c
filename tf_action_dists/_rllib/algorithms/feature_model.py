"""SAC's networks for any action space: the critics are shown a Box of the action's features."""

from __future__ import annotations

import copy
from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf
import tree
from numpy.typing import ArrayLike
from ray.rllib.algorithms.sac.sac_tf_model import SACTFModel
from ray.rllib.models import ModelCatalog
from ray.rllib.models.modelv2 import restore_original_dimensions

from ... import _spaces
from ..._heads import Elements, Outlook
from ..observation_spaces import original
from ..patches.dense_network import FlatteningNetwork
from ..types import Config, ModelV2, Nest, SampleBatch, Space


def is_vector(obs_space: Space) -> bool:
    """Whether RLlib's critic takes the observation and the action as one vector."""
    space = original(obs_space)
    return isinstance(space, gym.spaces.Box) and len(space.shape) == 1


def _joining(model_config: Config, obs_space: Space) -> Config:
    """Otherwise RLlib gives each input a network of its own, and only adds up their outputs."""
    if is_vector(obs_space) or model_config.get("custom_model"):
        return model_config
    parts = (part for _, part in _spaces.walk(original(obs_space)))
    if not any(isinstance(part, gym.spaces.Box) and len(part.shape) == 3 for part in parts):
        return {**model_config, "custom_model": FlatteningNetwork}
    if model_config.get("post_fcnet_hiddens"):
        return model_config
    return {**model_config, "post_fcnet_hiddens": [256], "post_fcnet_activation": "relu"}


class FeatureModel(SACTFModel):
    """Its Q-values are of a batch of features, or else their mean over an `Outlook`."""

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

    def build_q_model(
        self, obs_space: Space, features: Space, outputs: int, config: Config, name: str
    ) -> ModelV2:
        return super().build_q_model(
            obs_space, features, outputs, _joining(config, obs_space), name
        )

    def forward(self, input_dict: SampleBatch, state: Nest, seq_lens: Nest) -> Any:
        """Given a nest, the actor would join its parts itself, and fail on all but vectors."""
        is_flat = hasattr(self.obs_space, "original_space")
        return input_dict["obs_flat" if is_flat else SampleBatch.OBS], state

    def _get_q_value(self, model_out: Nest, actions: tf.Tensor, net: ModelV2) -> Any:
        obs = restore_original_dimensions(model_out, self.obs_space, "tf")
        return super()._get_q_value(obs, actions, net)

    def get_q_values(self, model_out: Nest, actions: tf.Tensor | Outlook | None = None) -> Any:
        """For an outlook, the mean of the lesser of the twins."""
        if not isinstance(actions, Outlook):
            return super().get_q_values(model_out, actions)
        obs, nets = tree.map_structure(actions.spread, model_out), (self.q_net, self.twin_q_net)
        values = [self._get_q_value(obs, actions.features, net)[0] for net in nets if net]
        return actions.mean(tf.minimum(*values) if self.twin_q_net else values[0]), []

    def get_twin_q_values(self, model_out: Nest, actions: tf.Tensor | Outlook | None = None) -> Any:
        if not isinstance(actions, Outlook):
            return super().get_twin_q_values(model_out, actions)
        return tf.fill(tf.shape(actions.weights[:, :1]), np.inf), []  # the loss takes the lesser
