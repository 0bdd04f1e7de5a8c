"""Export a policy as a SavedModel that needs neither Ray nor this package."""

from __future__ import annotations

import functools
import os
import pathlib
from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf
from ray.rllib.models.preprocessors import NoPreprocessor, OneHotPreprocessor, get_preprocessor

from .. import _files, _spaces
from .._spaces import codec
from . import registry  # noqa: F401  (for every adapter)
from .adapter import adapter_for
from .health import non_finite
from .observations import filters, flat_leaf, original
from .types import Config, Nest, Path, Policy, SampleBatch, Space

tf1 = tf.compat.v1
_SIGNATURES = {"serving_default": False, "greedy": False, "sample": True}


def export_policy(policy: Policy, path: str | os.PathLike[str]) -> None:
    """Write a SavedModel from raw observations to env-ready actions and their logp.

    It has the signatures "greedy" (also the default) and "sample". Their inputs are batches named
    "observation", or by the keys of a Dict; their outputs are "logp" and "action", or for a nest
    "action_<key>". `path` must be new or an empty folder.

        tfad.export_policy(algo.get_policy(), "model")
        tf.saved_model.load("model").signatures["greedy"](observation=tf.zeros([1, 3]))
    """
    _check(policy)
    target = pathlib.Path(path)
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise FileExistsError(f"{target} exists and is not an empty folder. Export to a new one.")
    specs = _input_specs(original(policy.observation_space))
    with _files.draft_of(target) as draft:
        (_save_graph if policy.framework == "tf" else _save_eager)(policy, specs, str(draft))


def _check(policy: Policy) -> None:
    if getattr(policy, "framework", None) not in ("tf", "tf2") or not getattr(
        policy, "dist_class", None
    ):
        raise TypeError(f"Expected a TensorFlow policy, such as algo.get_policy(), not {policy!r}.")
    needs = sorted(set(policy.model.view_requirements) - {SampleBatch.OBS})
    if (
        needs
        or policy.model.get_initial_state()
        or policy.model.view_requirements[SampleBatch.OBS].shift != 0
    ):
        raise ValueError(
            "export_policy takes only feed-forward models, but this one is recurrent or reads "
            f"more than the current observation: {needs}."
        )
    for path, space in _spaces.walk(original(policy.observation_space)):
        if _is_preprocessed(policy) and get_preprocessor(space) not in (
            NoPreprocessor,
            OneHotPreprocessor,
        ):
            raise ValueError(
                f"RLlib preprocesses {_spaces.describe(space, path)} in Python, which cannot be "
                "exported."
            )
    if any(isinstance(f.running_stats, (dict, tuple)) for f in filters(policy)):
        raise ValueError("An observation filter over nested observations cannot be exported.")
    statistics = [(f.running_stats.mean, f.running_stats.std) for f in filters(policy)]
    for what, values in (("weights", policy.get_weights()), ("filter statistics", statistics)):
        if found := non_finite(values):
            raise ValueError(f"The policy's {what} are {found}. Export an earlier checkpoint.")


def _is_preprocessed(policy: Policy) -> bool:
    return hasattr(policy.observation_space, "original_space")


def _name(prefix: tuple[str, ...], path: Path) -> str:
    return "_".join(
        "".join(c if c.isalnum() else "_" for c in str(key)) for key in (*prefix, *path)
    )


def _input_specs(space: Space) -> dict[str, tf.TensorSpec]:
    prefix = () if isinstance(space, gym.spaces.Dict) else ("observation",)
    named = [(_name(prefix, path), part) for path, part in _spaces.walk(space)]
    return _unique(
        [
            (name, tf.TensorSpec([None, *(part.shape or ())], part.dtype, name))
            for name, part in named
        ]
    )


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(dict(pairs)) < len(pairs):
        raise ValueError(
            f"Two keys of the space give the same tensor name: {[name for name, _ in pairs]}."
        )
    return dict(pairs)


def _flatten(space: Space, obs: Any) -> tf.Tensor:
    """What RLlib's preprocessors do in NumPy."""
    if isinstance(space, gym.spaces.Dict):
        return tf.concat([_flatten(part, obs[key]) for key, part in space.spaces.items()], 1)
    if isinstance(space, gym.spaces.Tuple):
        return tf.concat([_flatten(part, x) for part, x in zip(space.spaces, obs, strict=True)], 1)
    return flat_leaf(space, obs)


