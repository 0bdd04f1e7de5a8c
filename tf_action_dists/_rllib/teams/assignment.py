"""Which policy plays which agent."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Hashable, Mapping

from ray.rllib.policy.sample_batch import DEFAULT_POLICY_ID

from ... import _names
from ..types import AlgorithmConfig
from .members import Spaces

Policies = str | Mapping[Hashable, str]


@dataclasses.dataclass
class Assignment:
    """A `policy_mapping_fn`. Checkpoints name this class."""

    policies: dict[Hashable, str]

    def __call__(self, agent: Hashable, *_: object, **__: object) -> str:
        if agent not in self.policies:
            raise ValueError(_names.unknown("agent", agent, map(str, self.policies)))
        return self.policies[agent]


def assign(config: AlgorithmConfig, spaces: Mapping[Hashable, Spaces], policies: Policies) -> None:
    """If all agents share a policy, it is RLlib's default one, and serves any that join later."""
    if isinstance(policies, str) and policies not in _names.SHARINGS:
        raise ValueError(_names.unknown("way to share policies", policies, _names.SHARINGS))
    if None in spaces:
        if policies != "shared":
            raise ValueError(f"policies={policies!r} needs an env that lists several agents.")
        return
    if isinstance(policies, str):
        groups = _alike(spaces) if policies == "shared" else [[agent] for agent in spaces]
        if len(groups) == 1:
            return
        policies = {a: name for name, group in _named(groups).items() for a in group}
    _check(policies, spaces)
    names = list(dict.fromkeys(policies.values()))
    if names != [DEFAULT_POLICY_ID]:
        config.multi_agent(policies=names, policy_mapping_fn=Assignment(dict(policies)))


def _alike(spaces: Mapping[Hashable, Spaces]) -> list[list[Hashable]]:
    groups: list[list[Hashable]] = []
    for agent, own in spaces.items():
        if group := next((group for group in groups if spaces[group[0]] == own), None):
            group.append(agent)
        else:
            groups.append([agent])
    return groups


def _named(groups: list[list[Hashable]]) -> dict[str, list[Hashable]]:
    """`adversary_0` and `adversary_1` give `adversary`. A graph's scope and a folder bear it."""
    named: dict[str, list[Hashable]] = {}
    for group in groups:
        words = [re.sub(r"[^A-Za-z0-9]+", "_", str(agent)).strip("_") for agent in group]
        stem = {word.rstrip("_0123456789") for word in words}
        name = (len(words) > 1 and "_".join(sorted(stem - {""}))[:64]) or words[0] or "agent"
        while name.lower() in map(str.lower, named):
            name += f"_{len(named)}"
        named[name] = group
    return named


def _check(policies: Mapping[Hashable, str], spaces: Mapping[Hashable, Spaces]) -> None:
    firsts: dict[str, Hashable] = {}
    for agent, name in policies.items():
        if agent not in spaces:
            raise ValueError(_names.unknown("agent", agent, map(str, spaces)))
        if spaces[first := firsts.setdefault(name, agent)] != spaces[agent]:
            raise ValueError(
                f"{first!r} and {agent!r} have other spaces, so cannot share {name!r}."
            )
    if left := [agent for agent in spaces if agent not in policies]:
        raise ValueError(f"policies names no policy for the agents {left}.")
