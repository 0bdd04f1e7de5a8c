"""A slate with `all_slates`: one categorical whose actions are the rows of a table."""

from __future__ import annotations

import dataclasses
import functools

import numpy as np
import tensorflow as tf

from .._numerics.ops import nan_of, rule_out
from .._spaces import Leaf
from ._full import Faults, FullFamily
from .categorical import Categorical, Softmax

Slates = tuple[tuple[int, ...], ...]


def check_items(leaf: Leaf) -> None:
    if np.ptp(leaf.low) or np.ptp(leaf.high):
        raise ValueError("It needs MultiDiscrete([n] * k) with one n and start.")


@dataclasses.dataclass(frozen=True)
class SlateTable(Categorical):
    all_slates: Slates = ()
    kinds = ("multi_discrete",)
    distinct = True
    input_blocks = 0

    def check(self) -> None:
        check_items(self.leaf)
        rows = np.array(self.all_slates)
        if rows.ndim != 2 or rows.shape[1] != self.size:
            found = f"shape {rows.shape}" if rows.ndim else "a tensor with no static value"
            raise ValueError(
                f"all_slates must be a constant table [slates, {self.size}], not {found}."
            )
        if ((rows < self.leaf.low) | (rows > self.leaf.high) | (rows % 1 != 0)).any():
            raise ValueError("all_slates holds an item that is out of range.")
        if len(set(self.all_slates)) < len(rows):
            raise ValueError("all_slates holds the same slate twice.")

    @functools.cached_property
    def sizes(self) -> tuple[int, ...]:
        return (len(self.all_slates),)

    @functools.cached_property
    def last(self) -> np.ndarray:
        return np.array(self.width - 1, np.int32)

    @functools.cached_property
    def rows(self) -> np.ndarray:
        return (np.array(self.all_slates) - self.leaf.low).astype(np.int32)

    @property
    def support(self) -> object:
        return self.rows.tolist()

    def has_action(self, allowed: tf.Tensor) -> tf.Tensor:
        return tf.reduce_any(allowed, -1)

    @property
    def max_entropy(self) -> float:
        return float(np.log(self.width))

    def sample(self, p: Softmax, seed: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.rows, super().sample(p, seed)[:, 0])

    def mode(self, p: Softmax) -> tf.Tensor:
        return tf.gather(self.rows, super().mode(p)[:, 0])

    def _find(self, x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        hits = tf.reduce_all(tf.equal(x[:, None], tf.cast(self.rows, x.dtype)), 2)
        index = tf.argmax(tf.cast(hits, tf.float32), 1, output_type=tf.int32)
        return index[:, None], tf.reduce_any(hits, 1, keepdims=True)

    def logp(self, p: Softmax, x: tf.Tensor) -> tf.Tensor:
        index, found = self._find(x)
        nan = nan_of(tf.cast(tf.stop_gradient(x), tf.float32))
        return rule_out(super().logp(p, index), tf.cast(~found, tf.float32) + nan)

    checked_logp, branch_logits = logp, FullFamily.branch_logits
    quick_draw, quick_mode = FullFamily.quick_draw, FullFamily.quick_mode

    def action_faults(self, x: tf.Tensor) -> Faults:
        return {"a slate is not in all_slates": ~self._find(x)[1]}
