"""Tell callbacks, exploration and metrics about episodes, as RLlib's sampler does."""

from __future__ import annotations

from ray.rllib.algorithms.callbacks import DefaultCallbacks
from ray.rllib.evaluation.metrics import RolloutMetrics
from ray.rllib.evaluation.rollout_worker import RolloutWorker

from .. import private
from .episode import Episode


class Events:
    def __init__(self, worker: RolloutWorker) -> None:
        self._worker = worker

    @property
    def watches_steps(self) -> bool:
        watcher = getattr(self._worker.callbacks.on_episode_step, "__func__", None)
        return watcher is not DefaultCallbacks.on_episode_step

    def created(self, env: int) -> Episode:
        self._call("on_episode_created", env, episode := Episode(env, self._worker))
        return episode

    def started(self, episode: Episode) -> None:
        self._tell_exploration("on_episode_start", episode)
        self._call("on_episode_start", episode.env_id, episode)

    def stepped(self, episode: Episode) -> None:
        self._call("on_episode_step", episode.env_id, episode)

    def ended(self, env: int, episode: Episode | Exception) -> None:
        self._call("on_episode_end", env, episode)
        self._tell_exploration("on_episode_end", episode)

    def report_failure(self) -> None:
        self._worker.sampler.metrics_queue.put(RolloutMetrics(episode_faulty=True))

    def report(self, episode: Episode) -> None:
        # An Atari episode ends with each life, but RLlib reports whole games.
        games = private.atari_metrics(self._worker.async_env)
        for metrics in [self._metrics(episode)] if games is None else games:
            self._worker.sampler.metrics_queue.put(metrics)

    def timed(self, *clock: float) -> None:
        """The times before observing, inferring, decoding and stepping, and after that."""
        stats = self._worker.sampler.perf_stats
        stats.incr("iters", 1)
        for i, name in enumerate(
            ("raw_obs_processing", "inference", "action_processing", "env_wait")
        ):
            stats.incr(f"{name}_time", clock[i + 1] - clock[i])

    def _metrics(self, episode: Episode) -> RolloutMetrics:
        names = dict.fromkeys(map(episode.policy_for, episode.get_agents()))
        return RolloutMetrics(
            episode_length=episode.length,
            episode_reward=episode.total_reward,
            agent_rewards=dict(episode.agent_rewards),
            custom_metrics=episode.custom_metrics,
            perf_stats={},
            hist_data=episode.hist_data,
            media=episode.media,
            connector_metrics={x: episode.policy_map[x].get_connector_metrics() for x in names},
        )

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
        for policy in self._worker.policy_map.cache.values():
            getattr(policy.exploration, event)(
                policy=policy,
                environment=self._worker.async_env,
                episode=episode,
                tf_sess=policy.get_session(),
            )
