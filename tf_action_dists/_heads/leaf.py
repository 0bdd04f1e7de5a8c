"""The distribution over a single leaf."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import tensorflow as tf

from .. import _spaces
from .._numerics import noise, ops, shapes
from .._numerics.ops import untransformed
from .._spaces import Leaf
from .._types import Nest, Seed
from . import validation
from .arguments import width_of
from .batch import Batch
from .distribution import Distribution, Model

Rescore = Callable[[Callable[..., tf.Tensor]], tf.Tensor]  # It runs a method on a draw's seed.


class LeafDistribution(Distribution):
    """A family's distribution at a batch of inputs."""

    # With this, scalar actions `[n, 1]` for one row of inputs are n draws, and not a column.
    _DRAWS_COME_FIRST = True
    _shared: Rescore | None = None  # A child of a joint distribution has that one's draw.

    def __init__(
        self,
        leaf: Leaf,
        batch: Batch,
        model: Model = None,
        seed: Seed = None,
        validate: bool = False,
    ) -> None:
        self._leaf, self._batch, inputs = leaf, batch, batch.inputs
        family, width = batch.family, batch.kernels.width
        if width_of(inputs) != width and width_of(inputs) not in family.input_widths:
            raise ValueError(
                f"{family.title} needs inputs of width {width} for {leaf}, not {width_of(inputs)}."
            )
        if validate:
            faults = {"the inputs hold NaN": tf.math.is_nan(ops.widen(inputs))}
            if family.has_logits:
                faults["a logit is +inf, which counts as NaN"] = tf.equal(inputs, math.inf)
            faults |= batch.kernels.pinned.input_faults(batch.params)
            self._batch = batch.with_inputs(validation.checked(inputs, self._title, faults))
        if self._BUILDS_AT_ONCE:
            self._prepare()
        Distribution.__init__(self, inputs, model, seed=seed, validate=validate)

    def _prepare(self) -> None:
        """Build a graph's shared parameters now, since a `tf.cond` branch would hide them."""
        if not tf.executing_eagerly():
            _ = self._batch.params

    @property
    def _title(self) -> str:
        path = _spaces.path_name(self._leaf.path)
        return self._batch.family.title + (f" at '{path}'" if path else "")

    def _variant(self, batch: Batch, seed: Seed) -> LeafDistribution:
        """Make a distribution like this one on another batch, with a draw of its own."""
        twin = self._undrawn()
        LeafDistribution.__init__(twin, self._leaf, batch, self.model, seed)
        return twin

    def _repeated(self, n: int) -> Distribution:
        batch = self._batch.with_inputs(shapes.repeated(self._batch.inputs, n))
        return self._variant(batch, noise.fold(self._seed_pair, 1))

    def _share_draw(self, action: tf.Tensor, logp: tf.Tensor, rescore: Rescore) -> None:
        self._draw, self._shared = (action, logp), rescore
        self.sample_op, self.sampled_action_logp_op = action, logp

    def _rescore(self, method: Callable[..., tf.Tensor]) -> tf.Tensor:
        return self._shared(method) if self._shared else self._batch.run(method, self._seed_pair)

    @functools.cached_property
    def _draw(self) -> tuple[tf.Tensor, tf.Tensor]:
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
        """Give the batch and a flat action, broadcast against each other."""
        batch = self._batch
        action = flat_action(x, self._leaf, batch.inputs, draws_come_first=self._DRAWS_COME_FIRST)
        inputs, action = shapes.broadcast_rows(batch.inputs, action)
        return batch.with_inputs(inputs), action

    def _is_own_draw(self, x: Nest) -> bool:
        """Tell whether `x` is this object's draw, and the family has a better score for that."""
        is_own = "_draw" in vars(self) and x is self._draw[0]
        return is_own and self._batch.family.defines("logp_of_draw")

    @untransformed
    def logp(self, x: Nest) -> tf.Tensor:
        if self._is_own_draw(x):
            return self._rescore(Batch.logp_of_draw)
        batch, action = self._with_action(x)
        logp = batch.run(Batch.logp, action)
        if self.validate:
            flat = batch.from_action(action)
            faults = {"an action is NaN": tf.not_equal(flat, flat)}
            faults |= batch.kernels.pinned.action_faults(flat)
            cause = "masked" if batch.family.mask_size or batch.family.has_logits else "impossible"
            faults[f"an action is {cause}"] = logp <= ops.IMPOSSIBLE
            logp = validation.checked(logp, self._title, faults)
        return logp

    def _logp_columns(self, x: Nest) -> list[tf.Tensor | None]:
        if self._is_own_draw(x):
            return [self._rescore(Batch.draw_columns)]
        batch, action = self._with_action(x)
        return [batch.run(Batch.logp_columns, action)]

    @untransformed
    def probs(self) -> tf.Tensor | None:
        return self._batch.run(Batch.probs) if self._leaf.is_discrete else None

    def _seed_unless_exact(self, method: str) -> list[tf.Tensor]:
        return [] if self._batch.family.defines(method) else [self._seed_pair]

    @untransformed
    def entropy(self) -> tf.Tensor:
        return self._batch.run(Batch.entropy, *self._seed_unless_exact("entropy"))

    def _with_other(self, other: Distribution) -> tuple[Batch, Batch]:
        """Give the two batches of a KL, broadcast against each other."""
        self._check_family(other, LeafDistribution)
        assert isinstance(other, LeafDistribution)
        ours, theirs = self._batch, other._batch
        p, q = ours.family, theirs.family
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
    """Give an action as `[..., size]`."""
    if isinstance(x, (list, tuple, float)) and inputs.dtype == tf.float64:
        x = tf.convert_to_tensor(x, dtype_hint=tf.float64)
    action, shape = shapes.as_tensor(x), leaf.shape
    if draws_come_first and not shape and shapes.has_draws_first(action, inputs):
        action, shape = action[..., None], (1,)
    return shapes.flat(action, shape, inputs)
