"""Move a mask from an env's info or method into its observations, where a policy reads it."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from .. import _spaces
from .._agent.rows import INNER
from .._demonstrations.tables import MASKS
from .._spaces import one_of
from .teams import members
from .teams.members import ALL, SeeThrough, TeamWrapper
from .types import Space, Stock, Tree

Env = Any  # of any of the kinds that RLlib takes
Info = Mapping[Any, Any]


class WrongName(ValueError):
    """Unlike a failure to make the env, it is sure to happen on the runners too."""


def _space_of(mask: Any) -> Space:
    if isinstance(mask, Mapping):
        return gym.spaces.Dict({key: _space_of(part) for key, part in mask.items()})
    if isinstance(mask, (tuple, list)) and not all(map(np.isscalar, mask)):
        is_table = isinstance(mask, list) and len(set(map(np.shape, mask))) == 1
        if not is_table:
            return gym.spaces.Tuple(map(_space_of, mask))
    return gym.spaces.Box(0, 1, np.shape(mask))


def _as_observed(space: Space, mask: Any) -> Tree:
    """None allows everything."""
    if (parts := _spaces.children(space)) is not None:
        found = {k: _as_observed(v, None if mask is None else mask[k]) for k, v in parts.items()}
        return found if isinstance(space, gym.spaces.Dict) else tuple(found.values())
    if mask is None:
        return np.ones(space.shape or (), np.float32)
    if np.shape(mask) != space.shape:
        raise ValueError(f"The mask has shape {np.shape(mask)}, but it must be {space.shape}.")
    return (np.asarray(mask) > 0).astype(np.float32)


def _holds(space: Space | None, name: str) -> bool:
    return isinstance(space, gym.spaces.Dict) and name in space.spaces


def _beside(name: str, mask: Tree, space: Space) -> Space:
    if name == INNER:
        raise ValueError(f"A mask cannot be named {INNER!r}, which is the observation's own key.")
    return gym.spaces.Dict({name: _space_of(mask), INNER: space})


def _method(env: Env, name: str) -> Callable[[], Tree] | None:
    """It may be that of any wrapper, and may be a property. It takes no argument."""
    if not env.has_wrapper_attr(name):
        return None
    try:
        if callable(found := env.get_wrapper_attr(name)):
            inspect.signature(found).bind()
    except TypeError:  # as Taxi's, which takes a state
        return None
    return lambda: found() if callable(found := env.get_wrapper_attr(name)) else found


def _observed(space: Space, name: str, obs: Tree, mask: Tree, *, is_last: bool) -> dict[str, Tree]:
    if mask is None and not is_last:
        raise ValueError(f"The env gave the mask {name!r} at first, but has now left it out.")
    return {name: _as_observed(space[name], mask), INNER: obs}  # type: ignore[index]


class _Masked(SeeThrough, gym.Wrapper):
    def __init__(self, env: gym.Env, name: str, method: Stock | None, first: Tree) -> None:
        super().__init__(env)
        self._name, self._method = name, method
        self.observation_space = _beside(name, first, env.observation_space)
        self._is_ready = True

    def reset(self, **kwargs: Any) -> tuple[Tree, Any]:
        obs, info = self.env.reset(**kwargs)
        mask = self._method() if self._method else info.get(self._name)
        return _observed(self.observation_space, self._name, obs, mask, is_last=False), info

    def step(self, action: Tree) -> tuple[Tree, Any, bool, bool, Any]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        # Other libraries never ask for the mask of a game that is over, so a method may fail then.
        mask = self._method() if self._method and not terminated else info.get(self._name)
        is_last = terminated or truncated
        obs = _observed(self.observation_space, self._name, obs, mask, is_last=is_last)
        return obs, reward, terminated, truncated, info


class _MaskedAgents(TeamWrapper):
    """`first` has the masks of the agents that are `seen` at a reset, or of some of them.

    Others with an equal action space have one like it. Any that come later have a flat one.
    """

    def __init__(
        self, env: MultiAgentEnv, name: str, seen: Info, first: Info, method: Stock | None
    ) -> None:
        self._name, self._method, self._masked = name, method, {}
        spaces = members.spaces_of(env)
        for agent, (observed, acted) in spaces.items():
            masks = [x for a, x in first.items() if agent is None or spaces[a].acted == acted]
            if agent not in seen and _chooses(acted):
                masks.append(np.ones(gym.spaces.flatdim(acted)))
            if masks and not _holds(observed, name):
                self._masked[agent] = _beside(name, first.get(agent, masks[0]), observed)
                spaces[agent] = members.Spaces(self._masked[agent], acted)
        super().__init__(env, spaces)

    def _with_masks(self, obs: Info, infos: Info, *ends: Info) -> dict[Any, Tree]:
        self.agents, found = list(self.env.agents), dict(obs)
        is_over = any(end.get(ALL) for end in ends[:1])
        masks = self._method() if self._method and not is_over else _in_infos(infos, self._name)
        for agent, own in obs.items():
            if (space := self._masked.get(agent, self._masked.get(None))) is not None:
                is_last = any(end.get(agent) or end.get(ALL) for end in ends)
                found[agent] = _observed(space, self._name, own, masks.get(agent), is_last=is_last)
        return found

    def reset(self, **kwargs: object) -> tuple[Info, Info]:
        obs, infos = members.reset(self.env, **kwargs)
        return self._with_masks(obs, infos), infos

    def step(self, actions: Info) -> tuple[Info, ...]:
        obs, rewards, *ends, infos = self.env.step(actions)
        return self._with_masks(obs, infos, *ends), rewards, *ends, infos


def _in_infos(infos: Info, name: str) -> dict[Any, Tree]:
    return {
        a: info[name] for a, info in infos.items() if isinstance(info, Mapping) and name in info
    }


def _chooses(action_space: Space) -> bool:
    return any(leaf.is_discrete for leaf in _spaces.leaves(one_of.as_tuples(action_space)))


def with_mask(env: Env, name: str | None) -> Env:
    """An env that observes the mask. It is `env` itself if that does already, or has no such mask.

    Only a reset tells what the info holds, so one is made here.
    """
    if not name:
        return env
    spaces = members.spaces_of(env).values()
    lacking = [actions for observed, actions in spaces if not _holds(observed, name)]
    if not (len(lacking) == len(spaces) > 0 or any(map(_chooses, lacking))):
        return env
    obs, info = members.reset(env)
    if isinstance(env, MultiAgentEnv):
        method = None if (first := _in_infos(info, name)) else _method(env, name)
        masks = first or (method() if method else {})
        if not isinstance(masks, Mapping):
            raise ValueError(f"With several agents, {name}() must give a dict of each one's mask.")
        return _MaskedAgents(env, name, obs, masks, method) if masks else env
    method = None if name in info else _method(env, name)
    if name not in info and method is None:
        return env
    return _Masked(env, name, method, method() if method else info[name])


def offered(env: Env, *, may_reset: bool = True) -> tuple[str, str] | None:
    """The name and the place of a mask that goes by a usual name."""
    with contextlib.suppress(Exception):  # a hint must not stop an env that would train
        spaces = [x.observed for x in members.spaces_of(env).values() if _chooses(x.acted)]
        for name in MASKS if spaces else ():
            if any(_holds(space, name) for space in spaces):
                return name, "in its observation"
            if _method(env, name):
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
    """Given what `with_mask` gave, refuse a name that is not that of the env's mask."""
    is_found = any(_holds(observed, name) for observed, _ in members.spaces_of(env).values())
    if not is_found and (found := offered(env)):
        raise WrongName(f"The env has no mask {name!r}. Did you mean {found[0]!r}, {found[1]}?")


