"""The options of a family, and checks of their values."""

from __future__ import annotations

import dataclasses
import math
import numbers

import numpy as np

from ._base import Family


def option_names(cls: type[Family]) -> list[str]:
    """A family's options are its fields after the leaf."""
    return [field.name for field in dataclasses.fields(cls) if field.init][1:]


def check_positive(value: object, name: str) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be finite and greater than 0, not {value}.")


def check_count(value: object, name: str, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def check_flag(value: object, name: str) -> None:
    if not isinstance(value, (bool, np.bool_)):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
