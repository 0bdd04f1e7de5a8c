"""Bring actions from an offline dataset into the form that the policy emits."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from .._spaces import codec
from .types import ActionHead, Nest


def as_emitted(head: ActionHead | None, actions: Nest) -> Any:
    """Clip for the classes with bounds.

    A Gaussian policy's recordings lie beyond the bounds, although its env received them clipped.
    """
    if head is None:
        return actions
    parts = head.parts

    def convert(i: int, x: tf.Tensor) -> tf.Tensor:
        is_bounded = parts[i].leaf.kind == "box" and parts[i].family.bounded
        return codec.clip(parts[i].leaf, x) if is_bounded else x

    return codec.map_leaves(convert, head.space, actions)
