"""Modules that stored checkpoints name, and where their classes are now.

A checkpoint pickles the bases of a user's policy class, and whatever a user's model refers to, by
the paths that they had when it was written.
"""

from __future__ import annotations

import importlib
import sys
import types

_CONTINUOUS = "beta deterministic diag_gaussian dirichlet gumbel_softmax squashed_gaussian"
_DISCRETE = "bernoulli categorical multi_categorical slate"
_HOMES = {
    **{f"_distributions.{name}": ["_distributions.continuous"] for name in _CONTINUOUS.split()},
    **{f"_distributions.{name}": ["_distributions.discrete"] for name in _DISCRETE.split()},
    "_distributions.masks": ["_numerics.masks"],
    "_rllib.gradient_policies": [
        f"_rllib.algorithms.{name}" for name in ("gradient", "ppo", "appo", "impala", "marwil")
    ],
}


class _Moved(types.ModuleType):
    def __getattr__(self, name: str) -> object:
        # Tools that scan every loaded module ask for private names, and must not load TensorFlow.
        homes = [] if name.startswith("_") else _HOMES[self.__name__.partition(".")[2]]
        for home in homes:
            if name in vars(module := importlib.import_module(f"{__package__}.{home}")):
                return vars(module)[name]
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")


def install() -> None:
    for path in _HOMES:
        sys.modules[f"{__package__}.{path}"] = _Moved(f"{__package__}.{path}")
