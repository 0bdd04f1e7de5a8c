"""Which parts of an observation are images, and how their values and axes are laid out."""

from __future__ import annotations

import gymnasium as gym
import numpy as np

from .. import _spaces
from .._types import Space

_BRIGHTEST = 2**16  # A larger bound stands for "no bound", and says nothing about the values.
_SHORTEST_SIDE = 8  # A smaller grid is a game's board, which a dense network reads well.
_CELLS = 32  # A grid with shorter sides may hold codes, and not colours.


def _has_bytes(box: gym.spaces.Box) -> bool:
    return bool((box.low == 0).all() and (box.high == 255).all())


def is_ram(space: Space) -> bool:
    """Whether it is 128 bytes, as Atari's RAM is."""
    is_vector = isinstance(space, gym.spaces.Box) and space.shape == (128,)
    return is_vector and space.dtype == np.uint8 and _has_bytes(space)  # type: ignore[arg-type]


def spatial_axes(shape: tuple[int, ...]) -> tuple[int, int]:
    """The axes of the height and the width. The others hold channels or stacked frames."""
    last = len(shape) - 1
    if last == 1:
        return 0, 1
    a, b, c = shape[-3:]
    has_channels_first = b == c != a or 2 * a < min(b, c)
    return (last - 1, last) if has_channels_first else (last - 2, last - 1)


def is_image(space: Space, *, any_grid: bool = False) -> bool:
    """Values from 0 to 255 on two to four axes are one. So is a large enough Box of three axes."""
    if not (isinstance(space, gym.spaces.Box) and 2 <= len(space.shape) <= 4):
        return False
    is_large = min(space.shape[axis] for axis in spatial_axes(space.shape)) >= _SHORTEST_SIDE
    return _has_bytes(space) or (len(space.shape) > 2 and (is_large or any_grid))


def among(space: Space, *, any_grid: bool = False) -> list[bool]:
    """For each leaf of the space, whether it is an image."""
    return [is_image(part, any_grid=any_grid) for _, part in _spaces.walk(space)]


def may_hold_codes(image: gym.spaces.Box) -> bool:
    """A small grid of bytes may use few of them, as MiniGrid's cells use 0 to 10."""
    return _has_bytes(image) and all(image.shape[i] < _CELLS for i in spatial_axes(image.shape))


def brightest(image: gym.spaces.Box) -> float:
    """What to divide an image by, so that its values lie within [-1, 1]."""
    largest = float(np.abs(np.array([image.low, image.high], np.float64)).max())
    return largest if 1 < largest <= _BRIGHTEST else 1.0
