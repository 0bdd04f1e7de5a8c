"""RLlib's policy and algorithm classes with our mixins. Checkpoints pickle them by these names."""

from __future__ import annotations

from typing import Any

from ray.rllib.algorithms import appo, bc, cql, dqn, impala, marwil, ppo, sac
from ray.rllib.algorithms.algorithm import Algorithm

from . import policies
from .algorithm import CorrectedAlgorithm
from .config.settings import KEY
from .patches import foreign_algorithms
from .policies import adapt_policy
from .types import Config

globals().update(policies.BY_NAME)


def _algorithm(stock: type[Algorithm]) -> Any:
    def get_default_policy_class(cls: type, config: Config) -> type:
        return adapt_policy(stock.get_default_policy_class(config))

    attributes = {
        "__module__": __name__,
        "get_default_policy_class": classmethod(get_default_policy_class),
    }
    ALGORITHMS[stock] = type(stock.__name__, (CorrectedAlgorithm, stock), attributes)
    return ALGORITHMS[stock]


ALGORITHMS: dict[type, type] = {}
APPO = _algorithm(appo.APPO)
BC = _algorithm(bc.BC)
CQL = _algorithm(cql.CQL)
DQN = _algorithm(dqn.DQN)
IMPALA = _algorithm(impala.IMPALA)
MARWIL = _algorithm(marwil.MARWIL)
PPO = _algorithm(ppo.PPO)
SAC = _algorithm(sac.SAC)
foreign_algorithms.install(CorrectedAlgorithm, ALGORITHMS, KEY)