def _act(policy: Policy, explore: bool, *inputs: tf.Tensor) -> dict[str, tf.Tensor]:
    space = original(policy.observation_space)
    obs = _spaces.pack(space, inputs)
    obs = _flatten(space, obs) if _is_preprocessed(policy) else obs
    for each in filters(policy):
        stats, obs = each.running_stats, tf.cast(obs, tf.float64)
        obs = (obs - stats.mean * each.demean) / (stats.std + 1e-6 if each.destd else 1)
        obs = tf.clip_by_value(obs, -each.clip, each.clip) if each.clip else obs
    obs = tf.nest.map_structure(
        lambda x: tf.cast(x, tf.float32) if x.dtype == tf.float64 else x, obs
    )

    dist = policy.dist_class(adapter_for(policy.model)._inputs_for(policy, obs), policy.model)
    action = dist.sample() if explore else dist.deterministic_sample()
    logp = dist.sampled_action_logp() if explore else dist.logp(_as_stored(policy, action))
    pairs = zip(
        _spaces.leaves(policy.action_space),
        _spaces.unpack(policy.action_space, action),
        strict=True,
    )
    named = [(_name(("action",), leaf.path), _for_env(leaf, x, policy.config)) for leaf, x in pairs]
    return _unique([*named, ("logp", logp)])


def _as_stored(policy: Policy, action: Nest) -> Any:
    """An action in the form that RLlib gives a user's `logp`: for a nest, flat columns."""
    space = policy.action_space
    is_ours = getattr(policy, "_head", None) is not None
    if is_ours or _spaces.children(space) is None or policy.config["_disable_action_flattening"]:
        return action
    leaves = _spaces.leaves(space)
    dtype: type = np.int32 if all(leaf.kind == "discrete" for leaf in leaves) else np.float32
    return codec.to_columns(space, codec.by_leaf(space, action), dtype)


def _for_env(leaf: _spaces.Leaf, x: tf.Tensor, config: Config) -> tf.Tensor:
    """What RLlib's action connectors do in NumPy."""
    own = leaf.normalized() if config["normalize_actions"] else leaf
    x = tf.cast(codec.convert(tf.cast(x, leaf.dtype), own, leaf), leaf.dtype)
    return codec.clip(leaf, x) if leaf.kind == "box" else x


def _save_eager(policy: Policy, specs: dict[str, tf.TensorSpec], path: str) -> None:
    def trace(explore: bool) -> Any:
        act = tf.function(lambda *inputs: _act(policy, explore, *inputs), autograph=False)
        return act.get_concrete_function(*specs.values())

    module, traced = tf.Module(), functools.cache(trace)
    module.weights = list(policy.model.variables())
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(
        module, path, {k: traced(explore) for k, explore in _SIGNATURES.items()}, options
    )


def _save_graph(policy: Policy, specs: dict[str, tf.TensorSpec], path: str) -> None:
    """Build beside the policy's own ops, then copy what is needed, with weights as constants."""
    session = policy.get_session()
    with session.graph.as_default(), tf1.name_scope("export"):
        inputs = {name: tf1.placeholder(spec.dtype, spec.shape) for name, spec in specs.items()}
        outputs = {explore: _act(policy, explore, *inputs.values()) for explore in (False, True)}
        names = [x.op.name for x in tf.nest.flatten([inputs, outputs])]
        frozen = tf1.graph_util.convert_variables_to_constants(
            session, session.graph.as_graph_def(), names
        )
    for node in frozen.node:  # hand-written gradients live in this process alone
        node.attr.pop("_gradient_op_type", None)
    with tf.Graph().as_default(), tf1.Session() as target:
        tf1.import_graph_def(frozen, name="")
        signatures = {
            key: tf1.saved_model.predict_signature_def(inputs, outputs[explore])
            for key, explore in _SIGNATURES.items()
        }
        builder = tf1.saved_model.Builder(path)
        builder.add_meta_graph_and_variables(target, [tf1.saved_model.SERVING], signatures)
        builder.save()
