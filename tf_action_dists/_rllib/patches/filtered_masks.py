"""RLlib's MeanStdFilter would rescale the mask along with the rest of an observation.

The filter itself is changed, since algorithms also call it directly. Its copies are plain filters,
so checkpoints and remote runners exchange only RLlib's own class.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from ray.rllib.models.preprocessors import get_preprocessor
from ray.rllib.utils.filter import MeanStdFilter

from ..observations import original
from ..types import Array, Nest, Space


class _Sparing:
    spared: slice | str  # the mask's columns, or its key where observations are not flattened

    def __call__(self, x: Nest, update: bool = True) -> Nest:
        return with_raw_mask(self, super().__call__(x, update), x)  # type: ignore[misc]


@functools.cache
def _sparing(stock: type) -> type:
    return type(stock.__name__, (_Sparing, stock), {"__module__": __name__})


def spare_mask(filter_: MeanStdFilter, obs_space: Space, key: str) -> None:
    if isinstance(filter_, _Sparing) or not isinstance(filter_, MeanStdFilter):
        return
    stock: type = type(filter_)
    filter_.__class__, filter_.spared = _sparing(stock), key
    if (space := original(obs_space)) is not obs_space:
        ends = np.cumsum([0, *(get_preprocessor(p)(p).size for p in space.spaces.values())])
        place = list(space.spaces).index(key)
        filter_.spared = slice(*ends[place : place + 2].tolist())


def is_plain(filter_: object) -> bool:
    """Whether it is RLlib's MeanStdFilter, but for the mask."""
    return type(filter_) in (MeanStdFilter, _sparing(MeanStdFilter))


def with_raw_mask(filter_: object, scaled: Any, raw: Nest) -> Nest:
    if not isinstance(filter_, _Sparing):
        return scaled
    if isinstance(raw, Mapping):
        scaled[filter_.spared] = raw[filter_.spared]
    else:
        scaled[..., filter_.spared] = np.asarray(raw)[..., filter_.spared]  # type: ignore[index]
    return scaled


def shift_and_scale(filter_: MeanStdFilter) -> tuple[Array, Array]:
    """The filter of a flat observation is `(x - shift) / scale`, and then its clip."""
    stats = filter_.running_stats
    shift = np.array(stats.mean * filter_.demean, np.float64)
    scale = np.array(stats.std + 1e-6 if filter_.destd else np.ones_like(shift), np.float64)
    if isinstance(filter_, _Sparing):
        shift[filter_.spared], scale[filter_.spared] = 0, 1  # type: ignore[index]
    return shift, scale
