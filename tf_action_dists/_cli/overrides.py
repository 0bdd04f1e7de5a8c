"""`--set KEY=VALUE`: what each key names, and whether its value suits it."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig

from .. import _names
from .._families import built_in, option_names
from .._rllib.config.ranges import check_ranges
from .values import Value

_KEYWORDS: dict[str, Value] = {
    "given": {},
    "only_if": {},
    "action_mask": None,
    "action_bounds": None,
    "picks": None,
    "for_each": None,
    "fixed_actions": 0,
    "max_rows": {},
    "cloning_weight": 1.0,
    "demonstration_share": 0.25,
}  # of `configure`; and its flags:
_KEYWORDS |= dict.fromkeys(
    (
        "record_parts",
        "fast",
        "normalize_values",
        "diagnose",
        "validate",
        "self_play",
        "central_critic",
        "row_attention",
    ),
    True,
)
_OPTIONS = {name for family in _names.FAMILIES for name in option_names(built_in(family))}
_FLAGS = {"env": "ENV", "demonstrations": "--demonstrations"}
_FLAGS |= {"dist": "--dist", "num_cpus_per_env_runner": "--env-runners"}
_USUAL = "gamma lr train_batch_size entropy_coeff model.fcnet_hiddens env_config.NAME temperature"
_RETIRED = -1  # the value of a field that RLlib no longer reads
_OPEN = ("env_config", "exploration_config", "replay_buffer_config", "custom_model_config")


def _suited(key: str, value: Value, default: Value) -> Value:
    """A text such as 0,98 is read as a list, so RLlib would fail much later, or never."""
    is_number = isinstance(value, (int, float)) and not isinstance(value, bool)
    if is_number and math.isnan(value):
        raise ValueError(f"--set {key} must not be NaN.")
    if isinstance(default, bool):
        needed, fits = "true or false", isinstance(value, bool) or value in (0, 1)
        value = bool(value) if fits else value
    elif isinstance(default, (int, float)):
        is_schedule = isinstance(value, list) and all(isinstance(x, list) for x in value)
        needed, fits = "a number", is_number or is_schedule or value in (None, "auto")
    elif isinstance(default, (list, dict)):
        needed = "a list, such as [64,64]" if isinstance(default, list) else "a dict"
        fits = isinstance(value, list if isinstance(default, list) else dict) or value is None
    else:
        fits = True
    if not fits:
        raise ValueError(f"--set {key} needs {needed}, not {value!r}.")
    is_whole = is_number and isinstance(default, int) and math.isfinite(value) and value % 1 == 0
    return int(value) if is_whole and not isinstance(value, bool) else value


class Overrides:
    """The keys, shared out.

    Attributes:
        settings: for `configure`.
        env_config: for the env, which is made before the rest of the config.
    """

    def __init__(self, given: Sequence[tuple[str, Value]], settings: dict[str, Value]) -> None:
        """`settings` are those that other flags have given."""
        self.settings = dict(settings)
        self.env_config: dict[str, Value] = {}
        self._fields: dict[str, Value] = {}
        for key, value in dict(given).items():
            if key in _FLAGS:
                raise ValueError(f"--set cannot change {key}. Use {_FLAGS[key]}.")
            if key in settings and settings[key] != value:
                raise ValueError(
                    f"--set {key}={value} conflicts with a flag, which gives {settings[key]}."
                )
            if key in _KEYWORDS or key in _OPTIONS:
                self.settings[key] = _suited(key, value, _KEYWORDS.get(key))
            elif key == "env_config":
                self.env_config |= _suited(key, value, {})
            elif key.startswith("env_config."):
                self.env_config[key.partition(".")[2]] = value
            else:
                self._fields[{"lambda_": "lambda"}.get(key, key)] = value

    def refuse_others(self, command: str, *keywords: str) -> None:
        """It takes the env's settings, the distributions' options if any `keywords`, and those."""
        known = {*keywords, *(_OPTIONS if keywords else ())}
        for key in (key for key in self.settings | self._fields if key not in known):
            takes = ", ".join(["env_config.NAME", *keywords])
            raise ValueError(f"{command} cannot set {key}. Its --set takes {takes}.")

    def sets(self, *fields: str) -> bool:
        return any(field in self._fields for field in fields)

    def apply(self, config: AlgorithmConfig) -> None:
        fields = config.to_dict()
        if "lr" in self._fields and "lr_schedule" in fields:  # which would win over it
            config.lr_schedule = None
        for key, value in self._fields.items():
            is_models = key in fields["model"] and fields.get(key, _RETIRED) == _RETIRED
            path = ["model", key] if is_models else key.split(".")
            changed: dict[str, Value] = {}
            below = changed
            for depth, name in enumerate(path):
                known = below if depth else fields
                if not isinstance(known, dict) or not (
                    name in known or set(path[:depth]) & set(_OPEN)
                ):
                    raise ValueError(_unknown(key, fields))
                if depth == len(path) - 1:
                    below[name] = _suited(key, value, known.get(name))
                else:
                    below[name] = copy.copy(known[name])
                    below = below[name]
            check_ranges(changed)
            config.update_from_dict(changed)
            fields = config.to_dict()


def _unknown(key: str, fields: dict[str, Any]) -> str:
    known = [*_KEYWORDS, *_OPTIONS, *(name for name in fields if name[0] != "_")]
    known += [f"{k}.{name}" for k, v in fields.items() if isinstance(v, dict) for name in v]
    hint = _names.hint(key, [*known, *fields["model"]], 3)
    return (
        f"Unknown key {key!r} for --set.{hint} It takes the fields of this algorithm's config and "
        f"the options of distributions, such as {', '.join(_USUAL.split())}."
    )
