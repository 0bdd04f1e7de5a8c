"""The spaces of a policy over rows. RLlib's batches have fixed shapes, so rows are padded."""

from __future__ import annotations

import gymnasium as gym
import numpy as np
from ray.rllib.utils.spaces.repeated import Repeated

from ... import _spaces
from ..._agent import Candidates, encoding, rows
from ..._agent.candidates import Sizes
from ..._agent.mask import as_space
from ..._heads import rules
from ..._spaces import one_of
from ..config.settings import Settings
from ..types import Leaf, Path, Space


def _room(leaf: Leaf, over: rules.Over, fixed_actions: int) -> int:
    if over.is_pick and leaf.kind != "binary":
        return max(leaf.branches, default=0) - fixed_actions * (leaf.kind == "discrete")
    return (leaf.shape or (0,))[0]


def padded(settings: Settings, observed: Space, acted: Space, *, is_strict: bool) -> Space:
    """Put `Repeated` in place of each Sequence and Graph that the settings name.

    Args:
        is_strict: false if some rules may be meant for other policies.
    """
    if not settings.has_rows:
        return rows.padded(observed, {}, Repeated)
    leaves = rules.Leaves(one_of.as_tuples(acted))
    found = rules.over_rows(settings.picks, settings.for_each, leaves, is_strict=is_strict)
    most: dict[Path, int] = {}
    for place, over in found.items():
        leaf = leaves.each[place]
        path, space = rows.locate(observed, over.key, user := rules.said(leaf, over))
        room = _room(leaf, over, settings.fixed_actions)
        if room < 1 and space.shape is None:
            raise ValueError(f"{user} has no value for any row of {over.key!r}.")
        most[path] = min(most.get(path, room), room)  # A Discrete may have more values than rows.
    stated = rows.by_paths(observed, settings.max_rows) if found else {}
    return rows.padded(observed, most | stated, Repeated)


def _row_space(part: encoding.Part) -> Space:
    if isinstance(part, encoding.Repeated):
        return part.items.space
    if (leaf := part.leaf) is None:
        return gym.spaces.Box(-np.inf, np.inf, part.shape[1:])
    counts, starts = (np.reshape(x, leaf.shape)[0] for x in (leaf.branches, leaf.low))
    return gym.spaces.MultiDiscrete(np.atleast_1d(counts), start=np.atleast_1d(starts))


def with_room(trained: Candidates, room: Sizes, edges: Sizes) -> tuple[Space, Space]:
    """Give the observation and action spaces of an agent for any rows up to these numbers."""
    changed: dict[Path, Space] = {}
    for key, each in trained.rows.items():
        for table in each.tables:
            most = room[key] if table is each.nodes else rows.checked_edges(edges[key])
            changed |= {part.path: Repeated(_row_space(part), most) for part in table.parts}
    at = trained.encoding.columns()
    for path, (key, axis) in trained.limits.row_axes.items() if trained.limits else ():
        shape = [room[key] if i == axis else n for i, n in enumerate(at[path].shape)]
        changed[path] = gym.spaces.Box(-np.inf, np.inf, shape)
    observed = _spaces.map_leaves(changed.get, trained.encoding.space)
    if name := trained.mask_key:
        shapes = [[axis.length(room) for axis in mask.axes] for mask in trained.masks]
        mask = as_space(trained.nest([gym.spaces.Box(0, 1, shape) for shape in shapes]))
        parts = observed.spaces | {name: mask}  # type: ignore[attr-defined]
        observed = gym.spaces.Dict(list(parts.items()))

    acted: dict[Path, Space] = {}
    for part in trained.leaves:
        if not part.has_like_rows:
            raise ValueError(
                f"{part.rule} has other bounds in each row, so it acts only on the "
                f"{part.length} rows that it was trained with."
            )
        acted[part.env.path] = _resized(
            part.env, room[part.key] + trained.fixed_actions(part), is_pick=part.is_pick
        )
    return observed, _spaces.map_leaves(acted.get, trained.head.space)


def _resized(leaf: Leaf, length: int, *, is_pick: bool) -> Space:
    if leaf.kind == "discrete":
        return gym.spaces.Discrete(length, start=int(leaf.low[0]))
    if leaf.kind == "binary":
        return gym.spaces.MultiBinary([length, *leaf.shape[1:]])
    if is_pick:
        return gym.spaces.MultiDiscrete([length] * leaf.size, start=leaf.low)
    shape, dtype = (length, *leaf.shape[1:]), leaf.dtype.type
    low, high = (np.resize(end, shape).astype(dtype) for end in (leaf.low, leaf.high))
    if leaf.kind == "multi_discrete":
        return gym.spaces.MultiDiscrete(high - low + 1, dtype, start=low)
    if leaf.kind == "simplex":
        return type(leaf.space)(shape, dtype=dtype)
    return gym.spaces.Box(low, high, dtype=dtype)
