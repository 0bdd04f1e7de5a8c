"""`free_log_std=True` for any action space and network.

RLlib frees the second half of a dense network's outputs, whatever they mean, and ignores the
setting in its other networks. That is right only for a dense network and a single Gaussian.
Elsewhere the network keeps its full width, and a variable replaces the log-std columns.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from ..hooks import wrap
from ..types import ActionHead, Config, ModelV2, Stock


def columns(head: ActionHead) -> np.ndarray:
    """Which of the inputs are log-stds."""
    return _marked(head, head.columns_for)


def _marked(head: ActionHead, find: Callable[[int, range], np.ndarray]) -> np.ndarray:
    each = [find(i, part.family.log_stds).ravel() for i, part in enumerate(head.parts)]
    return np.isin(np.arange(head.width), np.concatenate(each))


def suits_rllib(head: ActionHead, model_config: Config) -> bool:
    """Whether the network may be shown the setting."""
    is_wrapped = model_config.get("use_lstm") or model_config.get("use_attention")
    is_second_half = np.array_equal(columns(head), np.repeat([False, True], head.width // 2))
    return len(head.parts) == 1 and is_second_half and not is_wrapped


def install(model: ModelV2, head: ActionHead) -> None:
    free = columns(head)
    if hasattr(model, "log_std_var") or not free.any():  # RLlib's own variable
        return
    model.log_std_var = variable = tf.Variable(np.zeros(free.sum(), np.float32), name="log_std")
    if getattr(model, "var_list", None):  # a model that lists its variables by hand
        model.var_list.append(variable)

    # A low-rank leaf's slopes become zero, or the observation would reach its spread through them.
    replaced = free | _marked(head, head.slopes_for)

    def forward(original: Stock, *args: object, **kwargs: object) -> Any:
        inputs, state = original(*args, **kwargs)
        spread = tf.scatter_nd(np.argwhere(free), tf.cast(variable, inputs.dtype), [len(free)])
        return tf.where(replaced, spread, inputs), state

    wrap(model, "forward", forward)
