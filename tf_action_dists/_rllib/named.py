"""The classes behind the registered names. RLlib's catalog knows a distribution only by name.

A configured policy asks them for nothing but the model's width, and calls its head's own class.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, ClassVar

from ray.rllib.models import ModelCatalog

from .. import _names
from .._distributions.base import TFActionDistribution
from .._distributions.caches import by_value
from .._distributions.factory import class_for
from .._distributions.for_head import DROP_INS
from .._distributions.multi_action import MultiActionDistribution
from .._families import REGISTERED, built_in
from .._heads import HeadSpec, head_for
from .adapter import Adapter, adapter_for
from .patches import graph_restore
from .patches.keras_choice import use_tf_keras
from .patches.model_config import CustomModelConfig
from .types import Config, ModelV2, Space, TensorLike


class _Named:
    """Stands in for the class that suits the model's space, and constructs that one."""

    _NAME: ClassVar[str]
    _CHOICE: ClassVar[str | type]

    def __new__(cls, inputs: TensorLike, model: ModelV2 | None = None, **options: object) -> Any:
        space = getattr(model, "action_space", None)
        if space is None:
            raise ValueError(
                f"{cls._NAME} takes its sizes from model.action_space. Without a model, use "
                "tf_action_dists.distribution_for(space)."
            )
        made = cls._class_for(space, getattr(model, "model_config", None), adapter_for(model))
        return made(inputs, model, **options)

    @classmethod
    def _class_for(cls, space: Space, model_config: Config | None, adapter: type[Adapter]) -> Any:
        custom = (model_config or {}).get("custom_model_config")
        if isinstance(custom, CustomModelConfig) and custom.name == cls._NAME:
            return custom.class_for(space)
        return _default_class(cls._CHOICE, space, adapter._bounded_box(None))

    @classmethod
    def required_model_output_shape(
        cls, action_space: Space, model_config: Config | None = None
    ) -> int:
        made = cls._class_for(action_space, model_config, Adapter)
        return made.required_model_output_shape(action_space)


@by_value
def _default_class(choice: str | type, space: Space, bounded_box: str) -> Any:
    """The class for a name used without `configure`, under RLlib's defaults."""
    return class_for(head_for(space, HeadSpec(choice, normalized=True, bounded_box=bounded_box)))


@functools.cache
def _define(name: str, family: type | None = None) -> type:
    base = DROP_INS.get(built_in(name)) if name in _names.FAMILIES else None
    base = MultiActionDistribution if name == "multi_action" else base or TFActionDistribution
    choice, name = family or name, _names.PREFIX + name
    attributes = {"_NAME": name, "_CHOICE": choice, "__module__": f"{__package__}.registry"}
    return type(name, (_Named, base), attributes)


BUILT_IN = {cls.__name__: cls for cls in map(_define, _names.NAMES)}


def install(own: Mapping[str, type]) -> None:
    """Register every name with RLlib, and those of `own` too."""
    use_tf_keras()
    graph_restore.install()
    users = [
        _define(name, cls) for name, cls in {**REGISTERED, **own}.items() if name.isidentifier()
    ]
    for cls in (*BUILT_IN.values(), *users):
        ModelCatalog.register_custom_action_dist(cls.__name__, cls)
