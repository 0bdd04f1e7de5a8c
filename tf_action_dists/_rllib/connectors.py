"""Feed RLlib's own sampler from the agent, and keep the connectors that a user adds.

Programs place their connectors by the names of RLlib's classes, so ours have those names too.
"""

from __future__ import annotations

import base64
import io
import zlib

import numpy as np
import tree
from ray.rllib.connectors.action.pipeline import ActionConnectorPipeline
from ray.rllib.connectors.agent import obs_preproc
from ray.rllib.connectors.agent.pipeline import AgentConnectorPipeline
from ray.rllib.connectors.agent.state_buffer import StateBufferConnector
from ray.rllib.connectors.agent.synced_filter import SyncedFilterAgentConnector
from ray.rllib.connectors.agent.view_requirement import ViewRequirementAgentConnector
from ray.rllib.connectors.connector import AgentConnector, Connector, ConnectorContext
from ray.rllib.connectors.registry import get_connector
from ray.rllib.connectors.util import get_action_connectors_from_config
from ray.rllib.utils.typing import ActionConnectorDataType, AgentConnectorDataType

from .._agent import Agent
from .._agent.filter import Filter, Moments
from .types import Config, Policy, SampleBatch, Tree

_OBSERVED = (SampleBatch.OBS, SampleBatch.NEXT_OBS)
_RESCALING = ("NormalizeActionsConnector", "ClipActionsConnector", "ImmutableActionsConnector")
_FOR_ACTIONS = {"ConvertToNumpyConnector", *_RESCALING}
_FILTER, _STATES = "MeanStdObservationFilterAgentConnector", "StateBufferConnector"
_FOR_OBSERVATIONS = {
    *("ClipRewardAgentConnector", "ObsPreprocessorConnector", "ViewRequirementAgentConnector"),
    *(_FILTER, f"Concurrent{_FILTER}", _STATES),
}


def first_row(batch: Tree) -> Tree:
    return batch[0] if type(batch) is np.ndarray else tree.map_structure(lambda x: x[0], batch)


def copied_info(info: object) -> object:
    """An env may return one dict, or one array in it, at every step."""
    if type(info) is not dict:
        return info
    return {key: x.copy() if isinstance(x, np.ndarray) else x for key, x in info.items()}


class ObsPreprocessorConnector(obs_preproc.ObsPreprocessorConnector):
    """Copies, checks and encodes what an env has returned."""

    def __init__(self, context: ConnectorContext, agent: Agent) -> None:
        AgentConnector.__init__(self, context)
        self._agent = agent

    def is_identity(self) -> bool:
        return False

    def transform(self, step: AgentConnectorDataType) -> AgentConnectorDataType:
        data = step.data
        for name in filter(data.__contains__, _OBSERVED):
            data[name] = first_row(self._agent.encoding([data[name]]))
        if SampleBatch.REWARDS in data:
            data[SampleBatch.REWARDS] = self._agent.rewards([data[SampleBatch.REWARDS]]).item()
        if SampleBatch.INFOS in data:
            data[SampleBatch.INFOS] = copied_info(data[SampleBatch.INFOS])
        return step


class MeanStdObservationFilterAgentConnector(SyncedFilterAgentConnector):
    def __init__(self, context: ConnectorContext, agent: Agent) -> None:
        super().__init__(context)
        self._agent = agent

    @property
    def filter(self) -> Filter:
        assert self._agent.filter
        return self._agent.filter

    def transform(self, step: AgentConnectorDataType) -> AgentConnectorDataType:
        for name in filter(step.data.__contains__, _OBSERVED):
            step.data[name] = self.filter(step.data[name], update=self._is_training)
        return step

    def to_state(self) -> tuple[str, Config]:
        return _FILTER, {"moments": [dict(vars(each)) for each in self.filter.moments]}

    def reset_state(self) -> None:
        self.filter.reset_buffer()


