"""Act on other numbers of rows than a policy was built for.

RLlib fixes a policy's sizes, so a *twin* with more room takes the same weights. There are only a
few sizes of twin, and each computes only the rows that are present.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import tree

from .. import _spaces
from .._agent import Candidates, Player, resizing
from .._agent.candidates import Sizes
from .._agent.encoding import Repeated, item
from .._agent.rows import MOST_ROWS, Table, check_count, default_edges
from .._spaces import one_of
from . import observations
from .candidates import spaces
from .candidates.encoder import check_attended
from .checkpoints.state import twin_of
from .config.settings import ParsedConfig
from .players import player_of
from .policy import ONLY_ACTS
from .sampler.eligibility import policy_obstacle
from .types import Policy, Space, Tree

_ROOMS = (64, 256, 1024, 4096, MOST_ROWS)


def with_room(policy: Policy, room: Sizes, edges: Sizes) -> Policy:
    """Make a twin that can only act, since a loss would take most of the time to build."""
    observed, acted = spaces.with_room(policy.agent.candidates, room, edges)
    if obstacle := policy_obstacle(policy):
        raise ValueError(f"This policy acts only on as many rows as in training: {obstacle}.")
    twin = twin_of(policy, observed, policy.given.config | {ONLY_ACTS: True}, action_space=acted)
    ours, theirs = twin.model.variables(), policy.model.variables()
    if session := twin.get_session():
        pairs = zip(ours, policy.get_session().run(theirs), strict=True)
        session.run([x.initializer for x in ours], {v.initializer.inputs[1]: x for v, x in pairs})
        twin.global_timestep = policy.global_timestep
    else:
        for variable, x in zip(ours, theirs, strict=True):
            variable.assign(x)
        twin.global_timestep.assign(policy.global_timestep)
    if twin.agent.filter:
        twin.agent.filter.restore(policy.agent.filter.moments)
    return twin


def sizes_in(policy: Policy, observed: Space, acted: Space, who: str) -> Sizes:
    """Give the rows that an env's actions have room for, or say how else it differs."""
    config = ParsedConfig(policy.config)
    observed = observations.space_for(config, observed, acted)
    head = policy._head_for(config, observed, acted)
    if not (offered := observations.candidates_for(config, observed, head)):
        raise ValueError(f"{who} needs the rows {list(policy.agent.candidates.rows)}.")
    policy.agent.candidates.check_like(offered, who)
    return {part.key: offered.sizes[part.key] for part in offered.leaves}


def as_sizes(trained: Candidates, given: int | Sizes | None) -> dict[str, int]:
    """A single number is for the rows of every leaf."""
    keys = {part.key for part in trained.leaves}
    found = dict(given) if isinstance(given, Mapping) else dict.fromkeys(keys, given)
    for key, count in found.items() if given is not None else ():
        if key.removesuffix("/edges") not in trained.rows:
            raise ValueError(f"max_rows names {key!r}, but the rows are {list(trained.rows)}.")
        if not isinstance(count, (int, np.integer)) or count < 1:
            raise ValueError(f"max_rows must be a whole number above 0, not {count!r}.")
    return {key: int(count) for key, count in found.items() if count is not None}


def _count(table: Table, obs: Tree) -> int:
    part = table.parts[0]
    try:
        value = functools.reduce(item, part.path, obs)
        return part.count(value) if isinstance(part, Repeated) else len(value)
    except (LookupError, TypeError):
        raise ValueError(f"The observation has no rows for {part}.") from None


