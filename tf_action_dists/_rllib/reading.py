"""Read what a checkpoint holds, with no Ray running. A pickle is the last resort."""

from __future__ import annotations

import pathlib
import pickle
from collections.abc import Callable

import tensorflow as tf
from ray.rllib.policy.policy import PolicySpec
from ray.rllib.utils.policy import create_policy_for_framework
from ray.rllib.utils.tf_utils import get_tf_eager_cls_if_necessary

from .. import _runs
from .checkpoints import plain_files
from .checkpoints.plain_data import NeedsPickle
from .checkpoints.state import as_saved
from .config.audit import defaults
from .config.settings import KEY
from .configure import enable_eager_execution
from .policies import adapt_policy
from .registry import register
from .types import AlgorithmConfig, Config, Policy


def _unpickled(file: pathlib.Path) -> Config:
    try:
        with file.open("rb") as stream:
            return pickle.load(stream)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"{file} needs code that cannot be imported here: {error}") from error
    except (pickle.UnpicklingError, EOFError, TypeError) as error:
        raise ValueError(f"{file} is damaged, or was written by another Python: {error}") from error


def _read(
    folder: pathlib.Path,
    from_plain: Callable[[plain_files.Document], Config],
    from_pickle: Callable[[Config], Config],
) -> Config:
    register()
    try:
        if (folder / _runs.PLAIN_FILE).exists():
            return from_plain(plain_files.read(folder))
    except NeedsPickle as error:
        if not (folder / _runs.POLICY_FILE).exists():
            raise ValueError(
                f"{folder} needs {error}, which cannot be imported by name, and has lost the "
                f"{_runs.POLICY_FILE} that held it."
            ) from None
    return from_pickle(_unpickled(folder / _runs.POLICY_FILE))


def policy_state(checkpoint: pathlib.Path, policy_id: str | None = None) -> Config:
    """All that acting needs."""

    def from_plain(document: plain_files.Document) -> Config:
        cls = document("class")
        if not (isinstance(cls, type) and issubclass(cls, Policy)):
            raise ValueError(f"{document.file} names {cls!r}, which is no policy class.")
        cls, config = adapt_policy(cls), document("config")
        config[KEY]["own"] = document.own_classes()
        spec = {key: document(key) for key in ("observation_space", "action_space")}
        spec |= {"policy_class": cls, "config": defaults(cls._STOCK_CONFIGS)[0] | config}
        return document("state") | {"policy_spec": spec}

    return _read(_runs.policy_folder(checkpoint, policy_id), from_plain, lambda state: state)


def env_settings(checkpoint: pathlib.Path, policy_id: str | None = None) -> Config:
    """The `env` and the `env_config` that the policy was trained with."""
    return _read(
        _runs.policy_folder(checkpoint, policy_id),
        lambda document: document("env"),
        lambda state: state["policy_spec"]["config"],
    )


def _leave_graph_mode() -> None:
    # With eager mode off, Keras gives each class of layer that it builds another base, for good.
    bases = tf.keras.layers.Dense.__mro__
    if not tf.executing_eagerly() and any(base.__module__.endswith("_v1") for base in bases):
        raise RuntimeError(
            "This checkpoint's framework is 'tf2', but the process has built a network with eager "
            "mode off. Import tensorflow before ray.rllib, or load this checkpoint first."
        )
    enable_eager_execution()


def policy_from(state: Config, seed: int | None = None) -> Policy:
    """Unlike Policy.from_state, it gives a graph policy a graph of its own."""
    spec = PolicySpec.deserialize(state["policy_spec"])
    config = {**spec.config, "num_gpus": 0}
    if config["framework"] not in ("tf", "tf2"):
        raise ValueError(f"The checkpoint's framework is {config['framework']}, not TensorFlow.")
    if config["framework"] == "tf2":
        _leave_graph_mode()
    cls = get_tf_eager_cls_if_necessary(spec.policy_class, config)
    name = config.get("__policy_id", "default_policy")
    observed = as_saved(spec.observation_space, state["policy_spec"])
    policy = create_policy_for_framework(name, cls, config, observed, spec.action_space, seed=seed)
    policy.set_state(state)
    return policy


def algorithm_of(checkpoint: pathlib.Path) -> tuple[AlgorithmConfig, int]:
    """The config of an algorithm's checkpoint, and the env steps that it has sampled."""
    if not (file := checkpoint / _runs.ALGORITHM_FILE).exists():
        raise ValueError(f"{checkpoint} holds a policy alone. Name the algorithm's checkpoint.")
    register()
    state = _unpickled(file)
    config = state["algorithm_class"].get_default_config().update_from_dict(state["config"])
    config.algo_class = state["algorithm_class"]
    return config, int(state.get("counters", {}).get("num_env_steps_sampled", 0))
