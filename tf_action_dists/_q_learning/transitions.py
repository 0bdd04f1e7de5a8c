"""What a Q-learning loss takes and gives."""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

import numpy as np
import tensorflow as tf
import tree

from .._agent.columns import Columns
from .._types import Tree

NEXT_OBS, TERMINATEDS, WEIGHTS = "new_obs", "terminateds", "weights"
N_STEP = "n_step"  # This column counts the steps whose rewards a row sums.
# These stand in for the columns that a batch may lack. No count means the config's `n_step`.
DEFAULTS = {WEIGHTS: np.float32(1), N_STEP: np.int32(0)}


class Transitions(NamedTuple):
    obs: Tree
    actions: Tree
    rewards: tf.Tensor
    discounts: tf.Tensor  # They are zero at a true end, but not at a time limit.
    next_obs: Tree
    weights: tf.Tensor  # They correct for prioritised replay.


class Losses(NamedTuple):
    """Each of the `parts` trains its own network alone."""

    parts: dict[str, tf.Tensor]
    td_errors: tf.Tensor
    stats: dict[str, tf.Tensor]


def missing(names: Container[str], rows: int) -> Columns:
    """The default of each column that is not among these."""
    return {name: np.full(rows, x) for name, x in DEFAULTS.items() if name not in names}


def q_stats(q: tf.Tensor, td_errors: tf.Tensor) -> dict[str, tf.Tensor]:
    found = {"mean_q": tf.reduce_mean(q), "min_q": tf.reduce_min(q), "max_q": tf.reduce_max(q)}
    return found | {"mean_td_error": tf.reduce_mean(td_errors)}


def n_step_sums(trajectory: Columns, n: int, gamma: float) -> Columns:
    """The columns that change when each row spans `n` steps, or as many as are left."""
    rows = np.arange(count := len(trajectory["rewards"]))
    if n == 1:
        return {N_STEP: np.ones(count, np.int32)}
    last = np.minimum(rows + n, count) - 1
    later = {k: trajectory[k] for k in (NEXT_OBS, TERMINATEDS, "truncateds") if k in trajectory}
    sums = np.convolve(np.asarray(trajectory["rewards"]), gamma ** np.arange(n - 1.0, -1, -1))[
        n - 1 :
    ]
    return tree.map_structure(lambda x: x[last], later) | {
        "rewards": sums.astype(np.float32),
        N_STEP: (last - rows + 1).astype(np.int32),
    }
