"""`export_policy`: write a policy so that it runs with neither Ray nor this package."""

from __future__ import annotations

import functools
import os
import pathlib

import tensorflow as tf

from .. import _files, _names, _spaces
from .._agent import Agent, non_finite
from .._export import formats, frozen, lowering
from .._export.step import ExportedStep
from . import (
    connectors,
    registry,  # noqa: F401  (for every adapter)
)
from .agents import agent_of
from .loading import LoadedPolicy, unwrapped
from .types import Policy


def export_policy(
    policy: Policy | LoadedPolicy,
    path: str | os.PathLike[str],
    *,
    format: str = "savedmodel",
    explore: bool = False,
) -> None:
    """Write a model from raw observations to env-ready actions and their logp.

    Its inputs are batches named "observation", or by the keys of a Dict; its outputs are "logp"
    and "action", or for a nest "action_<key>". A recurrent one also takes "state_in_<n>", which
    is zero at first, and gives "state_out_<n>".

    Args:
        path: it must be new, or for a SavedModel an empty folder.
        format: "savedmodel", "tflite" or "onnx".
        explore: draw the actions, and do not take the greedy ones. A SavedModel has both, as the
            signatures "greedy" and "sample", so there this only chooses the default.

    Examples:
        ```py
        tfad.export_policy(algo.get_policy(), "model")
        tf.saved_model.load("model").signatures["greedy"](observation=tf.zeros([1, 3]))
        ```
    """
    if format not in _names.FORMATS:
        raise ValueError(_names.unknown("format", format, _names.FORMATS))
    policy, is_folder = unwrapped(policy), format == "savedmodel"
    step = ExportedStep(_agent(policy), is_portable=not is_folder)
    _files.refuse_existing(target := pathlib.Path(path), may_be_empty_folder=is_folder)
    with _files.draft_of(target) as draft:
        if is_folder:
            _save(policy, step, explore, str(draft))
        else:
            draft.write_bytes(_convert(policy, step, explore, format))


def _agent(policy: Policy) -> Agent:
    agent = agent_of(policy)
    if found := non_finite(policy.get_weights()):
        raise ValueError(f"The policy's weights are {found}. Export an earlier checkpoint.")
    if own := connectors.users_own(policy):
        raise ValueError(f"The policy's connector {own[0]} runs in Python, and cannot be exported.")
    return agent


def inputs_of(policy: Policy | LoadedPolicy, format: str) -> str:
    specs = ExportedStep(_agent(unwrapped(policy)), is_portable=format != "savedmodel").specs
    return ", ".join(
        f"{name} {x.dtype.name}[{', '.join(map(str, ['batch', *x.shape[1:]]))}]"
        for name, x in specs.items()
    )


def _save(policy: Policy, step: ExportedStep, explore: bool, path: str) -> None:
    functions = [functools.partial(step, draws) for draws in (False, True)]
    places = {"serving_default": int(bool(explore)), "greedy": 0, "sample": 1}
    if policy.framework == "tf":
        both = frozen.from_session(policy.get_session(), step.specs, *functions)
        frozen.save({key: both[place] for key, place in places.items()}, path)
        return
    module, both = tf.Module(), [frozen.traced(step.specs, each) for each in functions]
    module.weights = list(policy.model.variables())
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, path, {key: both[place] for key, place in places.items()}, options)


def _convert(policy: Policy, step: ExportedStep, explore: bool, format: str) -> bytes:
    if format == "onnx":
        formats.check_onnx_is_installed()
    function = functools.partial(step, explore)
    if policy.framework == "tf":
        (graph,) = frozen.from_session(policy.get_session(), step.specs, function)
    else:
        graph = frozen.from_eager(step.specs, function)
    try:
        return getattr(formats, format)(lowering.lower(graph))
    except NotImplementedError as error:
        head = getattr(policy, "_head", None)
        names = [
            f"{part.name} at '{_spaces.path_name(part.leaf.path)}'" if part.leaf.path else part.name
            for part in (head.parts if head else ())
        ]
        raise ValueError(
            f"{format} has no built-in op for {error}, which {type(policy.model).__name__} or "
            f"{', '.join(names) or policy.dist_class.__name__} needs"
            f"{' in drawing' * bool(explore)}. Export as savedmodel instead."
        ) from error
