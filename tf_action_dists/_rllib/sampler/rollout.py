"""Step all of a runner's envs with one call of the agent, in the order of RLlib's sampler.

Like that one, it acts and steps the envs once more before it hands a batch over.
"""

from __future__ import annotations

import collections
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from ray.rllib.evaluation.rollout_worker import RolloutWorker
from ray.rllib.policy.sample_batch import DEFAULT_POLICY_ID, MultiAgentBatch

from ..._agent import ACTIONS, OBS, Agent
from ..._agent.agent import scalars
from ..._agent.columns import Columns
from .. import connectors
from ..agents import history_of
from ..private import ONLY_AGENT
from ..types import SampleBatch, Tree
from .episode import Episode
from .events import Events
from .table import Table, put, take
from .trajectories import Fragment, stored_actions, trajectory


class Results(NamedTuple):
    """A checked copy of the envs' answer to their actions."""

    encoded: Tree
    rewards: np.ndarray
    terminateds: np.ndarray
    truncateds: np.ndarray
    infos: np.ndarray
    failures: dict[int, Exception]  # RLlib has made these envs anew.


def _copied(infos: Sequence[object]) -> np.ndarray:
    copies = [connectors.copied_info(info) if info else {} for info in infos]
    return np.fromiter(copies, object, len(copies))


