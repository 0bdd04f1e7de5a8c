"""The names of an agent's inputs and outputs. All but the noise are those of RLlib's batches."""

import numpy as np
import tree

from .._types import Tree

Columns = dict[str, Tree]  # Each has a row for each env, in an array or a nest of arrays.

OBS, ACTIONS, REWARDS = "obs", "actions", "rewards"
PREV_ACTIONS, PREV_REWARDS = "prev_actions", "prev_rewards"
DIST_INPUTS = "action_dist_inputs"
NOISE_IN, NOISE_OUT = "noise_in", "noise_out"  # They hold the state of exploration processes.


def rows_of(inputs: Columns) -> int:
    obs = inputs[OBS]
    return len(obs if isinstance(obs, np.ndarray) else tree.flatten(obs)[0])
