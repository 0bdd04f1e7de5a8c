"""The distribution of a group of steps given the steps before it, as a traversal yields it."""

from __future__ import annotations

import dataclasses

import numpy as np
import tensorflow as tf

from .._families import AUTOMATIC, FullFamily, built_in
from .._families._full import Extent
from .._numerics import masks, noise, ops, shapes
from .._spaces import Leaf
from .batch import Batch, kernels_of
from .custom import Custom
from .leaf import LeafDistribution
from .steps import Group


@dataclasses.dataclass
class Conditional:
    """With several steps in its group, each tensor has an axis for them after those of the batch.

    Attributes:
        active: whether each row is active, or None if all are.
        action: the one that was taken. It is the greedy one where a row is inactive.
    """

    dist: LeafDistribution
    group: Group = (0,)
    active: tf.Tensor | None = None
    action: tf.Tensor = None

    def if_active(self, score: tf.Tensor) -> tf.Tensor:
        """Give the score in the active rows, and zero in the others."""
        return (
            score if self.active is None else ops.select(self.active, score, tf.zeros_like(score))
        )

    @property
    def leaf(self) -> Leaf:
        return self.dist._leaf

    @property
    def family(self) -> FullFamily:
        return self.dist._batch.family

    @property
    def dtype(self) -> tf.DType:
        return self.dist._batch.dtype

    def zeros(self) -> tf.Tensor:
        """Give a score of zero for each row."""
        return tf.zeros_like(self.dist.inputs[..., 0], self.dtype)

    # Exploration and SAC act through the methods below.

    def action_at(self, index: tf.Tensor) -> tf.Tensor:
        """Convert `[rows, size]` indices."""
        return self.dist._batch.to_action(index)

    def logp_at(self, index: tf.Tensor) -> tf.Tensor:
        """Score `[rows, size]` indices, which may be impossible even with `validate`."""
        return self.dist._batch.run(Batch.logp, index + self.leaf.low.astype(np.int32))

    def logp_columns(self, action: tf.Tensor) -> tf.Tensor:
        """Score each element, in the action's shape."""
        return tf.reshape(self.dist._logp_columns(action)[0], tf.shape(action))

    def branch_logits(self) -> tf.Tensor:
        return self.family.branch_logits(self.dist._batch.params)

    def project(self, action: tf.Tensor) -> tf.Tensor:
        """Give the nearest action inside the leaf's Box, or on a circle the same angle."""
        batch = self.dist._batch
        x, ends = batch.from_action(action), self.row_bounds()
        return batch.to_action(ops.clamp(x, *ends) if ends else self.family.into_box(x))

    def row_bounds(self) -> tuple[tf.Tensor, tf.Tensor] | None:
        """Give `[rows, size]` of the lows and the highs, if they come with each step."""
        return self.family.row_bounds(self.dist._batch.rows)

    def extent(self) -> Extent | None:
        found = self.family.extent(self.dist._batch.rows)
        return found and Extent(*map(self.dist._batch.unrows, found))

    def from_normal(self, z: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """Give the draw that this standard normal noise leads to."""
        flat = shapes.flat(z, self.leaf.shape, self.dist.inputs)
        return self.dist._batch.run(Batch.from_normal, flat, seed)

    def tempered(self, temperature: tf.Tensor, seed: tf.Tensor) -> Conditional:
        """Divide the logits by a float64 `temperature`."""
        batch = self.dist._batch
        if self.family.annealed == "temperature":
            own = 1.0 if batch.annealed is None else tf.cast(batch.annealed, tf.float64)
            batch = Batch(batch.kernels, self.dist.inputs, temperature * own)
        else:
            x, most = ops.widen(self.dist.inputs, masks=True), -ops.IMPOSSIBLE / 4
            divided = ops.clamp(x / tf.cast(temperature, x.dtype), -most, most)
            batch = batch.with_inputs(tf.where(masks.is_masked(-tf.abs(x)), x, divided))
        return Conditional(self.dist._variant(batch, seed))

    def uniform(self, seed: tf.Tensor) -> LeafDistribution:
        """Give the uniform distribution over the allowed values of a family that fills no Box."""
        family = self.family.like if isinstance(self.family, Custom) else self.family
        if family and (family.has_logits or family.appends_mask):
            inputs = family.uniform_inputs(ops.widen(self.dist.inputs, masks=True))
        else:
            family = built_in(AUTOMATIC[self.leaf.kind])(self.leaf)
            inputs = self.zeros()[..., None] + tf.zeros(family.width, self.dtype)
        return LeafDistribution(self.leaf, Batch(kernels_of(family), inputs, None), seed=seed)

    def uniform_draw(self, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Give a uniform action and its logp. A Box with an infinite bound gives its own draw."""
        leaf, ends, extent = self.leaf, self.row_bounds(), self.extent()
        if not (self.family.fills_box and (leaf.is_bounded or ends)):
            source = self.dist if self.family.fills_box else self.uniform(seed)
            return source.sample(), source.sampled_action_logp()
        u = noise.uniform(self.dist._batch.from_action(self.dist.deterministic_sample()), seed)
        low, high = ends or (ops.constant(leaf.low, u), ops.constant(leaf.high, u))
        log_volume = extent.log_volume if extent else leaf.log_volume
        return self.project(low * (1 - u) + high * u), self.zeros() - log_volume
