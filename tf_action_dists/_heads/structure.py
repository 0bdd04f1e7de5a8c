"""What a head knows before it has any inputs: its steps, their groups, and their model outputs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from .._numerics import ops
from .._numerics.masks import as_allowed
from .._numerics.shapes import Dims, broadcast_rows, dims
from .._spaces import masks
from .._spaces.conditions import OnlyIf
from .._types import Nest, Space
from . import limits, mask_shapes, rows
from .arguments import width_of
from .limits import Limit, Limits
from .masking import Mask, Masking
from .part import Part
from .rules import Given
from .steps import Group, Scope, by_leaf, plan, union


class Pieces(NamedTuple):
    """By step, the blocks of model outputs that are not empty, and what the inputs carry."""

    blocks: dict[int, list[tf.Tensor]]
    masks: dict[int, tf.Tensor]
    limits: dict[int, tf.Tensor]


class Structure:
    """
    Attributes:
        scopes: the steps of each leaf.
        laid_out: the steps in the order of their model outputs.
        widths: the number of model outputs of each leaf.
        needs: for each step, those on which its distribution, its mask or its activity may depend.
        read: the steps that another needs.
        limit_sizes: the columns of each step that carries its limits. They follow the masks' bits.
        is_independent: each leaf is one step that needs no other, and has room for its mask.
    """

    def __init__(
        self,
        space: Space,
        parts: Sequence[Part],
        given: Sequence[Given] = (),
        only_if: Sequence[OnlyIf] = (),
    ) -> None:
        self.space, self.parts = space, parts
        self.steps = steps = plan(parts, given, only_if)
        self.scopes, self.masking = by_leaf(steps), Masking(steps)
        self.laid_out = union(*self.scopes)
        self.widths = [sum(sum(steps[i].blocks) for i in own) for own in self.scopes]
        self.width = int(sum(self.widths))
        self.mask_sizes = {part.leaf.path: part.family.mask_size for part in parts}
        self.needs = [union(self.sources(i), step.deciders) for i, step in enumerate(steps)]
        self.read = set(union(*self.needs))
        sizes = {i: step.part.family.limit_size for i, step in enumerate(steps)}
        self.limit_sizes = {i: n for i, n in sizes.items() if n}
        self.extras = {0, self.masking.width, self.masking.width + sum(sizes.values())}
        has_steps = any(part.has_steps for part in parts)
        self.is_independent = not (
            self.read or self.masking.carried or has_steps or any(sizes.values())
        )
        self.is_validated = any(part.validates(None) for part in parts)
        self.signature = tuple((s.place, s.parents, s.conditions, s.rows) for s in steps)
        laid_out = [steps[i] for i in self.laid_out]
        features = [s.features * (s.is_embedded and not s.part.over) for s in laid_out]
        self.first_features = dict(zip(self.laid_out, np.cumsum([0, *features]), strict=False))
        self.plans: dict[Hashable, object] = {}  # Variable elimination keeps its plans here.

    def sources(self, i: int) -> Scope:
        """List the steps whose values its inputs may depend on."""
        return union(self.steps[i].parents, self.masking.carried.get(i, ()))

    # Groups. Each list of them is in an order in which they can be visited.

    def _grouped(self, levels: Sequence[int], key: Callable[[int], Hashable]) -> list[Group]:
        groups: dict[Hashable, list[int]] = {}
        for i, step in enumerate(self.steps):
            form = self.needs[i], step.conditions, step.rows
            likeness = levels[i], step.part.family, *map(bool, form), i in self.masking.carried
            groups.setdefault((likeness, key(i)) if step.part.can_merge else i, []).append(i)
        return sorted(map(tuple, groups.values()), key=lambda group: levels[group[0]])

    def acting_groups(self, key: Callable[[int], Hashable] = lambda i: ()) -> list[Group]:
        """To choose an action, like steps go together once all that they need is chosen.

        Steps stay apart if `key` differs between them.
        """
        levels: list[int] = []
        for needs in self.needs:
            levels.append(max((levels[i] + 1 for i in needs), default=0))
        return self._grouped(levels, key)

    @functools.cached_property
    def draw_groups(self) -> list[Group]:
        return self.acting_groups()

    @functools.cached_property
    def score_groups(self) -> list[Group]:
        """To score a stored action, like steps go together even if one is given the other.

        Only a step that may be inactive must come first, since its greedy value may stand in.
        """
        levels: list[int] = []
        for i in range(len(self.steps)):
            waits = (levels[p] + 1 for p in self.sources(i) if self.steps[p].conditions)
            levels.append(max(waits, default=0))
        return self._grouped(levels, lambda i: ())

    @functools.cached_property
    def single_steps(self) -> list[Group]:
        return [(i,) for i in range(len(self.steps))]

    # Model outputs and masks.

    def split(self, x: tf.Tensor) -> Pieces:
        sizes = {i: list(filter(None, self.steps[i].blocks)) for i in self.laid_out}
        bits = min(extra := width_of(x) - self.width, self.masking.width)
        carried = self.limit_sizes if extra > bits else {}
        widths = [n for own in sizes.values() for n in own] + [bits] * (bits > 0)
        widths += carried.values()
        pieces = iter(tf.split(x, widths, -1) if len(widths) > 1 else [x])
        blocks = {i: [next(pieces) for _ in own] for i, own in sizes.items()}
        masks = self.masking.tables(next(pieces)) if bits else {}
        return Pieces(blocks, masks, dict(zip(carried, pieces, strict=True)))

    def read_masks(self, mask: Nest, batch: Dims | None) -> list[tuple[int, Mask]]:
        """Share a mask out among the steps. `batch` is None for the mask in an observation."""
        strict, any_shape = batch is not None, not self.is_independent
        found = masks.by_leaf(self.space, self.mask_sizes, mask, strict=strict, any_shape=any_shape)
        return [
            pair
            for part, own in zip(self.parts, self.scopes, strict=True)
            if (allowed := found.get(part.leaf.path)) is not None
            for pair in mask_shapes.read(self.steps, part, own, as_allowed(allowed), batch)
        ]

    def _ruled_out(self, given: Limits) -> Iterator[tuple[int, Mask]]:
        """Turn the bounds of leaves with listed values into masks."""
        for place, (low, high, _) in given.items():
            if low is not None and (part := self.parts[place]).family.is_finite:
                allowed = limits.as_mask(*limits.values_of(part), low, high)[..., None, :]
                sizes = [self.steps[i].part.family.mask_size for i in self.scopes[place]]
                pieces = tf.split(allowed, sizes, -1) if len(sizes) > 1 else [allowed]
                yield from zip(self.scopes[place], (Mask(x, ()) for x in pieces), strict=True)

    def _limit_columns(self, i: int, limit: Limit, like: tf.Tensor) -> list[tf.Tensor]:
        """`like` is a step's inputs, with any limits that they carry. Those given replace them."""
        step, family = self.steps[i], self.steps[i].part.family
        ends = list(limit[:2]) * family.carries_bounds
        if self.parts[step.place].is_split and limit.low is not None:
            ends = [x[..., int(step.leaf.path[-1]), None] for x in ends]
        given = ends + [limit.total] * family.shares_total
        if limit.total is None and width_of(like) == family.width:
            self.refuse_missing_total(i)
        own = family.limits_in(like) if any(x is None for x in given) else given
        pairs = zip(given, own, strict=True)
        return [default if x is None else broadcast_rows(x, like)[0] for x, default in pairs]

    def refuse_missing_total(self, i: int) -> None:
        if isinstance(name := self.steps[i].part.family.budget, str):
            raise ValueError(
                f"The total of {self.steps[i].leaf} comes with each step, as {name!r}. Pass it to "
                "the head as total=."
            )

    def masked(
        self,
        x: tf.Tensor,
        mask: Nest,
        *,
        is_observed: bool,
        present: Mapping[str, tf.Tensor] | None = None,
        limited: Limits | None = None,
    ) -> tf.Tensor:
        """Write the mask, the absent rows and the limits into inputs, with any that they carry."""
        steps, masking, (blocks, bits, carried) = self.steps, self.masking, self.split(x)
        given = [(i, Mask(masking.unpack(i, t), masking.carried[i])) for i, t in bits.items()]
        given += self.read_masks(mask, None if is_observed else dims(x)[:-1])
        given += self._ruled_out(limited := limited or {})
        given, left = rows.without_absent(steps, given, present) if present else given, {}
        for i, own in masking.look_ahead(given).items():
            if masking.is_written(i, own):
                blocks[i][0] = masking.write(i, blocks[i][0], own)
            else:
                left[i] = own
        flat = [(steps[i].part.family, block) for i, own in blocks.items() for block in own]
        has_limits = carried or any(steps[i].place in limited for i in self.limit_sizes)
        if not (left or has_limits):
            return tf.concat([block for _, block in flat], -1) if len(flat) > 1 else flat[0][1]
        # Half precision can hold neither the packed bits nor the limits.
        wide = [ops.widen(block, masks=family.has_logits) for family, block in flat]
        wide += masking.pack(left, wide[0])
        for i in self.limit_sizes if has_limits else ():
            like = ops.widen(blocks[i][0][..., : steps[i].part.family.width])
            like = tf.concat([like, carried[i]], -1) if carried else like
            wide += self._limit_columns(i, limited.get(steps[i].place, Limit()), like)
        return tf.concat(wide, -1)
