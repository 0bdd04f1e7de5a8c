"""`free_log_std=True` for any action space and network.

RLlib frees the second half of a dense network's outputs, whatever they mean, and ignores the
setting in its other networks. That is right only for a dense network and a single Gaussian.
Elsewhere the network keeps its full width, and a variable replaces the log-std columns.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from ..._distributions.diag_gaussian import GaussianDistribution
from ..._distributions.factory import leaf_classes
from ..hooks import wrap


def columns(cls: Any) -> np.ndarray:
    """Which of a class's inputs are the log-stds of Gaussians."""
    return np.concatenate(
        [
            (np.arange(part._bound_width) >= part._bound_width // 2)
            & issubclass(part, GaussianDistribution)
            for part in leaf_classes(cls)
        ]
    )


def suits_rllib(cls: Any, model_config: dict[str, Any]) -> bool:
    """Whether the network may be shown the setting."""
    is_wrapped = model_config.get("use_lstm") or model_config.get("use_attention")
    return len(leaf_classes(cls)) == 1 and bool(columns(cls).any()) and not is_wrapped


def install(model: Any, cls: Any) -> None:
    free = columns(cls)
    if hasattr(model, "log_std_var") or not free.any():  # RLlib's own variable
        return
    model.log_std_var = variable = tf.Variable(np.zeros(free.sum(), np.float32), name="log_std")
    if getattr(model, "var_list", None):  # a model that lists its variables by hand
        model.var_list.append(variable)

    def forward(original: Any, *args: Any, **kwargs: Any) -> Any:
        inputs, state = original(*args, **kwargs)
        spread = tf.scatter_nd(np.argwhere(free), tf.cast(variable, inputs.dtype), [len(free)])
        return tf.where(free, spread, inputs), state

    wrap(model, "forward", forward)