class _Decoded(ActionConnectorPipeline):
    """RLlib's connectors only keep their places in it. The agent does their work at the first."""

    def __init__(
        self, context: ConnectorContext, connectors: list[Connector], agent: Agent
    ) -> None:
        super().__init__(context, connectors)
        self._agent = agent

    def __call__(self, data: ActionConnectorDataType) -> ActionConnectorDataType:
        is_decoded = False
        for connector in self.connectors:
            if (name := type(connector).__name__) not in _FOR_ACTIONS:
                data = connector(data)
            elif name in _RESCALING and not is_decoded:
                output = (self._agent.decoding.one(data.output[0]), *data.output[1:])
                data = ActionConnectorDataType(data.env_id, data.agent_id, data.input_dict, output)
                is_decoded = True
        return data


def install(policy: Policy, agent: Agent) -> None:
    context = ConnectorContext.from_policy(policy)
    filters = [MeanStdObservationFilterAgentConnector(context, agent)] if agent.filter else []
    last = StateBufferConnector(context), ViewRequirementAgentConnector(context)
    policy.agent_connectors = AgentConnectorPipeline(
        context, [ObsPreprocessorConnector(context, agent), *filters, *last]
    )
    stock = get_action_connectors_from_config(context, policy.config).connectors
    policy.action_connectors = _Decoded(context, stock, agent)


def users_own(policy: Policy) -> list[str]:
    """The names of the connectors that neither RLlib nor this package has added."""
    pipelines = filter(None, (policy.agent_connectors, policy.action_connectors))
    names = [type(connector).__name__ for each in pipelines for connector in each.connectors]
    is_filtered = policy.config["observation_filter"] != "NoFilter"
    return [
        name
        for name in names
        if name not in _FOR_OBSERVATIONS | _FOR_ACTIONS or (name == _FILTER and not is_filtered)
    ]


def updates_filter(policy: Policy) -> bool:
    """Programs stop a filter from learning with `policy.agent_connectors.in_eval()`."""
    return any(each._is_training for each in policy.agent_connectors[SyncedFilterAgentConnector])


def without_episodes(saved: Config) -> Config:
    """Running episodes do not outlast a checkpoint. RLlib would pickle bytecode for them."""
    return {
        side: (kind, [(name, None if name == _STATES else state) for name, state in connectors])
        for side, (kind, connectors) in saved.items()
    }


def restore(policy: Policy, agent: Agent, saved: Config) -> None:
    """Take the filter's statistics and the user's connectors. The rest follows the config."""
    context = ConnectorContext.from_policy(policy)
    if "action" in saved:
        found = [get_connector(name, context, state) for name, state in saved["action"][1]]
        policy.action_connectors.connectors = found
    if "agent" not in saved:
        return
    live = {type(connector).__name__: connector for connector in policy.agent_connectors.connectors}
    found = []
    for name, state in saved["agent"][1]:
        if name not in _FOR_OBSERVATIONS:
            found.append(get_connector(name, context, state))
        elif name.endswith(_FILTER) and policy.config["observation_filter"] == "NoFilter":
            found.append(get_connector(name, context, state))  # The user has added it.
        elif name != "ClipRewardAgentConnector":
            if not any(isinstance(each, ObsPreprocessorConnector) for each in found):
                found.append(live["ObsPreprocessorConnector"])
            if name.endswith(_FILTER) and agent.filter:
                agent.filter.restore(_moments(state))
                found.append(live[_FILTER])
            elif name in (_STATES, "ViewRequirementAgentConnector"):
                found.append(get_connector(name, context, state) if state else live[name])
    policy.agent_connectors.connectors = found


def _moments(state: Config) -> list[Moments]:
    """From the state of our filter's connector, or of that of any version of RLlib."""
    if "moments" in state:
        return [Moments(**each) for each in state["moments"]]

    def array(text: str) -> np.ndarray:
        return np.load(io.BytesIO(zlib.decompress(base64.b64decode(text))))

    return [
        Moments(
            each["num_pushes"],
            array(each["mean_array"]),
            array(each.get("sum_sq_diff_array") or each["std_array"]),
        )
        for each in state["running_stats"]
    ]
