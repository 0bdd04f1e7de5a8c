"""`ActionHead`: a space with a family at each leaf."""

from __future__ import annotations

import copy
from typing import Any

import tensorflow as tf

from .. import _names, _spaces
from .._numerics.masks import as_allowed
from .._numerics.ops import untransformed
from .._numerics.shapes import dims
from .._spaces import masks
from .._types import Dist, Nest, Seed, Space, TensorLike
from .arguments import as_inputs, width_of
from .choice import Part, Recipe, check_options_used, frozen
from .distribution import Distribution
from .joint import JointDistribution, leaf_seeds
from .leaf import LeafDistribution
from .merging import Groups, members_by


class ActionHead:
    """Turns a network's outputs into a distribution over `space`, in the env's own units.

    It holds no weights, needs no Ray, and is a plain value: it compares, hashes and pickles.

    Args:
        dist: a name, a `Family` or a distribution class; or a nest like the space with one at any
            leaf or subtree. Parts left out are "auto". `(name, {option: value})` may stand for one.
        options: for every leaf whose class takes them, such as `temperature`.

    Attributes:
        width: the number of outputs that the network must have.

    >>> space = spaces.Dict(gear=spaces.Discrete(3), steer=spaces.Box(-1, 1, (1,)))
    >>> head = ActionHead(space, {"steer": "beta"})
    >>> d = head(tf.zeros([1, head.width]), mask={"gear": [0, 1, 0]})
    >>> action, logp = d.sample_logp()
    >>> action["gear"].numpy().tolist()
    [1]
    """

    def __init__(self, space: Space, dist: Dist = "auto", **options: object) -> None:
        self._build(space, Recipe(dist, options))
        check_options_used(self.parts, options)

    def _build(self, space: Space, recipe: Recipe) -> None:
        self.space = copy.deepcopy(space)  # the head must not change if the caller edits it later
        self.parts, self._recipe = recipe.parts(self.space), recipe
        self._widths = [part.family.width for part in self.parts]
        self._members = members_by(part.merge_key for part in self.parts)
        self.width = int(sum(self._widths))
        self.mask_sizes = {part.leaf.path: part.family.mask_size for part in self.parts}
        seeds = [part.options["seed"] for part in self.parts if "seed" in part.options]
        self.seed: Seed = seeds[-1] if seeds else None

    @untransformed
    def __call__(
        self,
        inputs: TensorLike,
        mask: Nest = None,
        *,
        seed: Seed = None,
        validate: bool | None = None,
    ) -> Distribution:
        """The distribution for inputs of shape `[..., width]`.

        Args:
            mask: true for the allowed values of discrete leaves. It is flat, or a nest like the
                space in which any leaf may be left out.
            seed: an int or a pair of ints that fixes the draw.
            validate: raise on NaN inputs and impossible actions instead of scoring them.
        """
        x, seed = self.masked(inputs, mask), self.seed if seed is None else seed

        def at(part: Part, x: tf.Tensor, seed: Seed) -> LeafDistribution:
            checks = part.options.get("validate", False) if validate is None else validate
            return LeafDistribution(part.leaf, part.batch(x, None, seed), None, seed, checks)

        if _spaces.children(self.space) is None:
            return at(self.parts[0], x, seed)
        seeds = leaf_seeds(seed, len(self.parts))
        # A seed gives each leaf its own draw, whatever the others are, and a check names its leaf.
        is_apart = seed is not None or validate
        groups = Groups(
            members_by(None for _ in seeds) if is_apart else self._members,
            tf.split(x, self._widths, -1),
            lambda i, piece: at(self.parts[i], piece, seeds[i]),
        )
        leaves = [part.leaf for part in self.parts]
        return JointDistribution(self.space, leaves, groups, x, None, seed, bool(validate))

    def masked(self, inputs: TensorLike, mask: Nest, *, strict: bool = True) -> tf.Tensor:
        """The inputs with the mask written into them. `strict` is as for `masks.by_leaf`."""
        x = as_inputs(inputs, self.width)
        if width_of(x) != self.width:
            shares = "; ".join(f"{p.family.width} for {p.leaf}" for p in self.parts)
            raise ValueError(f"inputs must have width {self.width}, not {width_of(x)}: {shares}.")
        if mask is None:
            return x
        allowed = masks.by_leaf(self.space, self.mask_sizes, mask, strict=strict)
        slices = tf.split(x, self._widths, -1) if len(self.parts) > 1 else [x]
        for i, part in enumerate(self.parts):
            if part.leaf.path in allowed:
                own = as_allowed(allowed[part.leaf.path])
                _check_rows(own, x, part)
                slices[i] = part.family.mask(slices[i], own)
        return tf.concat(slices, -1) if len(slices) > 1 else slices[0]

    def _key(self) -> tuple[object, ...]:
        checks = [bool(part.options.get("validate")) for part in self.parts]
        return self.parts, *self.mask_sizes, *checks, frozen(self.seed)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ActionHead) and (
            (self.space, self._key()) == (other.space, other._key())
        )

    def __hash__(self) -> int:
        return hash(self._key())

    def __getstate__(self) -> dict[str, object]:
        """Its arguments, with a user's classes in place of names that another process may lack."""
        choices = [(p.name if p.name in _names.FAMILIES else p.cls, p.options) for p in self.parts]
        units = {k: getattr(self._recipe, k) for k in ("normalized", "pins", "model_config")}
        return {"space": self.space, "dist": _spaces.pack(self.space, choices), **units}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._build(state["space"], Recipe(**{k: v for k, v in state.items() if k != "space"}))

    def __repr__(self) -> str:
        names = _spaces.pack(self.space, (part.name for part in self.parts))
        return f"ActionHead({self.space}, {names!r})"


def _check_rows(mask: tf.Tensor, inputs: tf.Tensor, part: Part) -> None:
    if mask.shape.rank is None:
        return
    ours, theirs = dims(mask)[:-1], dims(inputs)[:-1]
    pairs = zip(reversed(ours), reversed(theirs), strict=False)
    if len(ours) > len(theirs) or any(n not in (1, m, None) and m is not None for n, m in pairs):
        raise ValueError(
            f"The mask for {part.leaf} has shape {dims(mask)}, which does not fit inputs of shape "
            f"{dims(inputs)}."
        )


def head_for(space: Space, recipe: Recipe) -> ActionHead:
    """A head for a policy, whose options need not all apply to this space."""
    head = ActionHead.__new__(ActionHead)
    head._build(space, recipe)
    return head
