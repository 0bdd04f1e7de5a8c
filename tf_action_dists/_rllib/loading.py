"""`load_policy`: a checkpoint as a function from observations to actions."""

from __future__ import annotations

import copy
import os
import types
from typing import Any

import numpy as np
import tree
from ray.rllib.utils.typing import ActionConnectorDataType, AgentConnectorDataType

from .. import _runs, _spaces
from . import checkpoints, env_masks
from .health import non_finite
from .observations import original
from .types import Nest, Policy, SampleBatch, Space


def load_policy(path: str | os.PathLike[str], *, policy_id: str | None = None) -> LoadedPolicy:
    """The policy of a checkpoint, or of the best one in a run's folder. It starts no Ray.

    A checkpoint is a pickle, which can run any code: load only those that you trust.

        policy = tfad.load_policy("runs/Pendulum-v1-ppo-auto")
        policy.reset()  # before each episode
        action = policy(obs)
    """
    state = checkpoints.policy_state(_runs.find_checkpoint(path), policy_id)
    return LoadedPolicy(checkpoints.policy_from(state))


class LoadedPolicy:
    """It follows one episode at a time, through the connectors that it was trained with."""

    def __init__(self, policy: Policy) -> None:
        if found := non_finite(policy.get_weights()):
            raise ValueError(f"The policy's weights are {found}. Load an earlier checkpoint.")
        self._policy, self._space = policy, original(policy.observation_space)
        self._mask = getattr(getattr(policy, "_read_mask", None), "key", None)
        self._needs_reward = SampleBatch.PREV_REWARDS in policy.model.view_requirements
        self._episode, self._steps = types.SimpleNamespace(episode_id=0), 0
        policy.agent_connectors.in_eval()
        policy.action_connectors.in_eval()

    def reset(self) -> None:
        """Begin a new episode: forget the recurrent state, and any exploration's noise."""
        self._policy.agent_connectors.reset(0)
        if memory := getattr(self._policy, "_memory", None):
            memory.forget(self._episode.episode_id)
        self._steps = 0

    def __call__(
        self, obs: Nest, mask: Nest = None, explore: bool = False, *, reward: float | None = None
    ) -> Any:
        """The action for the env, given one observation as the env gave it.

        Args:
            mask: for a policy that was trained with one, unless the observation holds it.
            explore: act as in training, and not greedily.
            reward: that of the last step, for a model that reads it.
        """
        policy = self._policy
        if self._needs_reward and self._steps and reward is None:
            raise ValueError("This policy reads the previous reward. Pass it as reward=.")
        obs = _checked(self._space, env_masks.joined(self._space, self._mask, obs, mask))
        data = {
            SampleBatch.NEXT_OBS: obs,
            SampleBatch.REWARDS: reward or 0.0,
            SampleBatch.T: self._steps - 1,
            SampleBatch.AGENT_INDEX: 0,
        }
        (seen,) = policy.agent_connectors([AgentConnectorDataType(0, 0, data)])
        output = policy.compute_actions_from_input_dict(
            seen.data.sample_batch, explore=bool(explore), episodes=[self._episode]
        )
        row = tree.map_structure(lambda x: x[0], output)
        policy.agent_connectors.on_policy_output(
            ActionConnectorDataType(0, 0, seen.data.raw_dict, row)
        )
        self._steps += 1
        sent = policy.action_connectors(ActionConnectorDataType(0, 0, seen.data.raw_dict, row))
        return copy.deepcopy(sent.output[0])  # which the env may then write to


def unwrapped(policy: Policy | LoadedPolicy) -> Policy:
    return policy._policy if isinstance(policy, LoadedPolicy) else policy


def _checked(space: Space, obs: Nest) -> Nest:
    """A copy in the space's types, since a model that recalls observations keeps the arrays."""
    values = []
    for (path, part), x in zip(
        _spaces.walk(space), _spaces.unpack(space, obs, "observation"), strict=True
    ):
        if part.shape is not None:
            if np.shape(x) != part.shape:
                where = _spaces.describe(part, path)
                raise ValueError(f"An observation of shape {np.shape(x)} does not fit {where}.")
            if found := non_finite(np.asarray(x)):
                raise ValueError(f"The observation for {_spaces.describe(part, path)} is {found}.")
            x = np.array(x, part.dtype)[()]
        values.append(x)
    return _spaces.pack(space, values)
