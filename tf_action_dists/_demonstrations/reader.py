"""Read one .demo file. docs/reference/formats.md describes the format."""

from __future__ import annotations

import contextlib
import json
import math
import pathlib
import warnings
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from .._action_tuple import ActionSpec
from . import messages
from .episodes import split
from .messages import HEADER_BYTES, MAX_ACTION_SIZE, MAX_OBSERVATION_SIZE, read_frame
from .records import Records
from .spec import BehaviorSpec, encoded_shape, observation_leaves, space_from_json
from .trajectory import Columns, DemonstrationTrajectory

_SALVAGE = "salvage=True (or --salvage) keeps what can be read"


class Notes(NamedTuple):
    """What `inspect` says of a file beyond its steps."""

    basis: str  # of the alignment: "chosen", "detected" or "guessed"
    early_reward: float


class DemoFile(NamedTuple):
    spec: BehaviorSpec
    alignment: str
    trajectories: list[DemonstrationTrajectory]
    notes: Notes


class Budget:
    """The memory that decoded PNGs may take. A small file of blank ones could otherwise fill it."""

    def __init__(self, file_bytes: int) -> None:
        self.total = self.left = 2**30 + 500 * file_bytes

    def spend(self, size: int) -> None:
        if size > self.left:
            raise ValueError(
                f"its images would take {size / 2**30:.1f} GiB, over the budget of "
                f"{self.total / 2**30:.1f} GiB in all: 1 GiB, plus 500 times the size of the files"
            )
        self.left -= size


def read(path: pathlib.Path, alignment: str, salvage: bool, budget: Budget) -> DemoFile:
    try:
        with path.open("rb") as file:
            size = path.stat().st_size
            meta, brain = _header(file, size)
            action_spec = read_action_spec(brain)
            _look_ahead(file, size, budget)
            is_new, is_ours = brain.HasField("action_spec"), bool(brain.spaces)
            records = Records(action_spec, is_new=is_new, is_ours=is_ours, salvage=salvage)
            fault = _fill(records, file, size, meta)
        if fault and not (salvage and len(records) > 1):
            raise ValueError(f"{fault}; {_SALVAGE}" if len(records) > 1 else fault)
        if len(records) < 2:
            raise ValueError("it holds no step, which takes two records")
        spec, columns = _spec(brain, records.shapes, action_spec), records.columns()
        basis = "chosen"
        if alignment == "auto":
            alignment, basis = _detect(records, columns, brain, meta, is_whole=not fault)
        episodes = split(records, columns, alignment, spec)
    except ValueError as error:
        raise ValueError(f"{path}: {error}.") from error

    remarks = [f"{fault}. Salvaged {len(records)} records."] if fault else []
    if basis == "guessed":
        remarks.append(
            f"Its end is lost, so the alignment {alignment!r} is a guess. If it is wrong, every "
            "step has another's action; choose with alignment= (or --alignment)."
        )
    if count := episodes.left_out:
        cause = records.first_flaw or "a record holds no action"
        remarks.append(f"Left out {count} step{'s' * (count > 1)}; the first cause: {cause}.")
    if is_ours and any(np.isinf(x).any() for x in columns.obs):
        remarks.append("Some observations are infinite.")
    if remarks:
        warnings.warn(f"{path}: {' '.join(remarks)}", stacklevel=3)
    return DemoFile(spec, alignment, episodes.trajectories, Notes(basis, episodes.early_reward))


def _look_ahead(file: Any, size: int, budget: Budget) -> None:
    """Refuse a layout that we do not read, and images past the budget, before decoding any."""
    start, frames = file.tell(), 1
    try:
        first = read_frame(file, size)
    except (EOFError, ValueError):  # reading the records will say so
        first = b""
    with contextlib.suppress(DecodeError):
        if messages.EarlyRecord.FromString(first).action:
            raise ValueError(
                "an early version of ML-Agents wrote it, in a layout that cannot be read here. "
                "Record it again with a current version"
            )
    with contextlib.suppress(DecodeError):
        observations = messages.Pair.FromString(first).info.observations
        values = sum(math.prod(o.shape) for o in observations if o.compression)
        if 0 < values <= MAX_OBSERVATION_SIZE:  # a larger one is refused by itself
            with contextlib.suppress(EOFError, ValueError):
                while read_frame(file, size):
                    frames += 1
            budget.spend(4 * values * frames)
    file.seek(start)


def _header(file: Any, size: int) -> tuple[Any, Any]:
    if not size:
        raise ValueError("the file is empty")
    try:
        meta = messages.Meta.FromString(read_frame(file, size, HEADER_BYTES - 1))
        file.seek(HEADER_BYTES)
        brain = messages.Brain.FromString(read_frame(file, size))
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
            records.add(messages.Pair.FromString(read_frame(file, size)))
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
            or messages.Meta.FromString(rest).name == meta.name != b""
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


def _detect(
    records: Records, columns: Columns, brain: Any, meta: Any, *, is_whole: bool
) -> tuple[str, str]:
    """The alignment, and whether that is "detected" or "guessed"."""
    if is_whole:
        return "recorder" if records.has_action[-1] else "older", "detected"
    if brain.spaces or not meta.number_steps:  # only a recorder writes these
        return "recorder", "detected"
    # Files were converted before behaviours had teams or an action spec. A recorder's first
    # action is usually zeros.
    is_late = brain.HasField("action_spec") or b"?team=" in brain.name
    has_acted = columns.continuous[0].any() or columns.discrete[0].any()
    return "older" if not is_late and (brain.old_stacked or has_acted) else "recorder", "guessed"
