from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._action_tuple import ActionTuple, LogProbsTuple
from ._trajectory import join


class Scores(NamedTuple):
    """A row for each recorded step, episodes end to end, in the recording's units."""

    logp: np.ndarray
    parts: LogProbsTuple  # its rows sum to logp
    greedy: ActionTuple  # what the policy would have done


def score_demonstrations(policy: Any, demonstrations: Any) -> Scores:
    """How likely a feed-forward RLlib policy finds the recorded actions, under the recorded masks.

    `demonstrations` is a source for `load_demonstrations`, or a provider, which this empties.
    """
    from .._rllib.scoring import Scorer, provider_for  # loads TensorFlow and Ray

    provider = provider_for(policy, demonstrations)
    scorer = Scorer(policy, provider.get_behavior_spec())
    return Scores(*scorer(join(provider.pop_trajectories())))
