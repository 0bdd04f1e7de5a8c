"""Exact, fast TensorFlow action distributions for Ray RLlib.

The public names are those below and those of `tf_action_dists.demonstrations`. Each is imported
at its first use, so importing the package loads neither TensorFlow nor Ray.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._action_tuple import ActionSpec, ActionTuple, LogProbsTuple
    from ._distributions.base import TFActionDistribution
    from ._distributions.bernoulli import Bernoulli
    from ._distributions.beta import Beta
    from ._distributions.categorical import Categorical, get_categorical_class_with_temperature
    from ._distributions.deterministic import Deterministic
    from ._distributions.diag_gaussian import DiagGaussian
    from ._distributions.dirichlet import Dirichlet
    from ._distributions.factory import distribution_for
    from ._distributions.gumbel_softmax import GumbelSoftmax
    from ._distributions.masks import mask_logits
    from ._distributions.multi_action import MultiActionDistribution
    from ._distributions.multi_categorical import MultiCategorical
    from ._distributions.slate import SlateMultiCategorical
    from ._distributions.squashed_gaussian import SquashedGaussian
    from ._exploration.additive import GaussianNoise, OrnsteinUhlenbeck
    from ._exploration.boltzmann import Boltzmann
    from ._exploration.epsilon_greedy import EpsilonGreedy
    from ._rllib.configure import configure
    from ._rllib.export import export_policy
    from ._rllib.registry import register

_MODULES = {
    "ActionSpec": "._action_tuple",
    "ActionTuple": "._action_tuple",
    "LogProbsTuple": "._action_tuple",
    "TFActionDistribution": "._distributions.base",
    "Bernoulli": "._distributions.bernoulli",
    "Beta": "._distributions.beta",
    "Categorical": "._distributions.categorical",
    "get_categorical_class_with_temperature": "._distributions.categorical",
    "Deterministic": "._distributions.deterministic",
    "DiagGaussian": "._distributions.diag_gaussian",
    "Dirichlet": "._distributions.dirichlet",
    "distribution_for": "._distributions.factory",
    "GumbelSoftmax": "._distributions.gumbel_softmax",
    "mask_logits": "._distributions.masks",
    "MultiActionDistribution": "._distributions.multi_action",
    "MultiCategorical": "._distributions.multi_categorical",
    "SlateMultiCategorical": "._distributions.slate",
    "SquashedGaussian": "._distributions.squashed_gaussian",
    "GaussianNoise": "._exploration.additive",
    "OrnsteinUhlenbeck": "._exploration.additive",
    "Boltzmann": "._exploration.boltzmann",
    "EpsilonGreedy": "._exploration.epsilon_greedy",
    "configure": "._rllib.configure",
    "export_policy": "._rllib.export",
    "register": "._rllib.registry",
}
__all__ = [
    "ActionSpec",
    "ActionTuple",
    "Bernoulli",
    "Beta",
    "Boltzmann",
    "Categorical",
    "Deterministic",
    "DiagGaussian",
    "Dirichlet",
    "EpsilonGreedy",
    "GaussianNoise",
    "GumbelSoftmax",
    "LogProbsTuple",
    "MultiActionDistribution",
    "MultiCategorical",
    "OrnsteinUhlenbeck",
    "SlateMultiCategorical",
    "SquashedGaussian",
    "TFActionDistribution",
    "configure",
    "distribution_for",
    "export_policy",
    "get_categorical_class_with_temperature",
    "mask_logits",
    "register",
]


def __getattr__(name: str) -> Any:
    if name == "demonstrations":
        return importlib.import_module(".demonstrations", __name__)
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(_MODULES[name], __name__), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
