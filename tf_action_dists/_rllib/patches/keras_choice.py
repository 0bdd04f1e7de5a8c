"""Make `tf.keras` Keras 2. With Keras 3, RLlib's models fail to build, save or learn."""

from __future__ import annotations

import importlib
import os
import sys

_REMEDY = (
    "Set TF_USE_LEGACY_KERAS=1 before starting Python, or call tf_action_dists.register() before "
    "importing anything that uses Keras, and build models from tf.keras or tf_keras."
)


def use_tf_keras() -> None:
    os.environ["TF_USE_LEGACY_KERAS"] = "1"  # for TensorFlow if still unloaded, and for workers
    import tensorflow as tf

    try:
        importlib.import_module("tf_keras")
    except ImportError as error:
        version = ".".join(tf.__version__.split(".")[:2])
        raise RuntimeError(
            f"RLlib needs Keras 2, but tf_keras cannot be imported ({error}). "
            f"Run: pip install 'tf-keras=={version}.*'"
        ) from error
    if not _is_keras_3(tf.keras.layers.Layer):
        return
    # TensorFlow reads the variable once, and RLlib's own import has made it choose already.
    keras = importlib.import_module("tf_keras.api._v2.keras")
    tf.keras = tf.compat.v2.keras = sys.modules["tensorflow.keras"] = keras
    tf.compat.v1.keras = importlib.import_module("tf_keras.api._v1.keras")
    for name in [name for name in sys.modules if name.startswith("tensorflow.keras.")]:
        del sys.modules[name]
    for name in ("initializers", "losses", "metrics", "optimizers"):
        setattr(tf, name, getattr(keras, name))
    # RLlib's own layers, for attention and noisy DQN, were defined on the wrong base by then.
    for layer in sys.modules["keras"].layers.Layer.__subclasses__():
        if layer.__module__.startswith("ray.rllib."):
            layer.__bases__ = (keras.layers.Layer,)


def _is_keras_3(cls: object) -> bool:
    keras = sys.modules.get("keras")
    return (
        keras is not None
        and not keras.__version__.startswith("2.")
        and isinstance(cls, type)
        and issubclass(cls, keras.layers.Layer)
    )


def refuse_keras_3(model: object) -> None:
    """Raise if a model, or a model class, is made of Keras 3: RLlib would not see its weights."""
    found = [model] if isinstance(model, type) else []
    for value in () if found else vars(model).values():
        found += map(type, value if isinstance(value, (list, tuple)) else [value])
    if cls := next(filter(_is_keras_3, found), None):
        raise RuntimeError(
            f"The model uses {cls.__name__} from Keras 3, which RLlib cannot train. {_REMEDY}"
        )
