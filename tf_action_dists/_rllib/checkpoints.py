"""Read what RLlib's checkpoints hold, with no Ray running."""

from __future__ import annotations

import pathlib
import pickle
from typing import Any

import tensorflow as tf
from ray.rllib.policy.policy import PolicySpec
from ray.rllib.utils.policy import create_policy_for_framework
from ray.rllib.utils.tf_utils import get_tf_eager_cls_if_necessary

from .. import _runs
from .configure import enable_eager_execution
from .registry import register
from .types import AlgorithmConfig, Policy


def _unpickled(file: pathlib.Path) -> dict[str, Any]:
    register()
    try:
        with file.open("rb") as stream:
            return pickle.load(stream)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"{file} needs code that cannot be imported here: {error}") from error
    except (pickle.UnpicklingError, EOFError, TypeError) as error:
        raise ValueError(f"{file} is damaged, or was written by another Python: {error}") from error


def policy_state(checkpoint: pathlib.Path, policy_id: str | None = None) -> dict[str, Any]:
    return _unpickled(_runs.policy_file(checkpoint, policy_id))


def _leave_graph_mode() -> None:
    # With eager mode off, Keras gives each class of layer that it builds another base, for good.
    bases = tf.keras.layers.Dense.__mro__
    if not tf.executing_eagerly() and any(base.__module__.endswith("_v1") for base in bases):
        raise RuntimeError(
            "This checkpoint's framework is 'tf2', but the process has built a network with eager "
            "mode off. Import tensorflow before ray.rllib, or load this checkpoint first."
        )
    enable_eager_execution()


def policy_from(state: dict[str, Any], seed: int | None = None) -> Policy:
    """Unlike Policy.from_state, it gives a graph policy a graph of its own."""
    spec = PolicySpec.deserialize(state["policy_spec"])
    config = {**spec.config, "num_gpus": 0}
    if config["framework"] not in ("tf", "tf2"):
        raise ValueError(f"The checkpoint's framework is {config['framework']}, not TensorFlow.")
    if config["framework"] == "tf2":
        _leave_graph_mode()
    cls = get_tf_eager_cls_if_necessary(spec.policy_class, config)
    name = config.get("__policy_id", "default_policy")
    policy = create_policy_for_framework(
        name, cls, config, spec.observation_space, spec.action_space, seed=seed
    )
    policy.set_state(state)
    return policy


def algorithm_of(checkpoint: pathlib.Path) -> tuple[AlgorithmConfig, int]:
    """The config of an algorithm's checkpoint, and the env steps that it has sampled."""
    if not (file := checkpoint / _runs.ALGORITHM_FILE).exists():
        raise ValueError(f"{checkpoint} holds a policy alone. Name the algorithm's checkpoint.")
    state = _unpickled(file)
    config = state["algorithm_class"].get_default_config().update_from_dict(state["config"])
    config.algo_class = state["algorithm_class"]
    return config, int(state.get("counters", {}).get("num_env_steps_sampled", 0))
