"""Recorded demonstrations. Only scoring and `to_sample_batch` load TensorFlow or Ray."""

from ._local import LocalDemonstrationProvider
from ._provider import DemonstrationProvider
from ._recorder import record_demonstrations
from ._scores import Scores, score_demonstrations
from ._sources import load_demonstrations
from ._spec import BehaviorSpec
from ._trajectory import DemonstrationExperience, DemonstrationTrajectory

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
