"""Ways to step into RLlib where it has no extension point."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any


def is_users(owner: object, *methods: str) -> str | None:
    """The first of these methods that neither RLlib nor this package wrote."""
    for name in methods:
        versions = [vars(holder).get(name) for holder in (owner, *type(owner).__mro__)]
        for version in filter(None, versions):
            if not str(getattr(version, "__module__", "")).startswith(("ray.", "tf_action_dists.")):
                return f"{type(owner).__name__}.{name}"
    return None


def is_watched(callbacks: object, *events: str) -> bool:
    """Whether a user's code may run at one of these events. A container hides which ones it has."""
    return bool(is_users(callbacks, *events) or getattr(callbacks, "IS_CALLBACK_CONTAINER", False))


def wrap(owner: object, method: str, wrapper: Callable[..., Any]) -> None:
    """Route one object's method through `wrapper(original, ...)`. Its class and weights stay."""
    original = getattr(owner, method)
    setattr(owner, method, lambda *args, **kwargs: wrapper(original, *args, **kwargs))


@contextlib.contextmanager
def wrapped(owner: object, method: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """`wrap`, for a while."""
    original = getattr(owner, method)
    wrap(owner, method, wrapper)
    try:
        yield
    finally:
        setattr(owner, method, original)


@contextlib.contextmanager
def replaced(batch: dict[str, Any], **columns: object) -> Iterator[None]:
    """Change entries for a while, in place: RLlib reads its placeholders back from a batch."""
    stored = {key: batch[key] for key in columns}
    try:
        for key, column in columns.items():
            batch[key] = column
        yield
    finally:
        for key, column in stored.items():
            batch[key] = column
