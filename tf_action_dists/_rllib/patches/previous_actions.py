"""Previous actions of any space, for RLlib's LSTM and attention wrappers.

They one-hot an action as though it counted from zero, and fail on flattened nests, on n-D
MultiDiscrete, and with attention on any MultiDiscrete. They do take a nest of plain leaves if the
model's config says that actions are not flattened, so that is what they are told and shown.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf

from ... import _spaces
from ..._numerics.ops import select
from ..._spaces import codec, one_of
from ..hooks import wrap
from ..types import Config, Leaf, ModelV2, SampleBatch, Space, Stock


def uses_attention(model_config: Config) -> bool:
    return bool(model_config["use_attention"] and model_config["attention_use_n_prev_actions"])


def need_help(model_config: Config, leaves: Sequence[Leaf]) -> bool:
    attends = uses_attention(model_config)
    if not leaves or not (
        attends or (model_config["use_lstm"] and model_config["lstm_use_prev_action"])
    ):
        return False
    first = leaves[0]
    is_awkward = first.kind == "multi_discrete" and (attends or len(first.shape) > 1)
    return bool(first.path) or first.has_start or is_awkward


def declare_flat(model: ModelV2, leaves: Sequence[Leaf]) -> None:
    """Say that a nest's previous actions come as columns, which gives them their time axis."""
    width = sum(leaf.size for leaf in leaves)
    space = gym.spaces.Box(-np.inf, np.inf, (width,))
    model.view_requirements[SampleBatch.PREV_ACTIONS].space = space


def install(model: ModelV2, leaves: Sequence[Leaf]) -> None:
    space, time_axes = model.action_space, int(uses_attention(model.model_config))
    model.action_space_struct = _spaces.pack(
        space,
        (
            gym.spaces.MultiDiscrete([*leaf.branches])
            if leaf.kind == "multi_discrete"
            else leaf.space
            for leaf in leaves
        ),
    )

    def plain(leaf: Leaf, x: tf.Tensor) -> tf.Tensor:
        x = tf.reshape(x, [*tf.unstack(tf.shape(x)[: 1 + time_axes]), leaf.size])
        if leaf.kind not in ("discrete", "multi_discrete"):
            return x
        index = codec.to_indices(leaf, tf.cast(x, tf.int64))
        return index[..., 0] if leaf.kind == "discrete" else index

    def forward(original: Stock, input_dict: SampleBatch, *args: object, **kwargs: object) -> Any:
        values = list(
            map(plain, leaves, codec.by_leaf(space, input_dict[SampleBatch.PREV_ACTIONS]))
        )
        input_dict[SampleBatch.PREV_ACTIONS] = _spaces.pack(space, _as_taken(space, leaves, values))
        return original(input_dict, *args, **kwargs)

    wrap(model, "forward", forward)


def _as_taken(space: Space, leaves: Sequence[Leaf], values: list[tf.Tensor]) -> list[tf.Tensor]:
    """Zeros for a OneOf's other alternatives, which a caller with the env's action cannot know."""
    found = {leaf.path: x for leaf, x in zip(leaves, values, strict=True)}
    for root, _ in one_of.find(space):
        for path, x in found.items():
            if path[: len(root)] == root and (place := int(path[len(root)])):
                found[path] = select(tf.equal(found[(*root, 0)], place - 1), x, tf.zeros_like(x))
    return list(found.values())