def joined(
    space: Space, name: str | None, obs: Tree, mask: Tree, *, any_size: bool = False
) -> Tree:
    """What a policy observes in `space`, given the env's own observation and perhaps a mask."""
    if not (name and _holds(space, name)):
        if mask is not None:
            raise ValueError("This policy was trained without a mask, so it cannot take one.")
        return obs
    parts = _spaces.children(space) or {}
    is_whole = isinstance(obs, Mapping) and {*obs, name} == set(parts)
    if is_whole and name not in obs and isinstance(parts.get(INNER), gym.spaces.Dict):
        is_whole = set(obs) != set(parts[INNER].spaces)  # type: ignore[attr-defined]
    if not is_whole and set(parts) != {name, INNER}:
        raise ValueError(f"The observation must be a dict with the keys {list(parts)}.")
    whole = dict(obs) if is_whole and isinstance(obs, Mapping) else {INNER: obs}
    if mask is not None and any_size:
        whole[name] = mask
    elif mask is not None:
        nest = _as_observed(parts[name], mask)
        pairs = zip(_spaces.walk(parts[name]), _spaces.unpack(parts[name], nest), strict=True)
        whole[name] = _spaces.pack(parts[name], (x.astype(part.dtype) for (_, part), x in pairs))
    elif name not in whole:
        raise ValueError(
            f"This policy was trained with the mask {name!r}, and the observation lacks it. Pass "
            "it as mask= to a loaded policy, or in info= to compute_single_action."
        )
    return whole
