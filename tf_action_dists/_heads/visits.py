"""The leaves of a distribution in turn, with what exploration may do to each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from .. import _spaces
from .._families import AUTOMATIC, built_in
from .._numerics import masks, noise, ops, shapes
from .._types import Nest
from .batch import Batch, kernels_of
from .choice import Part
from .custom import Custom
from .dependent.distribution import DependentDistribution
from .distribution import Distribution
from .joint import JointDistribution
from .leaf import LeafDistribution


def parts_of(dist: Distribution) -> Sequence[Part | Visit]:
    """Something with a `leaf` and a `family`, for each leaf."""
    return dist._structure.parts if isinstance(dist, DependentDistribution) else _visits(dist)


def traverse(dist: Distribution, act: Callable[[int, Visit], tf.Tensor]) -> list[tf.Tensor]:
    """The action of each leaf. `act` gets a leaf's place, and for an autoregressive leaf it is
    called once for each element.
    """
    if isinstance(dist, DependentDistribution):
        return dist._traverse(lambda turn: act(turn.step.place, Visit(turn.dist, turn.counted)))
    return [act(place, visit) for place, visit in enumerate(_visits(dist))]


def _visits(dist: Distribution) -> list[Visit]:
    if isinstance(dist, JointDistribution):
        return list(map(Visit, dist._own_parts("An exploration process")))
    if not isinstance(dist, LeafDistribution):
        raise dist._needs_head("An exploration process needs")
    return [Visit(dist)]


def pack(dist: Distribution, values: list[Any]) -> Any:
    return dist._pack(values)


def unpack(dist: Distribution, nest: Nest, what: str) -> list[Any]:
    is_nest = isinstance(dist, (JointDistribution, DependentDistribution))
    return _spaces.unpack(dist.action_space, nest, what) if is_nest else [nest]  # type: ignore[attr-defined]


class Visit:
    """`counted` makes a score zero in the rows where the leaf does not count."""

    def __init__(
        self, dist: LeafDistribution, counted: Callable[[tf.Tensor], tf.Tensor] = lambda x: x
    ) -> None:
        self.counted = counted
        self.dist, self.leaf, self._batch = dist, dist._leaf, dist._batch
        self.family, self.dtype = dist._batch.kernels.family, dist._batch.dtype

    def zeros(self) -> tf.Tensor:
        """A zero score for each row."""
        return tf.zeros_like(self.dist.inputs[..., 0], self.dtype)

    def action_at(self, index: tf.Tensor) -> tf.Tensor:
        """From `[rows, size]` indices."""
        return self._batch.to_action(index)

    def logp_at(self, index: tf.Tensor) -> tf.Tensor:
        """It may be impossible, even with `validate`."""
        return self._batch.run(Batch.logp, index + self.leaf.low.astype(np.int32))

    def logp_columns(self, action: tf.Tensor) -> tf.Tensor:
        """A score for each element, in the action's shape."""
        return tf.reshape(self.dist._logp_columns(action), tf.shape(action))

    def branch_logits(self) -> tf.Tensor:
        return self.family.branch_logits(self._batch.params)

    def project(self, action: tf.Tensor) -> tf.Tensor:
        """The nearest action that is inside the leaf's Box. On a circle, the same angle."""
        return self._batch.to_action(self.family.into_box(self._batch.from_action(action)))

    def from_normal(self, z: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """The draw that this standard normal noise gives."""
        flat = shapes.flat(z, self.leaf.shape, self.dist.inputs)
        return self._batch.run(Batch.from_normal, flat, seed)

    def heated(self, temperature: tf.Tensor, seed: tf.Tensor) -> Visit:
        """With its logits divided by a float64 `temperature`."""
        batch = self._batch
        if self.family.annealed == "temperature":
            own = 1.0 if batch.annealed is None else tf.cast(batch.annealed, tf.float64)
            batch = Batch(batch.kernels, self.dist.inputs, temperature * own)
        else:
            x, most = ops.widen(self.dist.inputs, masks=True), -ops.IMPOSSIBLE / 4
            divided = ops.clamp(x / tf.cast(temperature, x.dtype), -most, most)
            batch = batch.with_inputs(tf.where(masks.is_masked(-tf.abs(x)), x, divided))
        return Visit(self.dist._variant(batch, seed))

    def evened(self, seed: tf.Tensor) -> LeafDistribution:
        """The uniform distribution over the allowed actions of a family that fills no Box."""
        family = self.family.like if isinstance(self.family, Custom) else self.family
        if family and (family.has_logits or family.appends_mask):
            inputs = family.uniform_inputs(ops.widen(self.dist.inputs, masks=True))
        else:
            family = built_in(AUTOMATIC[self.leaf.kind])(self.leaf)
            inputs = self.zeros()[..., None] + tf.zeros(family.width, self.dtype)
        return LeafDistribution(self.leaf, Batch(kernels_of(family), inputs, None), seed=seed)

    def uniform(self, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """A uniform action and its logp. A Box with an infinite bound gives its own draw."""
        leaf = self.leaf
        if not (self.family.fills_box and leaf.is_bounded):
            source = self.dist if self.family.fills_box else self.evened(seed)
            return source.sample(), source.sampled_action_logp()
        u = noise.uniform(self._batch.from_action(self.dist.deterministic_sample()), seed)
        action = ops.constant(leaf.low, u) * (1 - u) + ops.constant(leaf.high, u) * u
        span = leaf.high - leaf.low
        return self.project(action), self.zeros() - np.log(span[span > 0]).sum()
