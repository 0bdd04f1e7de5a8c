"""The classes behind the registered names. RLlib calls them as `cls(inputs, model)`."""

from __future__ import annotations

from typing import Any, ClassVar

from ray.rllib.models import ModelCatalog

from .. import _names
from .._distributions.base import TFActionDistribution
from .._distributions.caches import by_value
from .._distributions.factory import class_named
from .._distributions.multi_action import MultiActionDistribution
from . import graph_restore
from .keras_choice import use_tf_keras
from .settings import Recipe


class _Named:
    """Stands in for the class that suits the model's space, and constructs that one."""

    _NAME: ClassVar[str]

    def __new__(cls, inputs: Any, model: Any = None, **options: Any) -> Any:
        space = getattr(model, "action_space", None)
        if space is None:
            raise ValueError(
                f"{cls._NAME} takes its sizes from model.action_space. Without a model, use "
                "tf_action_dists.distribution_for(space)."
            )
        is_sac = hasattr(model, "log_alpha")
        made = cls._class_for(space, getattr(model, "model_config", None), is_sac)
        return made(inputs, model, **options)

    @classmethod
    def _class_for(cls, space: Any, model_config: Any, is_sac: bool = False) -> Any:
        recipe = getattr((model_config or {}).get("custom_model_config"), "recipe", None)
        if recipe is not None and recipe.name == cls._NAME:
            return recipe.class_for(space)
        return _default_class(cls, space, is_sac)

    @classmethod
    def required_model_output_shape(cls, action_space: Any, model_config: Any = None) -> int:
        return cls._class_for(action_space, model_config)._bound_width


@by_value
def _default_class(named: type[_Named], space: Any, is_sac: bool) -> Any:
    """The class for a name used without `configure`, under RLlib's defaults."""
    bounded_box = "squashed_gaussian" if is_sac else "diag_gaussian"
    return Recipe(named._NAME, named._NAME, bounded_box=bounded_box).class_for(space)


def _define(name: str) -> type:
    others = {"auto": TFActionDistribution, "multi_action": MultiActionDistribution}
    base, name = others.get(name) or class_named(name), _names.PREFIX + name
    # A global of this module, so that Ray's registry pickles it by reference.
    globals()[name] = type(name, (_Named, base), {"_NAME": name, "__module__": __name__})
    return globals()[name]


_CLASSES = [_define(name) for name in _names.NAMES]


def register() -> None:
    """Register `tfad_<name>` with RLlib, and switch `tf.keras` to Keras 2. Starts no Ray.

    Call it before restoring a checkpoint in a new process. Calling it again is harmless.
    """
    use_tf_keras()
    graph_restore.install()
    for cls in _CLASSES:
        ModelCatalog.register_custom_action_dist(cls.__name__, cls)
