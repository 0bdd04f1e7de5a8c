"""Carry the arguments of the head to the distribution class, which sees only the model's config.

That rejects unknown keys, and any key in `custom_model_config` would reach a user's model as a
keyword argument. So they ride on the dict that holds those.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from ..._distributions.caches import by_value
from ..._distributions.factory import class_for
from ..._heads import HeadSpec, head_for
from ..types import Config, Space


class CustomModelConfig(dict):
    """The user's `custom_model_config`. It pickles as a plain dict; each policy makes its own."""

    name: str
    class_for: Callable[[Space], Any]

    def __deepcopy__(self, memo: dict[int, object]) -> CustomModelConfig:
        twin = CustomModelConfig(copy.deepcopy(dict(self), memo))
        vars(twin).update(vars(self))
        return twin

    def __reduce_ex__(self, protocol: object) -> Any:
        return dict, (dict(self),)


def with_head_spec(model_config: Config, name: str, spec: HeadSpec) -> Config:
    custom = CustomModelConfig(model_config.get("custom_model_config") or {})
    custom.name = name
    custom.class_for = by_value(lambda space: class_for(head_for(space, spec)))
    return {**model_config, "custom_action_dist": name, "custom_model_config": custom}
