"""Recorded demonstrations. Only scoring and `to_sample_batch` load TensorFlow or Ray."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ._action_tuple import ActionTuple, LogProbsTuple
from ._demonstrations.local import LocalDemonstrationProvider
from ._demonstrations.provider import DemonstrationProvider
from ._demonstrations.recorder import record_demonstrations
from ._demonstrations.sources import Demonstrations, load_demonstrations
from ._demonstrations.spec import BehaviorSpec
from ._demonstrations.trajectory import DemonstrationExperience, DemonstrationTrajectory, join

if TYPE_CHECKING:
    from ray.rllib.algorithms.algorithm import Algorithm
    from ray.rllib.policy.policy import Policy

__all__ = [
    "BehaviorSpec",
    "DemonstrationExperience",
    "DemonstrationProvider",
    "DemonstrationTrajectory",
    "LocalDemonstrationProvider",
    "Scores",
    "load_demonstrations",
    "record_demonstrations",
    "score_demonstrations",
]


class Scores(NamedTuple):
    """A row for each recorded step, with the episodes end to end, in the recording's units.

    Attributes:
        logp: the log-probability of the recorded action.
        parts: the same for each column. Its rows sum to `logp`.
        greedy: what the policy would have done.
    """

    logp: np.ndarray
    parts: LogProbsTuple
    greedy: ActionTuple


def score_demonstrations(policy: Policy | Algorithm, demonstrations: Demonstrations) -> Scores:
    """How likely a feed-forward RLlib policy finds the recorded actions, under the recorded masks.

    `demonstrations` is a source for `load_demonstrations`, or a provider, which this empties.
    """
    from ._rllib.scoring import Scorer, provider_for  # This loads TensorFlow and Ray.

    provider = provider_for(policy, demonstrations)
    scorer = Scorer(policy, provider.get_behavior_spec())
    return Scores(*scorer(join(provider.pop_trajectories())))
