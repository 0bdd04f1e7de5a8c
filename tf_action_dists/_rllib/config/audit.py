"""Translate the fields that a user has changed, or name them, as the table in `fields.py` says."""

from __future__ import annotations

import dataclasses
import fnmatch
import functools
import reprlib
from collections.abc import Sequence
from typing import Any, ClassVar, Protocol

from ..types import Config, Space
from .buffer_types import old_stack_buffer
from .fields import ROWS, Case, Row
from .settings import KEY, OWN_EXPLORATION, ParsedConfig

_ABSENT = object()
_USERS_OWN = ("env_config", "input_config", "evaluation_config", "policies", KEY)


class Audited(Protocol):
    """An algorithm's adapter."""

    _STOCK_CONFIGS: ClassVar[tuple[type, ...]]
    _ROWS: ClassVar[tuple[Row, ...]]


@functools.cache
def defaults(stock: tuple[type, ...]) -> list[Config]:
    found = [cls().api_stack(False, False).to_dict() for cls in stock]
    for config in found:
        if "replay_buffer_config" in config:
            config["replay_buffer_config"] = old_stack_buffer(config["replay_buffer_config"])
    return found


def _get(config: Config, field: str) -> Any:
    outer, _, key = field.partition(".")
    value = config.get(outer, _ABSENT)
    return (value.get(key, _ABSENT) if isinstance(value, dict) else _ABSENT) if key else value


def _set(config: Config, field: str, value: object) -> None:
    outer, _, key = field.partition(".")
    config[outer] = {**config[outer], key: value} if key else value


def _same(a: object, b: object) -> bool:
    try:
        return bool(a == b)
    except ValueError:  # arrays
        return False


def _fields(config: Config) -> list[str]:
    fields = []
    for name, value in config.items():
        if name not in _USERS_OWN:
            fields += [f"{name}.{key}" for key in value] if isinstance(value, dict) else [name]
    return fields


def _row_for(case: Case, rows: Sequence[Row]) -> Row | None:
    for row in rows:
        if any(fnmatch.fnmatchcase(case.field, f) for f in row.fields.split()) and row.when(case):
            return row
    return None


def audit(
    adapter: type[Audited], given: ParsedConfig, obs_space: Space | None, action_space: Space | None
) -> tuple[ParsedConfig, list[str]]:
    """The translated config and the warnings. It raises for what would fail."""
    given, stock_configs = given.copy(), defaults(adapter._STOCK_CONFIGS)
    if dataclasses.is_dataclass(module := given.get("_model_config")):
        stock = vars(given["_model_config"].__class__())
        given["_model_config"] = {k: v for k, v in vars(module).items() if v != stock[k]}
    if "optimization" in stock_configs[0]:  # RLlib replaces the whole of it with what is given
        given["optimization"] = stock_configs[0]["optimization"] | given["optimization"]

    def changed(field: str) -> bool:
        return not any(_same(_get(given, field), _get(default, field)) for default in stock_configs)

    settings = given.settings
    has_own = given.get(OWN_EXPLORATION) or changed("exploration_config.type")
    if given["in_evaluation"] and has_own and settings.exploration:
        given.settings = dataclasses.replace(settings, exploration=[])
        given[KEY] = given.settings.to_dict()

    config, warnings = given.copy(), []
    for field in filter(changed, _fields(given)):
        case = Case(given, field, _get(given, field), obs_space, action_space, changed)
        if (row := _row_for(case, (*adapter._ROWS, *ROWS))) is None:
            continue
        if row.to:
            value, targets = row.convert(case.value), row.to.format(key=case.key).split()
            is_free = all(t == field or not changed(t) or _get(given, t) == value for t in targets)
            if is_free and not (row.to == "exploration_config" and settings.exploration):
                is_ignored = row.is_module_config and settings.legacy.ignores_module_config
                for target in () if is_ignored else targets:
                    _set(config, target, value)
                if isinstance(case.value, (list, tuple)) and row.to.endswith("_schedule"):
                    config[field] = float(value[0][1])
                continue
        name = field.replace("_model_config.", "model_config.", field.startswith("_")).lstrip("_")
        setting = f"{name}={reprlib.repr(case.value)}"
        if row.fails:
            raise ValueError(f"{setting} cannot work here. {row.advice}")
        warnings.append(f"{setting} is not honoured here. {row.advice}")
    return config, warnings
