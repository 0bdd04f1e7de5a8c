"""Read and write RLlib's offline files in known units.

`output=` writes the policy's units, and the readers take files to be in the env's unless told
otherwise. They also forget int Boxes, divide by a range of zero or infinity, and refuse flattened
nests. So our writer notes the units in a column, and we convert in the readers' place.
"""

from __future__ import annotations

import copy
import functools
import warnings
from collections.abc import Collection
from typing import Any

import numpy as np
from ray.rllib.evaluation.rollout_worker import RolloutWorker
from ray.rllib.offline.dataset_reader import DatasetReader
from ray.rllib.offline.input_reader import InputReader
from ray.rllib.offline.json_reader import JsonReader
from ray.rllib.policy.sample_batch import MultiAgentBatch

from ... import _spaces
from ..._spaces import codec
from ..hooks import wrap
from ..types import AlgorithmConfig, Nest, Path, Policy, SampleBatch, Stock

NORMALIZED = "actions_normalized"  # a column in stored files
_FAR = 5  # Few of a policy's normalised actions lie further from zero.


def note_units(worker: RolloutWorker) -> None:
    def write(stock: Stock, batch: SampleBatch | MultiAgentBatch) -> None:
        parts = {name: part.copy(shallow=True) for name, part in _by_policy(batch, worker).items()}
        for name, part in parts.items():
            is_normalized = bool(worker.policy_map[name].config["normalize_actions"])
            if kept := _kept(policy := worker.policy_map[name]):
                part[SampleBatch.ACTIONS] = _normalized(policy, kept, part[SampleBatch.ACTIONS])
            part[NORMALIZED] = np.full(len(part), is_normalized)
        is_multi = isinstance(batch, MultiAgentBatch)
        stock(MultiAgentBatch(parts, batch.count) if is_multi else next(iter(parts.values())))

    if worker.config.output is not None:
        wrap(worker.output_writer, "write", write)


def _kept(policy: Policy) -> Collection[Path]:
    """These leaves stay in the env's units in a policy, but not in its files."""
    return policy.agent.decoding.kept if hasattr(policy, "agent") else ()


def _normalized(policy: Policy, kept: Collection[Path], actions: Nest) -> Nest:
    env = _spaces.leaves(policy.action_space)

    def convert(i: int, x: np.ndarray) -> np.ndarray:
        return codec.convert(x, env[i], env[i].normalized()) if env[i].path in kept else x

    return codec.map_leaves(convert, policy.action_space, actions)


def convert_for_policies(worker: RolloutWorker) -> None:
    """Take the conversion over from every file reader of the worker's input."""

    def converted(stock: Stock, *, floats: bool) -> Any:
        batch = stock()
        parts = _by_policy(batch, worker)
        for name, part in parts.items():
            _convert(part, worker.policy_map[name], worker.config, floats)
        # `output=` writes multi-agent batches even for one policy, and MARWIL fails on those.
        return next(iter(parts.values())) if len(parts) == len(worker.policy_map) == 1 else batch

    readers = _file_readers(worker.input_reader)
    for reader in readers:
        attribute = "ioctx" if isinstance(reader, JsonReader) else "_ioctx"
        context = copy.copy(getattr(reader, attribute))
        context.config = worker.config.copy(copy_frozen=False)
        context.config.actions_in_input_normalized, context.config.clip_actions = True, False
        setattr(reader, attribute, context)
        wrap(reader, "next", functools.partial(converted, floats=True))
    # A user's reader, given by name, sees to floats as RLlib's do.
    source, is_declared = worker.config.input_, worker.config.actions_in_input_normalized
    if not readers and isinstance(source, str) and source != "sampler" and not is_declared:
        wrap(worker.input_reader, "next", functools.partial(converted, floats=False))


def _file_readers(reader: InputReader) -> list[InputReader]:
    if isinstance(reader, (JsonReader, DatasetReader)):
        return [reader]
    children = [reader.child] if hasattr(reader, "child") else getattr(reader, "choices", ())
    return [found for child in children for found in _file_readers(child)]


def _by_policy(
    batch: SampleBatch | MultiAgentBatch, worker: RolloutWorker
) -> dict[str, SampleBatch]:
    if isinstance(batch, MultiAgentBatch):
        return {k: v for k, v in batch.policy_batches.items() if k in worker.policy_map}
    names = list(worker.policy_map.keys())
    return {"default_policy" if "default_policy" in names else names[0]: batch}


def _convert(batch: SampleBatch, policy: Policy, config: AlgorithmConfig, floats: bool) -> None:
    env = _spaces.leaves(policy.action_space)
    normal = [leaf.normalized() for leaf in env]
    declared = config.normalize_actions and config.actions_in_input_normalized
    # Off-policy estimators convert for themselves, from the units that the config declares.
    is_estimated = config.in_evaluation and config.off_policy_estimation_methods
    wanted = normal if (declared if is_estimated else policy.config["normalize_actions"]) else env
    wanted = [own if own.path in _kept(policy) else x for own, x in zip(env, wanted, strict=True)]
    noted = batch.pop(NORMALIZED, None)
    is_sampled = SampleBatch.ACTION_DIST_INPUTS in batch and config.normalize_actions

    def convert(i: int, x: np.ndarray) -> np.ndarray:
        if not (floats or env[i].is_discrete):
            return x
        if noted is not None:
            rows = np.asarray(noted, bool)
        else:
            rows = np.array([declared or (is_sampled and _looks_normalized(x, env[i], normal[i]))])
        as_env = codec.clip(env[i], x) if config.clip_actions else x
        return np.where(
            rows.reshape(-1, *[1] * (x.ndim - 1)),
            codec.convert(x, normal[i], wanted[i]),
            codec.convert(as_env, env[i], wanted[i]),
        )

    batch[SampleBatch.ACTIONS] = codec.map_leaves(
        convert, policy.action_space, batch[SampleBatch.ACTIONS]
    )


def _looks_normalized(x: np.ndarray, env: _spaces.Leaf, normal: _spaces.Leaf) -> bool:
    """For a file that RLlib's sampler wrote with no note, and that is declared in the env's units.

    The sampler wrote the policy's units, unless `normalize_actions` was off, which is rare.
    """
    flat = x.reshape(-1, env.size)
    if env.kind == "int_box":
        return bool(((flat >= normal.low) & (flat <= normal.high)).all())
    if np.array_equal([env.low, env.high], [normal.low, normal.high]):
        return False
    if ((flat >= env.low) & (flat <= env.high)).all() and np.median(np.abs(flat)) > _FAR:
        return False
    warnings.warn(
        f"The input comes from RLlib's sampler, so its actions for {env} are read as normalised. "
        "To confirm that, set offline_data(actions_in_input_normalized=True). If they were sampled "
        "with normalize_actions=False, set that here too.",
        stacklevel=1,
    )
    return True
