from __future__ import annotations

import abc

from .spec import BehaviorSpec
from .trajectory import DemonstrationTrajectory


class DemonstrationProvider(abc.ABC):
    """A source of recorded episodes. Subclass it to read a format of your own."""

    @abc.abstractmethod
    def get_behavior_spec(self) -> BehaviorSpec:
        """The observation shapes and actions that all its trajectories have."""

    @abc.abstractmethod
    def pop_trajectories(self) -> list[DemonstrationTrajectory]:
        """Hand over the trajectories that it holds. It is then empty."""
