"""`export_policy`: write a policy so that it runs with neither Ray nor this package."""

from __future__ import annotations

import functools
import os
import pathlib
from collections.abc import Mapping

import tensorflow as tf

from .. import _files, _names, _spaces
from .._agent import Agent, Candidates, non_finite
from .._agent.candidates import Sizes
from .._agent.rows import default_edges
from .._export import formats, frozen, lowering
from .._export.any_rows import AnyRowsStep
from .._export.step import ExportedStep
from . import (
    connectors,
    registry,  # noqa: F401  (for every adapter)
    twins,
)
from .agents import agent_of
from .loading import LoadedPolicy, unwrapped
from .types import Policy

_ROWS = 1024


def export_policy(
    policy: Policy | LoadedPolicy,
    path: str | os.PathLike[str],
    *,
    format: str = "savedmodel",
    explore: bool = False,
    max_rows: int | Mapping[str, int] | None = None,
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
        max_rows: for `picks` and `for_each`, the most rows that the model takes. By default that is
            1,024, or the number in training if that is more.

    Examples:
        ```py
        tfad.export_policy(algo.get_policy(), "model")
        tf.saved_model.load("model").signatures["greedy"](observation=tf.zeros([1, 3]))
        ```
    """
    export(unwrapped(policy), pathlib.Path(path), format, explore=explore, max_rows=max_rows)


def export(
    policy: Policy,
    target: pathlib.Path,
    format: str,
    *,
    explore: bool,
    max_rows: int | Sizes | None,
) -> str:
    """Write the model, and describe its inputs."""
    if format not in _names.FORMATS:
        raise ValueError(_names.unknown("format", format, _names.FORMATS))
    agent, is_folder = _agent(policy), format == "savedmodel"
    _files.refuse_existing(target, may_be_empty_folder=is_folder)
    step: ExportedStep
    if (trained := agent.candidates) and (max_rows is not None or not trained.has_one_size):
        policy = _with_room(policy, trained, max_rows)
        step = AnyRowsStep(trained, policy.agent, is_portable=not is_folder)
    elif max_rows is not None:
        raise ValueError("max_rows needs a policy that was trained with picks or for_each.")
    else:
        step = ExportedStep(agent, is_portable=not is_folder)
    with _files.draft_of(target) as draft:
        if is_folder:
            _save(policy, step, explore, str(draft))
        else:
            draft.write_bytes(_convert(policy, step, explore, format))
    return ", ".join(map(_described, step.specs.values()))


def _described(spec: tf.TensorSpec) -> str:
    axes = ["batch", *(str(n or "any") for n in spec.shape.as_list()[1:])]
    return f"{spec.name} {spec.dtype.name}[{', '.join(axes)}]"


def _with_room(policy: Policy, trained: Candidates, max_rows: int | Sizes | None) -> Policy:
    stated = twins.as_sizes(trained, max_rows)
    room = {key: stated.get(key, max(rows, _ROWS)) for key, rows in trained.sizes.items()}
    if any(rows < trained.sizes[key] for key, rows in room.items()):
        raise ValueError(f"max_rows must be at least the rows of training, {trained.sizes}.")
    edges = {
        key: stated.get(f"{key}/edges", max(len(each.links), default_edges(room[key])))
        for key, each in trained.rows.items()
        if each.links
    }
    return twins.with_room(policy, room, edges)


def _agent(policy: Policy) -> Agent:
    agent = agent_of(policy)
    if found := non_finite(policy.get_weights()):
        raise ValueError(f"The policy's weights are {found}. Export an earlier checkpoint.")
    if own := connectors.users_own(policy):
        raise ValueError(f"The policy's connector {own[0]} runs in Python, and cannot be exported.")
    return agent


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
        return getattr(formats, format)(lowering.lower(graph, step.inputs), step.inputs)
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
