"""Large observations, each stored once however many steps refer to it, and as bytes if possible."""

from __future__ import annotations

import collections

import numpy as np

SMALLEST = 512  # An observation with fewer values is cheaper in a plain array.
_PATCH = np.dtype([("place", np.int32), ("value", np.float32)])


class Frames:
    """An observation that is flattened from images and vectors has float32 values. It is stored as
    uint8, followed by the few values that are no bytes."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.form, self._size = (shape, dtype), int(np.prod(shape))
        self._known: dict[bytes, bytes] = {}
        self._uses: collections.Counter[bytes] = collections.Counter()

    def packed(self, x: np.ndarray) -> bytes:
        if x.dtype == np.float32:
            with np.errstate(invalid="ignore"):
                narrow = (flat := x.ravel()).astype(np.uint8)
            if 3 * len(places := np.flatnonzero(narrow != flat)) < self._size:
                patches = np.empty(len(places), _PATCH)
                patches["place"], patches["value"] = places, flat[places]
                return narrow.tobytes() + patches.tobytes()
        return x.tobytes()

    def unpacked(self, frames: np.ndarray) -> np.ndarray:
        found = np.empty((len(frames), self._size), dtype := self.form[1])
        for row, frame in zip(found, frames, strict=True):
            if len(frame) == row.nbytes:
                row[:] = np.frombuffer(frame, dtype)
            else:
                patches = np.frombuffer(frame, _PATCH, offset=self._size)
                row[:] = np.frombuffer(frame, np.uint8, self._size)
                row[patches["place"]] = patches["value"]
        return found.reshape(-1, *self.form[0])

    def replace(self, old: bytes | int, new: bytes) -> bytes:
        """Give the one copy of `new`, and forget `old` if nothing else refers to it."""
        new = self._known.setdefault(new, new)
        self._uses[new] += 1
        if isinstance(old, bytes):
            self._uses[old] -= 1
            if not self._uses[old]:
                del self._uses[old], self._known[old]
        return new
