"""The exported step of a policy over rows, whose inputs and actions have an axis of any length."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
import tensorflow as tf

from .. import _spaces
from .._agent import Agent, Candidates, resizing
from .._agent.encoding import Part, Repeated
from .._spaces import arrays
from .._types import Path
from .step import ExportedStep, Input

_COUNT = "count"


class AnyRowsStep(ExportedStep):
    """It pads its inputs for an agent that has room for the most rows.

    Rows that vary come stacked and padded to the size that the env's actions have, with a count.
    """

    def __init__(self, trained: Candidates, agent: Agent, *, is_portable: bool) -> None:
        assert agent.candidates
        self._trained, self._room = trained, agent.candidates.sizes
        self._axes = trained.limits.row_axes if trained.limits else {}
        self._keys = {
            part.path: key if table is rows.nodes else None
            for key, rows in trained.rows.items()
            for table in rows.tables
            for part in table.parts
        }
        super().__init__(agent, is_portable=is_portable)

    def _is_mask(self, part: Part) -> bool:
        return part.path[:1] == (self._trained.mask_key,)

    def _observed(self) -> Iterator[Input]:
        varies = any(axis.key for mask in self._trained.masks for axis in mask.axes)
        for part in self._trained.encoding.parts:
            if isinstance(part, Repeated):
                rows = min(part.most, max(self._trained.sizes.values()) * 4)
                for own in part.items.parts:
                    yield Input(part.path + own.path, (rows, *own.shape), self._input_type(own), 1)
                yield Input((*part.path, _COUNT), (), np.int64, most=rows)
            else:
                free = len(part.shape) * (varies and self._is_mask(part))
                free = free or int(part.path in self._keys)
                free = self._axes[part.path][1] + 1 if part.path in self._axes else free
                yield Input(part.path, part.shape, self._input_type(part), free)

    def _encoded(self, given: Mapping[Path, tf.Tensor]) -> tf.Tensor:
        trained, encoding = self._trained, self._agent.encoding
        values, larger, self._sizes = dict(given), {p.path: p for p in encoding.parts}, {}
        for part in (part for part in trained.encoding.parts if part.path in self._keys):
            room = larger[part.path]
            assert isinstance(room, Repeated)
            values[part.path], rows = _rows(room, given, is_counted=isinstance(part, Repeated))
            if key := self._keys[part.path]:
                self._sizes[key] = rows
        for path, (key, axis) in self._axes.items():
            values[path] = resizing.padded(
                given[path], axis + 1, self._room[key] - self._sizes[key]
            )
        if name := trained.mask_key:
            each = [given[path] for path in sorted(p for p in given if p[:1] == (name,))]
            flat = [tf.reshape(tf.cast(x, tf.float32), [tf.shape(x)[0], -1]) for x in each]
            mask = resizing.grown_mask(trained, tf.concat(flat, 1), self._sizes, self._room)
            space = (_spaces.children(encoding.space) or {})[name]
            paths = (path for path, _ in _spaces.walk(space, (name,)))
            values.update(zip(paths, _spaces.unpack(space, mask), strict=True))
        return encoding.of_leaves([values[part.path] for part in encoding.parts])

    def _for_env(self, values: list[tf.Tensor]) -> list[tuple[str, tf.Tensor]]:
        assert self._agent.head
        pairs = zip(self._agent.head.parts, super()._for_env(values), strict=True)
        return [
            (name, resizing.shrunk_action(part, x, self._sizes, self._room))
            for part, (name, x) in pairs
        ]


def _rows(
    part: Repeated, given: Mapping[Path, tf.Tensor], *, is_counted: bool
) -> tuple[tf.Tensor, tf.Tensor]:
    """Encode stacked rows as `Repeated` does, and give the length of their axis."""
    each = [given[part.path + own.path] for own in part.items.parts]
    batch, rows = tf.shape(each[0])[0], tf.shape(each[0])[1]
    message = f"This export takes at most {part.most} rows of {part}. Export with more max_rows"
    with tf.control_dependencies([tf.debugging.Assert(rows <= part.most, [message])]):
        flat = arrays.concat(list(map(Part.flat, part.items.parts, each)))
        flat = tf.reshape(flat, [batch, rows * part.items.width])
        flat = resizing.padded(flat, 1, (part.most - rows) * part.items.width)
    count = tf.fill([batch], rows)
    if is_counted:
        count = tf.minimum(tf.cast(given[(*part.path, _COUNT)], tf.int32), count)
    return tf.concat([tf.cast(count, tf.float32)[:, None], flat], 1), rows
