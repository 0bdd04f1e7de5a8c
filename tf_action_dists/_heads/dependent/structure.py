"""What a head with dependent leaves knows before it has any inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from ..._numerics import ops
from ..._numerics.masks import as_allowed
from ..._numerics.shapes import Dims, dims
from ..._types import Array, Path, Space
from ..arguments import width_of
from ..choice import Part
from . import mask_shapes
from .masking import Mask, Masking
from .steps import Steps, by_leaf, origins, union


class Structure:
    """
    Attributes:
        scopes: the steps of each leaf.
        laid_out: the steps in the order of their model outputs.
        origins: for each leaf, what `steps.origins` gives.
    """

    def __init__(self, space: Space, parts: Sequence[Part], steps: Steps) -> None:
        self.space, self.parts, self.steps = space, parts, steps
        self.scopes, self.masking = by_leaf(steps), Masking(steps)
        self.laid_out = union(*self.scopes)
        self.origins = [np.concatenate([origins(steps[i]) for i in own]) for own in self.scopes]
        self.width = sum(map(len, self.origins))
        features = [steps[i].features * steps[i].is_embedded for i in self.laid_out]
        self.first_features = dict(zip(self.laid_out, np.cumsum([0, *features]), strict=False))
        self.is_validated = any(part.options.get("validate") for part in parts)
        self.signature = tuple((s.place, s.parents, s.conditions, *s.blocks) for s in steps)

    def split(self, x: tf.Tensor) -> tuple[dict[int, list[tf.Tensor]], dict[int, tf.Tensor]]:
        """The blocks of each step that are not empty, and the masks that are carried."""
        sizes = {i: list(filter(None, self.steps[i].blocks)) for i in self.laid_out}
        extra = [n for n in [width_of(x) - self.width] if n]
        pieces = iter(tf.split(x, [n for own in sizes.values() for n in own] + extra, -1))
        blocks = {i: [next(pieces) for _ in own] for i, own in sizes.items()}
        return blocks, self.masking.tables(next(pieces)) if extra else {}

    def read_masks(
        self, allowed: Mapping[Path, Array], batch: Dims | None
    ) -> list[tuple[int, Mask]]:
        """From the mask of each leaf to those of its steps. `batch` is None for observed ones."""
        found = []
        for part, own in zip(self.parts, self.scopes, strict=True):
            if part.leaf.path in allowed:
                mask = as_allowed(allowed[part.leaf.path])
                found += mask_shapes.read(self.steps, part, own, mask, batch)
        return found

    def masked(
        self, x: tf.Tensor, allowed: Mapping[Path, Array], *, is_observed: bool
    ) -> tf.Tensor:
        steps, masking, (blocks, carried) = self.steps, self.masking, self.split(x)
        given = [(i, Mask(masking.unpack(i, t), masking.carried[i])) for i, t in carried.items()]
        given += self.read_masks(allowed, None if is_observed else dims(x)[:-1])
        left = {}
        for i, mask in masking.look_ahead(given).items():
            if masking.is_written(i, mask):
                blocks[i][0] = masking.write(i, blocks[i][0], mask)
            else:
                left[i] = mask
        if not left:
            return tf.concat([block for own in blocks.values() for block in own], -1)
        wide = [  # half precision cannot hold the packed bits
            ops.widen(block, masks=steps[i].part.family.has_logits)
            for i, own in blocks.items()
            for block in own
        ]
        return tf.concat(wide + masking.pack(left, wide[0]), -1)
