"""`central_critic=True`: a critic of its own, which reads views of the whole env.

It gives a trajectory's values when that is postprocessed. So acting never runs it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import numpy as np
import tensorflow as tf
from ray.rllib.evaluation.episode_v2 import EpisodeV2
from ray.rllib.models.tf.misc import normc_initializer
from ray.rllib.models.utils import get_activation_fn

from ..hooks import replaced, wrap
from ..teams.whole_view import VIEWS
from ..types import Config, ModelV2, SampleBatch
from . import value_scale

COLUMN = "critic_view"
_MOST_DEVIATIONS = 10.0


def install(model: ModelV2, config: Config, width: int) -> None:
    """The views' running moments are a variable, so they travel with the weights."""
    x = views = tf.keras.layers.Input((width,), name="critic_view")
    activation = get_activation_fn(config["fcnet_activation"], "tf")
    for i, size in enumerate(config["fcnet_hiddens"]):
        x = _dense(size, f"central_{i}", 1.0, activation)(x)
    model.central_critic = tf.keras.Model(views, _dense(1, "central_value", 0.01, None)(x))
    model.view_moments = value_scale.new_moments("view_moments", (width,))
    model.critic_views = None
    if getattr(model, "var_list", None):  # The model lists its variables by hand.
        model.var_list += [*model.central_critic.variables, model.view_moments]

    def value(_: object) -> tf.Tensor:
        if model.critic_views is None:
            return tf.zeros(tf.shape(model.last_output())[:1])
        mean, std = value_scale.mean_and_std(model.view_moments)
        scaled = (tf.cast(model.critic_views, tf.float32) - mean) / (std + 1e-4)
        scaled = tf.clip_by_value(scaled, -_MOST_DEVIATIONS, _MOST_DEVIATIONS)
        return model.central_critic(scaled)[:, 0]

    wrap(model, "value_function", value)


def _dense(size: int, name: str, scale: float, activation: object) -> tf.keras.layers.Layer:
    initializer = normc_initializer(scale)
    return tf.keras.layers.Dense(size, activation, kernel_initializer=initializer, name=name)


@contextlib.contextmanager
def seeing(model: ModelV2, views: tf.Tensor) -> Iterator[None]:
    """Meanwhile the model's value function gives the values of these views."""
    with replaced(vars(model), critic_views=views):
        yield


def take_views(batch: SampleBatch, episode: EpisodeV2 | None) -> np.ndarray:
    """Those of a trajectory's steps, and the one after them. They leave its infos."""
    if episode is None:
        raise ValueError("central_critic learns only from episodes that a runner has sampled.")
    infos = batch[SampleBatch.INFOS]
    agent = episode.get_agents()[batch[SampleBatch.AGENT_INDEX][0]]
    pairs = [info[VIEWS] for info in (*infos[1:], episode.last_info_for(agent))]
    own = [{key: x for key, x in info.items() if key != VIEWS} for info in infos]
    batch[SampleBatch.INFOS] = np.fromiter(own, object, len(own))
    return np.stack([*(before for before, _ in pairs), pairs[-1][1]])
