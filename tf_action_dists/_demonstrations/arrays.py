"""Check tables of steps against their spaces, and turn them into episodes."""

from __future__ import annotations

import collections
import itertools
import warnings
from collections.abc import Iterator, Sequence

import gymnasium as gym
import numpy as np

from .. import _spaces
from .._action_tuple import ActionSpec
from .._spaces import one_of
from .checker import Checker, without_text
from .guesses import guessed, widened
from .masks import flat_mask
from .observations import compact, expanded
from .provider import DemonstrationProvider
from .spec import BehaviorSpec, Spaces, encoded_shape, observation_leaves
from .tables import MASKS, Named, Table, column
from .trajectory import Columns, DemonstrationTrajectory, trajectory_of


class ArrayProvider(DemonstrationProvider):
    """The episodes of some tables. Its attributes are for `inspect`.

    Attributes:
        is_guessed: whether the action space was told from the data.
        unused: the names of arrays or columns that have no known role.
        columns: those that each array was taken from, if the source is a log.
    """

    def __init__(
        self, title: str, tables: Sequence[Table], spaces: Spaces, mask: str | None, salvage: bool
    ) -> None:
        if not tables:
            raise ValueError(f"{title} holds no episode.")
        observed, acted = spaces
        self.title, self.is_guessed = title, acted is None
        self.unused = list(dict.fromkeys(name for table in tables for name in table.unused))
        origins = [table.origin.columns for table in tables if table.origin]
        self.columns = {name: x for each in origins for name, x in each.items()}
        self.has_rewards = all(table.rewards for table in tables)
        if observed is None:
            observed = guessed([t.observations.value for t in tables], is_action=False)
        if acted is None:
            acted = guessed([t.actions.value for t in tables], is_action=True)
            acted = widened(acted, tables[0], mask)
        self._given_space, observed = observed, without_text(observed)
        keys = observed.spaces if isinstance(observed, gym.spaces.Dict) else {}
        action_spec = ActionSpec.from_space(acted)
        names = [mask] if mask else MASKS if action_spec.discrete_branches else []
        self._key = next((key for key in names if key in keys), None)
        if mask and not (self._key or all(table.masks for table in tables)):
            raise ValueError(f"{title} has no mask {mask!r}, in its observations or beside them.")
        shapes = [encoded_shape(leaf) or () for leaf, _ in observation_leaves(observed)]
        self._spec = BehaviorSpec(shapes, action_spec, observed, self._key)
        self._trajectories: list[DemonstrationTrajectory] = []
        remarks = collections.Counter[str]()
        for table in tables:
            try:
                self._trajectories += self._episodes(table, checker := Checker(table, salvage))
            except ValueError as error:
                raise ValueError(f"{table.title}: {error}.") from None
            remarks += checker.remarks
        for remark, rows in remarks.items():
            warnings.warn(f"{title}: in {rows} row{'s' * (rows > 1)}, {remark}.", stacklevel=3)
        total = sum(int(table.ends[-1]) for table in tables)
        if not self._trajectories:
            raise ValueError(f"{title}: each of its {total} steps is flawed.")
        if lost := total - sum(map(len, self._trajectories)):
            warnings.warn(f"{title}: left out {lost} flawed steps of {total}.", stacklevel=3)

    def _mask(self, table: Table, checker: Checker) -> np.ndarray:
        spec, masks, found = self._spec.action_spec, table.masks, None
        if self._key:
            masks = Named(self._key, table.observations.value[self._key])
        if masks:
            masks = Named(masks.name, checker.of_steps(masks))
            found = flat_mask(spec, masks, is_observed=bool(self._key))
        return (
            np.ones((table.ends[-1], sum(spec.discrete_branches)), bool) if found is None else found
        )

    def _episodes(self, table: Table, checker: Checker) -> Iterator[DemonstrationTrajectory]:
        spec, ends = self._spec, table.ends
        space = one_of.as_tuples(spec.action_space)
        obs = [
            compact(leaf, x)
            for leaf, x in checker.leaves(self._given_space, table.observations, is_action=False)
        ]
        values = [x for _, x in checker.leaves(space, table.actions, is_action=True)]
        actions = spec.action_spec.to_tuple(_spaces.pack(space, values))
        reward, done, cut = (np.zeros(ends[-1], dtype) for dtype in (np.float32, bool, bool))
        if table.rewards:
            reward[:] = checker.finite(Named(table.rewards.name, column(table.rewards)))
        done[ends - 1], cut[ends - 1] = table.terminated | table.truncated, table.truncated
        mask = self._mask(table, checker)
        steps = Columns([], reward, done, cut, actions.continuous, actions.discrete, mask)
        gaps, have_finals = np.flatnonzero(checker.flawed), [len(x) > ends[-1] for x in obs]
        for start, end in itertools.pairwise(
            np.unique(np.concatenate([[0], ends, gaps, gaps + 1]))
        ):
            if checker.flawed[start]:
                continue
            # Slices copy nothing. Each earlier episode's last observation shifts them by a row.
            episode = np.searchsorted(ends, end)
            pairs = zip(obs, episode * np.array(have_finals), strict=True)
            own = [x[start + shift : end + shift] for x, shift in pairs]
            is_known = ends[episode] == end and all(have_finals)
            final = [expanded(x[end + episode]) for x in obs] if is_known else None
            yield trajectory_of(steps.rows(slice(start, end))._replace(obs=own), final, spec)

    def get_behavior_spec(self) -> BehaviorSpec:
        return self._spec

    def pop_trajectories(self) -> list[DemonstrationTrajectory]:
        trajectories, self._trajectories = self._trajectories, []
        return trajectories
