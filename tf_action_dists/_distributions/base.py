"""The base of the drop-in classes: this package's contract, as a subclass of RLlib's."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

import tensorflow  # noqa: F401  # before RLlib, which would import it with eager mode switched off
from ray.rllib.models.tf import tf_action_dist as stock

from .._heads import ActionHead, Distribution
from .._types import Options, Space


class on_demand:
    """A read-only attribute computed at each use. Unlike a property, a subclass may assign it."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else self._compute(instance)


def option(name: str, default: object) -> Any:
    """Make an attribute that gives the value of one of the constructor's options."""
    return on_demand(lambda self: self._options.get(name, default))


def tfp_distributions() -> ModuleType:
    """TensorFlow Probability's, which only the attributes that return its objects need."""
    try:
        import tensorflow_probability as tfp

        return tfp.distributions  # TFP checks TensorFlow's version at this first use.
    except ImportError as error:
        raise ImportError(
            f"This attribute needs TensorFlow Probability ({error}). With TensorFlow 2.15 install "
            "its version 0.23, and with 2.16 or 2.17 its version 0.24."
        ) from error


class TFActionDistribution(Distribution, stock.TFActionDistribution):
    """A distribution over actions, given model outputs `inputs` of shape `[..., width]`.

    A subclass needs only `_build_sample_op` and `logp`. It then gets one-sample estimates of
    entropy and KL, and its draw as the greedy action.

    Args:
        seed: an int or a pair of ints that fixes the draw. A subclass finds it in `self.seed`.
        validate: raise on NaN inputs and impossible actions instead of scoring them.

    Examples:
        >>> class Uniform(TFActionDistribution):
        ...     def _build_sample_op(self):
        ...         return self.inputs + tf.random.uniform(tf.shape(self.inputs))
        ...
        ...     def logp(self, x):
        ...         return 0 * x[:, 0]
        >>> Uniform(tf.zeros([3, 1])).entropy().shape.as_list()
        [3]
    """

    @classmethod
    def required_model_output_shape(
        cls, action_space: Space, model_config: Options | None = None
    ) -> int:
        """The width of `inputs` for this space. Unless overridden, that of RLlib's own choice."""
        return ActionHead(action_space).width
