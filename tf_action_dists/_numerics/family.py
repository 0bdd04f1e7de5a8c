"""What a family of distributions provides."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import tensorflow as tf


class Family:
    """The mathematics of one distribution with its sizes and bounds fixed.

    All tensors have rank 2. Inputs are `[rows, width]`, and an action is `[rows, size]`, of
    zero-based indices if the family is discrete. Scores are `[rows, parts]`, a column for each
    independent part. `p` and `q` stand for results of `prepare`.

    Instances are immutable and shared: they key the cache of traced kernels.
    """

    width: int
    size: int
    support: Hashable = None  # equal where a KL between two instances exists
    discrete = False
    has_logits = False  # whether inputs can be masked

    def by_part(self) -> Family:
        """A twin whose scores keep every part's column, if this one adds some up for speed."""
        return self

    def prepare(self, inputs: tf.Tensor, scale: tf.Tensor | None) -> Any:
        """The intermediate results that the other methods share. `scale` widens the spread."""
        raise NotImplementedError

    def sample(self, p: Any, seed: tf.Tensor) -> tf.Tensor:
        raise NotImplementedError

    def mode(self, p: Any) -> tf.Tensor:
        """The greedy action."""
        raise NotImplementedError

    def logp(self, p: Any, x: tf.Tensor) -> tf.Tensor:
        """The score of any `x`, possible or not."""
        raise NotImplementedError

    def sample_logp(self, p: Any, x: tf.Tensor) -> tf.Tensor:
        """`logp` for an `x` known to be possible."""
        return self.logp(p, x)

    def draw(self, p: Any, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """An action and its score."""
        x = self.sample(p, seed)
        return x, self.sample_logp(p, x)

    def entropy(self, p: Any) -> tf.Tensor:
        raise NotImplementedError

    def kl(self, p: Any, q: Any) -> tf.Tensor:
        raise NotImplementedError

    def input_faults(self, p: Any) -> dict[str, tf.Tensor]:
        """What `validate=True` rejects besides NaN: a message, and where it applies."""
        return {}

    def action_faults(self, x: tf.Tensor) -> dict[str, tf.Tensor]:
        """Why `x` is impossible whatever the inputs: a message, and where it applies."""
        return {}

    def flatten(self, inputs: tf.Tensor) -> tf.Tensor:
        """Inputs that make every allowed action equally likely (discrete or simplex families)."""
        raise NotImplementedError
