"""Move a config to the old API stack: what must be set before any policy is built."""

from __future__ import annotations

import logging
import warnings
from typing import Any

import ray
import tensorflow as tf

from ..types import AlgorithmConfig
from . import searches
from .buffer_types import old_stack_buffer

_logger = logging.getLogger(__name__)


def use_old_stack(config: AlgorithmConfig) -> None:
    config.api_stack(enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False)
    if not searches.is_search(config.framework_str):
        config.framework("tf2" if config.framework_str == "tf2" else "tf")
    elif others := set(searches.candidates(config.framework_str)) - {"tf", "tf2"}:
        raise ValueError(f"A search over framework may hold only 'tf' and 'tf2', not {others}.")
    if config.get("replay_buffer_config"):
        config.replay_buffer_config = searches.each(old_stack_buffer, config.replay_buffer_config)
    _fix_types(config)
    _move_batch_size(config)
    asks_by_default = config.num_gpus == 1 == _stock(config).num_gpus
    if asks_by_default and not (config._fake_gpus or _has_gpu()):
        _logger.info("This algorithm asks for a GPU by default. There is none, so it uses the CPU.")
        config.num_gpus = 0


def _fix_types(config: AlgorithmConfig) -> None:
    # RLlib clips to a float, and ignores an int.
    config.clip_rewards = searches.each(
        lambda limit: float(limit) if type(limit) is int else limit, config.clip_rewards
    )
    if config.output:  # the old stack writes batches, yet is refused unless it is told so
        config.output_write_episodes = False


def _stock(config: AlgorithmConfig) -> AlgorithmConfig:
    """The defaults of the class of RLlib's that the config derives from."""
    return next(cls for cls in type(config).__mro__ if cls.__module__.startswith("ray."))()


def _size_per_learner(config: AlgorithmConfig) -> Any:
    stored = vars(config)
    return stored.get("_train_batch_size_per_learner", stored.get("train_batch_size_per_learner"))


def _has_gpu() -> bool:
    in_cluster = ray.is_initialized() and ray.cluster_resources().get("GPU")
    return bool(in_cluster or tf.config.list_physical_devices("GPU"))


def _move_batch_size(config: AlgorithmConfig) -> None:
    """The old stack reads `train_batch_size_per_learner` in some places, or in none."""
    size = _size_per_learner(config)
    if size is None or searches.is_search(config.num_learners):
        return
    config.train_batch_size_per_learner = None
    if size == _size_per_learner(_stock(config)):  # a default would hide `train_batch_size`
        return
    size = searches.each(lambda n: n * (config.num_learners or 1), size)
    if config.train_batch_size not in (size, type(config)().train_batch_size):
        warnings.warn(
            f"train_batch_size={config.train_batch_size} gives way to "
            "train_batch_size_per_learner. Set only one of them.",
            stacklevel=4,
        )
    config.train_batch_size = size
    if isinstance(size, int) and isinstance(config.minibatch_size, int):
        config.minibatch_size = min(config.minibatch_size, size)
