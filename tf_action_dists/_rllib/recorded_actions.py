"""Bring actions from an offline dataset into the form that the policy emits."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from .._spaces import codec
from .types import ActionHead, Config, Nest


def leaves_int_boxes(config: Config) -> bool:
    """Whether the input is in the env's units, and our runner is not there to convert it.

    That is so for a format-1 checkpoint that names RLlib's own algorithm class, as Tune's may.
    """
    source = config["input"]
    if not config["normalize_actions"] or config["actions_in_input_normalized"]:
        return False
    is_corrected = getattr(config["env_runner_cls"], "converts_files", False)
    return isinstance(source, (str, list)) and source != "sampler" and not is_corrected


def as_emitted(head: ActionHead | None, config: Config, actions: Nest) -> Any:
    """Clip for the classes with bounds, and shift int Boxes if no reader has done so.

    A Gaussian policy's recordings lie beyond the bounds, although its env received them clipped.
    """
    if head is None:
        return actions
    parts = head.parts

    def convert(i: int, x: tf.Tensor) -> tf.Tensor:
        env, leaf = parts[i].env, parts[i].leaf
        if leaf.kind == "box" and parts[i].family.bounded:
            return codec.clip(leaf, x)
        is_unshifted = leaf.kind == "int_box" and leaves_int_boxes(config)
        return codec.convert(x, env, leaf) if is_unshifted else x

    return codec.map_leaves(convert, head.space, actions)
