"""How DQN numbers the actions of each family. A *choice* is the index of an element's value."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterable

import numpy as np
import tensorflow as tf

from .._families import FullFamily, bernoulli, categorical, discretized, ordinal, slate, subset
from .._families._slate_table import SlateTable


@dataclasses.dataclass
class Choices:
    """Checkpoints depend on the order of `every` action."""

    sizes: tuple[int, ...]  # Each element has this many.
    every: Callable[[], Iterable[tuple[int, ...]]]
    mask_entries: Callable[[np.ndarray], np.ndarray]  # These must allow each row of choices.
    of: Callable[[tf.Tensor], tf.Tensor] = lambda values: values
    values: Callable[[tf.Tensor], tf.Tensor] = lambda choices: choices
    inputs: Callable[[tf.Tensor], tf.Tensor] = lambda q_values: q_values  # They become logits.
    items: int = 0  # A subset has this many.


def takes_q_values(family: FullFamily) -> bool:
    """Whether it says no more than which actions exist, so that Q-values may rank them."""
    kinds = (categorical.Categorical, discretized.Discretized, slate.Slate, subset.Subset)
    is_ordinal = isinstance(family, ordinal.Ordinal) or getattr(family, "ordinal", False)
    return isinstance(family, kinds) and not is_ordinal


def choices_of(family: FullFamily) -> Choices:
    if isinstance(family, subset.Subset):
        return _subsets(family.size, int(family.k or 0))
    has_bins = isinstance(family, discretized.Discretized)
    sizes = (family.width // family.size,) * family.size if has_bins else family.leaf.branches
    ranges = list(map(range, np.where(has_bins and family.leaf.fixed, 1, sizes)))
    found = Choices(
        sizes, lambda: itertools.product(*ranges), lambda x: x + np.cumsum(sizes) - sizes
    )
    if isinstance(family, discretized.Discretized):
        found.of, found.values = family.nearest, lambda x: family.values_at(x, tf.zeros([]))
    elif isinstance(family, bernoulli.Bernoulli):
        found.inputs = lambda q_values: q_values[:, 1::2] - q_values[:, 0::2]
    elif isinstance(family, slate.Slate):
        found.every = lambda: itertools.permutations(range(family.width), family.size)
        found.mask_entries = lambda choices: choices
    elif isinstance(family, SlateTable):
        places = {tuple(row): i for i, row in enumerate(family.rows.tolist())}
        found.every = places.keys
        found.mask_entries = lambda x: np.array([[places[tuple(row)]] for row in x.tolist()])
    return found


def _subsets(n: int, k: int) -> Choices:
    def every() -> Iterable[tuple[int, ...]]:
        for items in map(set, itertools.combinations(range(n), k)):
            yield tuple(int(i in items) for i in range(n))

    def filled(bits: tf.Tensor) -> tf.Tensor:
        """A subset of fewer items is numbered as though it also had the first of the others."""
        missing = k - tf.reduce_sum(bits, -1, keepdims=True)
        return tf.maximum(bits, tf.cast(tf.cumsum(1 - bits, -1) <= missing, bits.dtype))

    return Choices((2,) * n, every, lambda x: np.nonzero(x)[1].reshape(-1, k), filled, items=k)
