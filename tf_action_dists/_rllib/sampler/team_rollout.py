"""Step envs with several agents, with one call for each policy, in the order of RLlib's sampler."""

from __future__ import annotations

import collections
import time
from collections.abc import Hashable

from ray.rllib.evaluation.rollout_worker import RolloutWorker
from ray.rllib.policy.sample_batch import MultiAgentBatch

from .. import connectors
from ..teams.members import ALL, ByAgent
from ..types import Tree
from .episode import Episode
from .events import Events
from .squad import Arrival, Lane, Squad
from .trajectories import Fragment, trajectory

_COMMON = "__common__"


class TeamRollout:
    """RLlib's wrapper of the envs holds a reward back until its agent next observes."""

    def __init__(self, worker: RolloutWorker) -> None:
        self.batches: collections.deque[MultiAgentBatch] = collections.deque()
        self._worker, self._envs, self._events = worker, worker.async_env, Events(worker)
        self._squads: dict[str, Squad] = {}
        self._episodes: dict[int, Episode] = {}
        self._lanes: dict[int, dict[Hashable, Lane]] = {}
        self._fragments = collections.defaultdict[int, Fragment](Fragment)
        self._acting: dict[Squad, None] = {}
        self._is_watched = False
        self.abandon()

    def abandon(self) -> None:
        """Let whoever polls the envs next find new episodes."""
        if any(state.initialized for state in self._envs.env_states):
            self._envs.try_reset()

    def is_current(self) -> bool:
        """Whether the policies that are in a game are still there, and have not been built anew."""
        policies = self._worker.policy_map
        playing = {lane.squad for lanes in self._lanes.values() for lane in lanes.values()}
        self._squads = {squad.name: squad for squad in playing}
        return all(x.name in policies and policies[x.name].agent is x.agent for x in playing)

    def follow_worker(self) -> None:
        """Take up what a program may change between samples."""
        self._is_watched = self._events.watches_steps
        for squad in self._squads.values():
            squad.updates_filter = connectors.updates_filter(squad.policy)

    def step(self) -> None:
        clock = [time.time()]
        obs, rewards, terminateds, truncateds, infos, _ = self._envs.poll()
        for env, own in obs.items():
            if isinstance(own, Exception):
                self._fail(env, own)
            else:
                self._advance(env, own, rewards[env], terminateds[env], truncateds[env], infos[env])
        self._observe()
        clock.append(time.time())
        acting, self._acting = self._acting, {}
        outputs = [squad.infer() for squad in acting]
        clock.append(time.time())
        actions: dict[int, dict[Hashable, Tree]] = {env: {} for env in obs}
        for squad, own in zip(acting, outputs, strict=True):
            squad.send(own, actions)
        clock.append(time.time())
        self._envs.send_actions(actions)
        self._events.timed(*clock, time.time())

    def _observe(self) -> None:
        for squad in self._squads.values():
            squad.observe()

    def _squad(self, name: str) -> Squad:
        if name not in self._squads:
            self._squads[name] = Squad(name, self._worker.policy_map[name])
        return self._squads[name]

    def _join(self, episode: Episode, agent: Hashable, obs: Tree, info: Tree) -> None:
        squad = self._squad(episode.join(agent))
        lane = self._lanes[episode.env_id][agent] = Lane(episode.env_id, agent, squad)
        squad.arrivals.append(Arrival(lane, obs, connectors.copied_info(info)))
        self._acting[squad] = None

    def _advance(
        self,
        env: int,
        obs: ByAgent,
        rewards: ByAgent,
        terminateds: ByAgent,
        truncateds: ByAgent,
        infos: ByAgent,
    ) -> None:
        if env not in self._episodes:
            self._episodes[env], self._lanes[env] = self._events.created(env), {}
            self._events.started(self._episodes[env])
        episode, lanes = self._episodes[env], self._lanes[env]
        all_terminated, all_truncated = bool(terminateds[ALL]), bool(truncateds[ALL])
        has_ended, t = all_terminated or all_truncated, episode.length
        episode.set_last_info(_COMMON, infos.get(_COMMON, {}))

        def arrival(lane: Lane, seen: Tree, terminated: bool, truncated: bool) -> Arrival:
            agent, squad = lane.agent, lane.squad
            reward, info = squad.reward(rewards.get(agent, 0.0)), infos.get(agent)
            info, lane.has_left = connectors.copied_info(info or {}), terminated or truncated
            episode.record(agent, squad.name, reward, terminated, truncated, info)
            return Arrival(lane, seen, info, reward, terminated, truncated, t)

        for agent, seen in obs.items():
            terminated = all_terminated or bool(terminateds.get(agent))
            truncated = all_truncated or bool(truncateds.get(agent))
            if (lane := lanes.get(agent)) is None:
                if not (terminated or truncated):
                    self._join(episode, agent, seen, infos.get(agent, {}))
            elif not lane.has_left:
                lane.squad.arrivals.append(arrival(lane, seen, terminated, truncated))
                if not lane.has_left:
                    self._acting[lane.squad] = None
        for agent, lane in lanes.items() if has_ended else ():
            if not lane.has_left:
                lane.squad.dismiss(arrival(lane, None, True, bool(truncateds.get(agent))))
        episode.step()
        if self._is_watched and episode.length:
            self._events.stepped(episode)
        self._cut(env, has_ended=has_ended)

    def _cut(self, env: int, *, has_ended: bool) -> None:
        """A fragment in which no agent has completed a step grows on."""
        episode, fragment, config = self._episodes[env], self._fragments[env], self._worker.config
        steps = agent_steps = fragment.agent_steps + episode.active_agent_steps
        if config.count_steps_by == "env_steps":
            steps = fragment.env_steps + episode.active_env_steps
        is_full = agent_steps > 0 and steps >= self._worker.sampler.rollout_fragment_length
        is_due = is_full if config.batch_mode == "truncate_episodes" else has_ended
        if has_ended:
            if not episode.total_agent_steps:
                raise ValueError("An episode ended before any agent had completed a step.")
            self._events.report(episode)
        if has_ended or is_due:
            self._postprocess(episode, fragment)
        if has_ended:
            self._restart(env, episode)
        if is_due:
            self.batches.append(fragment.take(self._worker.policy_map))

    def _postprocess(self, episode: Episode, fragment: Fragment) -> None:
        self._observe()
        trajectories = {}
        for agent, lane in self._lanes[episode.env_id].items():
            if lane.steps:
                read = lane.squad.slots.reader(lane.steps)
                trajectories[agent] = trajectory(episode, agent, len(lane.steps), read)
                lane.squad.release(lane)
        fragment.add(episode, trajectories)
        fragment.env_steps += episode.active_env_steps
        fragment.agent_steps += episode.active_agent_steps
        episode.active_env_steps = episode.active_agent_steps = 0

    def _fail(self, env: int, failure: Exception) -> None:
        """RLlib has made the env anew. Its unfinished steps are dropped."""
        self._events.report_failure()
        for lane in self._lanes.get(env, {}).values():
            lane.steps += [] if lane.slot is None else [lane.slot]
            lane.squad.release(lane)
        self._restart(env, failure)

    def _restart(self, env: int, last: Episode | Exception) -> None:
        self._events.ended(env, last)
        episode = self._episodes[env] = self._events.created(env)
        self._lanes[env] = {}
        while isinstance((reset := self._envs.try_reset(env))[0][env], Exception):
            self._events.report_failure()
        self._events.started(episode)
        obs, infos = reset[0][env], reset[1]  # RLlib stores all of the infos for each agent.
        names = [episode.policy_for(agent) for agent in obs]
        for agent in sorted(obs, key=lambda agent: names.index(episode.policy_for(agent))):
            self._join(episode, agent, obs[agent], infos)
        episode.step()
