"""Episodes, as a list of steps for users and as columns for everything that must be fast."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _spaces
from .._action_tuple import ActionSpec, ActionTuple, join_columns
from .._spaces import one_of
from .._spaces.conditions import OnlyIf, active_elements, of_one_ofs
from .observations import Rows, expanded, joined
from .spec import BehaviorSpec


class DemonstrationExperience(NamedTuple):
    """One decision, and what it earned.

    Attributes:
        obs: an array for each part of the observation.
        reward: what the action earned.
        done: the episode ended, for any reason.
        action: the action, in one row.
        prev_action: that of the step before.
        action_mask: flat over the branches, and true where a value is allowed.
        interrupted: the episode ended at a time limit.
    """

    obs: list[np.ndarray]
    reward: float
    done: bool
    action: ActionTuple
    prev_action: ActionTuple
    action_mask: np.ndarray
    interrupted: bool


class Columns(NamedTuple):
    """A row per step."""

    obs: list[Rows]
    reward: np.ndarray
    done: np.ndarray
    interrupted: np.ndarray
    continuous: np.ndarray
    discrete: np.ndarray
    mask: np.ndarray

    def rows(self, index: Any) -> Columns:
        return Columns([x[index] for x in self.obs], *(x[index] for x in self[1:]))  # type: ignore[index]


def join(trajectories: Sequence[DemonstrationTrajectory], *, with_obs: bool = True) -> Columns:
    columns = [t._columns for t in trajectories if len(t)]
    if not columns:
        raise ValueError("The demonstrations hold no steps. A provider is empty once popped.")
    obs, *rest = zip(*columns, strict=True)
    parts = zip(*obs, strict=True) if with_obs else ()
    return Columns(list(map(joined, parts)), *map(np.concatenate, rest))


def active_columns(
    c: Columns, spec: ActionSpec, conditions: Sequence[OnlyIf] | None = None
) -> list[np.ndarray]:
    """Find the active continuous and discrete columns. By default, only OneOfs decide that."""
    space = one_of.as_tuples(spec.to_space())
    leaves = _spaces.leaves(space)
    conditions = of_one_ofs(space) if conditions is None else conditions
    each = active_elements(leaves, conditions, c.discrete)
    return [half > 0 for half in join_columns(leaves, each)]


def breaks_mask(
    c: Columns, spec: ActionSpec, conditions: Sequence[OnlyIf] | None = None
) -> np.ndarray:
    """Which steps take an action that their mask forbids. Unity does not mask a human's play."""
    if not c.mask.shape[1]:
        return np.zeros(len(c.mask), bool)
    first = np.cumsum((0, *spec.discrete_branches), dtype=int)[:-1]
    is_forbidden = np.logical_not(np.take_along_axis(c.mask, c.discrete + first, 1))
    return (is_forbidden & active_columns(c, spec, conditions)[1]).any(1)


def learnable(
    c: Columns,
    spec: ActionSpec,
    *,
    is_masked: bool = True,
    conditions: Sequence[OnlyIf] | None = None,
) -> tuple[np.ndarray, str]:
    """The indices of the steps that a policy can learn from, and a note on the others, if any."""
    is_finite = np.ones(len(c.reward), bool)
    for x in c.obs:
        if isinstance(x, np.ndarray) and x.dtype.kind == "f":
            is_finite &= np.isfinite(x).all(tuple(range(1, x.ndim)))
    faults = {
        "take an action that their mask forbids": breaks_mask(c, spec, conditions) & is_masked,
        "have an observation that is not finite": ~is_finite,
    }
    usable = np.flatnonzero(~np.any(list(faults.values()), 0))
    causes = " and ".join(f"{rows.sum()} {cause}" for cause, rows in faults.items() if rows.any())
    note = causes and f"Of {len(c.reward)} steps, {causes}. They are left out."
    if not len(usable):
        raise ValueError(f"{note} That leaves none; check the alignment.")
    return usable, note


