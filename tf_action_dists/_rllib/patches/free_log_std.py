"""`free_log_std=True` and `state_independent_std=True`, for any action space and network.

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
    return _marked(head, head.columns_for, of_all=True)


def _marked(head: ActionHead, find: Callable[[int, range], np.ndarray], of_all: bool) -> np.ndarray:
    marked = np.zeros(head.width, bool)
    for i, part in enumerate(head.parts):
        if of_all or part.family.has_free_spread:
            marked[find(i, part.family.log_stds).ravel()] = True
    return marked


def suits_rllib(head: ActionHead, model_config: Config) -> bool:
    """Whether the network may be shown the setting."""
    is_wrapped = model_config.get("use_lstm") or model_config.get("use_attention")
    is_second_half = np.array_equal(columns(head), np.repeat([False, True], head.width // 2))
    return len(head.parts) == 1 and is_second_half and not is_wrapped


def install(model: ModelV2, head: ActionHead, *, of_all: bool) -> None:
    """For every leaf that has log-stds, or for those with `state_independent_std`."""
    free = _marked(head, head.columns_for, of_all)
    if (of_all and hasattr(model, "log_std_var")) or not free.any():  # RLlib's own variable
        return
    variable = tf.Variable(np.zeros(free.sum(), np.float32), name="log_std")
    # A user's model may have a `log_std_var` for another purpose, which must stay.
    setattr(model, "log_std_var" if of_all else "tfad_log_std", variable)
    if getattr(model, "var_list", None):  # a model that lists its variables by hand
        model.var_list.append(variable)

    # A low-rank leaf's slopes become zero, or the observation would reach its spread through them.
    replaced = free | _marked(head, head.slopes_for, of_all)

    def forward(original: Stock, *args: object, **kwargs: object) -> Any:
        inputs, state = original(*args, **kwargs)
        spread = tf.scatter_nd(np.argwhere(free), tf.cast(variable, inputs.dtype), [len(free)])
        return tf.where(replaced, spread, inputs), state

    wrap(model, "forward", forward)
