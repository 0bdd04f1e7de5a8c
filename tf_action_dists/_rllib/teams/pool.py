"""`self_play=True`: the earlier selves that are kept."""

from __future__ import annotations

import dataclasses

from ..._agent.filter import Moments
from ..types import Policy, Tree

MOST_SELVES = 10


@dataclasses.dataclass(frozen=True, eq=False)
class Snapshot:
    """All that a policy has learned. Checkpoints name this class."""

    weights: Tree
    moments: list[Moments]

    @classmethod
    def of(cls, policy: Policy) -> Snapshot:
        return cls(policy.get_weights(), policy.agent.filter.moments if policy.agent.filter else [])

    def load_into(self, policy: Policy) -> None:
        policy.set_weights(self.weights)
        if policy.agent.filter:
            policy.agent.filter.restore(self.moments)


@dataclasses.dataclass(frozen=True)
class Pool:
    """Selves that are evenly spread over the whole run. Checkpoints name this class.

    Attributes:
        gap: the iterations between two of them. It doubles whenever the pool is full.
    """

    selves: tuple[Snapshot, ...] = ()
    gap: int = 1

    def is_due(self, iteration: int) -> bool:
        return iteration % self.gap == 0

    def added(self, latest: Snapshot) -> Pool:
        selves = (*self.selves, latest)
        is_full = len(selves) > MOST_SELVES
        return Pool(selves[::2], 2 * self.gap) if is_full else Pool(selves, self.gap)
