"""Find where the episodes of a table end, from all that its arrays say about it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

_VALUES_PER_CHUNK = 2**20


class Marks(NamedTuple):
    """What an array of starts, indices or ids states."""

    name: str
    ends: np.ndarray  # one past the last step of each episode but the last
    are_terminal: bool  # whether they count as terminations, if no flags say more


def _jumps(obs: np.ndarray, later: np.ndarray) -> np.ndarray:
    """Which steps have a next observation that is not the following step's observation."""
    jumps, size = np.zeros(len(obs), bool), max(_VALUES_PER_CHUNK // max(obs[0].size, 1), 1)
    for start in range(0, len(obs) - 1, size):
        a = obs[start + 1 : start + size + 1]
        b = later[start : start + len(a)]
        # The two arrays may have been saved with different precisions.
        same = a == b if a.dtype == b.dtype else np.isclose(a, b, 1e-6, 0)
        same |= (a != a) & (b != b)
        jumps[start : start + len(a)] = ~same.reshape(len(a), -1).all(1)
    return jumps


def _check_agreement(marks: Marks, flags: Mapping[str, tuple[str, np.ndarray]]) -> None:
    for role, (name, flag) in flags.items():
        if len(inside := np.setdiff1d(np.flatnonzero(flag[:-1]) + 1, marks.ends)):
            raise ValueError(
                f"{name!r} ends an episode at row {inside[0] - 1}, but {marks.name!r} does not"
            )
        is_flagged = np.any([x[marks.ends - 1] for _, x in flags.values()], 0)
        if role == "dones" and len(missed := marks.ends[~is_flagged]):
            raise ValueError(
                f"{marks.name!r} ends an episode at row {missed[0] - 1}, but {name!r} does not. If "
                "that leaves time limits out, name it 'terminations'"
            )


def find_ends(
    rows: int,
    marks: Marks | None,
    flags: Mapping[str, tuple[str, np.ndarray]],
    transitions: Sequence[tuple[np.ndarray, np.ndarray]],
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One past each episode's last step, and whether each was terminated, and truncated.

    Args:
        flags: the name and a flag for each step, of "terminations", "truncations" and "dones".
        transitions: each array of the observations, with that of the next observations.
    """
    terminated, truncated, done = (
        flags[role][1].copy() if role in flags else np.zeros(rows, bool)
        for role in ("terminations", "truncations", "dones")
    )
    terminated |= done & ~truncated
    if marks:
        _check_agreement(marks, flags)
        if marks.are_terminal and not flags.keys() & {"terminations", "dones"}:
            terminated[marks.ends - 1] = ~truncated[marks.ends - 1]
        truncated[marks.ends - 1] = True
        truncated[-1] |= not marks.are_terminal
    for obs, later in transitions:
        truncated |= _jumps(obs, later)
    ends = np.union1d(np.flatnonzero(terminated | truncated), [rows - 1]) + 1
    terminated, truncated = terminated[ends - 1], (truncated & ~terminated)[ends - 1]
    if transitions and not terminated[-1]:
        # No jump follows the last step, but its episode may be as long as those that were cut.
        lengths = np.diff(ends, prepend=0)
        truncated[-1] |= truncated.any() and lengths[-1] == lengths[truncated].max()
    return ends, terminated, truncated
