"""Translate the fields that a user has changed, or name them, as the table in `fields.py` says."""

from __future__ import annotations

import dataclasses
import fnmatch
import functools
import reprlib
from typing import Any, NamedTuple

from ray.rllib.algorithms import appo, bc, cql, dqn, impala, marwil, ppo, sac
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig

from .fields import ROWS, Case, Row
from .replay import old_stack_buffer
from .settings import KEY, OWN_EXPLORATION, Settings

_CONFIGS = {
    "APPO": [appo.APPOConfig],
    "CQL": [cql.CQLConfig],
    "DQN": [dqn.DQNConfig],
    "IMPALA": [impala.IMPALAConfig],
    "MARWIL": [marwil.MARWILConfig, bc.BCConfig],
    "PPO": [ppo.PPOConfig],
    "SAC": [sac.SACConfig],
}
_ABSENT = object()
_USERS_OWN = ("env_config", "input_config", "evaluation_config", "policies", KEY)


class Audit(NamedTuple):
    config: dict[str, Any]  # translated
    warnings: list[str]
    depends_on_format: bool


@functools.cache
def _defaults(algorithm: str) -> list[dict[str, Any]]:
    # A user's own algorithm has only the fields that all share.
    stock = [cls().api_stack(False, False) for cls in _CONFIGS.get(algorithm, ())]
    found = [config.to_dict() for config in stock or [AlgorithmConfig()]]
    for config in found:
        if "replay_buffer_config" in config:
            config["replay_buffer_config"] = old_stack_buffer(config["replay_buffer_config"])
    return found


def _get(config: Any, field: str) -> Any:
    outer, _, key = field.partition(".")
    value = config.get(outer, _ABSENT)
    return (value.get(key, _ABSENT) if isinstance(value, dict) else _ABSENT) if key else value


def _set(config: dict[str, Any], field: str, value: Any) -> None:
    outer, _, key = field.partition(".")
    config[outer] = {**config[outer], key: value} if key else value


def _same(a: Any, b: Any) -> bool:
    try:
        return bool(a == b)
    except ValueError:  # arrays
        return False


def _fields(config: dict[str, Any]) -> list[str]:
    fields = []
    for name, value in config.items():
        if name not in _USERS_OWN:
            fields += [f"{name}.{key}" for key in value] if isinstance(value, dict) else [name]
    return fields


def _row_for(case: Case) -> Row | None:
    for row in ROWS:
        if (
            case.algorithm in (row.algorithms.split() or [case.algorithm])
            and any(fnmatch.fnmatchcase(case.field, pattern) for pattern in row.fields.split())
            and row.when(case)
        ):
            return row
    return None


def audit(algorithm: str, given: dict[str, Any], obs_space: Any, action_space: Any) -> Audit:
    """Raise for what would fail. `given` is a policy's config, and stays as it is."""
    given, defaults = dict(given), _defaults(algorithm)
    if dataclasses.is_dataclass(module := given.get("_model_config")):
        stock = vars(given["_model_config"].__class__())
        given["_model_config"] = {k: v for k, v in vars(module).items() if v != stock[k]}
    if "optimization" in defaults[0]:  # RLlib replaces the whole of it with what is given
        given["optimization"] = defaults[0]["optimization"] | given["optimization"]

    def changed(field: str) -> bool:
        return not any(_same(_get(given, field), _get(default, field)) for default in defaults)

    settings = Settings.of(given)
    has_own = given.get(OWN_EXPLORATION) or changed("exploration_config.type")
    if given["in_evaluation"] and has_own and settings.exploration:
        given[KEY] = {**given[KEY], "exploration": []}

    config, warnings, depends_on_format = dict(given), [], False
    for field in filter(changed, _fields(given)):
        case = Case(algorithm, given, field, _get(given, field), obs_space, action_space, changed)
        if (row := _row_for(case)) is None:
            continue
        if row.to:
            value, targets = row.convert(case.value), row.to.format(key=case.key).split()
            is_free = all(t == field or not changed(t) or _get(given, t) == value for t in targets)
            if is_free and not (row.to == "exploration_config" and settings.exploration):
                depends_on_format |= row.since > 1
                for target in targets if settings.format >= row.since else ():
                    _set(config, target, value)
                if isinstance(case.value, (list, tuple)) and row.to.endswith("_schedule"):
                    config[field] = float(value[0][1])
                continue
        name = field.replace("_model_config.", "model_config.", field.startswith("_")).lstrip("_")
        setting = f"{name}={reprlib.repr(case.value)}"
        if row.fails:
            raise ValueError(f"{setting} cannot work here. {row.advice}")
        warnings.append(f"{setting} is not honoured here. {row.advice}")
    return Audit(config, warnings, depends_on_format)
