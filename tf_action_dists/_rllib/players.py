"""Take a policy through one episode at a time. Several players may share a policy."""

from __future__ import annotations

import copy
import itertools
import types

import tree
from ray.rllib.utils.typing import ActionConnectorDataType, AgentConnectorDataType

from .._agent import Agent, Player
from .sampler.eligibility import policy_obstacle
from .types import Policy, SampleBatch, Tree

_ids = itertools.count()


def player_of(policy: Policy, agent: Agent) -> Player | _ThroughConnectors:
    needs_connectors = policy_obstacle(policy) or agent.history.unknown
    return _ThroughConnectors(policy) if needs_connectors else Player(agent)


class _ThroughConnectors:
    """A `Player` for a policy with a user's connectors, views or methods, or for a stock one."""

    def __init__(self, policy: Policy) -> None:
        self._policy, self._episode = policy, types.SimpleNamespace(episode_id=next(_ids), length=0)
        policy.agent_connectors.in_eval()
        policy.action_connectors.in_eval()

    def reset(self) -> None:
        self._policy.agent_connectors.reset(self._episode.episode_id)
        self._policy.exploration.on_episode_end(
            self._policy, episode=self._episode, tf_sess=self._policy.get_session()
        )
        self._episode.length = 0

    def __call__(self, obs: Tree, reward: float, *, explore: bool) -> Tree:
        policy, self._episode.length = self._policy, self._episode.length + 1
        own = self._episode.episode_id
        data = {
            SampleBatch.NEXT_OBS: copy.deepcopy(obs),  # A model may recall it.
            SampleBatch.REWARDS: reward,
            SampleBatch.T: self._episode.length - 2,
            SampleBatch.AGENT_INDEX: 0,
        }
        (seen,) = policy.agent_connectors([AgentConnectorDataType(own, 0, data)])
        output = policy.compute_actions_from_input_dict(
            seen.data.sample_batch, explore=explore, episodes=[self._episode]
        )
        row = tree.map_structure(lambda x: x[0], output)
        acted = ActionConnectorDataType(own, 0, seen.data.raw_dict, row)
        policy.agent_connectors.on_policy_output(acted)
        return copy.deepcopy(policy.action_connectors(acted).output[0])  # The env may write to it.
