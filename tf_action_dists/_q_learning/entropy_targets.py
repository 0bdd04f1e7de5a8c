"""The entropy at which SAC holds each leaf."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping

import tensorflow as tf

from .._families import FullFamily
from .._heads import ActionHead, Conditional
from .._numerics import noise
from .._numerics.masks import is_allowed
from .._numerics.ops import indicator

_GAP = 1 + math.log(2)  # for each dimension, between the greatest entropy on [-1, 1] and -1
DISCRETE_SHARE = 0.25  # of the greatest entropy that the mask leaves


def _dimensions(family: FullFamily) -> int:
    leaf = family.leaf
    return int((~leaf.fixed).sum()) - (leaf.size // leaf.shape[-1] if family.on_simplex else 0)


def reachable(family: FullFamily) -> float:
    """As far below the greatest entropy as RLlib's target, -1 a dimension, is on [-1, 1].

    RLlib's is out of reach for a narrow Box or a large Simplex, so alpha would grow for ever.
    """
    dimensions, most = _dimensions(family) * family.stochastic, family.max_entropy
    return -float(dimensions) if most == math.inf else most - _GAP * dimensions


def automatic(node: Conditional) -> tf.Tensor:
    """For each row, given its mask and its limits."""
    family = node.family
    if extent := node.extent():
        return extent.log_volume - _GAP * extent.dimensions
    if not (node.leaf.is_discrete or (family.on_simplex and family.mask_size)):
        return node.zeros() + reachable(family)
    even = node.uniform(noise.as_seed(0))
    if node.leaf.is_discrete:
        return tf.stop_gradient(DISCRETE_SHARE * even.entropy())
    masked = tf.reduce_sum(indicator(~is_allowed(even.inputs), even.inputs), -1)
    return tf.stop_gradient(even.entropy() - _GAP * tf.nn.relu(_dimensions(family) - masked))


def chosen(setting: object, head: ActionHead) -> dict[int, float]:
    """The targets that `target_entropy` gives, by the place of their leaf."""
    names = [part.leaf.name for part in head.parts]
    if setting is None or setting == "auto":
        return {}
    if isinstance(setting, numbers.Real) and len(names) == 1:
        setting = {names[0]: setting}
    if not isinstance(setting, Mapping) or not all(
        name in names and isinstance(x, numbers.Real) and math.isfinite(x)
        for name, x in setting.items()
    ):
        raise ValueError(
            f"Each leaf has an entropy target of its own, so target_entropy must be 'auto', or "
            f"a mapping from some of {names} to numbers, not {setting!r}."
        )
    return {names.index(name): float(x) for name, x in setting.items()}
