"""The values of flags, as people type them."""

from __future__ import annotations

import argparse
import ast
import contextlib
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

from .. import _names

# 100000, 100_000, 100,000 or 1e5. Not 1,5 or 1.000, which mean other things in other countries.
_NUMBER = re.compile(r"\d+(_\d+)*|\d{1,3}(,\d{2,3})*,\d{3}|\d+(\.\d+)?[eE]\+?\d{1,2}")
_WORDS = {"true": True, "false": False, "none": None, "null": None}
Value = Any  # a number, a word, or lists and dicts of values


def one_of(what: str, known: Sequence[str]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        name = text.strip().lower().replace("-", "_").removeprefix(_names.PREFIX)
        if not (
            found := [each for each in known if name.replace("_", "") == each.replace("_", "")]
        ):
            raise argparse.ArgumentTypeError(_names.unknown(what, text, known))
        return found[0]

    return parse


def at_least(low: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        number = Decimal(text.replace(",", "")) if _NUMBER.fullmatch(text) else Decimal(-1)
        if not low <= number < 2**31 or number % 1:
            raise argparse.ArgumentTypeError(
                f"expected a whole number from {low} to 2**31, not {text!r}"
            )
        return int(number)

    return parse


def _typed(value: Value) -> Value:
    if isinstance(value, dict):
        return {int(k) if str(k).isdigit() else k: _typed(part) for k, part in value.items()}
    if isinstance(value, (list, tuple)):
        return list(map(_typed, value))
    if isinstance(value, str):
        for number in (int, float):
            with contextlib.suppress(ValueError):
                return number(value)
        return _WORDS.get(value.lower(), value)
    return value


def literal(text: str) -> Value:
    """Python or JSON, also once a shell has taken the quotes out."""
    import yaml

    with contextlib.suppress(ValueError, SyntaxError, TypeError):
        if not isinstance(value := ast.literal_eval(text.strip()), (set, bytes, complex)):
            return list(value) if isinstance(value, tuple) else value
    if not text.lstrip().startswith(("[", "{")):
        return _typed(text.strip())
    try:
        return _typed(yaml.load(text.replace(":", ": "), yaml.BaseLoader))
    except yaml.YAMLError:
        raise argparse.ArgumentTypeError(f"cannot read {text!r} as a list or a dict") from None


def setting(text: str) -> tuple[str, Value]:
    key, _, value = text.partition("=")
    if not (key.strip() and value.strip()):
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, such as gamma=0.98, not {text!r}")
    return key.strip().replace("-", "_"), literal(value)


def _named(nest: Value) -> Value:
    if isinstance(nest, dict):
        return {key: _named(part) for key, part in nest.items()}
    if isinstance(nest, (list, tuple)):
        has_options = len(nest) == 2 and isinstance(nest[0], str) and isinstance(nest[1], dict)
        if has_options and not any(isinstance(x, (str, dict)) for x in nest[1].values()):
            return [_named(nest[0]), nest[1]]
        return list(map(_named, nest))
    return one_of("distribution", _names.NAMES)(str(nest))


def distribution(text: str) -> Value:
    """`beta`; or for a nest `beta,ordinal`, `steer=beta,arm/joint=ordinal`, or JSON."""
    if text.lstrip().startswith(("[", "{", "(")):
        return _named(literal(text))
    if "=" not in text:
        return _named(text.split(",") if "," in text else text)
    nest: dict[Any, Value] = {}
    for path, name in map(_choice, text.split(",")):
        below = nest
        for key in path[:-1]:
            below = below.setdefault(key, {})
        if not isinstance(below, dict) or path[-1] in below:
            raise argparse.ArgumentTypeError(f"{text!r} names a leaf twice")
        below[path[-1]] = name
    return _named(nest)


def _choice(text: str) -> tuple[list[str | int], str]:
    path, _, name = text.partition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"expected LEAF=NAME, such as steer=beta, not {text!r}")
    return [int(key) if key.isdigit() else key for key in path.strip().split("/")], name
