"""RLlib's policy classes with our mixins. Checkpoints pickle them by their names in `classes`."""

from __future__ import annotations

import functools
from typing import Any

from ray.rllib.algorithms.appo import appo_tf_policy
from ray.rllib.algorithms.cql import cql_tf_policy
from ray.rllib.algorithms.dqn import dqn_tf_policy
from ray.rllib.algorithms.impala import impala_tf_policy
from ray.rllib.algorithms.marwil import marwil_tf_policy
from ray.rllib.algorithms.ppo import ppo_tf_policy
from ray.rllib.algorithms.sac import sac_tf_policy
from ray.rllib.policy.dynamic_tf_policy_v2 import DynamicTFPolicyV2
from ray.rllib.policy.eager_tf_policy_v2 import EagerTFPolicyV2
from ray.rllib.policy.tf_policy import TFPolicy

from .algorithms import appo, cql, dqn, gradient, impala, marwil, ppo, sac
from .algorithms.value import ValuePolicy
from .policy import Configured

_HOME = f"{__package__}.classes"
BY_NAME: dict[str, type] = {}
_STOCK: dict[type, tuple[type, type]] = {}  # a stock policy class: its mixin, and its replacement


def _mix(mixin: type, base: type, name: str | None = None, **attributes: object) -> Any:
    return type(name or base.__name__, (mixin, base), {"__module__": _HOME, **attributes})


def _pair(mixin: type, graph: type, eager: type, *stock: type) -> Any:
    """One class for both frameworks: under tf2, RLlib asks it for its eager twin."""
    cls = _mix(mixin, graph)
    twin = _mix(mixin, eager, eager.__name__.removesuffix("_eager"), _saved_as=cls)
    BY_NAME[cls.__name__] = cls
    cls.as_eager = staticmethod(lambda: twin)
    _STOCK.update(dict.fromkeys(stock or (graph, eager), (mixin, cls)))
    return cls


def _rebuild(mixin: type[ValuePolicy], stock: type[TFPolicy]) -> Any:
    graph = stock.with_updates(**mixin.updates())
    return _pair(mixin, graph, graph.as_eager(), stock)


_pair(ppo.PPO, ppo_tf_policy.PPOTF1Policy, ppo_tf_policy.PPOTF2Policy)
_pair(appo.APPO, appo_tf_policy.APPOTF1Policy, appo_tf_policy.APPOTF2Policy)
_pair(impala.IMPALA, impala_tf_policy.ImpalaTF1Policy, impala_tf_policy.ImpalaTF2Policy)
_pair(marwil.MARWIL, marwil_tf_policy.MARWILTF1Policy, marwil_tf_policy.MARWILTF2Policy)
_rebuild(dqn.DQN, dqn_tf_policy.DQNTFPolicy)
_rebuild(sac.SAC, sac_tf_policy.SACTFPolicy)
_rebuild(cql.CQL, cql_tf_policy.CQLTFPolicy)


@functools.cache
def adapt_policy(cls: type) -> Any:
    """The configured version of a policy class. One that uses no framework is left as it is."""
    if issubclass(cls, Configured):
        return cls
    if cls in _STOCK:
        return _STOCK[cls][1]
    if issubclass(cls, (DynamicTFPolicyV2, EagerTFPolicyV2)):
        mixins = [_STOCK[base][0] for base in cls.__mro__ if base in _STOCK]
        return _mix(mixins[0] if mixins else gradient.GradientPolicy, cls, _adapted_from=cls)
    if issubclass(cls, TFPolicy) or any(
        b.__name__.startswith(("TorchPolicy", "EagerTFPolicy")) for b in cls.__mro__
    ):
        raise ValueError(
            f"configure cannot adapt your policy class {cls.__name__} without replacing parts of "
            "it. It takes subclasses of DynamicTFPolicyV2 or EagerTFPolicyV2, such as PPO's. "
            "Otherwise call register() and set model={'custom_action_dist': 'tfad_<name>'}."
        )
    return cls
