"""The one traversal that serves drawing, the greedy action, scoring and exploration."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence

import tensorflow as tf

from ..._numerics import ops
from ..._spaces import codec
from .. import validation
from ..distribution import Model
from ..leaf import LeafDistribution
from . import links
from .grids import with_tail
from .links import Seen
from .steps import Scope, Step, union
from .structure import Structure


class _Undrawn(LeafDistribution):
    """It is used where it is built, and mostly for scores, so a graph need not hold its draw."""

    _DRAWS_AT_ONCE = _DRAWS_COME_FIRST = False


@dataclasses.dataclass
class Turn:
    """A step, given what came before it.

    Attributes:
        counts: for each row; None if it always does.
        action: what it took, which is its greedy value where it does not count.
    """

    step: Step
    dist: LeafDistribution
    counts: tf.Tensor | None
    action: tf.Tensor = None

    def counted(self, score: tf.Tensor) -> tf.Tensor:
        """Zero where it does not count."""
        if self.counts is None:
            return score
        return ops.select(self.counts, score, tf.zeros_like(score))

    @functools.cached_property
    def logp(self) -> tf.Tensor:
        return self.counted(self.dist.logp(self.action))


Turns = dict[int, Turn]  # in their order


class Walker:
    """The steps of a structure at some inputs.

    Args:
        seeds: one for each step.
        is_seeded: whether the caller has asked for those, so that a user's class must have them.
        validate: None leaves it to each leaf's own option.
    """

    def __init__(
        self,
        structure: Structure,
        inputs: tf.Tensor,
        model: Model,
        seeds: Sequence[tf.Tensor],
        *,
        is_seeded: bool,
        validate: bool | None,
    ) -> None:
        self.structure, self.steps, self.inputs = structure, structure.steps, inputs
        self._model, self._seeds, self._is_seeded = model, seeds, is_seeded
        self._blocks, self._carried = structure.split(inputs)
        self._checks = [
            step.part.options.get("validate", False) if validate is None else validate
            for step in self.steps
        ]
        for i, step in enumerate(self.steps):
            if self._checks[i]:  # also in the rows of a table that no draw reaches
                faults = {"the inputs hold NaN": tf.math.is_nan(tf.concat(self._blocks[i], -1))}
                self._blocks[i][0] = validation.checked(self._blocks[i][0], str(step.leaf), faults)

    def has_mask(self, i: int) -> bool:
        """Whether one is carried for it."""
        return i in self._carried

    def mask_scope(self, i: int) -> Scope:
        """What its carried mask depends on, if it has one."""
        return self.structure.masking.carried[i] if self.has_mask(i) else ()

    def sources(self, i: int) -> Scope:
        return union(self.steps[i].parents, self.mask_scope(i))

    def table(self, i: int) -> tf.Tensor:
        """`[..., rows, width]`, before any carried mask."""
        step = self.steps[i]
        return with_tail(self._blocks[i][0], 1, [step.rows, step.part.family.width])

    def masked(self, i: int, inputs: tf.Tensor, seen: Seen) -> tf.Tensor:
        if not self.has_mask(i):
            return inputs
        words = self._carried[i]
        if scope := self.mask_scope(i):
            words = links.row_of(self.steps, words, scope, seen)
        elif words.shape.rank > inputs.shape.rank:  # else its one row serves a whole grid
            words = words[..., 0, :]
        return self.steps[i].part.family.mask(inputs, self.structure.masking.unpack(i, words))

    def dist(self, i: int, inputs: tf.Tensor, validate: bool = False) -> LeafDistribution:
        part, seed = self.steps[i].part, self._seeds[i]
        batch = part.batch(inputs, self._model, seed if self._is_seeded else None)
        return _Undrawn(part.leaf, batch, self._model, seed, validate)

    def _inputs(self, i: int, seen: Seen, codes: dict[int, tf.Tensor]) -> tf.Tensor:
        step, blocks = self.steps[i], self._blocks[i]
        if not step.parents:
            return blocks[0]
        if step.rows:
            return links.row_of(self.steps, self.table(i), step.parents, seen)
        for p in step.parents:
            if p not in codes:
                table, first = ops.widen(self._blocks[p][-1]), self.structure.first_features[p]
                codes[p] = links.embed(self.steps[p].leaf, seen[p], table, first)
        base = ops.widen(blocks[0], masks=step.part.family.has_logits)
        elements = sum(self.steps[p].leaf.size for p in step.parents)
        slopes, bias = map(ops.widen, blocks[1:3])
        return links.low_rank(base, slopes, bias, [codes[p] for p in step.parents], elements)

    def walk(
        self, choose: Callable[[int, Turn], tf.Tensor], only: Collection[int] | None = None
    ) -> Turns:
        """Let `choose` give the action of each step in turn, in the shape of its leaf.

        Args:
            only: some steps, with all that they depend on.
        """
        turns: Turns = {}
        seen: dict[int, tf.Tensor] = {}
        codes: dict[int, tf.Tensor] = {}
        read = {p for i, step in enumerate(self.steps) for p in (*self.sources(i), *step.deciders)}
        for i, step in enumerate(self.steps):
            if only is not None and i not in only:
                continue
            inputs = self.masked(i, self._inputs(i, seen, codes), seen)
            counts = links.holds(step.conditions, seen)
            plain = self.dist(i, inputs, self._checks[i] and counts is None)
            turn = Turn(step, plain, counts)
            if self._checks[i] and counts is not None:  # an idle step may have no legal action
                turn.dist = self.dist(i, turn.counted(inputs), validate=True)
            turn.action = choose(i, turn)
            if counts is not None:
                greedy = tf.cast(tf.stop_gradient(plain.deterministic_sample()), turn.action.dtype)
                turn.action = ops.select(counts, turn.action, greedy)
            if i in read:
                seen[i] = as_seen(turn.dist, turn.action)
            turns[i] = turn
        return turns


def as_seen(dist: LeafDistribution, action: tf.Tensor) -> tf.Tensor:
    """An impossible index becomes a possible one. Its own step has scored it."""
    leaf = dist._leaf
    x = with_tail(action, len(leaf.shape), [leaf.size])
    if not leaf.is_discrete:
        return tf.cast(x, dist._batch.dtype)
    last = (leaf.high - leaf.low).astype("int32")
    return ops.clamp(tf.cast(codec.to_indices(leaf, x), tf.int32), 0, last)
