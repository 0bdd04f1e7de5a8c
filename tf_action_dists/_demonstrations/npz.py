"""Read a .npz file as a table of steps."""

from __future__ import annotations

import math
import pathlib
import zipfile
import zlib
from collections.abc import Sequence

import numpy as np

from .reading import check_size
from .tables import Table, from_arrays


class _Checked(np.lib.npyio.NpzFile):
    """It reads an array's header first, since NumPy allocates whatever that claims."""

    _taken = 0

    def __getitem__(self, key: str) -> np.ndarray:
        assert self.zip
        member = self.zip.getinfo(key if key in self.zip.namelist() else f"{key}.npy")
        with self.zip.open(member) as file:
            is_first = np.lib.format.read_magic(file) == (1, 0)
            read = (
                np.lib.format.read_array_header_1_0
                if is_first
                else np.lib.format.read_array_header_2_0
            )
            shape, _, dtype = read(file)
        if dtype.hasobject:
            raise ValueError(
                f"{key!r} is not a plain array, and is never unpickled. Save each part of a nest "
                f"as an array of its own, such as '{key.partition('/')[0]}/speed'"
            )
        self._taken += math.prod(max(n, 1) for n in shape) * dtype.itemsize
        check_size(self._taken, f"with {key!r}, of shape {shape}, its arrays take")
        if math.prod(shape) * dtype.itemsize > member.file_size:
            raise EOFError(f"{key!r} holds fewer values than its shape {shape} needs")
        return super().__getitem__(key)


def read(path: pathlib.Path, mask: str | None, limits: Sequence[str]) -> Table:
    try:
        with path.open("rb") as file, _Checked(file, allow_pickle=False) as arrays:
            return from_arrays(str(path), arrays, mask, limits)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(f"{path} is damaged, or is not a .npz file: {error}.") from None
