"""Make an env of any kind observe the mask, bounds and totals that it offers by name."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from .. import _spaces
from .._agent.offers import Addition, Mask, Observing, Offer, method_of
from .._demonstrations.tables import MASKS
from .._spaces import holds, one_of
from .teams import members
from .teams.members import ALL, SeeThrough, TeamWrapper
from .types import Space, Stock, Tree

Env = Any  # of any of the kinds that RLlib takes
Info = Mapping[Any, Any]


class WrongName(ValueError):
    """Unlike a failure to make the env, it is sure to happen on the runners too."""


class _Observing(SeeThrough, Observing):
    def __init__(self, env: gym.Env, offer: Offer, others: Sequence[Offer], info: Info) -> None:
        super().__init__(env, offer, others, info)
        self._is_ready = True


class _ObservingAgents(TeamWrapper):
    """`first` has the offers to the agents that are `seen` at a reset, or to some of them.

    Others with an equal action space get one like it. Any that come later get a flat mask.
    """

    def __init__(
        self,
        env: MultiAgentEnv,
        offer: Offer,
        others: Sequence[Offer],
        seen: Info,
        first: Info,
        method: Stock | None,
    ) -> None:
        self._name, self._method, self._additions = offer.name, method, {}
        spaces = members.spaces_of(env)
        for agent, (observed, acted) in spaces.items():
            like = [x for a, x in first.items() if agent is None or spaces[a].acted == acted]
            if agent not in seen and isinstance(offer, Mask) and _chooses(acted):
                like.append(np.ones(gym.spaces.flatdim(acted)))
            if like and not holds(observed, offer.name):
                own = Addition(offer, others, observed, acted, first.get(agent, like[0]))
                self._additions[agent], spaces[agent] = own, members.Spaces(own.space, acted)
        super().__init__(env, spaces)

    def _added(self, obs: Info, infos: Info, *ends: Info) -> dict[Any, Tree]:
        self.agents, found = list(self.env.agents), dict(obs)
        is_over = any(end.get(ALL) for end in ends[:1])
        given = self._method() if self._method and not is_over else _in_infos(infos, self._name)
        for agent, own in obs.items():
            if add := self._additions.get(agent, self._additions.get(None)):
                is_last = any(end.get(agent) or end.get(ALL) for end in ends)
                found[agent] = add(own, given.get(agent), is_last=is_last)
        return found

    def reset(self, **kwargs: object) -> tuple[Info, Info]:
        obs, infos = members.reset(self.env, **kwargs)
        return self._added(obs, infos), infos

    def step(self, actions: Info) -> tuple[Info, ...]:
        obs, rewards, *ends, infos = self.env.step(actions)
        return self._added(obs, infos, *ends), rewards, *ends, infos


def _in_infos(infos: Info, name: str) -> dict[Any, Tree]:
    return {
        a: info[name] for a, info in infos.items() if isinstance(info, Mapping) and name in info
    }


def _chooses(action_space: Space) -> bool:
    return any(leaf.is_discrete for leaf in _spaces.leaves(one_of.as_tuples(action_space)))


def observing(env: Env, offers: Sequence[Offer], *, masks: bool = True) -> Env:
    """Give an env that observes the offers, but for any that it lacks or observes already.

    Args:
        masks: false for the spaces of demonstrations, which keep their masks apart.
    """
    for offer in (offer for offer in offers if masks or not isinstance(offer, Mask)):
        env = _observing(env, offer, offers)
    return env


def _observing(env: Env, offer: Offer, others: Sequence[Offer]) -> Env:
    """Only a reset tells what the info holds, so one is made here."""
    spaces, name = members.spaces_of(env).values(), offer.name
    lacking = [actions for observed, actions in spaces if not holds(observed, name)]
    may_need = any(map(_chooses, lacking)) if isinstance(offer, Mask) else lacking
    if not (len(lacking) == len(spaces) > 0 or may_need):
        return env
    obs, info = members.reset(env)
    if isinstance(env, MultiAgentEnv):
        method = None if (first := _in_infos(info, name)) else method_of(env, name)
        given = first or (method() if method else {})
        if not isinstance(given, Mapping):
            raise ValueError(
                f"With several agents, {name}() must give a dict of each one's {offer.what}."
            )
        return _ObservingAgents(env, offer, others, obs, given, method) if given else env
    return _Observing(env, offer, others, info) if name in info or method_of(env, name) else env


def offered(env: Env, *, may_reset: bool = True) -> tuple[str, str] | None:
    """The name and the place of a mask that goes by a usual name."""
    with contextlib.suppress(Exception):  # a hint must not stop an env that would train
        spaces = [x.observed for x in members.spaces_of(env).values() if _chooses(x.acted)]
        for name in MASKS if spaces else ():
            if any(holds(space, name) for space in spaces):
                return name, "in its observation"
            if method_of(env, name):
                return name, "as a method"
        info = members.reset(env)[1] if spaces and may_reset else {}
        for name in MASKS:
            if _in_infos(info, name) if isinstance(env, MultiAgentEnv) else name in info:
                return name, "in its info"
    return None


def unused(env: Env, model: Mapping[str, Any], *, may_reset: bool = True) -> list[str]:
    """The warning for a config without `action_mask`, if the env offers one."""
    name, place = offered(env, may_reset=may_reset) or ("", "")
    if not name or (model.get("custom_model") and "observation" in place):  # which may apply it
        return []
    return [
        f"The env offers the mask {name!r} {place}, but the policy will not obey it. Pass "
        f"action_mask={name!r} (--mask {name}), or action_mask=False to ignore it."
    ]


def check_found(env: Env, name: str) -> None:
    """Given what `observing` gave, refuse a name that is not that of the env's mask."""
    is_found = any(holds(observed, name) for observed, _ in members.spaces_of(env).values())
    if not is_found and (found := offered(env)):
        raise WrongName(f"The env has no mask {name!r}. Did you mean {found[0]!r}, {found[1]}?")
