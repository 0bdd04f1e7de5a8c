"""Read an HDF5 file, such as D4RL's, as a table of steps."""

from __future__ import annotations

import math
import pathlib
from collections.abc import Sequence

from .._extras import require
from .reading import check_size
from .tables import Table, from_arrays, roles_of

SUFFIXES = (".h5", ".hdf5")


def read(path: pathlib.Path, mask: str | None, limits: Sequence[str]) -> Table:
    h5py, roles = require("h5py", "hdf5", f"Reading {path}"), roles_of(mask, limits)
    try:
        with h5py.File(path, "r") as file:
            names: list[str] = []
            file.visit(names.append)
            arrays = {name: x for name in names if isinstance(x := file[name], h5py.Dataset)}
            used = [x for name, x in arrays.items() if name.partition("/")[0].lower() in roles]
            size = sum(math.prod(x.shape or ()) * x.dtype.itemsize for x in used)
            check_size(size, f"{path}: its arrays take")
            return from_arrays(str(path), arrays, mask, limits)
    except OSError as error:
        raise ValueError(f"{path} is damaged, or is not an HDF5 file: {error}.") from None
