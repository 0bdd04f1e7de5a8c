"""What leaves over rows ask of a network: which outputs it writes for each row, and which masks.

docs/reference/formats.md states the order of those outputs, on which checkpoints depend.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from .._families._padded import Padded
from .._numerics.shapes import with_tail
from .arguments import width_of
from .masking import Mask
from .part import Part
from .steps import RANK, Step, Steps, size


class Role(enum.IntEnum):
    """What a network writes into an output."""

    OUTPUT = 0
    EMBEDDING = 1  # It starts large, since it must tell the picked rows apart.
    SPREAD = 2  # It is learned, and ignores the observation.
    ZERO = 3
    ABSENCE = 4  # It is 1 for an absent row.


class Block(NamedTuple):
    """A run of model outputs, `[outer, part.length, inner]`, or `[outer, inner]` without a part.

    Attributes:
        part: the leaf whose rows, and then whose fixed actions, lie along the middle axis.
        roles: `[outer, inner]`, the same for every row.
    """

    part: Part | None
    roles: np.ndarray


def blocks_of(steps: Steps, step: Step, *, frees_log_std: bool) -> Iterator[Block]:
    """List a step's table or base, its slopes, its bias and its embedding, if it has them."""
    part, family = step.part, step.part.family
    roles, own = np.full(family.width, Role.OUTPUT), part if part.over else None
    if frees_log_std or family.has_free_spread:
        roles[family.log_stds] = Role.SPREAD
    if isinstance(family, Padded):
        roles[family.flags] = Role.ABSENCE
    roles = roles.reshape(family.input_blocks, part.length, -1)[:, 0] if own else roles[None]
    picked = [place for place, i in enumerate(step.parents) if steps[i].part.over]
    if step.rows and picked:
        before, (parent, *after) = step.parents[: picked[0]], step.parents[picked[0] :]
        yield Block(steps[parent].part, np.tile(roles, (size(steps, before), size(steps, after))))
    else:
        yield Block(own, np.tile(roles, (step.rows or 1, 1)))
    if not step.rows:
        slopes = np.where(roles == Role.OUTPUT, Role.OUTPUT, Role.ZERO)
        yield Block(own, np.tile(slopes, (RANK, 1)))
        yield Block(None, np.full((1, RANK), Role.OUTPUT))
    if not step.is_embedded:
        return
    if not own:
        yield Block(None, np.full((step.features, RANK), Role.OUTPUT))
    elif part.leaf.kind == "binary":  # The rows that a subset leaves out add nothing.
        yield Block(own, np.repeat([[Role.ZERO, Role.EMBEDDING]], RANK, 1))
    else:
        yield Block(own, np.full((part.leaf.size, RANK), Role.EMBEDDING))


def without_absent(
    steps: Steps, given: Sequence[tuple[int, Mask]], present: Mapping[str, tf.Tensor]
) -> list[tuple[int, Mask]]:
    """Add the masks that follow from `[batch, rows]` of each key that may lack some rows.

    An absent row is never picked, and has no share. Its own elements take their first values,
    whatever the given masks say, so that they add nothing to any score.
    """
    found = list(given)
    for i, step in enumerate(steps):
        over, family = step.part.over, step.part.family
        if not (over and over.key in present and family.mask_size):
            continue
        allowed = present[over.key][:, None]
        if over.is_pick or not family.is_finite:
            if fixed := family.mask_size - width_of(allowed):
                allowed = tf.concat(
                    [allowed, tf.ones([tf.shape(allowed)[0], 1, fixed], tf.bool)], 2
                )
            found.append((i, Mask(allowed, ())))
            continue
        entries, elements = family.mask_size // step.part.length, math.prod(step.leaf.shape[1:])
        values = step.leaf.branches[:elements] or [entries // elements] * elements
        is_first = np.concatenate([np.arange(n) == 0 for n in values])
        is_absent, allowed = (
            with_tail(x[..., None] | pattern, 2, [family.mask_size])
            for x, pattern in ((~allowed, np.zeros(entries, bool)), (allowed, is_first))
        )
        found = [(j, m._replace(allowed=m.allowed | is_absent) if j == i else m) for j, m in found]
        found.append((i, Mask(allowed, ())))
    return found