class DemonstrationTrajectory:
    """One episode. `final_obs` is the observation after its last step, if that is known."""

    def __init__(
        self,
        experiences: Iterable[DemonstrationExperience],
        final_obs: list[np.ndarray] | None = None,
    ) -> None:
        self._steps: list[DemonstrationExperience] | Columns = list(experiences)
        self._spec: BehaviorSpec | None = None
        self.final_obs = final_obs

    def __len__(self) -> int:
        return len(self._steps.reward if isinstance(self._steps, Columns) else self._steps)

    @property
    def experiences(self) -> list[DemonstrationExperience]:
        if isinstance(c := self._steps, Columns):  # the objects outweigh the data, so they wait
            zero = ActionTuple(np.zeros_like(c.continuous[:1]), np.zeros_like(c.discrete[:1]))
            actions = [zero, *map(ActionTuple, c.continuous[:, None], c.discrete[:, None])]
            self._steps = [
                DemonstrationExperience(
                    [expanded(x[t]) for x in c.obs],
                    reward,
                    bool(c.done[t]),
                    actions[t + 1],
                    actions[t],
                    c.mask[t],
                    bool(c.interrupted[t]),
                )
                for t, reward in enumerate(c.reward.tolist())
            ]
        return self._steps  # type: ignore[return-value]

    @property
    def _columns(self) -> Columns:
        if isinstance(steps := self._steps, Columns):
            return steps
        if not steps:
            raise ValueError("The trajectory holds no steps.")
        return Columns(
            [np.array(x, np.float32) for x in zip(*(e.obs for e in steps), strict=True)],
            np.array([e.reward for e in steps], np.float32),
            np.array([e.done for e in steps], bool),
            np.array([e.interrupted for e in steps], bool),
            np.concatenate([e.action.continuous for e in steps]),
            np.concatenate([e.action.discrete for e in steps]),
            np.array([() if e.action_mask is None else e.action_mask for e in steps], bool),
        )

    def to_sample_batch(self) -> Any:
        """An RLlib SampleBatch, flattened as RLlib flattens, with actions in the env's units.

        It also has a column `action_mask`.
        """
        from ray.rllib.policy.sample_batch import SampleBatch

        c, steps = self._columns, len(self)
        seen = list(map(expanded, c.obs))
        final = [x[-1] for x in seen] if self.final_obs is None else self.final_obs
        obs = flat_observations(
            [np.concatenate([x, [y]]) for x, y in zip(seen, final, strict=True)], steps + 1
        )
        actions = self._flat_actions(c)
        return SampleBatch(
            {
                SampleBatch.OBS: obs[:-1],
                SampleBatch.NEXT_OBS: obs[1:],
                SampleBatch.ACTIONS: actions,
                SampleBatch.PREV_ACTIONS: np.concatenate(
                    [np.zeros_like(actions[:1]), actions[:-1]]
                ),
                SampleBatch.REWARDS: c.reward,
                SampleBatch.TERMINATEDS: c.done & ~c.interrupted,
                SampleBatch.TRUNCATEDS: c.done & c.interrupted,
                SampleBatch.T: np.arange(steps),
                SampleBatch.EPS_ID: np.full(steps, np.random.default_rng().integers(2**62)),
                "action_mask": c.mask,
            }
        )

    def _flat_actions(self, c: Columns) -> np.ndarray:
        if self._spec is None:
            if c.continuous.shape[1]:
                return np.hstack([c.continuous, c.discrete], dtype=np.float32)
            return c.discrete[:, 0] if c.discrete.shape[1] == 1 else c.discrete
        space = one_of.as_tuples(self._spec.action_space)
        nest = self._spec.action_spec.from_tuple(ActionTuple(c.continuous, c.discrete))
        return side_by_side(_spaces.unpack(space, nest)) if _spaces.children(space) else nest


def trajectory_of(
    columns: Columns, final_obs: list[np.ndarray] | None, spec: BehaviorSpec
) -> DemonstrationTrajectory:
    trajectory = DemonstrationTrajectory([], final_obs)
    trajectory._steps, trajectory._spec = columns, spec
    return trajectory


def side_by_side(leaves: list[np.ndarray]) -> np.ndarray:
    return np.hstack([x.reshape(len(x), math.prod(x.shape[1:])) for x in leaves], dtype=np.float32)


def flat_observations(rows: Sequence[Rows], steps: int) -> np.ndarray:
    """The only non-empty observation as it is; several joined into vectors; none as a zero."""
    parts = [x for x in map(expanded, rows) if math.prod(x.shape[1:])]
    parts = parts or [np.zeros((steps, 1), np.float32)]
    return parts[0] if len(parts) == 1 else side_by_side(parts)
