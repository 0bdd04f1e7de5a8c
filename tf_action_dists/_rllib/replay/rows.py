"""Single steps in an array for each column, behind the interface of RLlib's list of batches."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..._calls import nests
from ..types import Array, SampleBatch


def _columns(step: SampleBatch) -> dict[str, object]:
    """Its infos become one array of objects, where a list of them would pass for a nest."""
    columns = dict(step.items())
    if isinstance(infos := columns.get(SampleBatch.INFOS), list):
        columns[SampleBatch.INFOS] = np.fromiter(infos, object, len(infos))
    return columns


def _form(x: Array) -> object:
    """Compressed observations are strings of any length."""
    return (x.shape, x.dtype.kind in "SU" or x.dtype) if isinstance(x, np.ndarray) else None


class Rows:
    """Steps that have the columns, shapes and types of `first`. Untouched rows take no memory."""

    def __init__(self, first: SampleBatch, capacity: int) -> None:
        self._like = _columns(first)
        self._outline, values = nests.outline(self._like), nests.flatten(self._like, [])
        self._forms = list(map(_form, values))
        self._has_listed_infos = isinstance(dict.get(first, SampleBatch.INFOS), list)
        self._arrays = [
            np.zeros((capacity, *x.shape[1:]), object if x.dtype.kind in "SU" else x.dtype)
            for x in values
        ]
        self._updates = np.zeros(capacity)  # of the policy when it acted; NaN if unknown
        self._count = 0

    @staticmethod
    def can_hold(step: object) -> bool:
        if not isinstance(step, SampleBatch) or SampleBatch.SEQ_LENS in step or step.zero_padded:
            return False
        values = nests.flatten(_columns(step), [])
        return all(isinstance(x, np.ndarray) and x.shape[:1] == (1,) for x in values)

    def fits(self, step: object) -> bool:
        if not isinstance(step, SampleBatch):
            return False
        columns = _columns(step)
        forms = list(map(_form, nests.flatten(columns, [])))
        return forms == self._forms and nests.outline(columns) == self._outline

    def __len__(self) -> int:
        return self._count

    def append(self, step: SampleBatch) -> None:
        self[self._count] = step
        self._count += 1

    def __setitem__(self, row: int, step: SampleBatch) -> None:
        for array, x in zip(self._arrays, nests.flatten(_columns(step), []), strict=True):
            array[row : row + 1] = x
        self._updates[row] = np.nan if step.num_grad_updates is None else step.num_grad_updates

    def __getitem__(self, row: int) -> SampleBatch:
        return self.take(np.array([range(self._count)[row]]))

    def __iter__(self) -> Iterator[SampleBatch]:
        return map(self.__getitem__, range(self._count))

    def take(self, rows: Array) -> SampleBatch:
        columns = nests.rebuild(self._like, (array[rows] for array in self._arrays))
        if self._has_listed_infos:
            columns[SampleBatch.INFOS] = columns[SampleBatch.INFOS].tolist()
        known = (updates := self._updates[rows])[~np.isnan(updates)]
        return SampleBatch(columns, _num_grad_updates=float(known.mean()) if known.size else None)
