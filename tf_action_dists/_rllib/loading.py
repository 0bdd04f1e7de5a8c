"""`load_policy`: a checkpoint as a function from observations to actions."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from .. import _runs
from .._agent import PREV_REWARDS, non_finite
from .._agent.offers import Offer
from . import reading
from .agents import agent_of
from .players import player_of
from .twins import ResizingPlayer
from .types import Nest, Policy, Tree


def load_policy(
    path: str | os.PathLike[str],
    *,
    policy_id: str | None = None,
    max_rows: int | Mapping[str, int] | None = None,
) -> LoadedPolicy:
    """The policy of a checkpoint, or of the best one in a run's folder. It starts no Ray.

    A checkpoint names modules to import, and an old one is a pickle. Load only those you trust.

    Args:
        policy_id: chooses among several policies.
        max_rows: for leaves over a Sequence, a Repeated or a Graph, how many rows the env's actions
            have room for. It is needed if that has changed, and no mask tells.

    Examples:
        ```py
        policy = tfad.load_policy("runs/Pendulum-v1-ppo-auto")
        policy.reset()  # Call this before each episode.
        action = policy(obs)
        ```
    """
    state = reading.policy_state(_runs.find_checkpoint(path), policy_id)
    return LoadedPolicy(reading.policy_from(state), max_rows)


class LoadedPolicy:
    """A function from observations to actions, which follows one episode at a time."""

    def __init__(self, policy: Policy, max_rows: int | Mapping[str, int] | None = None) -> None:
        if found := non_finite(policy.get_weights()):
            raise ValueError(f"The policy's weights are {found}. Load an earlier checkpoint.")
        self._policy, self._agent, self._steps = policy, agent_of(policy), 0
        if max_rows is not None and not self._agent.candidates:
            raise ValueError("max_rows needs a policy that was trained with picks or for_each.")
        self._play = (
            ResizingPlayer(policy, max_rows)
            if self._agent.candidates
            else player_of(policy, self._agent)
        )

    def reset(self) -> None:
        """Begin a new episode: forget the recurrent state, and any exploration's noise."""
        self._play.reset()
        self._steps = 0

    def __call__(
        self,
        obs: Nest,
        mask: Nest = None,
        explore: bool = False,
        *,
        reward: float | None = None,
        bounds: Nest = None,
        total: Nest = None,
    ) -> Tree:
        """The action for the env, given one observation as the env gave it.

        Args:
            mask: for a policy that was trained with one, unless the observation holds it.
            explore: act as in training, and not greedily.
            reward: that of the last step, for a model that reads it.
            bounds: those of this step, unless the observation holds them.
            total: likewise. Several totals come as a mapping from their names.
        """
        agent = self._agent
        if PREV_REWARDS in agent.history.recalled and self._steps and reward is None:
            raise ValueError("This policy reads the previous reward. Pass it as reward=.")
        any_size = agent.candidates is not None
        given = _by_name(agent.offers, {"mask": mask, "bounds": bounds, "total": total})
        obs = agent.joined(obs, given, any_size=any_size)
        if not any_size:
            agent.encoding.check_finite(obs)
        earned = reward if self._steps and reward is not None else 0.0
        action = self._play(obs, earned, explore=bool(explore))
        self._steps += 1
        return action


def _by_name(known: Sequence[Offer], given: dict[str, Nest]) -> dict[str, Nest]:
    found: dict[str, Nest] = {}
    for what, value in ((what, value) for what, value in given.items() if value is not None):
        if not (names := [offer.name for offer in known if offer.what == what]):
            one = {"mask": "a mask", "total": "a total for each step"}.get(what, what)
            raise ValueError(f"This policy was trained without {one}, so it cannot take {what}=.")
        is_named = what == "total" and isinstance(value, Mapping)
        if len(names) > 1 and not is_named:
            raise ValueError(f"total must be a mapping with the keys {names}.")
        found |= value if is_named else {names[0]: value}  # type: ignore[arg-type]
    return found


def unwrapped(policy: Policy | LoadedPolicy) -> Policy:
    return policy._policy if isinstance(policy, LoadedPolicy) else policy
