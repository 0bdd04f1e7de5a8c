"""Read one .demo file. docs/demonstrations.md describes the format."""

from __future__ import annotations

import json
import pathlib
import warnings
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from .._action_tuple import ActionSpec
from . import _messages
from ._messages import HEADER_BYTES, MAX_ACTION_SIZE, MAX_OBSERVATION_SIZE, read_frame
from ._records import Records
from ._spec import BehaviorSpec, encoded_shape, observation_leaves, space_from_json
from ._trajectory import Columns, DemonstrationTrajectory

_SALVAGE = "salvage=True (or --salvage) keeps the whole records"


class Recording(NamedTuple):
    spec: BehaviorSpec
    alignment: str
    trajectories: list[DemonstrationTrajectory]


def read(path: pathlib.Path, alignment: str, salvage: bool) -> Recording:
    try:
        with path.open("rb") as file:
            size = path.stat().st_size
            meta, brain = _header(file, size)
            action_spec = read_action_spec(brain)
            records = Records(action_spec, is_new=brain.HasField("action_spec"))
            fault = _fill(records, file, size, meta)
        if fault and not (salvage and len(records) > 1):
            raise ValueError(f"{fault}; {_SALVAGE}" if len(records) > 1 else fault)
        if len(records) < 2:
            raise ValueError("it holds no step, which takes two records")
        spec, columns = _spec(brain, records.shapes, action_spec), records.columns()
        if alignment == "auto":
            alignment = _detect(records, columns, brain, meta, is_whole=not fault)
        trajectories = _episodes(columns, np.array(records.has_action), alignment, spec)
    except ValueError as error:
        raise ValueError(f"{path}: {error}.") from error
    if fault:
        warnings.warn(f"{path}: {fault}. Salvaged {len(records)} records.", stacklevel=3)
    return Recording(spec, alignment, trajectories)


def _header(file: Any, size: int) -> tuple[Any, Any]:
    if not size:
        raise ValueError("the file is empty")
    try:
        meta = _messages.Meta.FromString(read_frame(file, size, HEADER_BYTES - 1))
        file.seek(HEADER_BYTES)
        brain = _messages.Brain.FromString(read_frame(file, size))
    except EOFError:
        raise ValueError("the header is cut off, or this is not a .demo file") from None
    except (DecodeError, ValueError) as error:
        raise ValueError(f"this is not a .demo file, or its header is damaged ({error})") from error
    if meta.api_version not in (0, 1):
        raise ValueError(f"unknown version {meta.api_version}; versions 0 and 1 can be read")
    return meta, brain


def read_action_spec(brain: Any) -> ActionSpec:
    new, old = brain.action_spec, brain.old_action_sizes[:]
    if new.num_continuous or new.num_branches:
        continuous, branches = new.num_continuous, new.branch_sizes[:]
        if len(branches) != new.num_branches:
            raise ValueError(
                f"the header counts {new.num_branches} branches but lists {len(branches)}"
            )
    else:
        continuous, branches = (sum(old[:1]), []) if brain.old_action_type == 1 else (0, old)
    if not continuous and not branches:
        raise ValueError("the header declares no action, so this is not a .demo file")
    if (
        continuous < 0
        or min(branches, default=1) < 1
        or continuous + sum(branches) > MAX_ACTION_SIZE
    ):
        raise ValueError(
            f"the declared actions ({continuous} continuous, branches {branches}) are negative, "
            f"or over the limit of {MAX_ACTION_SIZE} in all"
        )
    return ActionSpec(continuous, tuple(branches))


def _fill(records: Records, file: Any, size: int, meta: Any) -> str | None:
    """Read all whole records, and say what was wrong, if anything."""
    count = meta.number_steps
    while True:
        if len(records) == count and _only_trailer_follows(file, size, meta):
            return None
        if len(records) > count and file.tell() == size:
            return (
                f"the header counts {count} records of {len(records)}, as in an interrupted "
                "recording"
            )
        try:
            records.add(_messages.Pair.FromString(read_frame(file, size)))
        except EOFError:
            return (
                f"record {len(records)}: the file is cut off, and its header counts {count} records"
            )
        except (DecodeError, ValueError) as error:
            return f"record {len(records)}: {error}"


def _only_trailer_follows(file: Any, size: int, meta: Any) -> bool:
    """Unity's recorder ends a file with the Meta message again."""
    if size - file.tell() >= HEADER_BYTES:
        return False
    rest = file.read()
    file.seek(size - len(rest))
    try:
        return (
            meta.SerializeToString().startswith(rest)
            or _messages.Meta.FromString(rest).name == meta.name != b""
        )
    except DecodeError:
        return False


def _spec(brain: Any, shapes: list[tuple[int, ...]], action_spec: ActionSpec) -> BehaviorSpec:
    if not brain.spaces:
        return BehaviorSpec(shapes, action_spec)
    try:
        data, budget = json.loads(brain.spaces), [MAX_OBSERVATION_SIZE + MAX_ACTION_SIZE]
        obs_space, space = (space_from_json(data[key], budget) for key in ("observation", "action"))
        spec = BehaviorSpec(
            [encoded_shape(leaf) for leaf, _ in observation_leaves(obs_space)],
            ActionSpec.from_space(space),
            obs_space,
            data["mask_key"],
        )
    except (
        ArithmeticError,
        AssertionError,
        LookupError,
        RecursionError,
        SyntaxError,
        TypeError,
        ValueError,
    ) as error:
        raise ValueError(f"the spaces in the header are damaged ({error})") from error
    if spec != BehaviorSpec(shapes, action_spec):
        raise ValueError(f"the spaces in the header give {spec}, which the records do not fit")
    return spec


def _detect(records: Records, columns: Columns, brain: Any, meta: Any, *, is_whole: bool) -> str:
    if is_whole:
        return "recorder" if records.has_action[-1] else "older"
    # The end is lost. Only the recorder leaves a count of zero, and its first action is zeros.
    is_older = brain.old_stacked or columns.continuous[0].any() or columns.discrete[0].any()
    return "older" if meta.number_steps and is_older else "recorder"


def _episodes(
    c: Columns, has_action: np.ndarray, alignment: str, spec: BehaviorSpec
) -> list[DemonstrationTrajectory]:
    """The decision at record t earns the reward of t + 1, and ends the episode if that is done."""
    last, lag = len(has_action) - 1, int(alignment == "recorder")
    t = np.flatnonzero(~c.done[:-1]) if lag else np.arange(last)
    t = t[has_action[t + lag] | (t + lag != last)]  # if chosen by hand against the file's own
    if len(missing := t[~has_action[t + lag]]):
        raise ValueError(f"record {missing[0] + lag}: it holds no action")
    if not len(t):
        raise ValueError("it holds no step")
    after = t + 1
    steps = Columns(
        [x[t] for x in c.obs], c.reward[after], c.done[after], c.interrupted[after],
        c.continuous[t + lag], c.discrete[t + lag], c.mask[t],
    )  # fmt: skip
    ends = np.union1d(np.flatnonzero(steps.done) + 1, [len(t)])
    finals = [x[after[ends - 1]] for x in c.obs]
    return [
        DemonstrationTrajectory._of(steps.rows(slice(start, end)), [x[i] for x in finals], spec)
        for i, (start, end) in enumerate(zip([0, *ends[:-1]], ends, strict=True))
    ]
