"""Step all of a runner's envs with one call of the agent, in the order of RLlib's sampler.

Like that one, it acts and steps the envs once more before it hands a batch over.
"""

from __future__ import annotations

import collections
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tree
from numpy.typing import ArrayLike
from ray.rllib.algorithms.callbacks import DefaultCallbacks
from ray.rllib.evaluation.metrics import RolloutMetrics
from ray.rllib.evaluation.rollout_worker import RolloutWorker
from ray.rllib.policy.sample_batch import DEFAULT_POLICY_ID, MultiAgentBatch

from ..._agent import ACTIONS, OBS, PREV_ACTIONS, Agent
from ..._agent.agent import narrowed, scalars
from ..._agent.columns import Columns
from .. import connectors, private
from ..agents import history_of
from ..types import SampleBatch, Tree
from .episode import Episode
from .table import Table, put, take
from .trajectories import Fragment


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
        self._truncates = worker.config.batch_mode == "truncate_episodes"
        self._episodes: list[Episode] = []
        self._row: Columns = {}  # This is what is known so far of the table's next step.
        self._results: Results | None = None
        self.store: Callable[[Columns], None] | None = None  # It takes trajectories from batches.
        self.follow_worker()

    def follow_worker(self) -> None:
        """Take up what a program may change between samples."""
        self._updates = connectors.updates_filter(self._policy)
        watcher = getattr(self._worker.callbacks.on_episode_step, "__func__", None)
        self._is_watched = watcher is not DefaultCallbacks.on_episode_step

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
        self._outputs = outputs | {ACTIONS: self._stored(outputs[ACTIONS], past)}
        row.update((name, x) for name, x in (past | self._outputs).items() if name in views)
        self._past = past
        clock.append(time.time())
        self._results = self._read(*self._envs.vector_step(sent))
        stats = self._worker.sampler.perf_stats
        stats.incr("iters", 1)
        stats.incr("env_wait_time", time.time() - clock[3])
        stats.incr("action_processing_time", clock[3] - clock[2])
        stats.incr("inference_time", clock[2] - clock[1])
        stats.incr("raw_obs_processing_time", clock[1] - clock[0])

    def _stored(self, actions: Tree, past: Columns) -> Tree:
        """RLlib stacks an episode's actions together with the zeros before its first."""
        stored = self.agent.decoding.stored(actions)
        if PREV_ACTIONS not in past:
            return stored
        return tree.map_structure(
            lambda x, zeros: narrowed(x.astype(np.result_type(x, zeros), copy=False)),
            stored,
            self._history.recalled[PREV_ACTIONS].start,
            check_types=False,
        )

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
            self._episodes.append(self._created(env))
            self._start(self._episodes[env])
        return self._history.start(self._count)

    def _observe(self, results: Results) -> Columns:
        """Finish the table's step, reset the envs that are done, and give the next step's past."""
        table, row, rewards = self.table, self._row, results.rewards.astype(np.float32)
        row[SampleBatch.REWARDS] = rewards
        row[SampleBatch.TERMINATEDS], row[SampleBatch.TRUNCATEDS] = results[2:4]
        if table.is_full:
            table.forget(min(fragment.first for fragment in self._fragments))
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
            results.infos[env] = {env: {private.ONLY_AGENT: info}}  # RLlib stores it so.
        return self._history.restarted(past, ended) if past else past

    def _advance(self, env: int, step: Tree, failure: Exception | None) -> None:
        """Count one env's step, and postprocess its trajectory if that ends here."""
        episode, fragment, sampler = self._episodes[env], self._fragments[env], self._worker.sampler
        if failure is not None:
            sampler.metrics_queue.put(RolloutMetrics(episode_faulty=True))
            fragment.first = self.table.end  # Its unfinished steps are dropped.
            self._end(env, failure)
            return
        episode.add(*step)
        if self._is_watched:
            self._call("on_episode_step", env, episode)
        has_ended = step[1] or step[2]
        is_full = fragment.steps(self.table) >= sampler.rollout_fragment_length
        if has_ended or is_full:
            fragment.close_piece(self.table, self._policy, episode, self.store)
        if has_ended:
            for metrics in self._metrics(episode):
                sampler.metrics_queue.put(metrics)
            self._end(env, episode)
        if is_full if self._truncates else has_ended:
            self.batches.append(fragment.take(self._policy))

    def _reset(self, env: int) -> tuple[Tree, Tree]:
        """Begin an env's next episode, and give its first observation and info."""
        self._episodes[env] = episode = self._created(env)
        while isinstance((reset := self._envs.reset_at(env))[0], Exception):
            self._worker.sampler.metrics_queue.put(RolloutMetrics(episode_faulty=True))
        first = self.agent.observe([reset[0]], update=self._updates)
        self._start(episode)
        return first, connectors.copied_info(reset[1])

    def _metrics(self, episode: Episode) -> list[RolloutMetrics]:
        if (games := private.atari_metrics(self._worker.async_env)) is not None:
            return games  # An Atari episode ends with each life, but RLlib reports whole games.
        metrics = RolloutMetrics(
            episode_length=episode.length,
            episode_reward=episode.total_reward,
            agent_rewards=dict(episode.agent_rewards),
            custom_metrics=episode.custom_metrics,
            perf_stats={},
            hist_data=episode.hist_data,
            media=episode.media,
            connector_metrics={DEFAULT_POLICY_ID: self._policy.get_connector_metrics()},
        )
        return [metrics]

    def _created(self, env: int) -> Episode:
        self._call("on_episode_created", env, episode := Episode(env, self._worker))
        return episode

    def _start(self, episode: Episode) -> None:
        self._tell_exploration("on_episode_start", episode)
        self._call("on_episode_start", episode.env_id, episode)
        episode.begin()

    def _end(self, env: int, episode: Episode | Exception) -> None:
        self._call("on_episode_end", env, episode)
        self._tell_exploration("on_episode_end", episode)

    def _call(self, event: str, env: int, episode: Episode | Exception) -> None:
        worker = self._worker
        getattr(worker.callbacks, event)(
            worker=worker,
            base_env=worker.async_env,
            policies=worker.policy_map,
            episode=episode,
            env_index=env,
        )

    def _tell_exploration(self, event: str, episode: Episode | Exception) -> None:
        policy = self._policy
        getattr(policy.exploration, event)(
            policy=policy,
            environment=self._worker.async_env,
            episode=episode,
            tf_sess=policy.get_session(),
        )
