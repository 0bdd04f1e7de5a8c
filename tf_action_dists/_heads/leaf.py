"""The distribution over a single leaf."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from .. import _spaces
from .._families.categorical import Categorical
from .._numerics import noise, ops, shapes
from .._numerics.ops import untransformed
from .._spaces import Leaf
from .._types import Nest, Seed
from . import validation
from .arguments import width_of
from .batch import Batch, Kernels
from .distribution import Distribution, Model


class LeafDistribution(Distribution):
    """A family's, at the inputs of a batch."""

    # Whether scalar actions `[n, 1]`, for one row of inputs, are n draws and not a column.
    _DRAWS_COME_FIRST = True
    _share: tuple[Any, int] | None = None  # the group that makes the draw, and the place in it
    _is_unfused = False

    def __init__(
        self,
        leaf: Leaf,
        batch: Batch,
        model: Model = None,
        seed: Seed = None,
        validate: bool = False,
    ) -> None:
        self._leaf, self._batch, inputs = leaf, batch, batch.inputs
        if validate:
            faults = {"the inputs hold NaN": tf.math.is_nan(ops.widen(inputs))}
            if batch.family.has_logits:
                faults["a logit is +inf, which counts as NaN"] = tf.equal(inputs, math.inf)
            faults |= batch.family.input_faults(batch.params)
            self._batch = batch.with_inputs(validation.checked(inputs, self._title, faults))
        Distribution.__init__(self, inputs, model, seed=seed, validate=validate)

    @property
    def _title(self) -> str:
        path = _spaces.path_name(self._leaf.path)
        return self._batch.kernels.family.title + (f" at '{path}'" if path else "")

    def _variant(self, batch: Batch, seed: Seed) -> LeafDistribution:
        """A distribution like this one on another batch, with a draw of its own."""
        twin = self._undrawn()
        LeafDistribution.__init__(twin, self._leaf, batch, self.model, seed)
        return twin

    def _repeated(self, n: int) -> Distribution:
        batch = self._batch.with_inputs(shapes.repeated(self._batch.inputs, n))
        return self._variant(batch, noise.fold(self._seed_pair, 1))

    def _share_draw(self, group: Any, place: int) -> None:
        self._share = group, place
        self._redraw()

    def _draw_for_many(self) -> None:
        """Merged leaves have many rows, for which running sums beat a short fused categorical."""
        family = self._batch.family
        if isinstance(family, Categorical) and family.is_one_short_branch:
            self._is_unfused = True
            self._redraw()

    def _redraw(self) -> None:
        vars(self).pop("_draw", None)
        if not self._built_eagerly:
            self.sample_op, self.sampled_action_logp_op = self._draw

    def _of_draw(self, job: Callable[..., tf.Tensor]) -> tf.Tensor:
        if self._share:
            return self._share[0].whole._of_draw(job)[self._share[1]]
        return self._batch.run(job, self._seed_pair)

    @functools.cached_property
    def _draw(self) -> tuple[tf.Tensor, tf.Tensor]:
        if self._share:
            group, place = self._share
            return group.draws[place], group.whole.sampled_action_logp()[place]
        if self._is_unfused:
            return self._batch.run(Batch.unfused_draw, self._seed_pair)
        if "_seed_pair" in vars(self) or not self._built_eagerly or noise.is_globally_seeded():
            return self._batch.run(Batch.draw, self._seed_pair)
        action, logp, self._seed_pair = self._batch.run(Batch.fresh_draw)
        return action, logp

    def _build_sample_op(self) -> tf.Tensor:
        return self._draw[0]

    def _build_sampled_logp_op(self) -> tf.Tensor:
        if self._overrides("logp") or self._overrides("_build_sample_op"):
            return self.logp(self.sample_op)
        return self._draw[1]

    @untransformed
    def deterministic_sample(self) -> tf.Tensor:
        return self._batch.run(Batch.mode)

    def _with_action(self, x: Nest) -> tuple[Batch, tf.Tensor]:
        """The batch and a flat action, broadcast against each other."""
        batch = self._batch
        action = flat_action(x, self._leaf, batch.inputs, draws_come_first=self._DRAWS_COME_FIRST)
        inputs, action = shapes.broadcast_rows(batch.inputs, action)
        return batch.with_inputs(inputs), action

    def _is_own_draw(self, x: Nest) -> bool:
        """Whether `x` is this object's draw, and the family has a better score for that."""
        has_drawn = "_draw" in vars(self) or (self._share and "draws" in vars(self._share[0]))
        is_own = bool(has_drawn) and x is self._draw[0]
        return is_own and self._batch.kernels.family.defines("logp_of_draw")

    @untransformed
    def logp(self, x: Nest) -> tf.Tensor:
        if self._is_own_draw(x):
            return self._of_draw(Batch.logp_of_draw)
        batch, action = self._with_action(x)
        logp = batch.run(Batch.logp, action)
        if self.validate:
            flat = batch.from_action(action)
            faults = {"an action is NaN": tf.not_equal(flat, flat)}
            faults |= batch.family.action_faults(flat)
            cause = (
                "masked"
                if batch.kernels.family.mask_size or batch.family.has_logits
                else "impossible"
            )
            faults[f"an action is {cause}"] = logp <= ops.IMPOSSIBLE
            logp = validation.checked(logp, self._title, faults)
        return logp

    def _logp_columns(self, x: Nest) -> tf.Tensor:
        if self._is_own_draw(x):
            return self._of_draw(Batch.columns_of_draw)
        batch, action = self._with_action(x)
        return batch.run(Batch.logp_columns, action)

    @untransformed
    def probs(self) -> tf.Tensor | None:
        return self._batch.run(Batch.probs) if self._leaf.is_discrete else None

    def _seed_unless_exact(self, method: str) -> list[tf.Tensor]:
        return [] if self._batch.kernels.family.defines(method) else [self._seed_pair]

    @untransformed
    def entropy(self) -> tf.Tensor:
        return self._batch.run(Batch.entropy, *self._seed_unless_exact("entropy"))

    def _with_other(self, other: Distribution) -> tuple[Batch, Batch]:
        """The two batches of a KL, broadcast against each other."""
        self._check_family(other, LeafDistribution)
        assert isinstance(other, LeafDistribution)
        ours, theirs = self._batch, other._batch
        p, q = ours.kernels.family, theirs.kernels.family
        if p.title != q.title:
            raise TypeError(
                f"KL needs two distributions of one family, not {p.title} and {q.title}."
            )
        if p is not q and p.support != q.support:
            raise ValueError(
                f"KL needs equal sizes and bounds, but one distribution is over {self._leaf} and "
                f"the other over {other._leaf}, or their options differ."
            )
        inputs = theirs.inputs
        if theirs.dtype != ours.dtype:
            inputs = tf.cast(ops.widen(inputs, masks=q.has_logits), ours.dtype)
        first, second = shapes.broadcast_rows(ours.inputs, inputs)
        return ours.with_inputs(first), theirs.with_inputs(second)

    @untransformed
    def kl(self, other: Distribution) -> tf.Tensor:
        ours, theirs = self._with_other(other)
        return ours.run(Batch.kl, theirs, *self._seed_unless_exact("kl"))

    @untransformed
    def multi_entropy(self) -> tf.Tensor:
        if not self._batch.family.scores_branches:
            return self.entropy()
        return self._batch.run(Batch.entropy_columns)

    @untransformed
    def multi_kl(self, other: Distribution) -> tf.Tensor:
        if not self._batch.family.scores_branches:
            return self.kl(other)
        ours, theirs = self._with_other(other)
        return ours.run(Batch.kl_columns, theirs)

    @property
    def _leaves(self) -> list[Leaf]:
        return [self._leaf]


def flat_action(x: Nest, leaf: Leaf, inputs: tf.Tensor, *, draws_come_first: bool) -> tf.Tensor:
    """As `[..., size]`."""
    if isinstance(x, (list, tuple, float)) and inputs.dtype == tf.float64:
        x = tf.convert_to_tensor(x, dtype_hint=tf.float64)
    action, shape = shapes.as_tensor(x), leaf.shape
    if draws_come_first and not shape and shapes.has_draws_first(action, inputs):
        action, shape = action[..., None], (1,)
    return shapes.flat(action, shape, inputs)


def checked_batch(
    leaf: Leaf, kernels: Kernels, inputs: tf.Tensor, annealed: tf.Tensor | None = None
) -> Batch:
    family = kernels.family
    if width_of(inputs) - kernels.width not in (0, family.appends_mask and family.mask_size):
        raise ValueError(
            f"{kernels.family.title} needs inputs of width {kernels.width} for {leaf}, not "
            f"{width_of(inputs)}."
        )
    return Batch(kernels, inputs, annealed)
