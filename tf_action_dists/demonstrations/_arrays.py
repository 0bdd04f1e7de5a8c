"""Check tables of steps against their spaces, and turn them into episodes."""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence

import gymnasium as gym
import numpy as np

from .. import _spaces
from .._action_tuple import ActionSpec
from .._spaces import one_of
from .._types import Space
from ._provider import DemonstrationProvider
from ._spec import BehaviorSpec, encoded_shape, observation_leaves
from ._tables import MASKS, Named, Table, Tree, arrays_in, column
from ._trajectory import Columns, DemonstrationTrajectory, trajectory_of

Spaces = tuple[Space | None, Space | None]  # of the observations and the actions
_COUNTED = (gym.spaces.Discrete, gym.spaces.MultiDiscrete)
_MOST_GUESSED = 4096  # whole numbers beyond it are taken for amounts, not for choices
_ROUNDING = 4 * float(np.finfo(np.float32).eps)


def _guessed(nests: Sequence[Tree], *, is_action: bool) -> Space:
    """The narrowest space for actions, and the widest for observations."""
    if isinstance(nests[0], Mapping):
        parts = {
            key: _guessed([nest[key] for nest in nests if key in nest], is_action=is_action)
            for key in nests[0]
        }
        if sorted(map(str, parts)) == sorted(map(str, range(len(parts)))):
            return gym.spaces.Tuple([parts[key] for key in sorted(parts, key=int)])
        return gym.spaces.Dict(parts)
    x = np.concatenate([x for x in nests if np.shape(x)[1:] == nests[0].shape[1:]])
    is_choice = x.dtype.kind in "biu" and np.abs(x, dtype=float).max() < _MOST_GUESSED
    if not (is_action or (is_choice and x.ndim == 1)):
        return gym.spaces.Box(-np.inf, np.inf, x.shape[1:] or (1,))
    if is_choice:
        start, last = np.minimum(x.min(0), 0).astype(int), np.maximum(x.max(0), 1).astype(int)
        if x[0].size == 1:
            return gym.spaces.Discrete((last - start).item() + 1, start=start.item())
        return gym.spaces.MultiDiscrete(last - start + 1, start=start)
    x = np.ma.masked_invalid(x.reshape(len(x), *x.shape[1:] or (1,)).astype(np.float32))
    return gym.spaces.Box(x.min(0).filled(0), x.max(0).filled(0))