class ResizingPlayer:
    """A `Player` for any numbers of rows.

    Args:
        max_rows: for rows that vary, how many the env's actions have room for.
    """

    def __init__(self, policy: Policy, max_rows: int | Sizes | None) -> None:
        self._policy, self._trained = policy, policy.agent.candidates
        self._stated = as_sizes(self._trained, max_rows)
        self._own = self._latest = player_of(policy, policy.agent)
        self._players = {policy: self._own}

    def reset(self) -> None:
        self._latest.reset()

    def _sizes(self, counts: Sizes, mask: np.ndarray | None, bounded: Sizes) -> dict[str, int]:
        """Tell how many rows the env's actions, masks and bounds have room for."""
        trained, sizes, stated = self._trained, {**counts}, {**bounded, **self._stated}
        varying = [key for key, each in trained.rows.items() if each.nodes.count is not None]
        for key in varying:
            sizes[key] = stated.get(key) or max(counts[key], trained.sizes[key])
        if mask is not None:
            width = functools.partial(resizing.mask_width, trained)
            entries = {key: width(sizes | {key: sizes[key] + 1}) - width(sizes) for key in varying}
            unknown = [key for key, n in entries.items() if n and key not in stated]
            for key in unknown if len(unknown) == 1 else ():
                sizes[key] += (mask.size - width(sizes)) // entries[key]
            if mask.size != width(sizes):
                raise ValueError(
                    f"The mask has {mask.size} entries, but the rows {sizes} need {width(sizes)}."
                    + " Give load_policy the env's max_rows." * (len(unknown) > 1)
                )
        for key in (key for key in sizes if counts[key] > sizes[key]):
            raise ValueError(
                f"{key!r} has {counts[key]} rows, but the mask or max_rows allows {sizes[key]}."
            )
        return sizes

    def _twin_for(self, sizes: Sizes, edges: Sizes) -> Policy:
        trained, policy = self._trained, self._policy
        fit = (count <= len(trained.rows[key].links or ()) for key, count in edges.items())
        if sizes == trained.sizes and all(fit):
            return policy
        for key, count in sizes.items():
            check_count(count, trained.rows[key].path)
            check_attended(key, count * policy.settings.row_attention)
        least = max((part.leaf.size for part in trained.leaves if part.is_pick), default=0)
        room = {key: next(n for n in _ROOMS if n >= max(x, least)) for key, x in sizes.items()}
        links = {
            key: max(default_edges(room[key]), 2 ** (count - 1).bit_length())
            for key, count in edges.items()
        }
        if (name := str([room, links])) not in policy.twins:
            policy.twins[name] = with_room(policy, room, links)
        return policy.twins[name]

    def __call__(self, obs: Any, reward: float, *, explore: bool) -> Tree:
        trained, key = self._trained, self._trained.mask_key
        counts = {name: _count(each.nodes, obs) for name, each in trained.rows.items()}
        edges = {name: _count(each.links, obs) for name, each in trained.rows.items() if each.links}
        mask = np.hstack(list(map(np.ravel, tree.flatten(obs[key])))) if key else None
        bounds = resizing.bounds_by_leaf(trained, obs)
        sizes = self._sizes(counts, mask, resizing.rows_of_bounds(trained, bounds))
        twin = self._twin_for(sizes, edges)
        if (player := self._players.get(twin)) is None:
            player = self._players[twin] = Player(twin.agent)
        if player is not self._latest:
            assert isinstance(player, Player) and isinstance(self._latest, Player)
            player.follow(self._latest)
        self._latest, room = player, twin.agent.candidates
        if key and mask is not None and player is not self._own:
            grown = resizing.grown_mask(trained, mask[None].astype(float), sizes, room.sizes)
            obs = {**obs, key: tree.map_structure(lambda x: x[0], grown)}
        if name := room.limits and room.limits.bounds_key:
            grown = resizing.grown_bounds(room, bounds, sizes)
            obs = twin.agent.joined(obs, {name: grown})
        room.encoding.check_finite(obs)
        action = player(obs, reward, explore=explore)
        return action if player is self._own else _shrunk(room, action, sizes)


def _shrunk(room: Candidates, action: Tree, sizes: Sizes) -> Tree:
    space = room.head.space
    pairs = zip(room.head.parts, _spaces.unpack(space, one_of.from_env(space, action)), strict=True)
    each = (resizing.shrunk_action(p, np.asarray(x)[None], sizes, room.sizes)[0] for p, x in pairs)
    return one_of.to_env(space, _spaces.pack(space, each))
