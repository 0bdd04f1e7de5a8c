"""Flatten and rebuild plain nests in a few microseconds, where dm-tree takes tens of them."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import Any

_MAPPINGS = (dict, collections.OrderedDict)


def flatten(x: Any, leaves: list[Any]) -> list[Any]:
    """Add the leaves of `x`, in the order of its own keys."""
    kind = type(x)
    if kind is list or kind is tuple or kind in _MAPPINGS:
        for part in x.values() if kind in _MAPPINGS else x:
            flatten(part, leaves)
    else:
        leaves.append(x)
    return leaves


def rebuild(like: Any, leaves: Iterator[Any]) -> Any:
    kind = type(like)
    if kind is list or kind is tuple:
        return kind([rebuild(part, leaves) for part in like])
    if kind in _MAPPINGS:
        return kind([(key, rebuild(part, leaves)) for key, part in like.items()])
    return next(leaves)


def outline(x: Any) -> object:
    """Equal for nests with the same containers and keys."""
    kind = type(x)
    if kind is list or kind is tuple:
        return tuple(map(outline, x))
    return (*x, *map(outline, x.values())) if kind in _MAPPINGS else None
