"""The agents that one policy plays, over all of a runner's envs."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import tree
from numpy.typing import ArrayLike

from ..._agent import ACTIONS, OBS, Agent
from ..._agent.columns import REWARDS, Columns
from .. import connectors
from ..agents import history_of
from ..types import Policy, SampleBatch, Tree
from .table import Slots
from .trajectories import stored_actions


class Lane:
    """One agent in one episode.

    Attributes:
        slot: that of its step under way, or None before its first and after its last.
        steps: the slots of its complete steps that no trajectory holds yet.
    """

    __slots__ = ("agent", "env", "has_left", "slot", "squad", "steps")

    def __init__(self, env: int, agent: Hashable, squad: Squad) -> None:
        self.env, self.agent, self.squad, self.has_left = env, agent, squad, False
        self.slot: int | None = None
        self.steps: list[int] = []


class Arrival(NamedTuple):
    """What an env has told an agent."""

    lane: Lane
    obs: Tree
    info: Tree
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    t: int = 0


class Squad:
    """An agent's step begins when it is to move, and is complete when it next hears of the env."""

    def __init__(self, name: str, policy: Policy) -> None:
        self.name, self.policy, self.slots = name, policy, Slots()
        self.agent: Agent = policy.agent
        self.updates_filter = connectors.updates_filter(policy)
        self.arrivals: list[Arrival] = []
        self._history = history_of(policy, policy.view_requirements)
        self._movers: list[Lane] = []

    def reward(self, given: ArrayLike) -> float:
        if type(given) is float and not self.agent.reward_limit:
            return given
        return self.agent.rewards([given]).item()

    def observe(self) -> None:
        """Take in the arrivals, in their order, which is that in which the filter sees them."""
        arrivals, self.arrivals = self.arrivals, []
        if not arrivals:
            return
        seen = self.agent.observe([each.obs for each in arrivals], update=self.updates_filter)
        before = [each.lane.slot for each in arrivals]
        if old := [i for i, slot in enumerate(before) if slot is not None]:
            self._complete([arrivals[i] for i in old], _rows(seen, old))
        if moving := [i for i, each in enumerate(arrivals) if not each.lane.has_left]:
            slots = self.slots.allot(len(moving))
            infos = np.fromiter((arrivals[i].info for i in moving), object, len(moving))
            self.slots.write(slots, {OBS: _rows(seen, moving), SampleBatch.INFOS: infos})
            if self._history.recalled:
                self._recall(slots, [before[i] for i in moving])
            for i, slot in zip(moving, slots, strict=True):
                arrivals[i].lane.slot = slot
                self._movers.append(arrivals[i].lane)

    def dismiss(self, arrival: Arrival) -> None:
        """End the step of an agent that the env has left without a last observation.

        It gets its latest one again. RLlib would draw one, and spoil the filter with it.
        """
        assert arrival.lane.slot is not None
        self._complete([arrival], self.slots.read(OBS, [arrival.lane.slot]))

    def _complete(self, arrivals: Sequence[Arrival], seen: Tree) -> None:
        lanes, _, _, rewards, terminateds, truncateds, times = zip(*arrivals, strict=True)
        columns = {
            SampleBatch.NEXT_OBS: seen,
            REWARDS: np.array(rewards, np.float32),
            SampleBatch.TERMINATEDS: np.array(terminateds),
            SampleBatch.TRUNCATEDS: np.array(truncateds),
            SampleBatch.T: np.array(times),
        }
        self.slots.write([lane.slot for lane in lanes], columns)
        for lane in lanes:
            lane.steps.append(lane.slot)
            lane.slot = None

    def _recall(self, slots: list[int], before: list[int | None]) -> None:
        history = self._history
        self.slots.write(slots, history.start(len(slots)))
        if pairs := [pair for pair in zip(slots, before, strict=True) if pair[1] is not None]:
            new, old = map(list, zip(*pairs, strict=True))
            past = {name: self.slots.read(name, old) for name in history.recalled}
            step = {x.source: self.slots.read(x.source, old) for x in history.recalled.values()}
            self.slots.write(new, history.after(past, step))

    def infer(self) -> Columns:
        """One call for all that are to move."""
        slots = np.array([lane.slot for lane in self._movers])
        names = OBS, *self.agent.history.recalled
        outputs = self.agent.step({name: self.slots.read(name, slots) for name in names})
        stored = stored_actions(self.agent, self._history, outputs[ACTIONS])
        self.slots.write(slots, outputs | {ACTIONS: stored})
        return outputs

    def send(self, outputs: Columns, actions: dict[int, dict[Hashable, Tree]]) -> None:
        for lane, action in zip(self._movers, self.agent.decoding(outputs[ACTIONS]), strict=True):
            actions[lane.env][lane.agent] = action
        self._movers = []

    def release(self, lane: Lane) -> None:
        self.slots.release(lane.steps)
        lane.steps = []


def _rows(x: Tree, rows: list[int]) -> Tree:
    if type(x) is np.ndarray:
        return x if len(rows) == len(x) else x[rows]
    return tree.map_structure(lambda part: part[rows], x)
