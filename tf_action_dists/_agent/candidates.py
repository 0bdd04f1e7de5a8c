"""`Candidates`: how the rows of an observation, the leaves over them, and the mask fit together."""

from __future__ import annotations

import functools
import itertools
import math
import warnings
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import tensorflow as tf

from .. import _spaces
from .._heads import ActionHead, Part
from .._heads.masking import axes_of
from .._types import Array, Nest
from . import images, rows
from .encoding import Encoding, Repeated
from .limits import LimitReader, Present
from .mask import columns_by_leaf, nest_of, traced_width
from .rows import Rows, Table

Sizes = Mapping[str, int]  # Each key has its number of rows.


class Axis(NamedTuple):
    """It has some entries for each row of a key, if it has a key, and then some fixed ones."""

    key: str | None
    per_row: int
    fixed: int

    def length(self, sizes: Sizes) -> int:
        return self.per_row * sizes[self.key] + self.fixed if self.key else self.fixed


class LeafMask(NamedTuple):
    """
    Attributes:
        start: its first entry, with the mask's arrays end to end in the order of their keys.
        axes: those of its parents, and then its own.
        columns: where it lies in an encoded observation, with those axes.
    """

    part: Part
    start: int
    axes: list[Axis]
    columns: np.ndarray


class Candidates:
    """
    Args:
        others: the keys of further rows, which no leaf is over.

    Attributes:
        rows: by key. Any `Repeated` is among them.
        context: the rest of the observation as a single row, without the mask, limits and images.
        images: the space and the columns of each.
    """

    def __init__(
        self,
        encoding: Encoding,
        head: ActionHead,
        mask_key: str | None,
        others: Collection[str],
        limits: LimitReader | None = None,
    ) -> None:
        self.encoding, self.head, self.mask_key, self.limits = encoding, head, mask_key, limits
        reserved = {(key,) for key in (mask_key, *(limits.keys if limits else ()))}
        self.leaves = [part for part in head.parts if part.over]
        ends = itertools.accumulate(part.width for part in encoding.parts)
        starts = {part: end - part.width for part, end in zip(encoding.parts, ends, strict=True)}
        users = dict.fromkeys(others, "max_rows") | {p.key: p.rule for p in self.leaves}
        unmasked = {part: at for part, at in starts.items() if part.path[:1] not in reserved}
        self.rows: dict[str, Rows] = {}
        for key, user in sorted(users.items()):
            path, space = rows.locate(encoding.space, key, user)
            if path[:1] in reserved:
                what = "is the mask" if path[0] == mask_key else "holds limits"
                raise ValueError(f"{user} needs rows of features, but {key!r} {what}.")
            self.rows[key] = rows.rows_at(path, space, unmasked, user)
        taken = {p for each in self.rows.values() for table in each.tables for p in table.parts}
        columns = encoding.columns()
        rest, self.images = [], list[tuple[gym.spaces.Box, np.ndarray]]()
        for part in (part for part in unmasked if part not in taken):
            if isinstance(part, Repeated):
                name = _spaces.path_name(part.path)
                self.rows[name] = rows.rows_at(part.path, part.space, starts, name)
            elif isinstance(part.space, gym.spaces.Box) and images.is_image(part.space):
                self.images.append((part.space, columns[part.path].ravel()))
            else:
                rest.append(part)
        joined = np.hstack([np.zeros(0, np.int32), *(columns[p.path].ravel() for p in rest)])
        self.context = Table(tuple(rest), joined[None])
        self.sizes = {key: len(each) for key, each in self.rows.items()}
        for leaf in self.leaves:
            self._check_length(leaf)
        self.mask_width, self.masks = 0, list[LeafMask]()
        if mask_key:
            self._find_masks(mask_key)

    def _check_length(self, part: Part) -> None:
        size, is_choice = self.sizes[part.key], part.leaf.kind == "discrete"
        if part.length < size or (part.length > size and not is_choice):
            needs = "at least one value" if is_choice else "one place"
            raise ValueError(
                f"{part.rule} needs {needs} for each of the {size} rows of {part.key!r}, but it "
                f"has {part.length}."
            )

    @property
    def has_one_size(self) -> bool:
        """Whether every row is always there, and some have bounds of their own."""
        are_fixed = all(each.nodes.count is None for each in self.rows.values())
        return are_fixed and not all(part.has_like_rows for part in self.leaves)

    def axis(self, part: Part, entries: int) -> Axis:
        """Divide entries that follow a leaf's values among its rows and its fixed actions."""
        if not part.over:
            return Axis(None, 0, entries)
        return Axis(part.key, entries // part.length, self.fixed_actions(part))

    def fixed_actions(self, part: Part) -> int:
        return part.length - self.sizes[part.key]

    def _find_masks(self, key: str) -> None:
        head, at = self.head, self.encoding.columns()
        flat = np.concatenate(
            [at[path].ravel() for path in sorted(p for p in at if p[:1] == (key,))]
        )
        self.mask_width, order, steps = len(flat), np.argsort(flat), head.structure.steps
        found = columns_by_leaf(self.encoding, head, key)
        for part, own in zip(head.parts, head.structure.scopes, strict=True):
            if (x := found.get(part.leaf.path)) is None:
                continue
            parents = [steps[i] for i in axes_of(steps, steps[own[0]])]
            axes = [self.axis(step.part, n) for step in parents for n in step.leaf.branches]
            outer, entries = math.prod(a.length(self.sizes) for a in axes), part.family.mask_size
            joint = math.prod(part.leaf.branches) if part.is_chained else entries
            if x.size not in (outer * entries, outer * joint):
                axes = []
            is_joint = part.is_chained and x.shape[1 + len(axes) :] == part.leaf.branches
            axes += [self.axis(part, n) for n in (part.leaf.branches if is_joint else [entries])]
            x = x.reshape([axis.length(self.sizes) for axis in axes])
            self.masks.append(LeafMask(part, order[x - flat.min()].min(), axes, x))
        self.masks.sort(key=lambda mask: mask.start)

    # What a network reads.

    def features(self, key: str | None) -> np.ndarray:
        """Give the columns of each row of a key, or of the context, with its mask and limits."""
        found = [self.rows[key].nodes.columns if key else self.context.columns]
        for mask in sorted(self.masks, key=lambda mask: mask.part.leaf.path):
            over = [(i, axis) for i, axis in enumerate(mask.axes) if axis.key]
            if len(over) > 1:  # Its entries belong to pairs of rows.
                continue
            place, axis = over[0] if over else (0, Axis(None, 0, len(mask.columns)))
            x = np.moveaxis(mask.columns, place, 0)
            cut = len(x) - axis.fixed
            if key is None:
                found.append(x[cut:].reshape(1, -1))
            elif key == axis.key:
                found.append(x[:cut].reshape(self.sizes[key], -1))
        for place, (*ends, total) in self.limits.columns.items() if self.limits else ():
            if ends[0] is not None and self.head.parts[place].key == (key or ""):
                found += [x.reshape(len(found[0]), -1) for x in ends]
            found += [total[None]] if total is not None and key is None else []
        return np.hstack(found)

    def _present(self, x: Array) -> Present:
        return {k: r.nodes.present(x) for k, r in self.rows.items() if r.nodes.count is not None}

    def masked(self, inputs: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
        """Write the mask, the absent rows and the limits of encoded observations into inputs."""
        present, structure = self._present(x), self.head.structure
        limited = self.limits.limited(x, present) if self.limits else None
        mask = self.nest([tf.gather(x, each.columns, axis=1) for each in self.masks])
        return structure.masked(inputs, mask, is_observed=True, present=present, limited=limited)

    @functools.cached_property
    def width(self) -> int:
        """That of the masked inputs."""
        return traced_width(self.masked, self.head, self.encoding)

    def nest(self, each: list[Array]) -> Nest:
        """Arrange a value for each of `masks` by the keys of their leaves."""
        return nest_of({mask.part.leaf.path: x for mask, x in zip(self.masks, each, strict=True)})

    # Checks.

    def _check_pick(self, part: Part, x: np.ndarray) -> None:
        key, allowed = part.key, np.ones((len(x), part.length), bool)
        for mask in (mask for mask in self.masks if mask.part is part):
            allowed &= (x[:, mask.columns.reshape(-1, part.length)] > 0).any(1)
        present = self.rows[key].nodes.present(x)
        # A mask treats absent rows alike, so it would allow none after one that it forbids.
        own = allowed[:, : self.sizes[key]]
        if (~present[:, :-1] & ~own[:, :-1] & own[:, 1:]).any():
            warnings.warn(
                f"{part.rule} never takes a value past the last row, but the mask allows some. If "
                "they are fixed actions such as waiting, say how many with fixed_actions=.",
                stacklevel=1,
            )
        own &= present
        needed = part.leaf.size if part.leaf.kind == "multi_discrete" else 1
        if (found := int((counts := allowed.sum(1)).min())) < needed:
            there = int(np.broadcast_to(present.sum(1), len(x))[counts.argmin()])
            raise ValueError(
                f"{part.rule} has {found or 'no'} candidate{'s' * (found > 1)}, and needs "
                f"{needed}: {key!r} has {there} rows{', less those masked' * (there > found)}. "
                "End the episode there, or give the leaf a fixed action such as waiting."
            )

    def check(self, x: Array) -> None:
        """Refuse to act on encoded observations that leave a leaf nothing to pick."""
        if self.limits:
            self.limits.check(x, self._present(x))
        for step in self.head.structure.steps:
            if step.part.is_pick and not step.conditions:
                self._check_pick(step.part, x)
        for key, each in self.rows.items():
            if each.links and each.nodes.count is not None:
                links = x[:, each.links.columns]
                is_wrong = ((links < 0) | (links >= x[:, each.nodes.count, None, None])).any(2)
                if (is_wrong := is_wrong & each.links.present(x)).any():
                    link = links[is_wrong][0].astype(int).tolist()
                    raise ValueError(f"The graph {key!r} has the edge {link}, to a node it lacks.")

    def remarks(self) -> list[str]:
        """Warn of a part that seems to have rows too. A few entries may be as many by chance."""
        return [
            f"{part} has an entry for each row of {key!r}, but is read as a whole, so the policy "
            "will act on no other number of rows. Put both in a Dict and name that, or name it in "
            "max_rows or as the mask."
            for part, (key, size) in itertools.product(self.context.parts, self.sizes.items())
            if part.shape[:1] == (size,) and size >= 8
        ]

    def _form(self) -> Iterator[tuple[str, object]]:
        """All that the weights depend on."""
        for seen in self.context.parts:
            yield f"the values of '{_spaces.path_name(seen.path)}'", seen.width
        yield "the order of the parts", [seen.path for seen in self.context.parts]
        yield "the images", [space.shape for space, _ in self.images]
        for key, each in self.rows.items():
            yield f"the features of each row of {key!r}", [t.columns.shape[1] for t in each.tables]
        for part in self.head.parts:
            leaf, ends = part.env, np.array([part.env.low, part.env.high], np.float32)
            if part.is_pick:
                yield f"the fixed actions of '{leaf.name}'", self.fixed_actions(part)
                ends = ends[:1, : 1 if leaf.kind == "binary" else None]
            elif part.over:
                ends = ends.reshape(2, part.length, -1)
                ends = ends[:, 0] if part.has_like_rows else ends
            yield f"the kind and the bounds of '{leaf.name}'", (leaf.kind, ends.tolist())
        yield "the masked leaves", sorted(mask.part.leaf.name for mask in self.masks)
        yield (
            "the leaves with bounds",
            [part.leaf.name for part in self.head.parts if part.has_bounds],
        )

    def check_like(self, other: Candidates, who: str) -> None:
        """Refuse an env that differs in more than its numbers of rows."""
        ours, theirs = dict(self._form()), dict(other._form())
        for name in (name for name in ours | theirs if ours.get(name) != theirs.get(name)):
            raise ValueError(
                f"{who} and the env differ in {name}: {ours.get(name)} and {theirs.get(name)}. "
                "Only the numbers of rows may change. max_rows marks further parts as rows."
            )
