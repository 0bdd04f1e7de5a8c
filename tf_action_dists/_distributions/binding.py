"""A subclass of a shell that serves one leaf, and so needs nothing but inputs."""

from __future__ import annotations

import abc
from collections.abc import Hashable
from typing import Any

from .._heads import Model, Part, can_merge, parameters_of
from .._types import Options, Seed, TensorLike
from . import continuous, discrete
from .leaf import PartShell, Shell

SHELLS: dict[type, type[Shell]] = {
    vars(cls)["_FAMILY"]: cls
    for cls in (*vars(discrete).values(), *vars(continuous).values())
    if isinstance(cls, type) and "_FAMILY" in vars(cls)
}


class Bound(abc.ABCMeta):
    """Pickle can be told how to save a class only through its metaclass."""


def class_for_part(part: Part, seed: Seed = None, **attributes: object) -> Any:
    attributes["_mergeable"] = part if seed is None else None  # its key would not pickle
    shell = SHELLS.get(part.cls)
    if shell is None or set(part.options) - set(parameters_of(shell)):
        arguments = {"seed": seed, "validate": part.options.get("validate", False)}
        return with_arguments(PartShell, arguments, part.family.title, _part=part, **attributes)
    attributes |= {"_bound_leaf": part.leaf, "_bound_width": part.family.width}
    return with_arguments(shell, {**part.options, "seed": seed}, "", **attributes)


def merge_key(cls: Any, width: int) -> Hashable | None:
    """Equal for the leaves of a nest that one object of a class can serve. A subclass has none."""
    if (family := getattr(cls, "_FAMILY", None)) and SHELLS.get(family) is cls:
        return (id(cls), width) if can_merge(family) else None
    part = getattr(cls, "__dict__", {}).get("_mergeable")
    return part and part.merge_key


def with_arguments(base: Any, arguments: Options, name: str = "", **attributes: object) -> Any:
    def __init__(
        self: object, inputs: TensorLike, model: Model = None, **overrides: object
    ) -> None:
        base.__init__(self, inputs, model, **{**arguments, **overrides})

    attributes |= {"__init__": __init__, "__doc__": base.__doc__, "__module__": __name__}
    return Bound(name or base.__name__, (base,), attributes)
