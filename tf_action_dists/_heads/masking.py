"""Masks with an axis for each parent, and the look ahead that keeps an action out of dead ends.

RLlib rebuilds a distribution from its inputs alone, so every mask must go into those. One that
fits a step's table is written there. Any other is *carried*, packed into bits after the inputs.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from .. import _spaces
from .._numerics import ops
from .._numerics.shapes import broadcast_rows, dims, with_tail
from . import grids
from .steps import Condition, Scope, Step, Steps, size, union

_MOST_ENTRIES = 2**22  # A step's mask has at most this many for each row of a batch.
_BITS = 24  # A float32 holds this many exactly.


class Mask(NamedTuple):
    """Which of a step's entries are allowed, `[..., joint values of the scope, entries]`."""

    allowed: tf.Tensor
    scope: Scope


@dataclasses.dataclass
class _Plan:
    """How the look ahead treats a step, whichever masks are given.

    Attributes:
        conditions: those that the mask which it passes back must allow for.
        scope: the steps that its mask may come to depend on.
        is_restricted: a later step's mask may restrict it even where it is inactive.
        follows_decider: the mask that it passes back is void where its decider is inactive, as the
            decider's own mask is. It can then leave out the conditions that the two share.
        obstacle: why a dead end at this step cannot be ruled out earlier.
    """

    conditions: tuple[Condition, ...]
    scope: Scope = ()
    is_restricted: bool = False
    follows_decider: bool = False
    obstacle: str | None = None

    def with_deciders(self, scope: Scope) -> Scope:
        return tuple(sorted(union(scope, *(condition.steps for condition in self.conditions))))


def axes_of(steps: Steps, step: Step) -> Scope:
    return tuple(i for i in step.parents if steps[i].leaf.is_discrete)


def _name(step: Step) -> str:
    return f"'{_spaces.path_name(step.leaf.path)}'"


def _unfit(steps: Steps, scope: Scope, entries: int) -> str | None:
    for step in (steps[i] for i in scope if not steps[i].is_choice):
        hint = " Make it 'autoregressive'." * (step.leaf.kind in ("multi_discrete", "int_box"))
        return f"no mask can rule out a single action of {step.leaf}.{hint}"
    if size(steps, scope) * entries > _MOST_ENTRIES:
        return f"that would take more than {_MOST_ENTRIES} entries."
    return None


def refusal(steps: Steps, step: Step, axes: Scope) -> str | None:
    """Say why its mask may not have these axes, if it may not."""
    if axes and step.part.family.shares_total:
        return "the look ahead cannot tell which values of its parents leave its total in reach."
    if unfit := _unfit(steps, axes, step.part.family.mask_size):
        return unfit
    for early, late in itertools.combinations(sorted(axes), 2):
        if early not in steps[late].parents:
            return (
                f"its parents are independent. Say that {_name(steps[late])} is given "
                f"{_name(steps[early])}."
            )
    return None


def _plans(steps: Steps) -> list[_Plan]:
    plans = [_Plan(step.conditions) for step in steps]
    masked = [
        (step, plan) for step, plan in zip(steps, plans, strict=True) if step.part.family.mask_size
    ]
    parents = set(union(*(step.parents for step in steps)))
    for step, plan in masked:
        axes = axes_of(steps, step)
        siblings = tuple(i for i in axes if steps[i].place == step.place)
        plan.scope = next((s for s in (axes, siblings) if not refusal(steps, step, s)), ())
    for step, plan in reversed(masked):
        if not (scope := plan.with_deciders(plan.scope)):
            continue
        last = scope[-1]
        if last in step.deciders and last not in parents and not plan.is_restricted:
            shared, plan.follows_decider = set(steps[last].conditions), True
            plan.conditions = tuple(c for c in step.conditions if c not in shared)
            scope = plan.with_deciders(plan.scope)
        wider = union(plans[last].scope, scope[:-1])
        plan.obstacle = _unfit(steps, union(scope, wider), 1)
        if not plan.obstacle:
            plans[last].scope = wider
            # Which of these steps is the last depends on the masks that are given.
            for place, i in enumerate(scope):
                plans[i].scope = union(plans[i].scope, scope[:place])
                plans[i].is_restricted |= not plan.follows_decider
    return plans


def _fits_table(step: Step, scope: Scope) -> bool:
    has_room = not step.part.family.appends_mask
    return has_room and set(scope) <= set(step.parents if step.rows else ())


