"""The types that pass between RLlib and this package."""

from collections.abc import Callable
from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.models.modelv2 import ModelV2
from ray.rllib.policy.policy import Policy
from ray.rllib.policy.sample_batch import SampleBatch

from .._heads import ActionHead
from .._spaces import Leaf
from .._types import Array, Dist, Nest, Options, Path, Rules, Space, TensorLike, Tree

Config = dict[str, Any]  # a policy's or a model's; an AlgorithmConfig can be read as one
Stock = Callable[..., Any]  # the method of RLlib's that a wrapper stands before
