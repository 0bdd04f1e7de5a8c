"""Decode the records of one file into growing columns."""

from __future__ import annotations

import array
import math
from typing import Any

import numpy as np

from .._action_tuple import ActionSpec
from . import images
from .messages import MAX_OBSERVATION_SIZE
from .trajectory import Columns


class Records:
    """A row per record, each holding that record's own values, not yet aligned.

    Args:
        is_ours: our recorder wrote the file, which may then hold infinite observations.
        salvage: note a value that cannot be used in `flawed`, instead of raising.
    """

    def __init__(
        self, spec: ActionSpec, *, is_new: bool, is_ours: bool, salvage: bool = False
    ) -> None:
        self._spec, self._is_new, self._is_ours, self.salvage = spec, is_new, is_ours, salvage
        self.flawed: dict[str, list[int]] = {"observation": [], "action": [], "reward": []}
        self.first_flaw = ""
        self.ids = array.array("i")
        self._mask_size = sum(spec.discrete_branches)
        self.shapes: list[tuple[int, ...]] = []
        self.has_action: list[bool] = []
        self._obs: list[array.array] = []
        self._reward, self._continuous = array.array("f"), array.array("f")
        self._discrete, self._flags = array.array("i"), bytearray()
        self._masked_rows, self._masks = array.array("q"), bytearray()

    def __len__(self) -> int:
        return len(self.has_action)

    def _flaw(self, part: str, cause: str, *, is_known: bool = False) -> None:
        if not (self.salvage or is_known):
            raise ValueError(cause)
        self.flawed[part].append(len(self))
        self.first_flaw = self.first_flaw or f"record {len(self)}: {cause}"

    def add(self, pair: Any) -> None:
        """Append a whole record, or raise and append nothing."""
        if not pair.HasField("info"):
            raise ValueError("it holds no agent information")
        info = pair.info
        obs = self._observations(info.observations)
        action, mask = self._action(pair.action), info.action_mask[:]
        if mask and len(mask) != self._mask_size:
            raise ValueError(
                f"the mask has {len(mask)} entries, but the branches have {self._mask_size}"
            )
        if not math.isfinite(info.reward):
            self._flaw("reward", f"the reward is {info.reward}")
            info.reward = 0

        for column, values in zip(self._obs, obs, strict=True):
            column.extend(values)
        if any(mask):
            self._masked_rows.append(len(self))
            self._masks.extend(mask)
        self._reward.append(info.reward)
        self.ids.append(info.id)
        self._flags.extend((info.done, info.done and info.max_step_reached))
        if action:
            self._continuous.extend(action[0])
            self._discrete.extend(action[1])
        self.has_action.append(bool(action))

    def _observations(self, observations: Any) -> list[array.array]:
        shapes = [tuple(o.shape[:]) for o in observations]
        if not self.has_action:
            if (
                any(n < 0 or n > MAX_OBSERVATION_SIZE for s in shapes for n in s)
                or any(len(s) > 8 for s in shapes)
                or sum(map(math.prod, shapes)) > MAX_OBSERVATION_SIZE
            ):
                raise ValueError(
                    f"the declared shapes {shapes} are negative, or over the limit of "
                    f"{MAX_OBSERVATION_SIZE} values and 8 axes"
                )
            self.shapes, self._obs = shapes, [array.array("f") for _ in shapes]
        elif shapes != self.shapes:
            raise ValueError(f"observations have shapes {shapes}, but earlier ones {self.shapes}")
        return [self._values(o, shape) for o, shape in zip(observations, shapes, strict=True)]

    def _values(self, observation: Any, shape: tuple[int, ...]) -> array.array:
        if observation.compression == 1:
            image = images.decode(
                observation.compressed, shape, observation.channel_mapping[:], is_new=self._is_new
            )
            return array.array("f", image.tobytes())
        if observation.compression:
            raise ValueError(
                f"an observation has the unknown compression {observation.compression}"
            )
        values = observation.floats.data[:]
        if len(values) != math.prod(shape):
            raise ValueError(f"an observation has {len(values)} values, but its shape is {shape}")
        if math.isnan(size := sum(map(abs, values))):
            self._flaw("observation", "an observation holds NaN")
        elif math.isinf(size) and not self._is_ours:
            self._flaw("observation", "an observation is infinite")
        return array.array("f", values)

    def _action(self, action: Any) -> tuple[list[float], list[int]] | None:
        spec = self._spec
        continuous, discrete = action.continuous[:], action.discrete[:]
        if not continuous and not discrete:
            old = action.old_actions[:]
            if not old:
                return None
            continuous, discrete = old[: spec.continuous_size], old[spec.continuous_size :]
        if (len(continuous), len(discrete)) != (spec.continuous_size, len(spec.discrete_branches)):
            raise ValueError(
                f"{len(continuous)} continuous and {len(discrete)} discrete actions do not "
                f"fit {spec}"
            )
        pairs = zip(discrete, spec.discrete_branches, strict=True)
        wrong = {i for i, n in pairs if not (0 <= i < n and i % 1 == 0)}
        if not math.isfinite(sum(continuous)):
            self._flaw("action", f"the continuous action {continuous} is not finite")
        elif wrong:  # a game's own input code may give -1 for "no key"
            cause = f"the discrete action {discrete} is out of range for {spec}"
            self._flaw("action", cause, is_known=wrong == {-1})
        else:
            return continuous, list(map(int, discrete))
        return [0.0] * len(continuous), [0] * len(discrete)

    def columns(self) -> Columns:
        """A record without an action has zeros."""
        n, spec = len(self), self._spec
        has_action = np.array(self.has_action)

        def actions(values: array.array, width: int, dtype: type) -> np.ndarray:
            table: np.ndarray = np.zeros((n, width), dtype)
            table[has_action] = np.frombuffer(values, dtype).reshape(has_action.sum(), width)
            return table

        mask = np.ones((n, self._mask_size), bool)
        forbidden = np.frombuffer(self._masks, bool).reshape(
            len(self._masked_rows), self._mask_size
        )
        mask[np.frombuffer(self._masked_rows, np.int64)] = ~forbidden
        flags = np.frombuffer(self._flags, bool).reshape(n, 2)
        return Columns(
            [
                np.frombuffer(x, np.float32).reshape(n, *s)
                for x, s in zip(self._obs, self.shapes, strict=True)
            ],
            np.frombuffer(self._reward, np.float32),
            flags[:, 0],
            flags[:, 1],
            actions(self._continuous, spec.continuous_size, np.float32),
            actions(self._discrete, len(spec.discrete_branches), np.int32),
            mask,
        )
