"""Join a file's records into steps and episodes. docs/reference/formats.md has the rules."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .records import Records
from .spec import BehaviorSpec
from .trajectory import Columns, DemonstrationTrajectory, trajectory_of


class Episodes(NamedTuple):
    trajectories: list[DemonstrationTrajectory]
    left_out: int  # steps that a flawed record is part of
    early_reward: float  # on the first records of episodes, before any decision


def _successors(ids: np.ndarray, done: np.ndarray) -> np.ndarray:
    """The index of each record's next one of the same agent, or -1.

    Ids change within one agent's recording too. Agents are interleaved only if an id returns.
    """
    order = np.argsort(ids, kind="stable")
    first, second = (x[ids[order[:-1]] == ids[order[1:]]] for x in (order[:-1], order[1:]))
    if not ((second - first > 1) & ~done[first]).any():
        return np.append(np.arange(1, len(ids)), -1)
    successors = np.full(len(ids), -1)
    successors[first] = second
    return successors


def split(records: Records, c: Columns, alignment: str, spec: BehaviorSpec) -> Episodes:
    """A record's decision earns the next one's reward, and ends the episode if that is done."""
    ids, has_action = np.frombuffer(records.ids, np.int32), np.array(records.has_action)
    successors, is_late = _successors(ids, c.done), alignment == "recorder"
    t = np.flatnonzero((successors >= 0) & ~(c.done & is_late))
    if (successors[t] != t + 1).any():  # each agent's steps together, in the order of their starts
        _, starts, agent = np.unique(ids, return_index=True, return_inverse=True)
        t = t[np.argsort(starts[agent[t]], kind="stable")]
    early_reward = float(np.delete(c.reward, successors[t]).sum(dtype=float))

    acted = successors[t] if is_late else t
    # A last record lacks its action if the alignment was chosen against the file's own.
    t, acted = (x[has_action[acted] | (successors[acted] >= 0)] for x in (t, acted))
    is_flawed = (
        np.isin(acted, records.flawed["action"])
        | np.isin(t, records.flawed["observation"])
        | np.isin(successors[t], records.flawed["observation"] + records.flawed["reward"])
    )
    if len(missing := acted[~has_action[acted]]) and not records.salvage:
        raise ValueError(f"record {missing[0]}: it holds no action")
    is_flawed |= ~has_action[acted]
    t, acted = t[~is_flawed], acted[~is_flawed]
    if not len(t):
        raise ValueError("it holds no step")

    after = successors[t]
    steps = Columns(
        [x[t] for x in c.obs], c.reward[after], c.done[after], c.interrupted[after],
        c.continuous[acted], c.discrete[acted], c.mask[t],
    )  # fmt: skip
    ends = np.flatnonzero(steps.done | (after != np.append(t[1:], -1))) + 1
    finals = [np.asarray(x[after[ends - 1]]) for x in c.obs]
    trajectories = [
        trajectory_of(steps.rows(slice(start, end)), [x[i] for x in finals], spec)
        for i, (start, end) in enumerate(zip([0, *ends[:-1]], ends, strict=True))
    ]
    return Episodes(trajectories, int(is_flawed.sum()), early_reward)
