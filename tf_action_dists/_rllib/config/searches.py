"""Tune's search spaces, which may stand for any value until a trial begins."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from ray.rllib.policy.policy import PolicySpec
from ray.tune.search import sample

from ..types import AlgorithmConfig

_MOST_TRIES = 16


def is_search(value: object) -> bool:
    return isinstance(value, sample.Domain) or (
        isinstance(value, dict) and list(value) == ["grid_search"]
    )


def candidates(value: Any) -> list[Any]:
    """The values of a grid or a choice, none for other searches, and else the value itself."""
    if isinstance(value, sample.Categorical):
        return list(value.categories)
    if isinstance(value, sample.Domain):
        return []
    return list(value["grid_search"]) if is_search(value) else [value]


def each(function: Callable[[Any], Any], value: Any) -> Any:
    """`function` of a value, or the same search over `function` of each candidate."""
    if isinstance(value, sample.Categorical):
        value = copy.copy(value)
        value.categories = list(map(function, value.categories))
        return value
    if isinstance(value, sample.Domain):
        return value
    if is_search(value):
        return {"grid_search": list(map(function, value["grid_search"]))}
    return function(value)


def _parts(value: object) -> dict[Any, Any]:
    if isinstance(value, PolicySpec):
        return vars(value)
    if isinstance(value, (list, tuple)):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else {}


def holds_search(value: object, kind: Callable[[Any], bool] = is_search) -> bool:
    return kind(value) or any(holds_search(part, kind) for part in _parts(value).values())


def _resolved(value: Any, rng: np.random.Generator) -> Any:
    if is_search(value):
        if not (known := candidates(value)):
            return value.sample(random_state=rng)
        return _resolved(known[rng.integers(len(known))], rng)
    if not holds_search(value):
        return value
    parts = {key: _resolved(part, rng) for key, part in _parts(value).items()}
    if isinstance(value, PolicySpec):
        return PolicySpec(**parts)
    return parts if isinstance(value, dict) else type(value)(parts.values())


def trials(config: AlgorithmConfig) -> Iterator[AlgorithmConfig]:
    """Copies of a config as trials might get it. None if that takes a function of the trial."""
    if holds_search(vars(config), lambda value: isinstance(value, sample.Function)):
        return
    rng = np.random.default_rng(0)
    for _ in range(_MOST_TRIES if holds_search(vars(config)) else 1):
        trial = config.copy(copy_frozen=False)
        vars(trial).update(_resolved(vars(trial), rng))
        yield trial
