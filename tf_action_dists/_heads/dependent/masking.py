"""Masks with an axis for each parent, and the look ahead that keeps an action out of dead ends.

RLlib rebuilds a distribution from its inputs alone, so every mask must go into those. One that
fits a step's table is written there. Any other is *carried*: packed into bits after the inputs.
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

from ... import _spaces
from ..._numerics import ops
from ..._numerics.shapes import broadcast_rows, dims
from . import grids, links
from .grids import with_tail
from .steps import Scope, Step, Steps, size, union

_MOST_ENTRIES = 2**22  # in a step's mask, for each row of a batch
_BITS = 24  # as many as a float32 holds exactly


class Mask(NamedTuple):
    """Which of a step's entries are allowed, `[..., joint values of the scope, entries]`."""

    allowed: tf.Tensor
    scope: Scope


@dataclasses.dataclass
class Reach:
    """What a step's mask may come to depend on, whichever masks are given.

    Attributes:
        blindness: why a dead end at this step cannot be ruled out earlier.
    """

    scope: Scope = ()
    is_masked: bool = False
    blindness: str | None = None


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
    """Why its mask may not have these axes."""
    if unfit := _unfit(steps, axes, step.part.family.mask_size):
        return unfit
    for early, late in itertools.combinations(sorted(axes), 2):
        if early not in steps[late].parents:
            return (
                f"its parents are independent. Say that {_name(steps[late])} is given "
                f"{_name(steps[early])}."
            )
    return None


def reaches(steps: Steps) -> list[Reach]:
    found = [Reach(is_masked=bool(step.part.family.mask_size)) for step in steps]
    for step, reach in zip(steps, found, strict=True):
        axes = axes_of(steps, step) if reach.is_masked else ()
        siblings = tuple(i for i in axes if steps[i].place == step.place)
        reach.scope = next((s for s in (axes, siblings) if not refusal(steps, step, s)), ())
    for step, reach in zip(steps[::-1], found[::-1], strict=True):
        if reach.is_masked and (scope := sorted({*reach.scope, *step.deciders})):
            last = found[scope[-1]]
            wider = union(last.scope, scope[:-1])
            reach.blindness = _unfit(steps, union(scope, wider), 1)
            if not reach.blindness:
                last.scope = wider
                # Which of the others is last depends on the masks that are given.
                for place, i in enumerate(scope[:-1]):
                    found[i].scope = union(found[i].scope, scope[:place])
    return found


def _fits_table(step: Step, scope: Scope) -> bool:
    has_room = not step.part.family.appends_mask
    return has_room and set(scope) <= set(step.parents if step.rows else ())


class Masking:
    """
    Attributes:
        carried: the scope of each step whose mask may have to be carried, in the order of its bits.
        width: of those bits. They are there for all such steps or for none.
    """

    def __init__(self, steps: Steps) -> None:
        self._steps, self._reaches = steps, reaches(steps)
        self.carried = {
            i: reach.scope
            for i, reach in enumerate(self._reaches)
            if not _fits_table(steps[i], reach.scope)
        }
        self._shapes = {
            i: (size(steps, scope), -(-steps[i].part.family.mask_size // _BITS))
            for i, scope in self.carried.items()
        }
        self.width = sum(map(math.prod, self._shapes.values()))

    def look_ahead(self, given: Iterable[tuple[int, Mask]]) -> dict[int, Mask]:
        """Each step's mask, without the values that would leave a later step no action."""
        own: dict[int, list[Mask]] = {}
        for i, mask in given:
            own.setdefault(i, []).append(mask)
        ahead: dict[int, list[Mask]] = {}
        found = {}
        for i, step in reversed(list(enumerate(self._steps))):
            if not (masks := own.get(i, []) + ahead.get(i, [])):
                continue
            found[i] = mask = self._all(masks)
            is_open = step.part.family.has_action(mask.allowed)
            # Where it does not count, its own mask is void. Its children's may still bind it.
            spare = None
            if step.conditions and i in ahead:
                spare = self._regridded(self._all(ahead[i]), mask.scope)
                found[i] = Mask(tf.where(is_open[..., None], mask.allowed, spare), mask.scope)
            if (blindness := self._reaches[i].blindness) and mask.scope:
                raise ValueError(
                    f"The mask of {step.leaf} could lead into a dead end, since {blindness}"
                )
            if not blindness and (mask.scope or step.conditions):
                last, earlier = self._message(step, Mask(is_open[..., None], mask.scope), spare)
                ahead.setdefault(last, []).append(earlier)
        return found

    def _regridded(self, mask: Mask, to: Scope) -> tf.Tensor:
        return grids.regrid(self._steps, mask.allowed, mask.scope, to, -2)

    def _all(self, masks: Sequence[Mask]) -> Mask:
        scope = union(*(mask.scope for mask in masks))
        each = [self._regridded(mask, scope) for mask in masks]
        return Mask(functools.reduce(tf.logical_and, each), scope)

    def _message(self, step: Step, opening: Mask, spare: tf.Tensor | None) -> tuple[int, Mask]:
        """Where `step` has an action, as a mask for the last of the steps that this depends on."""
        steps, scope = self._steps, tuple(sorted({*opening.scope, *step.deciders}))
        allowed = self._regridded(opening, scope)
        if (counts := links.holds(step.conditions, grids.values_of(steps, scope))) is not None:
            idle = ~counts[:, None]
            if spare is not None:
                is_open = Mask(tf.reduce_any(spare, -1, keepdims=True), opening.scope)
                idle &= self._regridded(is_open, scope)
            allowed |= idle
        tail = [size(steps, scope[:-1]), steps[scope[-1]].count]
        return scope[-1], Mask(with_tail(allowed, 2, tail), scope[:-1])

    def is_written(self, i: int, mask: Mask) -> bool:
        return _fits_table(self._steps[i], mask.scope)

    def write(self, i: int, table: tf.Tensor, mask: Mask) -> tf.Tensor:
        """Into a step's table or base, which is flat."""
        step, family = self._steps[i], self._steps[i].part.family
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
        """The packed rows of each carried mask."""
        blocks = tf.split(tf.stop_gradient(packed), list(map(math.prod, self._shapes.values())), -1)
        pairs = zip(self._shapes.items(), blocks, strict=True)
        return {i: with_tail(block, 1, shape) for (i, shape), block in pairs}

    def unpack(self, i: int, words: tf.Tensor) -> tf.Tensor:
        powers = (2 ** np.arange(_BITS)).astype(np.int32)
        words = tf.cast(words, tf.int32)[..., None]
        bits = words // powers % 2 if ops.is_portable() else tf.bitwise.bitwise_and(words, powers)
        entries = self._steps[i].part.family.mask_size
        return tf.equal(with_tail(bits, 2, [self._shapes[i][1] * _BITS])[..., :entries], 0)
