"""How DQN numbers the actions of each family. A *choice* is the index of an element's value."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from .._families import Family, bernoulli, categorical, discretized, ordinal, slate, subset
from .._families._slate_table import SlateTable


class Choices:
    """Those of independent elements. `sizes` says how many each one has."""

    def __init__(self, family: Family) -> None:
        self.sizes = family.leaf.branches

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        """Give the choices of every action. Checkpoints depend on their order."""
        return itertools.product(*map(range, self.sizes))

    def of(self, values: tf.Tensor) -> tf.Tensor:
        return values

    def values(self, choices: tf.Tensor) -> tf.Tensor:
        return choices

    def mask_entries(self, choices: np.ndarray) -> np.ndarray:
        """For each row, the entries of a mask that must allow it."""
        return choices + np.cumsum(self.sizes) - self.sizes

    def inputs(self, q_values: tf.Tensor) -> tf.Tensor:
        """The family's inputs that give each choice of each element its Q-value as a logit."""
        return q_values


class _Bits(Choices):
    def inputs(self, q_values: tf.Tensor) -> tf.Tensor:
        return q_values[:, 1::2] - q_values[:, 0::2]


class _Bins(Choices):
    def __init__(self, family: discretized.Discretized) -> None:
        self._family, self.sizes = family, (family.bins,) * family.size

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        return itertools.product(*map(range, np.where(self._family.leaf.fixed, 1, self.sizes)))

    def of(self, values: tf.Tensor) -> tf.Tensor:
        return self._family.nearest(values)

    def values(self, choices: tf.Tensor) -> tf.Tensor:
        return self._family.values_at(choices, tf.zeros([]))


class _Slates(Choices):
    def __iter__(self) -> Iterator[tuple[int, ...]]:
        return itertools.permutations(range(self.sizes[0]), len(self.sizes))

    def mask_entries(self, choices: np.ndarray) -> np.ndarray:
        return choices


class _SlateRows(Choices):
    def __init__(self, family: SlateTable) -> None:
        super().__init__(family)
        self._places = {tuple(row): i for i, row in enumerate(family.rows.tolist())}

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        return iter(self._places)

    def mask_entries(self, choices: np.ndarray) -> np.ndarray:
        return np.array([[self._places[tuple(row)]] for row in choices.tolist()])


class Subsets(Choices):
    """A subset of fewer than k items is numbered as though it also had the first other items."""

    def __init__(self, family: subset.Subset) -> None:
        super().__init__(family)
        self.k = int(family.k or 0)

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        for items in map(set, itertools.combinations(range(len(self.sizes)), self.k)):
            yield tuple(int(i in items) for i in range(len(self.sizes)))

    def of(self, values: tf.Tensor) -> tf.Tensor:
        missing = self.k - tf.reduce_sum(values, -1, keepdims=True)
        return tf.maximum(values, tf.cast(tf.cumsum(1 - values, -1) <= missing, values.dtype))

    def mask_entries(self, choices: np.ndarray) -> np.ndarray:
        return np.nonzero(choices)[1].reshape(-1, self.k)


_KINDS = {
    bernoulli.Bernoulli: _Bits,
    discretized.Discretized: _Bins,
    slate.Slate: _Slates,
    SlateTable: _SlateRows,
    subset.Subset: Subsets,
    categorical.Categorical: Choices,
}


def takes_q_values(family: Family) -> bool:
    """Whether it says no more than which actions exist, so that Q-values may rank them."""
    is_ordinal = isinstance(family, ordinal.Ordinal) or getattr(family, "ordinal", False)
    return isinstance(family, tuple(_KINDS)) and not is_ordinal


def choices_of(family: Family) -> Choices:
    return next(kind for cls, kind in _KINDS.items() if isinstance(family, cls))(family)
