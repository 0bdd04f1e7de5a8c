"""Use an observation that lies outside its Box's bounds, as Gymnasium does.

RLlib's preprocessors check every hundredth observation, and raise. Their checks of shapes and of
discrete values stay.
"""

from __future__ import annotations

import gymnasium as gym
import numpy as np
from ray.rllib.connectors.agent.obs_preproc import ObsPreprocessorConnector
from ray.rllib.connectors.connector import ConnectorPipeline

from ... import _spaces


def _widest(box: gym.spaces.Box) -> gym.spaces.Box:
    dtype = box.low.dtype
    if dtype.kind in "iu":
        return gym.spaces.Box(np.iinfo(dtype).min, np.iinfo(dtype).max, box.shape, dtype.type)
    return gym.spaces.Box(-np.inf, np.inf, box.shape, dtype.type) if dtype.kind == "f" else box


def allow_any_value(connectors: ConnectorPipeline) -> None:
    pending = [connector._preprocessor for connector in connectors[ObsPreprocessorConnector]]
    while pending:
        preprocessor = pending.pop()
        preprocessor._obs_space = _spaces.map_boxes(_widest, preprocessor._obs_space)
        pending += filter(None, getattr(preprocessor, "preprocessors", ()))
