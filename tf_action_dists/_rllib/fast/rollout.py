"""Step all of a runner's envs with one call of the policy, in the order of RLlib's sampler.

Like that one, it acts and steps the envs once more before it hands a batch over.
"""

from __future__ import annotations

import collections
import copy
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import tree
from ray.rllib.env.base_env import _DUMMY_AGENT_ID
from ray.rllib.evaluation.env_runner_v2 import _fetch_atari_metrics
from ray.rllib.evaluation.metrics import RolloutMetrics
from ray.rllib.evaluation.rollout_worker import RolloutWorker
from ray.rllib.policy.sample_batch import DEFAULT_POLICY_ID, MultiAgentBatch
from ray.rllib.utils.spaces.space_utils import get_dummy_batch_for_space

from ..types import Array, SampleBatch, Tree
from . import actions
from .observations import Preparation
from .table import Table, narrowed
from .trajectories import Episode, Fragment

Info = dict[Any, Any]


def _objects(items: Sequence[object]) -> Array:
    return np.fromiter(items, object, len(items))


def _promoted(x: Array, start: Array) -> Array:
    """RLlib stacks an episode's actions together with the zeros before its first."""
    return narrowed(x.astype(np.result_type(x, start), copy=False))


class Rollout:
    def __init__(self, worker: RolloutWorker) -> None:
        self.batches: collections.deque[MultiAgentBatch] = collections.deque()
        self._worker, self._envs = worker, worker.async_env.vector_env
        self._count, self._table = self._envs.num_envs, Table()
        self._fragments = [Fragment() for _ in range(self._count)]
        self._truncates = worker.config.batch_mode == "truncate_episodes"
        self._episodes: list[Episode] = []
        self._row: dict[str, Tree] = {}  # what is known so far of the table's next step
        self._results: Sequence[Any] = ()  # the envs' answer to the last actions
        self.follow_policy()

    def follow_policy(self) -> None:
        """Take up its connectors, which a restore replaces."""
        self._policy = policy = self._worker.policy_map[DEFAULT_POLICY_ID]
        self._prepare = Preparation(policy.agent_connectors)
        self._convert = policy.action_connectors.conversion
        self._flattens = not policy.config.get("_disable_action_flattening")
        self._views = views = policy.view_requirements
        self._inputs = [name for name, view in views.items() if view.used_for_compute_actions]
        # The columns that carry one step's result to the next, and their values at a first step.
        self._starts: dict[str, Tree] = {
            f"state_in_{i}": np.asarray(state)[None]
            for i, state in enumerate(policy.get_initial_state())
        }
        if SampleBatch.PREV_REWARDS in views:
            self._starts[SampleBatch.PREV_REWARDS] = np.zeros(1, np.float32)
        if SampleBatch.PREV_ACTIONS in views:
            zeros = get_dummy_batch_for_space(views[SampleBatch.ACTIONS].space, 1, fill_value=0.0)
            self._starts[SampleBatch.PREV_ACTIONS] = actions.first_previous(
                zeros, flatten=self._flattens
            )

    def step(self) -> None:
        clock, stats = [time.time()], self._worker.sampler.perf_stats
        if self._episodes:
            self._observe(*self._results)
        else:
            self._begin()
        clock.append(time.time())
        chosen = self._act()
        clock.append(time.time())
        self._row[SampleBatch.ACTIONS] = self._stored(chosen)
        sent = self._convert(chosen)
        clock.append(time.time())
        self._results = self._envs.vector_step(sent)
        stats.incr("iters", 1)
        stats.incr("env_wait_time", time.time() - clock[3])
        stats.incr("action_processing_time", clock[3] - clock[2])
        stats.incr("inference_time", clock[2] - clock[1])
        stats.incr("raw_obs_processing_time", clock[1] - clock[0])

    def _stored(self, chosen: Tree) -> Tree:
        x = actions.stored(chosen, flatten=self._flattens)
        if (start := self._starts.get(SampleBatch.PREV_ACTIONS)) is None:
            return x
        return tree.map_structure(_promoted, x, start, check_types=False)

    def _begin(self) -> None:
        obs, infos = self._envs.vector_reset()
        self._episodes = list(map(Episode, range(self._count)))
        for episode in self._episodes:
            self._tell_exploration("on_episode_start", episode)
        self._row = tree.map_structure(lambda x: np.repeat(x, self._count, 0), self._starts)
        rows = list(map(self._prepare.preprocess, obs))
        self._row[SampleBatch.OBS] = self._prepare.observations(rows)
        self._row[SampleBatch.INFOS] = _objects([info or {} for info in infos])

    def _act(self) -> Tree:
        policy, row = self._policy, self._row
        if SampleBatch.AGENT_INDEX in self._inputs:
            row[SampleBatch.AGENT_INDEX] = np.zeros(self._count, np.int64)
        inputs = {name: row[name] for name in self._inputs}
        if "state_in_0" in inputs:
            inputs[SampleBatch.SEQ_LENS] = np.ones(self._count, np.int32)
        chosen, states, fetches = policy.compute_actions_from_input_dict(
            SampleBatch(inputs), timestep=policy.global_timestep, episodes=self._episodes
        )
        row.update((name, x) for name, x in fetches.items() if name in self._views)
        row.update((f"state_out_{i}", state) for i, state in enumerate(states))
        return chosen

    def _observe(
        self,
        obs: Sequence[Tree],
        rewards: Sequence[Any],
        terminateds: Sequence[Any],
        truncateds: Sequence[Any],
        infos: Sequence[Info],
    ) -> None:
        """Finish the table's step, reset the envs that are done, and begin the next step."""
        row, before = self._row, list(self._episodes)
        rewards, next_infos = self._prepare.rewards(rewards), _objects(infos)
        # A filter must see each env's last observation, then its first, and then the next env's.
        rows: list[Tree] = []
        ended, last, first = [], [], []
        for env, episode in enumerate(before):
            episode.length += 1
            episode.total_reward += rewards[env]
            last.append(len(rows))
            if terminateds[env] or truncateds[env]:
                ended.append(env)
                rows += self._turn_over(episode, obs[env], next_infos)
            else:
                rows.append(self._prepare.preprocess(obs[env]))
            first.append(len(rows) - 1)
        seen = self._prepare.observations(rows)
        row[SampleBatch.NEXT_OBS] = tree.map_structure(lambda x: x[last], seen) if ended else seen
        row[SampleBatch.REWARDS] = np.array(rewards, np.float32)
        row[SampleBatch.TERMINATEDS] = np.array(terminateds, bool)
        row[SampleBatch.TRUNCATEDS] = np.array(truncateds, bool)
        if self._table.is_full:
            self._table.forget(min(fragment.first for fragment in self._fragments))
        self._table.append(row)
        self._cut(before, obs, infos)

        self._row = self._carried(row, ended)
        self._row[SampleBatch.OBS] = tree.map_structure(lambda x: x[first], seen) if ended else seen
        self._row[SampleBatch.INFOS] = next_infos

    def _turn_over(self, episode: Episode, obs: Tree, next_infos: Array) -> list[Tree]:
        """Report an episode and begin its env's next. Gives the last and the first observation."""
        env, report, rows = episode.env_id, self._worker.sampler.metrics_queue.put, []
        if isinstance(obs, Exception):  # RLlib has made the env anew
            report(RolloutMetrics(episode_faulty=True))
        else:
            rows.append(copy.deepcopy(self._prepare.preprocess(obs)))  # a reset may overwrite it
            for metrics in self._metrics(episode):
                report(metrics)
        self._episodes[env] = Episode(env)
        while isinstance((reset := self._envs.reset_at(env))[0], Exception):
            report(RolloutMetrics(episode_faulty=True))
        next_infos[env] = {env: {_DUMMY_AGENT_ID: reset[1]}}  # as RLlib stores it
        return [*rows, self._prepare.preprocess(reset[0])]

    def _metrics(self, episode: Episode) -> list[RolloutMetrics]:
        if (games := _fetch_atari_metrics(self._worker.async_env)) is not None:
            return games  # an Atari episode ends with each life, but RLlib reports whole games
        metrics = RolloutMetrics(
            episode_length=episode.length,
            episode_reward=episode.total_reward,
            agent_rewards={(_DUMMY_AGENT_ID, DEFAULT_POLICY_ID): episode.total_reward},
            custom_metrics={},
            perf_stats={},
            hist_data={},
            media={},
            connector_metrics={DEFAULT_POLICY_ID: self._policy.get_connector_metrics()},
        )
        return [metrics]

    def _cut(self, episodes: list[Episode], obs: Sequence[Tree], infos: Sequence[Info]) -> None:
        """Postprocess the trajectories that end here, and queue the batches that are complete."""
        table, length = self._table, self._worker.sampler.rollout_fragment_length
        for env, (episode, fragment) in enumerate(zip(episodes, self._fragments, strict=True)):
            has_ended = episode is not self._episodes[env]
            is_due = fragment.steps(table) >= length if self._truncates else has_ended
            if has_ended and isinstance(obs[env], Exception):
                fragment.first, is_due = table.end, False  # its unfinished steps are dropped
            elif has_ended or is_due:
                trains = infos[env].get("training_enabled", True)
                fragment.close_piece(table, self._policy, episode, trains)
            if has_ended:
                self._tell_exploration("on_episode_end", episode)
                self._tell_exploration("on_episode_start", self._episodes[env])
            if is_due:
                self.batches.append(fragment.take(self._policy))

    def _carried(self, row: dict[str, Tree], ended: list[int]) -> dict[str, Tree]:
        def restart(x: Array, start: Array) -> Array:
            x = x.copy()
            x[ended] = start.reshape(1, *x.shape[1:])
            return x

        carried = {}
        for name, start in self._starts.items():
            x = row[name.removeprefix("prev_").replace("state_in_", "state_out_")]
            carried[name] = tree.map_structure(restart, x, start, check_types=False) if ended else x
        return carried

    def _tell_exploration(self, event: str, episode: Episode) -> None:
        policy = self._policy
        if getattr(policy, "exploration", None) is not None:
            getattr(policy.exploration, event)(
                policy=policy,
                environment=self._worker.async_env,
                episode=episode,
                tf_sess=policy.get_session(),
            )