class _Checker:
    """It raises at the first flawed row, or with `salvage` marks it in `flawed`."""

    def __init__(self, table: Table, salvage: bool) -> None:
        self._table, self._salvage = table, salvage
        self.flawed = np.zeros(table.ends[-1], bool)

    def _steps(self, x: np.ndarray) -> np.ndarray:
        """The rows of `x` that belong to steps. The others are episodes' last observations."""
        ends = self._table.ends
        return np.delete(
            np.arange(len(x)), ends + np.arange(len(ends)) if len(x) > ends[-1] else []
        )

    def _refuse(self, name: str, x: np.ndarray, wrong: np.ndarray, why: str) -> None:
        wrong = np.reshape(wrong, (len(x), -1))
        if wrong.any() and not self._salvage:
            row, place = np.argwhere(wrong)[0]
            raise ValueError(
                f"row {row} of {name!r} holds {x[row].ravel()[place]}, which is {why}. "
                "salvage=True (or --salvage) leaves such steps out"
            )
        self.flawed |= wrong[self._steps(x)].any(1)

    def leaves(self, space: Space, named: Named, *, is_action: bool) -> Iterator[np.ndarray]:
        """An array `[rows, ...]` for each leaf: in an action's order, or in an observation's."""
        name, value = named
        if (parts := _spaces.children(space)) is None:
            if isinstance(value, Mapping):
                raise ValueError(f"{name!r} has the parts {list(value)}, but its space is {space}")
            yield self._leaf(space, name, value, is_action)
            return
        given = {str(k): x for k, x in value.items()} if isinstance(value, Mapping) else {}
        if set(given) != set(map(str, parts)):
            needed = ", ".join(f"'{name}/{key}'" for key in parts)
            raise ValueError(
                f"the space is a nest, which needs {needed}, not {list(given) or name!r}"
            )
        for key in space.spaces if isinstance(space, gym.spaces.Dict) and not is_action else parts:
            below = Named(f"{name}/{key}", given[str(key)])
            yield from self.leaves(parts[key], below, is_action=is_action)

    def _leaf(self, space: Space, name: str, x: np.ndarray, is_action: bool) -> np.ndarray:
        if space.shape is None or _squeezed(x.shape[1:]) != _squeezed(space.shape):
            raise ValueError(
                f"each row of {name!r} has shape {x.shape[1:]}, which does not fit {space}"
            )
        x = self.finite(Named(name, x)).reshape(len(x), *space.shape)
        if not (is_action or isinstance(space, _COUNTED)):
            return x
        leaf = _spaces.leaf(space)
        low, high = (end.reshape(leaf.shape) for end in (leaf.low, leaf.high))
        kept = np.clip(np.round(x * 1.0) if leaf.is_discrete else x, low, high)
        slack = 0 if leaf.is_discrete else _ROUNDING * np.abs(kept)
        self._refuse(name, x, np.abs(x - kept) > slack, f"outside {leaf}")
        return kept.astype(np.int64) if leaf.is_discrete else kept

    def finite(self, named: Named) -> np.ndarray:
        name, x = named
        if x.dtype.kind != "f":
            return x
        wrong = ~(np.abs(x) <= np.finfo(np.float32).max)
        self._refuse(name, x, wrong, "not a finite number")
        return np.where(wrong, 0, x) if wrong.any() else x

    def split(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows of steps, and those after each episode, if there are any."""
        steps = self._steps(x)
        return (x[steps], np.delete(x, steps, 0)) if len(steps) < len(x) else (x, x[:0])


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [n for n in shape if n != 1]


def _encoded(space: Space, x: np.ndarray) -> np.ndarray:
    """`encode_observation`, for many rows."""
    if not isinstance(space, _COUNTED):
        return x.astype(np.float32, copy=False)
    leaf, hot = _spaces.leaf(space), np.zeros((len(x), *encoded_shape(space)), np.float32)
    places = x.reshape(len(x), -1) - leaf.low + np.cumsum((0, *leaf.branches[:-1]))
    np.put_along_axis(hot, places, 1, 1)
    return hot


class ArrayProvider(DemonstrationProvider):
    """The episodes of some tables. Its attributes are for `inspect`.

    Attributes:
        is_guessed: whether the action space was told from the data.
        unused: the names of arrays that have no known role.
    """

    def __init__(
        self, title: str, tables: Sequence[Table], spaces: Spaces, mask: str | None, salvage: bool
    ) -> None:
        if not tables:
            raise ValueError(f"{title} holds no episode.")
        observed, acted = spaces
        self.title, self.is_guessed = title, acted is None
        self.unused = sorted({name for table in tables for name in table.unused})
        self.has_rewards = all(table.rewards for table in tables)
        if observed is None:
            observed = _guessed([t.observations.value for t in tables], is_action=False)
        if acted is None:
            acted = _guessed([t.actions.value for t in tables], is_action=True)
            acted = _widened(acted, tables[0], mask)
        keys = observed.spaces if isinstance(observed, gym.spaces.Dict) else {}
        action_spec = ActionSpec.from_space(acted)
        names = [mask] if mask else MASKS if action_spec.discrete_branches else []
        self._key = next((key for key in names if key in keys), None)
        if mask and not (self._key or all(table.masks for table in tables)):
            raise ValueError(f"{title} has no mask {mask!r}, in its observations or beside them.")
        shapes = [encoded_shape(leaf) or () for leaf, _ in observation_leaves(observed)]
        self._spec = BehaviorSpec(shapes, action_spec, observed, self._key)
        self._trajectories: list[DemonstrationTrajectory] = []
        for table in tables:
            try:
                self._trajectories += self._episodes(table, _Checker(table, salvage))
            except ValueError as error:
                raise ValueError(f"{table.title}: {error}.") from None
        total = sum(int(table.ends[-1]) for table in tables)
        if not self._trajectories:
            raise ValueError(f"{title}: each of its {total} steps is flawed.")
        if lost := total - sum(map(len, self._trajectories)):
            warnings.warn(f"{title}: left out {lost} flawed steps of {total}.", stacklevel=3)

    def _mask(self, table: Table, checker: _Checker) -> np.ndarray:
        size, masks = sum(self._spec.action_spec.discrete_branches), table.masks
        if self._key:
            masks = Named(self._key, table.observations.value[self._key])
        parts = [Named(*x) for x in sorted(arrays_in(masks), key=lambda x: x[0])] if masks else []
        found = sum(math.prod(part.value.shape[1:]) for part in parts)
        if masks and found != size and not self._key:
            raise ValueError(f"{masks.name!r} has {found} entries, but the actions take {size}")
        if found != size or not size:  # an observation may hold a dependent leaf's
            return np.ones((table.ends[-1], size), bool)
        rows = (checker.split(checker.finite(part))[0] for part in parts)
        return np.hstack([x.reshape(len(x), -1) > 0 for x in rows])

    def _episodes(self, table: Table, checker: _Checker) -> Iterator[DemonstrationTrajectory]:
        spec, ends = self._spec, table.ends
        space, observed = one_of.as_tuples(spec.action_space), spec.observation_space
        pairs = zip(
            observation_leaves(observed),
            checker.leaves(observed, table.observations, is_action=False),
            strict=True,
        )
        obs, finals = zip(
            *(checker.split(_encoded(leaf, x)) for (leaf, _), x in pairs), strict=True
        )
        values = list(checker.leaves(space, table.actions, is_action=True))
        actions = spec.action_spec.to_tuple(_spaces.pack(space, values))
        reward, done, cut = (np.zeros(ends[-1], dtype) for dtype in (np.float32, bool, bool))
        if table.rewards:
            reward[:] = checker.finite(Named(table.rewards.name, column(table.rewards)))
        done[ends - 1], cut[ends - 1] = table.terminated | table.truncated, table.truncated
        mask = self._mask(table, checker)
        steps = Columns(list(obs), reward, done, cut, actions.continuous, actions.discrete, mask)
        gaps = np.flatnonzero(checker.flawed)
        cuts = np.unique([0, *ends, *gaps, *gaps + 1])
        for start, end in itertools.pairwise(cuts):
            if not checker.flawed[start]:
                episode = np.searchsorted(ends, end)
                is_known = ends[episode] == end and all(map(len, finals))
                final = [x[episode] for x in finals] if is_known else None
                yield trajectory_of(steps.rows(slice(start, end)), final, spec)

    def get_behavior_spec(self) -> BehaviorSpec:
        return self._spec

    def pop_trajectories(self) -> list[DemonstrationTrajectory]:
        trajectories, self._trajectories = self._trajectories, []
        return trajectories


def _widened(space: Space, table: Table, mask: str | None) -> Space:
    """A mask tells of choices that were never taken."""
    nest = table.observations.value if isinstance(table.observations.value, Mapping) else {}
    found = [nest.get(key) for key in (mask, *MASKS)] + [table.masks and table.masks.value]
    sizes = [x[0].size for x in found if isinstance(x, np.ndarray)]
    is_wider = sizes and isinstance(space, gym.spaces.Discrete) and sizes[0] > space.n
    return gym.spaces.Discrete(sizes[0], start=space.start) if is_wider else space  # type: ignore[attr-defined]
