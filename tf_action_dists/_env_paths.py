"""Envs that are named by an import path: a PettingZoo module, or a class."""

from __future__ import annotations

import contextlib
import importlib
import inspect
import pkgutil
from collections.abc import Callable, Mapping
from types import ModuleType

import gymnasium as gym

from . import _extras, _names

_IN_EXTRA = ("pettingzoo", "mpe2", "pygame")


class WrongPath(ValueError):
    """Unlike a failure to make the env, it is sure to happen on the runners too."""


def is_path(name: object) -> bool:
    """Gymnasium's ids may hold dots too, as in `package.module:Env-v0`."""
    return isinstance(name, str) and "." in name and ":" not in name and name not in gym.registry


def _module(name: str) -> ModuleType | None:
    """None if it is absent. If it lacks something that it imports, that is an error."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name in _IN_EXTRA:
            raise _extras.missing(name, error.name, "pettingzoo") from None
        if f"{name}.".startswith(f"{error.name}."):
            return None
        raise


def _find(path: str) -> ModuleType | Callable[..., gym.Env]:
    if module := _module(path):
        return module
    above, _, last = path.rpartition(".")
    if not (parent := _module(above)):
        raise WrongPath(f"Unknown env {path!r}: there is no module {above!r}.")
    with contextlib.suppress(AttributeError, ImportError):
        if callable(found := getattr(parent, last)):  # PettingZoo has stand-ins for old versions.
            return found
    below = pkgutil.iter_modules(vars(parent).get("__path__", []))
    hint = _names.hint(last, dict.fromkeys([*vars(parent), *(each.name for each in below)]), 3)
    raise WrongPath(f"Unknown env {path!r}: {above} has no env {last!r}.{hint}")


def make(path: str, arguments: Mapping[str, object]) -> gym.Env:
    """A class takes the arguments as keywords if it can, and else as one dict, as RLlib's do."""
    found = _find(path)
    if isinstance(found, ModuleType):
        maker = getattr(found, "parallel_env", None) or getattr(found, "env", None)
        if not callable(maker):
            raise WrongPath(f"The module {path} has neither env() nor parallel_env().")
        try:
            return maker(**arguments)
        except TypeError as error:
            raise WrongPath(f"Cannot make {path}: {error}") from error
    try:
        inspect.signature(found).bind(**arguments)
    except TypeError:
        return found(arguments)
    return found(**arguments)
