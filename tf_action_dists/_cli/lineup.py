"""The policies of a checkpoint, and whether they fit an env."""

from __future__ import annotations

import functools
import pathlib
from collections.abc import Callable, Hashable

import gymnasium as gym
import numpy as np

from .. import _runs, _spaces
from .._agent.candidates import Sizes
from .._agent.encoding import check_space
from .._rllib import action_spaces, env_offers, reading, twins
from .._rllib.agents import agent_of
from .._rllib.config.settings import ParsedConfig, Settings
from .._rllib.loading import LoadedPolicy
from .._rllib.teams import members
from .._rllib.teams.game import Player
from .._rllib.types import Policy


class Lineup:
    """It builds a policy when an agent first needs it."""

    def __init__(
        self, checkpoint: pathlib.Path, seed: int | None = None, first: str | None = None
    ) -> None:
        """The env and its settings are those of the policy `first`, which a single agent gets."""
        self.checkpoint, self._seed, self.names = checkpoint, seed, _runs.policy_names(checkpoint)
        self._first, self._policies = first, dict[str, Policy]()
        self._players: dict[Hashable, LoadedPolicy] = {}
        self._rows: dict[Hashable, Sizes | None] = {}  # Each agent's actions have room for these.
        self.env_settings = reading.env_settings(checkpoint, name := first or self.names[0])
        self.settings = Settings.of(reading.policy_state(checkpoint, name)["policy_spec"]["config"])

    @functools.cached_property
    def _mapping(self) -> Callable[..., str]:
        return reading.algorithm_of(self.checkpoint)[0].policy_mapping_fn

    def name_for(self, agent: Hashable) -> str:
        """None stands for the agent of an env that has only one."""
        if agent is None or len(self.names) == 1:
            return _runs.policy_folder(self.checkpoint, self._first).name
        try:
            return self._mapping(agent, None, worker=None)
        except (AttributeError, TypeError) as error:
            raise ValueError(
                f"The policy_mapping_fn of {self.checkpoint} needs RLlib's episode ({error}). Use "
                "tfad.load_policy."
            ) from None

    def policy_for(self, agent: Hashable) -> Policy:
        if (name := self.name_for(agent)) not in self._policies:
            state = reading.policy_state(self.checkpoint, name)
            self._policies[name] = reading.policy_from(state, self._seed)
        return self._policies[name]

    def load(self, checkpoint: pathlib.Path) -> None:
        """Take the weights of another checkpoint of the same run."""
        self.checkpoint, self._players = checkpoint, {}
        for name, policy in self._policies.items():
            policy.set_state(reading.policy_state(checkpoint, name))

    def player(self, agent: Hashable, *, explore: bool) -> Player:
        """For the agent's next episode."""
        if agent not in self._players:
            rows = self._rows.get(agent, self._rows.get(None))  # An env need not list its agents.
            self._players[agent] = LoadedPolicy(self.policy_for(agent), rows)
        (loaded := self._players[agent]).reset()
        return lambda obs, reward: loaded(obs, explore=explore, reward=reward)

    def fitted(self, env: gym.Env) -> gym.Env:
        """The env with its offers in its observations, or an error that says what differs."""
        if not members.spaces_of(env):
            raise ValueError("A vector or external env cannot be played. Use tfad.load_policy.")
        self.check(env := env_offers.observing(env, self.settings.offers))
        return env

    def check(self, env: gym.Env, who: str = "The policy") -> None:
        for agent, spaces in members.spaces_of(env).items():
            whose = who if agent is None else f"{who} for {agent!r}"
            self._rows[agent] = _check_fit(self.policy_for(agent), spaces, whose)


def _check_fit(policy: Policy, spaces: members.Spaces, who: str) -> Sizes | None:
    """Give the env's numbers of rows, for a policy over rows."""
    agent, config = agent_of(policy), ParsedConfig(policy.config)
    ours, theirs = policy.action_space, action_spaces.for_policy(spaces.acted, config)
    if not (agent.candidates or _is_within(ours, theirs)):
        raise ValueError(f"{who} acts in {ours}, but the env takes {spaces.acted}.")
    observed = agent.encoding.space
    for x in (x for x in agent.offers if not _spaces.holds(spaces.observed, x.name)):
        raise ValueError(f"{who} needs the {x.what} {x.name!r}, which the env does not offer.")
    if agent.candidates:
        return twins.sizes_in(policy, spaces.observed, theirs, who)
    check_space(spaces.observed)
    if gym.spaces.flatdim(observed) != gym.spaces.flatdim(spaces.observed):
        raise ValueError(
            f"{who} observes {_spaces.describe(observed, ())}, but the env gives "
            f"{_spaces.describe(spaces.observed, ())}."
        )
    return None


def _is_within(ours: gym.Space, theirs: gym.Space) -> bool:
    """A clone that was made without an env knows only the actions that it has seen."""
    own, given = _spaces.leaves(ours), _spaces.leaves(theirs)
    return len(own) == len(given) and all(
        (a.path, a.is_discrete, a.shape) == (b.path, b.is_discrete, b.shape)
        and (np.float32(a.low) >= np.float32(b.low)).all()
        and (np.float32(a.high) <= np.float32(b.high)).all()
        for a, b in zip(own, given, strict=True)
    )
