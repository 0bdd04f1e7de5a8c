"""Ready the configs of a policy's networks before they are built, and their calls after."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator, Sequence

import tensorflow as tf
from ray.rllib.utils.tf_utils import make_tf_callable

from ... import _spaces
from ..._agent import LimitReader, MaskReader
from ..config.settings import ParsedConfig
from ..hooks import wrap
from ..patches import free_log_std
from ..patches.dense_network import with_buildable_model
from ..types import ActionHead, Config, ModelV2, Nest, Policy, SampleBatch, Space, Stock, Tree
from . import image_network

_is_learning = contextvars.ContextVar("is_learning", default=False)


def chosen_model(config: ParsedConfig, model: Config, obs_space: Space, *, is_flat: bool) -> Config:
    """Name a network that can be built for these observations, unless the user has named one."""
    if not config.settings.legacy.has_rllib_vision and image_network.suits(model, obs_space):
        return {**model, "custom_model": image_network.ImageNetwork}
    return with_buildable_model(model, obs_space, is_flat=is_flat)


def accept_whole_nests(config: Config, obs_space: Space) -> None:
    """With preprocessor_pref=None nests arrive whole, and a graph must be told so."""
    if config["framework"] == "tf" and _spaces.children(obs_space) is not None:
        config["_disable_preprocessor_api"] = True
        config["model"] = {**config["model"], "_disable_preprocessor_api": True}


def hide_free_log_std(config: Config, keys: Sequence[str], head: ActionHead) -> None:
    """Keep the setting from networks that would misapply it. The first key is the actor's."""
    is_shown = free_log_std.suits_rllib(head, {**config["model"], **config[keys[0]]})
    for key in ("model", *keys):
        config[key] = {**config[key], "free_log_std": is_shown and key == keys[0]}


def keep_one_hots(model: ModelV2, obs_space: Space) -> None:
    """RLlib's network for mixed observations would get a column per Discrete, not a one-hot."""
    seen = getattr(model, "view_requirements", {}).get(SampleBatch.OBS)
    if seen and hasattr(obs_space, "original_space") and seen.space is obs_space.original_space:
        seen.space = obs_space


def mask_outputs(model: ModelV2, head: ActionHead, reader: MaskReader | LimitReader) -> None:
    def forward(original: Stock, input_dict: SampleBatch, state: Nest, seq_lens: Nest) -> Tree:
        obs, flat = input_dict[SampleBatch.OBS], input_dict["obs_flat"]  # A model may replace them.
        inputs, state = original(input_dict, state, seq_lens)
        if isinstance(reader, LimitReader):
            return reader.masked(inputs, tf.cast(flat, tf.float32)), state
        return head.masked(inputs, reader(obs), strict=False), state

    wrap(model, "forward", forward)


@contextlib.contextmanager
def learning(is_real: bool) -> Iterator[None]:
    """Within it, a policy computes its loss. `tf2` first tries that on a batch that is not real."""
    token = _is_learning.set(is_real)
    try:
        yield
    finally:
        _is_learning.reset(token)


def tell_training(model: ModelV2, *, is_target: bool) -> None:
    """Set `is_training` for a user's model, which RLlib's losses leave false or drop."""

    def forward(original: Stock, input_dict: SampleBatch, state: Nest, seq_lens: Nest) -> Tree:
        batch = input_dict if isinstance(input_dict, SampleBatch) else SampleBatch(input_dict)
        batch.set_training(is_training := _is_learning.get() and not is_target)
        if not is_training or model.graph is None:
            return original(batch, state, seq_lens)
        # A session runs only what a fetch depends on, and nothing depends on a moving mean.
        known = len(model.graph.get_operations())
        outputs, state = original(batch, state, seq_lens)
        updates = [
            op for op in model.graph.get_operations()[known:] if op.type.startswith("Assign")
        ]
        with tf.control_dependencies(updates):
            return tf.nest.map_structure(tf.identity, outputs) if updates else outputs, state

    wrap(model, "forward", forward)


def share_statistics(policy: Policy) -> None:
    """RLlib copies only trainable variables to a target network, and so no moving mean."""
    pairs = zip(policy.model.variables(), policy.target_model.variables(), strict=False)
    if not (fixed := [(ours, target) for ours, target in pairs if not ours.trainable]):
        return
    copy = make_tf_callable(policy.get_session())(lambda: [t.assign(x) for x, t in fixed])

    def update_target(original: Stock, *args: object, **kwargs: object) -> None:
        original(*args, **kwargs)
        copy()

    wrap(policy, "update_target", update_target)
