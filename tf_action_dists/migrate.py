"""Upgrade what earlier releases stored. No other module asks for the number of a format.

An old policy must act as it was trained to. So its settings get an explicit option for each way in
which its release differed, and the rest of the package reads only those options.
"""

from __future__ import annotations

import dataclasses
import importlib
import sys
import types
from collections.abc import Mapping
from typing import Any

import numpy as np

FORMAT = 5  # of `config.tfad`, and of the networks and encodings that it stands for
RUN_FORMAT = 1  # of a run's `run.json`


@dataclasses.dataclass(frozen=True)
class Legacy:
    """What an old policy does differently. A new one has none of these."""

    draws_fixed_dimensions: bool = False  # An element with equal bounds is drawn like any other.
    frees_half_of_outputs: bool = False  # `free_log_std` is RLlib's, whatever the outputs mean.
    ignores_log_std_clip: bool = False
    ignores_module_config: bool = False  # That is `rl_module(model_config=...)`.
    ignores_share_masks: bool = False  # SAC's entropy target does not follow a mask of shares.
    keeps_huge_bounds: bool = False  # An action's bound beyond ±1e37 is taken at its word.
    guesses_atari: bool = False  # Any 128 values are its RAM, and any 210 x 160 x 3 its screen.
    leaves_ram_unscaled: bool = False  # It learned from demonstrations, which skipped that guess.
    rounds_filtered: bool = False  # A filter casts its results back to whole numbers.
    has_rllib_vision: bool = False  # Images go unscaled into RLlib's networks.
    adds_critic_inputs: bool = False  # A Box's critic may add up its observation and action.


# The options that a format has in common with all formats before it.
_UP_TO = {
    1: "draws_fixed_dimensions frees_half_of_outputs ignores_log_std_clip ignores_module_config "
    "ignores_share_masks",
    2: "keeps_huge_bounds",
    3: "guesses_atari rounds_filtered has_rllib_vision",
    4: "adds_critic_inputs",
}


def _refuse_newer(found: int, newest: int) -> None:
    if found > newest:
        raise ValueError(
            f"These settings have format {found}, but this tf-action-dists reads up to {newest}. "
            "Upgrade it."
        )


def settings(stored: Mapping[str, Any], *, has_demonstrations: bool) -> dict[str, Any]:
    """Today's fields for a stored `config.tfad`. A stock config counts as format 1."""
    fields = dict(stored)
    _refuse_newer(found := fields.pop("format", 1), FORMAT)
    names = [name for last, group in _UP_TO.items() if found <= last for name in group.split()]
    if has_demonstrations and "guesses_atari" in names:
        names[names.index("guesses_atari")] = "leaves_ram_unscaled"
    return fields | {"legacy": Legacy(**dict.fromkeys([*names, *fields.get("legacy", ())], True))}


def stored_settings(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `settings`, as plain data."""
    names = [name for name, is_set in vars(fields["legacy"]).items() if is_set]
    return {**fields, "legacy": names, "format": FORMAT}


def run_record(stored: Mapping[str, Any]) -> dict[str, Any]:
    fields = dict(stored)
    _refuse_newer(fields.pop("format"), RUN_FORMAT)
    return fields


def python_version() -> str:
    return f"{sys.version_info.major}.{sys.version_info.minor}"


def require_python(version: str) -> None:
    """A pickle that holds bytecode calls this first, by name. Another Python may crash on it."""
    if version != python_version():
        raise ValueError(
            f"This checkpoint needs Python {version}, not {python_version()}, because it holds "
            "functions or classes that cannot be imported by name."
        )


# A checkpoint pickles the bases of a user's policy class, and whatever a user's model refers to, by
# the paths that they had when it was written. These modules have moved since.
_CONTINUOUS = "beta deterministic diag_gaussian dirichlet gumbel_softmax squashed_gaussian"
_DISCRETE = "bernoulli categorical multi_categorical slate"
_RECORDED = "arrays local observations provider recorder sources spec trajectory"
_HOMES = {
    **{f"_distributions.{name}": ["_distributions.continuous"] for name in _CONTINUOUS.split()},
    **{f"_distributions.{name}": ["_distributions.discrete"] for name in _DISCRETE.split()},
    "_distributions.masks": ["_numerics.masks"],
    "_distributions.binding": ["_distributions.for_head"],
    "_distributions.dependent": ["_distributions.for_head"],
    "_distributions.leaf": ["_distributions.for_head", "_distributions.drop_in"],
    **{f"demonstrations._{name}": [f"_demonstrations.{name}"] for name in _RECORDED.split()},
    "demonstrations._scores": ["demonstrations"],
    "_rllib.gradient_policies": [
        f"_rllib.algorithms.{name}" for name in ("gradient", "ppo", "appo", "impala", "marwil")
    ],
}
_RENAMED = {
    "Bound": "ForHead",
    "DependentActionDistribution": "JointClass",
    "PartShell": "OtherLeafClass",
    "Shell": "DropIn",
}


class _Moved(types.ModuleType):
    def __getattr__(self, name: str) -> object:
        # Tools that scan every loaded module ask for private names, and must not load TensorFlow.
        homes = [] if name.startswith("_") else _HOMES[self.__name__.partition(".")[2]]
        name = _RENAMED.get(name, name)
        for home in homes:
            if name in vars(module := importlib.import_module(f"{__package__}.{home}")):
                return vars(module)[name]
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")


def install_moved_modules() -> None:
    for path in _HOMES:
        sys.modules[f"{__package__}.{path}"] = _Moved(f"{__package__}.{path}")


def replay_state(stored: Mapping[str, Any]) -> tuple[list[Any], list[float]] | None:
    """The steps of a buffer in RLlib's own form, oldest first, and their powers of priorities."""
    if "_storage" not in stored:
        return None
    steps, start = list(stored["_storage"]), stored["_next_idx"]
    tree = list(stored.get("sum_segment_tree", ()))
    powers = tree[len(tree) // 2 :][: len(steps)]
    return steps[start:] + steps[:start], powers[start:] + powers[:start]


def soft_adam(stored: Mapping[str, list[np.ndarray]]) -> dict[str, list[np.ndarray]]:
    """Join the optimizers that SAC and CQL had for each network into today's one.

    Each has the two moments of each weight, and either a count before them or two powers after.
    """
    each = [values for name, values in sorted(stored.items()) if name.startswith("optimizer_")]
    if len(each) < 2:
        return dict(stored)
    rest = {name: values for name, values in stored.items() if not name.startswith("optimizer_")}
    moments = [x for values in each for x in (values[1:] if len(values) % 2 else values[:-2])]
    joined = [np.concatenate([np.ravel(x) for x in moments[i::2]]) for i in (0, 1) if moments]
    return rest | {"optimizer_0": [np.array(stored["global_step"][0], np.float32), *joined]}
