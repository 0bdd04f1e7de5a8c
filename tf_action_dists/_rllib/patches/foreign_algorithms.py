"""Correct an algorithm that is built from a configured config, but not by our class.

`Tuner("PPO")` builds RLlib's class, and names that in its checkpoints. A user may also have a
subclass of their own. No extension point is given the algorithm before its setup, so the
constructor of every Trainable is wrapped. One without our settings is left as it is.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from ray.rllib.algorithms.algorithm import Algorithm
from ray.tune.trainable import Trainable

from ..types import Config


@functools.cache
def _corrected(corrections: type, cls: type) -> type:
    return type(cls.__name__, (corrections, cls), {"__module__": __name__})


def install(corrections: type, ours: Mapping[type, type], key: str) -> None:
    """`ours` has the class with the `corrections` mixin for each of RLlib's.

    `key` is the field of a config that holds our settings.
    """
    stock = Trainable.__init__

    @functools.wraps(stock)
    def construct(self: Trainable, config: Config | None = None, *args: Any, **kwargs: Any) -> None:
        is_foreign = isinstance(self, Algorithm) and not isinstance(self, corrections)
        if is_foreign and config and config.get(key):
            cls: type = type(self)
            self.__class__ = ours.get(cls) or _corrected(corrections, cls)
        stock(self, config, *args, **kwargs)

    Trainable.__init__ = construct
