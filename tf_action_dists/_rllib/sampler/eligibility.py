"""What the batched sampler cannot do, and leaves to RLlib's."""

from __future__ import annotations

from ray.rllib.env.multi_agent_env import MultiAgentEnvWrapper
from ray.rllib.env.vector_env import VectorEnvWrapper
from ray.rllib.evaluation.rollout_worker import RolloutWorker
from ray.rllib.policy.sample_batch import DEFAULT_POLICY_ID
from ray.rllib.policy.view_requirement import ViewRequirement

from .. import connectors
from ..policy import Configured
from ..types import Policy, SampleBatch

_SHIFTED = {
    SampleBatch.NEXT_OBS: (SampleBatch.OBS, 1),
    SampleBatch.PREV_ACTIONS: (SampleBatch.ACTIONS, -1),
    SampleBatch.PREV_REWARDS: (SampleBatch.REWARDS, -1),
}


def _is_plain(name: str, view: ViewRequirement) -> bool:
    """Whether it is a single step of a column that the table holds."""
    found = (view.data_col or name, *view.shift_arr.tolist())
    if name.startswith("state_in_"):
        return found == (name.replace("_in_", "_out_"), -1) and view.shift_from is None
    is_single = view.shift_from is None and view.batch_repeat_value == 1
    return is_single and found == _SHIFTED.get(name, (name, 0))


def obstacle(worker: RolloutWorker) -> str | None:
    """Why this runner needs RLlib's sampler, if it does."""
    if type(worker.async_env) is VectorEnvWrapper:
        if any(obs is not None for obs in worker.async_env.new_obs):
            return "its envs were stepped or restarted from outside"
        if list(worker.policy_map) != [DEFAULT_POLICY_ID]:
            return "a single agent has policies other than the default one"
    elif type(worker.async_env) is not MultiAgentEnvWrapper:
        return "the env is remote or external"
    if worker.config.render_env:
        return "render_env is set"
    if len(worker.policy_map) > worker.config.policy_map_capacity:
        return "there are more policies than policy_map_capacity"
    return next(filter(None, map(_sampling_obstacle, worker.policy_map.values())), None)


def _sampling_obstacle(policy: Policy) -> str | None:
    if found := policy_obstacle(policy):
        return found
    if not policy.settings.fast:
        return "its policy is configured with fast=False"
    for name, view in policy.view_requirements.items():
        if name in policy.agent.history.unknown or not _is_plain(name, view):
            return f"the model has its own view requirement for {name!r}"
    return None


def policy_obstacle(policy: Policy) -> str | None:
    """Why the policy's agent alone would not act as the policy does."""
    if not isinstance(policy, Configured):
        return f"{type(policy).__name__} is not a configured policy"
    if policy.users_way_of_acting:
        return f"{policy.users_way_of_acting} must be called"
    return "the policy has custom connectors" if connectors.users_own(policy) else None