class Rollout:
    def __init__(self, worker: RolloutWorker) -> None:
        self.batches: collections.deque[MultiAgentBatch] = collections.deque()
        self._worker, self._envs = worker, worker.async_env.vector_env
        self._policy = policy = worker.policy_map[DEFAULT_POLICY_ID]
        self.agent: Agent = policy.agent
        self._history = history_of(policy, policy.view_requirements)
        self._count, self.table = self._envs.num_envs, Table(self._envs.num_envs)
        self._fragments = [Fragment() for _ in range(self._count)]
        self._firsts = [
            0
        ] * self._count  # Each env's rows from this step on are in no fragment yet.
        self._events = Events(worker)
        self._truncates = worker.config.batch_mode == "truncate_episodes"
        self._episodes: list[Episode] = []
        self._row: Columns = {}  # This is what is known so far of the table's next step.
        self._results: Results | None = None
        self.store: Callable[[Columns], None] | None = None  # It takes trajectories from batches.
        self.follow_worker()

    def abandon(self) -> None:
        """RLlib's sampler resets these envs by itself."""

    def is_current(self) -> bool:
        """Whether the agent is still the policy's, which a restore may have built anew."""
        return self.agent is self._worker.get_policy().agent

    def follow_worker(self) -> None:
        """Take up what a program may change between samples."""
        self._updates = connectors.updates_filter(self._policy)
        self._is_watched = self._events.watches_steps

    def step(self, act: Callable[[Columns], Columns] | None = None) -> None:
        agent, views, clock = self.agent, self._policy.view_requirements, [time.time()]
        past = self._begin() if self._results is None else self._observe(self._results)
        row = self._row
        clock.append(time.time())
        outputs = (act or agent.step)(
            {OBS: row[OBS], **{name: past[name] for name in agent.history.recalled}}
        )
        clock.append(time.time())
        sent = agent.decoding(outputs[ACTIONS])
        self._outputs = outputs | {ACTIONS: stored_actions(agent, self._history, outputs[ACTIONS])}
        row.update((name, x) for name, x in (past | self._outputs).items() if name in views)
        self._past = past
        clock.append(time.time())
        self._results = self._read(*self._envs.vector_step(sent))
        self._events.timed(*clock, time.time())

    def _read(
        self, obs: Sequence[Tree], rewards: Sequence[ArrayLike], *rest: Sequence[ArrayLike]
    ) -> Results:
        failures = {env: x for env, x in enumerate(obs) if isinstance(x, Exception)}
        if failures:
            stand_in = self.agent.encoding.space.sample()
            obs = [stand_in if env in failures else x for env, x in enumerate(obs)]
        terminateds, truncateds, infos = rest
        ends = scalars(terminateds, bool, "terminated"), scalars(truncateds, bool, "truncated")
        encoded = self.agent.encoding(obs)
        return Results(encoded, self.agent.rewards(rewards), *ends, _copied(infos), failures)

    def _begin(self) -> Columns:
        obs, infos = self._envs.vector_reset()
        self._row = {OBS: self.agent.observe(obs, update=self._updates)}
        self._row[SampleBatch.INFOS] = _copied(infos)
        for env in range(self._count):
            self._episodes.append(self._events.created(env))
            self._start(self._episodes[env])
        return self._history.start(self._count)

    def _observe(self, results: Results) -> Columns:
        """Finish the table's step, reset the envs that are done, and give the next step's past."""
        table, row, rewards = self.table, self._row, results.rewards.astype(np.float32)
        row[SampleBatch.REWARDS] = rewards
        row[SampleBatch.TERMINATEDS], row[SampleBatch.TRUNCATEDS] = results[2:4]
        if table.is_full:
            table.forget(min(self._firsts))
        table.append(row)
        steps = list(zip(*(x.tolist() for x in results[1:5]), strict=True))
        ended = [env for env, step in enumerate(steps) if step[1] or step[2]]

        # The filter sees an env's last observation, then its first, and then the next env's.
        firsts, start = {}, 0
        for stop in dict.fromkeys([*(env + 1 for env in ended), self._count]):
            if (envs := slice(start, stop - (stop - 1 in results.failures))).stop > start:
                encoded = take(results.encoded, envs) if ended else results.encoded
                seen = self.agent.filtered(encoded, update=self._updates)
                table.write(SampleBatch.NEXT_OBS, seen, envs)
            for env in range(start, stop):
                self._advance(env, steps[env], results.failures.get(env))
            if stop - 1 in ended:
                firsts[stop - 1] = self._reset(stop - 1)
            start = stop

        past = self._history.after(self._past, self._outputs | {SampleBatch.REWARDS: rewards})
        if not ended:
            self._row = {OBS: seen, SampleBatch.INFOS: results.infos}
            return past
        is_known = SampleBatch.NEXT_OBS in table  # It is not if every env fails its first step.
        obs = table.latest(SampleBatch.NEXT_OBS) if is_known else take(row[OBS], slice(None))
        self._row = {OBS: obs, SampleBatch.INFOS: results.infos}
        for env, (first, info) in firsts.items():
            put(obs, slice(env, env + 1), first)
            results.infos[env] = {env: {ONLY_AGENT: info}}  # RLlib stores it so.
        return self._history.restarted(past, ended) if past else past

    def _advance(self, env: int, step: Tree, failure: Exception | None) -> None:
        """Count one env's step, and postprocess its trajectory if that ends here."""
        episode, fragment, events = self._episodes[env], self._fragments[env], self._events
        if failure is not None:
            events.report_failure()
            self._firsts[env] = self.table.end  # Its unfinished steps are dropped.
            events.ended(env, failure)
            return
        episode.record(ONLY_AGENT, DEFAULT_POLICY_ID, *step)
        episode.step()
        if self._is_watched:
            events.stepped(episode)
        has_ended, count = step[1] or step[2], self.table.end - self._firsts[env]
        is_full = fragment.env_steps + count >= self._worker.sampler.rollout_fragment_length
        if has_ended or (is_full and self._truncates):
            self._postprocess(episode, count)
        if has_ended:
            events.report(episode)
            events.ended(env, episode)
        if is_full if self._truncates else has_ended:
            self.batches.append(fragment.take(self._worker.policy_map))

    def _postprocess(self, episode: Episode, count: int) -> None:
        table, env = self.table, episode.env_id
        first, self._firsts[env] = self._firsts[env], table.end

        def read(name: str, stride: int) -> Tree | None:
            if name == SampleBatch.T:
                return np.arange(episode.length - count, episode.length)
            return table.read(name, env, first, stride) if name in table else None

        if not self.store:
            own = trajectory(episode, ONLY_AGENT, count, read)
            self._fragments[env].add(episode, {ONLY_AGENT: own})
        elif episode.trains(ONLY_AGENT):
            self.store(table.columns(env, first))
        self._fragments[env].env_steps += count

    def _reset(self, env: int) -> tuple[Tree, Tree]:
        """Begin an env's next episode, and give its first observation and info."""
        self._episodes[env] = episode = self._events.created(env)
        while isinstance((reset := self._envs.reset_at(env))[0], Exception):
            self._events.report_failure()
        first = self.agent.observe([reset[0]], update=self._updates)
        self._start(episode)
        return first, connectors.copied_info(reset[1])

    def _start(self, episode: Episode) -> None:
        self._events.started(episode)
        episode.join(ONLY_AGENT)
        episode.step()
