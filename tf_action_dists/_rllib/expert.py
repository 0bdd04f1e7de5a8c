"""Draw an expert's recorded steps, in the form in which one policy learns from them."""

from __future__ import annotations

import functools
import warnings

import numpy as np
import tree

from .. import _spaces
from .._action_tuple import ActionSpec
from .._agent.columns import ACTIONS, OBS, REWARDS, Columns
from .._demonstrations.recording import Recording
from .._demonstrations.spec import BehaviorSpec
from .._demonstrations.trajectory import learnable
from .._q_learning.transitions import N_STEP, NEXT_OBS, TERMINATEDS
from .._spaces import codec
from .recordings import Translator
from .types import Policy


class Expert:
    """It leaves out, with a warning, the steps that the policy could not have taken."""

    def __init__(self, policy: Policy, spec: BehaviorSpec, recording: Recording) -> None:
        self._policy, self.recording, steps = policy, recording, recording.steps
        self._translator = translator = Translator(policy, spec)
        seed, index = policy.config["seed"], policy.config.get("worker_index", 0)
        self._rng = np.random.default_rng(None if seed is None else [seed, index])
        usable, note = learnable(
            steps,
            ActionSpec.from_space(policy.action_space),
            is_masked=bool(translator.mask_key),
            conditions=getattr(translator.agent.head, "conditions", None),
        )
        self._usable, other = translator.feasible(steps, usable)
        for message in filter(None, (note, other)):
            warnings.warn(message, stacklevel=1)

    def rows(self, count: int) -> np.ndarray:
        return self._usable[self._rng.integers(len(self._usable), size=count)]

    def decisions(self, rows: np.ndarray) -> Columns:
        """Give the observations as the network takes them now, and the actions."""
        steps, space = self.recording.steps.rows(rows), self._policy.action_space
        obs = self._translator.observations(steps)
        actions = self._translator.actions(steps)
        is_flat = _spaces.children(space) and not self._policy.config["_disable_action_flattening"]
        pack = codec.to_columns if is_flat else _spaces.pack
        return {OBS: self._filtered(obs), ACTIONS: pack(space, actions)}

    def _filtered(self, encoded: np.ndarray) -> np.ndarray:
        """An expert varies what the policy has not yet seen vary, which has no finite score."""
        filter_ = self._translator.agent.filter
        return encoded if filter_ is None else filter_.clipped(encoded)

    @functools.cached_property
    def _spans(self) -> tuple[np.ndarray, np.ndarray]:
        """Give the first row of each transition, and one past its last.

        It spans `n_step` steps, or ends sooner with its episode or before a step that is left out.
        What it leads to must be known, unless the episode terminated.
        """
        recording, rows = self.recording, self._usable
        steps, ends = recording.steps, recording.ends
        is_known = recording.terminated | (recording.has_finals & self._translator.sees_finals)
        lasts = np.append(np.flatnonzero(np.diff(rows) > 1), len(rows) - 1)
        stops = np.union1d(ends, rows[lasts] + 1)
        stops = stops[stops.searchsorted(rows, "right")]
        stops -= ~np.isin(stops, ends[is_known])
        lost = steps.reward[ends[~is_known] - 1]
        if len(lost) and lost.max() > np.delete(steps.reward, ends - 1).max(initial=-np.inf):
            warnings.warn(
                "The demonstrations earn most in last steps that have no termination and no next "
                "observation, so those rewards are not replayed. Give them one or the other.",
                stacklevel=1,
            )
        is_whole = rows < stops
        return rows[is_whole], np.minimum(rows + self._policy.config["n_step"], stops)[is_whole]

    @property
    def has_transitions(self) -> bool:
        return self.recording.has_transitions and len(self._spans[0]) > 0

    def transitions(self, count: int) -> Columns:
        """Draw rows like a replay buffer's, with sums of the policy's `n_step` rewards."""
        recording, config, (starts, stops) = self.recording, self._policy.config, self._spans
        drawn, steps = self._rng.integers(len(starts), size=count), recording.steps
        start, stop, ahead = starts[drawn], stops[drawn], np.arange(config["n_step"])
        rewards = steps.reward[np.minimum(start[:, None] + ahead, stop[:, None] - 1)]
        rewards = self._translator.agent.clipped(rewards) * (ahead < (stop - start)[:, None])
        episode = recording.ends.searchsorted(stop)
        is_last = recording.ends[episode] == stop
        later = self._translator.observations(steps.rows(stop - is_last))
        if (is_final := is_last & recording.has_finals[episode]).any():
            later[is_final] = self._translator.observations(recording.finals(episode[is_final]))
        return self.decisions(start) | {
            REWARDS: (rewards @ config["gamma"] ** ahead).astype(np.float32),
            NEXT_OBS: self._filtered(later),
            TERMINATEDS: is_last & steps.done[stop - 1] & ~steps.interrupted[stop - 1],
            N_STEP: (stop - start).astype(np.int32),
        }

    def mixed(self, replayed: Columns, count: int) -> Columns:
        """Give the columns that change when transitions take the place of the last rows."""

        def joined(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
            theirs = np.reshape(theirs, (count, *ours.shape[1:]))
            return np.concatenate([ours[:-count], theirs], dtype=ours.dtype, casting="unsafe")

        drawn = self.transitions(count)
        return {name: tree.map_structure(joined, replayed[name], x) for name, x in drawn.items()}
