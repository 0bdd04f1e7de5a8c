"""Whether anything that the user has set could tell our sampler from RLlib's."""

from __future__ import annotations

from ray.rllib.algorithms.callbacks import DefaultCallbacks
from ray.rllib.env.vector_env import VectorEnvWrapper
from ray.rllib.evaluation.rollout_worker import RolloutWorker
from ray.rllib.policy.sample_batch import DEFAULT_POLICY_ID
from ray.rllib.policy.view_requirement import ViewRequirement

from ..types import AlgorithmConfig, Policy, SampleBatch
from . import actions, observations

_SHIFTED = {
    SampleBatch.NEXT_OBS: (SampleBatch.OBS, 1),
    SampleBatch.PREV_ACTIONS: (SampleBatch.ACTIONS, -1),
    SampleBatch.PREV_REWARDS: (SampleBatch.REWARDS, -1),
}
_KNOWN_WHEN_ACTING = (
    SampleBatch.OBS,
    SampleBatch.PREV_ACTIONS,
    SampleBatch.PREV_REWARDS,
    SampleBatch.AGENT_INDEX,
)
# These methods are handed RLlib's episode objects.
_CALLBACKS = (
    *(f"on_episode_{event}" for event in ("created", "start", "step", "end")),
    "on_postprocess_trajectory",
)
_OF_POLICY = ("postprocess_trajectory", "compute_actions_from_input_dict", "action_sampler_fn")
_OF_EXPLORATION = ("on_episode_start", "on_episode_end")


def _users(owner: object, methods: tuple[str, ...]) -> str | None:
    """The first of these methods that neither RLlib nor this package wrote."""
    for name in methods:
        versions = [vars(holder).get(name) for holder in (owner, *type(owner).__mro__)]
        for version in filter(None, versions):
            if not str(getattr(version, "__module__", "")).startswith(("ray.", "tf_action_dists.")):
                return f"{type(owner).__name__}.{name}"
    return None


def _is_plain(name: str, view: ViewRequirement) -> bool:
    found = (view.data_col or name, *view.shift_arr.tolist())
    if name.startswith("state_in_"):
        return found == (name.replace("_in_", "_out_"), -1) and view.shift_from is None
    return (
        found == _SHIFTED.get(name, (name, 0))
        and view.shift_from is None
        and view.batch_repeat_value == 1
        and (name in _KNOWN_WHEN_ACTING or not view.used_for_compute_actions)
    )


def obstacle(worker: RolloutWorker) -> str | None:
    """Why this runner needs RLlib's sampler, if it does."""
    if type(worker.async_env) is not VectorEnvWrapper:
        return "the env is multi-agent, remote or external"
    if is_touched(worker):
        return "its envs were stepped or restarted from outside"
    if worker.config.render_env:
        return "render_env is set"
    if list(worker.policy_map) != [DEFAULT_POLICY_ID]:
        return "there are policies other than the default one"
    if worker.policy_mapping_fn is not AlgorithmConfig.DEFAULT_POLICY_MAPPING_FN:
        return "a policy_mapping_fn is set"
    if type(worker.callbacks).__module__.startswith("ray.") and _listens(worker.callbacks):
        return f"{type(worker.callbacks).__name__} follows episodes"
    policy = worker.policy_map[DEFAULT_POLICY_ID]
    if method := (
        _users(worker.callbacks, _CALLBACKS)
        or _users(policy, _OF_POLICY)
        or (getattr(policy, "exploration", None) and _users(policy.exploration, _OF_EXPLORATION))
    ):
        return f"{method} expects RLlib's episodes"
    return _policy_obstacle(policy)


def _listens(callbacks: object) -> bool:
    """For RLlib's own callback classes, whose base does nothing."""
    cls = type(callbacks)
    return any(getattr(cls, name) is not getattr(DefaultCallbacks, name) for name in _CALLBACKS)


def _policy_obstacle(policy: Policy) -> str | None:
    pipeline = policy.action_connectors
    if not hasattr(policy, "_is_fast"):
        return f"{type(policy).__name__} is not a configured policy"
    if not policy._is_fast:
        return "its policy is configured with fast=False"
    is_quick = isinstance(pipeline, actions.QuickPipeline) and pipeline.is_unchanged
    if not (is_quick and observations.is_stock(policy.agent_connectors)):
        return "the policy has custom connectors"
    for name, view in policy.view_requirements.items():
        if not _is_plain(name, view):
            return f"the model has its own view requirement for {name!r}"
    return None


def is_touched(worker: RolloutWorker) -> bool:
    """Our sampler steps the envs without leaving observations in RLlib's wrapper."""
    return any(obs is not None for obs in worker.async_env.new_obs)


def fingerprint(worker: RolloutWorker) -> list[object]:
    """What a program may change between samples. While this stays equal, `obstacle` does."""
    found = [worker.callbacks, worker.policy_mapping_fn, len(worker.policy_map), is_touched(worker)]
    if DEFAULT_POLICY_ID in worker.policy_map:
        policy = worker.policy_map[DEFAULT_POLICY_ID]
        found += [policy, *policy.agent_connectors.connectors, *policy.action_connectors.connectors]
        found += policy.view_requirements.values()
    return [(id(x), x) for x in found]  # holding an object keeps its id from being used again
