"""The operations that NumPy and TensorFlow spell differently, so that a conversion serves both."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from types import ModuleType

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._types import Array


def library(x: Array) -> ModuleType:
    return np if isinstance(x, (np.ndarray, np.generic)) else sys.modules["tensorflow"]


def dtype_of(x: Array) -> np.dtype:
    return np.dtype(getattr(x.dtype, "as_numpy_dtype", x.dtype))


def cast(x: Array, dtype: DTypeLike) -> Array:
    return x.astype(dtype) if library(x) is np else library(x).cast(x, dtype)


def constant(value: ArrayLike, like: Array) -> np.ndarray:
    """A per-column constant; a scalar where all agree, which broadcasts much faster."""
    values = np.asarray(value, dtype_of(like))
    return np.asarray(values.flat[0]) if (values == values.flat[0]).all() else values


def concat(columns: Sequence[Array]) -> Array:
    module = library(columns[0])
    return (np.concatenate if module is np else module.concat)(columns, -1)


def take(x: Array, places: np.ndarray, axis: int) -> Array:
    module = library(x)
    return (np.take if module is np else module.gather)(x, places, axis=axis)


def split(x: Array, sizes: Sequence[int]) -> list[Array]:
    return library(x).split(x, np.cumsum(sizes)[:-1] if library(x) is np else sizes, -1)
