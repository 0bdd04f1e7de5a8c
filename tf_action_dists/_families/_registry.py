"""Families by name: this package's, and those that a user has registered."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import TypeVar

from .. import _names
from .._spaces import Kind
from ._base import Family
from ._full import FullFamily

FamilyClass = TypeVar("FamilyClass", bound=type[Family])

AUTOMATIC: dict[Kind, str] = {
    "discrete": "categorical",
    "multi_discrete": "multi_categorical",
    "int_box": "multi_categorical",
    "binary": "bernoulli",
    "box": "diag_gaussian",
    "simplex": "dirichlet",
}
REGISTERED: dict[str, type[Family]] = {}


def built_in(name: str) -> type[FullFamily]:
    return getattr(importlib.import_module(f".{name}", __package__), name.title().replace("_", ""))


def register_family(name: str) -> Callable[[FamilyClass], FamilyClass]:
    """A decorator that lets `name` stand for a `Family` subclass, wherever `dist` is given.

    Examples:
        >>> @register_family("still")
        ... class Still(Family):
        ...     width = property(lambda self: self.size)
        ...     sample = mode = lambda self, p, *seed: p
        ...     logp = lambda self, p, x: 0 * p
        >>> ActionHead(spaces.Box(-np.inf, np.inf, (3,)), "still").width
        3
    """
    if not isinstance(name, str) or not name.isidentifier() or name.startswith(_names.PREFIX):
        raise ValueError(
            f'A family needs a name such as "laplace", with no "{_names.PREFIX}", not {name!r}.'
        )

    def register(cls: FamilyClass) -> FamilyClass:
        if not (isinstance(cls, type) and issubclass(cls, Family)):
            raise TypeError(
                f"{cls!r} is no subclass of Family, so it cannot be registered as {name!r}. A "
                "distribution class needs no name: pass the class itself as dist."
            )
        if name in _names.NAMES or REGISTERED.setdefault(name, cls) is not cls:
            owner = REGISTERED[name].__qualname__ if name in REGISTERED else "tf_action_dists"
            raise ValueError(
                f"The name {name!r} is already registered, by {owner}. Give {cls.__name__} another."
            )
        return cls

    return register
