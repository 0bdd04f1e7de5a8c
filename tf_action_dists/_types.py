"""Names for the shapes of data that pass between the packages."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import gymnasium as gym

if TYPE_CHECKING:
    import tensorflow as tf
    from numpy.typing import ArrayLike

Space: TypeAlias = gym.Space
Path: TypeAlias = tuple[str | int, ...]  # the keys that lead to a part of a nest
Array: TypeAlias = "tf.Tensor"  # or a NumPy array; a function returns the kind that it was given
TensorLike: TypeAlias = "tf.Tensor | ArrayLike"
Scalar: TypeAlias = "float | tf.Tensor"
Seed: TypeAlias = "int | tuple[int, int] | tf.Tensor | None"
# A value per leaf, arranged like a space: an action, a mask or a state.
Nest: TypeAlias = "TensorLike | Mapping[Any, Nest] | Sequence[Nest] | None"
# An array, or plain containers of arrays: a batch of observations or actions, or one row of it.
Tree: TypeAlias = "Array | Mapping[Any, Tree] | Sequence[Tree]"
Options: TypeAlias = Mapping[str, Any]  # each family says what its own may be
Rules: TypeAlias = Mapping[Any, Any]  # what `given=` and `only_if=` take, by paths of the space
# What `dist=` takes: a name or a class, either with options of its own, or a nest of those.
Dist: TypeAlias = (
    "str | type | tuple[str | type, Options] | Mapping[Any, Dist] | Sequence[Dist] | None"
)
