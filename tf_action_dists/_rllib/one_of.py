"""A policy works on a Tuple for each OneOf. Here its actions meet the env's `(index, action)`."""

from __future__ import annotations

from typing import Any

import numpy as np
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.connectors.connector import ConnectorPipeline
from ray.rllib.policy.sample_batch import DEFAULT_POLICY_ID
from ray.rllib.utils.typing import ActionConnectorDataType

from .. import _spaces
from .._spaces import codec, one_of
from .hooks import wrap
from .types import Config, Nest, Policy, Space, Stock

# RLlib saves a policy's space as a plain Tuple, so its config says which ones stand for a OneOf.
_PATHS = "tfad_one_of"


def as_tuples(space: Space, config: Config) -> Space:
    return one_of.as_tuples(space, [tuple(path) for path in config.get(_PATHS) or ()])


def note(space: Space) -> Config:
    """What a policy's config must hold, for `as_tuples` to restore this space."""
    paths = [list(path) for path, _ in one_of.find(space)]
    return {_PATHS: paths} if paths else {}


def is_used(space: Space) -> bool:
    return any(one_of.find(space))


def convert_last(connectors: ConnectorPipeline, space: Space) -> None:
    def transform(stock: Stock, data: ActionConnectorDataType) -> Any:
        data = stock(data)
        data.output = (one_of.to_env(space, data.output[0]), *data.output[1:])
        return data

    wrap(connectors.connectors[-1], "transform", transform)


class EnvActions(Algorithm):
    """For an algorithm class, whose own calls pass by the connectors."""

    def compute_single_action(self, *args: object, **kwargs: Any) -> Any:
        policy = self.get_policy(kwargs.get("policy_id", DEFAULT_POLICY_ID))
        if policy is None or not is_used(space := policy.action_space):
            return super().compute_single_action(*args, **kwargs)
        if kwargs.get("prev_action") is not None:
            is_rescaled = kwargs.get("unsquash_action") is not False
            kwargs["prev_action"] = _as_previous(policy, kwargs["prev_action"], is_rescaled)
        result = super().compute_single_action(*args, **kwargs)
        if kwargs.get("full_fetch") or policy.get_initial_state():
            return one_of.to_env(space, result[0]), *result[1:]
        return one_of.to_env(space, result)

    def compute_actions(self, *args: object, **kwargs: object) -> Any:
        result = super().compute_actions(*args, **kwargs)
        space = self.get_policy(kwargs.get("policy_id", DEFAULT_POLICY_ID)).action_space
        if is_used(space):
            actions = result if isinstance(result, dict) else result[0]
            actions.update({key: one_of.to_env(space, x) for key, x in actions.items()})
        return result


def _as_previous(policy: Policy, action: Nest, is_rescaled: bool) -> Nest:
    """As a sample batch holds it, if it is an action that the env got."""
    space = policy.action_space
    if not one_of.is_from_env(space, action):
        return action
    values = list(map(np.asarray, _spaces.unpack(space, one_of.from_env(space, action))))
    if is_rescaled:
        pairs = zip(policy._head.parts, values, strict=True)
        values = [codec.convert(x, part.env, part.leaf) for part, x in pairs]
    if policy._flattens_actions:
        return codec.to_columns(space, values)[0]
    return _spaces.pack(space, values)
