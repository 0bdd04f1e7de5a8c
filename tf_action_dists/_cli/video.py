"""The first frames of an evaluation, as a .gif or .mp4 file."""

from __future__ import annotations

import pathlib
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image

from .. import _names
from .._extras import require
from .._files import draft_of
from . import envs

_MOST_FRAMES = 1000  # they are all held in memory
_SUFFIXES = (".gif", ".mp4")


class Video:
    def __init__(self, path: pathlib.Path) -> None:
        self.path, self._suffix = path.expanduser(), path.suffix.lower()
        if self._suffix not in _SUFFIXES:
            raise ValueError(_names.unknown("kind of video", path.suffix, _SUFFIXES))
        if self._suffix == ".mp4":
            require("imageio_ffmpeg", "video", "An .mp4 file")
        self._frames: list[Any] = []
        self._rate, self.is_cut = 30, False

    def add(self, env: gym.Env) -> None:
        if len(self._frames) == _MOST_FRAMES:
            self.is_cut = True
            return
        if np.ndim(frame := envs.frame_of(env)) != 3:  # type: ignore[arg-type]
            raise ValueError("--video needs an env that draws with render_mode='rgb_array'.")
        self._frames.append(np.array(frame, np.uint8))
        self._rate = env.metadata.get("render_fps") or self._rate

    def save(self) -> str:
        with draft_of(self.path) as draft:
            if self._suffix == ".gif":
                quick = Image.Quantize.FASTOCTREE
                first, *rest = (Image.fromarray(x).quantize(method=quick) for x in self._frames)
                pause = max(1000 / self._rate, 20)  # viewers slow down a shorter one
                first.save(draft, "GIF", save_all=True, append_images=rest, duration=pause, loop=0)
            else:
                imageio = require("imageio.v2", "video", "An .mp4 file")
                imageio.mimwrite(named := draft.with_suffix(".mp4"), self._frames, fps=self._rate)
                named.rename(draft)
        return f"{self.path}{f' (the first {_MOST_FRAMES:,} frames)' * self.is_cut}"
