"""Settings and states as JSON, with their arrays set apart. Reading it runs no stored code.

What JSON lacks is an object with one key that begins with `$`. docs/reference/formats.md has all.
"""

from __future__ import annotations

import dataclasses
import math
import pathlib
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
import tensorflow as tf
from ray.rllib.utils.schedules import Schedule

from ..._demonstrations.spec import space_from_json, space_to_json
from ..._exploration.process import Process
from ..types import Config

Json: TypeAlias = "dict[str, Json] | list[Json] | str | float | None"
_WORDS = (type(None), bool, int, str)


class NeedsPickle(ValueError):
    """A value has no plain form, or its class has no module to be imported from."""


def _is_settings(cls: type) -> bool:
    """Whether its objects are no more than their attributes."""
    return issubclass(cls, (Process, Schedule)) or dataclasses.is_dataclass(cls)


class Writer:
    """Its `tags` are the kinds of value that it has written, beyond JSON's own."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.tags: set[str] = set()

    def __call__(self, x: Any) -> Json:
        if type(x) in _WORDS or (type(x) is float and math.isfinite(x)):
            return x
        if isinstance(x, np.generic):
            return self(x.item())
        if isinstance(x, list):
            return list(map(self, x))
        if isinstance(x, dict) and all(isinstance(k, str) and k[:1] != "$" for k in x):
            return {key: self(value) for key, value in x.items()}
        tag, content = self._tagged(x)
        self.tags.add(tag)
        return {tag: content}

    def _tagged(self, x: Any) -> tuple[str, Json]:
        x = x.numpy() if isinstance(x, (tf.Variable, tf.__internal__.EagerTensor)) else x
        if isinstance(x, (np.ndarray, np.generic)) and x.dtype.kind in "biuf":
            self.arrays[name := f"array_{len(self.arrays)}"] = np.asarray(x)
            return "$array", name
        if isinstance(x, float):
            return "$float", str(x)
        if isinstance(x, pathlib.PurePath):
            return "$path", str(x)
        if type(x) in (tuple, set):
            return f"${type(x).__name__}", self(list(x))
        if isinstance(x, dict):
            return "$dict", self([[key, value] for key, value in x.items()])
        if isinstance(x, gym.Space) and (described := _described(x)):
            return "$space", self(described)
        if _is_settings(type(x)) and hasattr(x, "__dict__"):
            return "$object", [self(type(x)), self(vars(x))]
        path = f"{getattr(x, '__module__', None)}:{getattr(x, '__qualname__', None)}"
        try:
            is_named = pkgutil.resolve_name(path) is x
        except (AttributeError, ImportError, ValueError):
            is_named = False
        name = getattr(x, "__qualname__", None) or f"an object of the class {type(x).__qualname__}"
        return ("$import", path) if is_named else ("$pickled", name)


def _described(space: gym.Space) -> Config | None:
    try:
        described = space_to_json(space)
    except ValueError:
        return None
    return described if _space(described) == space else None


def _space(described: Config) -> gym.Space:
    return space_from_json(described, [2**28])


def imported(path: str) -> object:
    try:
        return pkgutil.resolve_name(path)
    except (AttributeError, ImportError) as error:
        if path.startswith("__main__:"):
            raise NeedsPickle(path.partition(":")[2]) from None
        raise ValueError(f"It needs {path}, which cannot be imported here: {error}") from error


def read(x: Json, arrays: Mapping[str, np.ndarray]) -> Any:
    """The inverse of a `Writer`."""
    if isinstance(x, list):
        return [read(each, arrays) for each in x]
    if not isinstance(x, dict):
        return x
    if not (tag := next(iter(x), "")).startswith("$"):
        return {key: read(value, arrays) for key, value in x.items()}
    content = read(x[tag], arrays)
    if tag == "$pickled":
        raise NeedsPickle(content)
    if tag == "$object":
        cls, attributes = content
        if not (isinstance(cls, type) and _is_settings(cls)):
            raise ValueError(f"It names {cls!r}, which is no class of settings.")
        found: object = object.__new__(cls)
        vars(found).update(attributes)
        return found
    makers: dict[str, Callable[..., object]] = {
        **{"$float": float, "$path": pathlib.Path, "$tuple": tuple, "$set": set, "$dict": dict},
        **{"$array": arrays.__getitem__, "$space": _space, "$import": imported},
    }
    return makers[tag](content)