class Masking:
    """
    Attributes:
        carried: the scope of each step whose mask may have to be carried, in the order of its bits.
        width: the number of floats that hold those bits. Inputs carry all of them or none.
    """

    def __init__(self, steps: Steps) -> None:
        self._steps, self._plans = steps, _plans(steps)
        self.carried = {
            i: plan.scope
            for i, plan in enumerate(self._plans)
            if not _fits_table(steps[i], plan.scope)
        }
        self._shapes = {
            i: (size(steps, scope), -(-steps[i].part.family.mask_size // _BITS))
            for i, scope in self.carried.items()
        }
        self.width = sum(map(math.prod, self._shapes.values()))

    def look_ahead(self, given: Iterable[tuple[int, Mask]]) -> dict[int, Mask]:
        """Give each step's mask, without the values that would leave a later step no action."""
        own: dict[int, list[Mask]] = {}
        for i, mask in given:
            own.setdefault(i, []).append(mask)
        later: dict[int, list[Mask]] = {}  # These hold even where their step is inactive.
        found = {}
        for i, step in reversed(list(enumerate(self._steps))):
            if not (masks := own.get(i, []) + later.get(i, [])):
                continue
            found[i] = mask = self._all(masks)
            if not (mask.scope or step.conditions):
                continue
            plan, fallback = self._plans[i], None
            is_open = tf.expand_dims(step.part.family.has_action(mask.allowed), -1)
            if step.conditions and i in later:
                fallback = self._regridded(self._all(later[i]), mask.scope)
                found[i] = Mask(tf.where(is_open, mask.allowed, fallback), mask.scope)
            if plan.obstacle and mask.scope:
                raise ValueError(
                    f"The mask of {step.leaf} could lead into a dead end, since {plan.obstacle}"
                )
            if not plan.obstacle:
                last, earlier = self._passed_back(plan, Mask(is_open, mask.scope), fallback)
                (own if plan.follows_decider else later).setdefault(last, []).append(earlier)
        return found

    def _regridded(self, mask: Mask, to: Scope) -> tf.Tensor:
        return grids.regrid(self._steps, mask.allowed, mask.scope, to, -2)

    def _all(self, masks: Sequence[Mask]) -> Mask:
        scope = union(*(mask.scope for mask in masks))
        each = [self._regridded(mask, scope) for mask in masks]
        return Mask(functools.reduce(tf.logical_and, each), scope)

    def _passed_back(
        self, plan: _Plan, is_open: Mask, fallback: tf.Tensor | None
    ) -> tuple[int, Mask]:
        """Turn where a step has an action into a mask for the last step that this depends on."""
        steps, scope = self._steps, plan.with_deciders(is_open.scope)
        allowed = self._regridded(is_open, scope)
        if plan.conditions:
            inactive = ~grids.satisfies(steps, plan.conditions, scope)[:, None]
            if fallback is not None:
                has_action = Mask(tf.reduce_any(fallback, -1, keepdims=True), is_open.scope)
                inactive = self._regridded(has_action, scope) & inactive
            allowed |= inactive
        tail = [size(steps, scope[:-1]), steps[scope[-1]].count]
        return scope[-1], Mask(with_tail(allowed, 2, tail), scope[:-1])

    def is_written(self, i: int, mask: Mask) -> bool:
        return _fits_table(self._steps[i], mask.scope)

    def write(self, i: int, table: tf.Tensor, mask: Mask) -> tf.Tensor:
        """Write a mask into a step's table or base, which is flat."""
        step, family = self._steps[i], self._steps[i].part.family
        if step.rows <= 1 and not mask.scope:
            return family.mask(table, tf.squeeze(mask.allowed, -2))
        allowed = self._regridded(mask, step.parents) if mask.scope else mask.allowed
        masked = family.mask(with_tail(table, 1, [step.rows or 1, family.width]), allowed)
        return with_tail(masked, 2, dims(table)[-1:])  # type: ignore[arg-type]

    def pack(self, masks: Mapping[int, Mask], like: tf.Tensor) -> list[tf.Tensor]:
        """A bit is set where an entry is masked, so that a padding row of zeros allows all."""
        packed = []
        for i, (rows, words) in self._shapes.items():
            if i in masks:
                bits = ops.indicator(~masks[i].allowed, like)
                extra = words * _BITS - (dims(bits)[-1] or 0)
                bits = tf.pad(bits, [[0, 0]] * (bits.shape.rank - 1) + [[0, extra]])
                powers = ops.constant(2 ** np.arange(_BITS), like)
                numbers = tf.reduce_sum(with_tail(bits, 1, [words, _BITS]) * powers, -1)
                numbers = grids.regrid(self._steps, numbers, masks[i].scope, self.carried[i], -2)
                flat = with_tail(numbers, 2, [rows * words])
            else:
                flat = tf.zeros([rows * words], like.dtype)
            packed.append(broadcast_rows(flat, like)[0])
        return packed

    def tables(self, packed: tf.Tensor) -> dict[int, tf.Tensor]:
        """Split the packed bits into the rows of each carried mask."""
        blocks = tf.split(tf.stop_gradient(packed), list(map(math.prod, self._shapes.values())), -1)
        pairs = zip(self._shapes.items(), blocks, strict=True)
        return {i: with_tail(block, 1, shape) for (i, shape), block in pairs}

    def unpack(self, i: int, words: tf.Tensor) -> tf.Tensor:
        powers = (2 ** np.arange(_BITS)).astype(np.int32)
        words = tf.cast(words, tf.int32)[..., None]
        bits = words // powers % 2 if ops.is_portable() else tf.bitwise.bitwise_and(words, powers)
        entries = self._steps[i].part.family.mask_size
        return tf.equal(with_tail(bits, 2, [self._shapes[i][1] * _BITS])[..., :entries], 0)
