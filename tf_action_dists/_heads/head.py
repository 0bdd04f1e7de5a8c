"""`ActionHead`: a space with a family at each leaf."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from .. import _names, _spaces
from .._numerics.masks import as_allowed
from .._numerics.ops import untransformed
from .._numerics.shapes import dims
from .._spaces import masks, one_of
from .._types import Dist, Nest, Rules, Seed, Space, TensorLike
from .arguments import as_inputs, width_of
from .choice import Part, Recipe, check_options_used, frozen
from .dependent import steps
from .dependent.distribution import DependentDistribution
from .dependent.structure import Structure
from .distribution import Distribution
from .joint import JointDistribution, leaf_seeds
from .leaf import LeafDistribution
from .merging import Groups, members_by
from .rules import as_mapping, as_rules


class ActionHead:
    """Turns a network's outputs into a distribution over `space`, in the env's own units.

    It holds no weights, needs no Ray, and is a plain value: it compares, hashes and pickles.

    Args:
        dist: a name, a `Family` or a distribution class; or a nest like the space with one at any
            leaf or subtree. Parts left out are "auto". `(name, {option: value})` may stand for one.
        given: `{leaf: parent}`, or a list of parents, whose values its distribution depends on.
        only_if: `{leaf: {other: values}}`, for a leaf or subtree that counts only then.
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

    def __init__(
        self,
        space: Space,
        dist: Dist = "auto",
        *,
        given: Rules | None = None,
        only_if: Rules | None = None,
        **options: object,
    ) -> None:
        parents, provisos = as_rules("given", given), as_rules("only_if", only_if)
        self._build(space, Recipe(dist, options, given=parents, only_if=provisos))
        check_options_used(self.parts, options)
        for part in (part for part in self.parts if part.family.has_free_spread):
            raise ValueError(
                f"state_independent_std needs a variable for {part.leaf}, and a head holds no "
                "weights. Use it with configure, or feed the log-stds from a variable of your own."
            )

    def _build(self, space: Space, recipe: Recipe) -> None:
        # The head must not change if the caller edits the space or a rule later.
        self.space = one_of.as_tuples(copy.deepcopy(space))
        self._rules = copy.deepcopy({k: getattr(recipe, k) for k in ("given", "only_if")})
        self.parts, self._recipe = recipe.parts(self.space), recipe
        parentages, self.provisos = recipe.links(self.space)
        planned = steps.plan(self.parts, parentages, self.provisos)
        self.structure = Structure(self.space, self.parts, planned) if planned else None
        self._widths = [part.family.width for part in self.parts]
        if self.structure:
            self._widths = list(map(len, self.structure.origins))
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
                space in which any leaf may be left out. There a leaf's mask may have an axis for
                each of its discrete parents.
            seed: an int or a pair of ints that fixes the draw.
            validate: raise on NaN inputs and impossible actions instead of scoring them.
        """
        x, seed = self.masked(inputs, mask), self.seed if seed is None else seed

        def at(part: Part, x: tf.Tensor, seed: Seed) -> LeafDistribution:
            checks = part.options.get("validate", False) if validate is None else validate
            return LeafDistribution(part.leaf, part.batch(x, None, seed), None, seed, checks)

        if self.structure:
            return DependentDistribution(self.structure, x, None, seed, validate)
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
        """The inputs with the mask written into them. `strict` is false for an observation's."""
        x, structure = as_inputs(inputs, self.width), self.structure
        if width_of(x) - self.width not in (0, structure and structure.masking.width):
            pairs = zip(self._widths, self.parts, strict=True)
            shares = "; ".join(f"{width} for {part.leaf}" for width, part in pairs)
            raise ValueError(f"inputs must have width {self.width}, not {width_of(x)}: {shares}.")
        if mask is None:
            return x
        allowed = masks.by_leaf(
            self.space, self.mask_sizes, mask, strict=strict, any_shape=bool(structure)
        )
        if structure:
            return structure.masked(x, allowed, is_observed=not strict)
        slices = tf.split(x, self._widths, -1) if len(self.parts) > 1 else [x]
        for i, part in enumerate(self.parts):
            if part.leaf.path in allowed:
                own = as_allowed(allowed[part.leaf.path])
                _check_rows(own, x, part)
                slices[i] = part.family.mask(slices[i], own)
        return tf.concat(slices, -1) if len(slices) > 1 else slices[0]

    def columns_for(self, place: int, inputs: Sequence[int]) -> np.ndarray:
        """The outputs that are these inputs of a leaf's family, `[rows of its table, inputs]`."""
        own = self.structure.origins[place] if self.structure else np.arange(self._widths[place])
        found = [np.flatnonzero(own == i) + sum(self._widths[:place]) for i in inputs]
        return np.stack(found, 1) if found else np.zeros((0, 0), int)

    def slopes_for(self, place: int, inputs: Sequence[int]) -> np.ndarray:
        """The outputs by which a low-rank leaf's parents move these inputs."""
        return self.columns_for(place, [i + self.parts[place].family.width for i in inputs])

    def _key(self) -> tuple[object, ...]:
        checks = [bool(part.options.get("validate")) for part in self.parts]
        links = self.structure and self.structure.signature
        return self.parts, *self.mask_sizes, *checks, frozen(self.seed), links

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ActionHead) and (
            (self.space, self._key()) == (other.space, other._key())
        )

    def __hash__(self) -> int:
        return hash(self._key())

    def __getstate__(self) -> dict[str, object]:
        """Its arguments, with a user's classes in place of names that another process may lack."""
        choices = [(p.name if p.name in _names.NAMES else p.cls, p.options) for p in self.parts]
        units = {k: getattr(self._recipe, k) for k in ("normalized", "pins", "model_config")}
        rules = {**self._rules, "is_strict": self._recipe.is_strict} if self.structure else {}
        return {"space": self.space, "dist": _spaces.pack(self.space, choices), **units, **rules}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._build(state["space"], Recipe(**{k: v for k, v in state.items() if k != "space"}))

    def __repr__(self) -> str:
        names = _spaces.pack(self.space, (part.name for part in self.parts))
        rules = "".join(f", {k}={as_mapping(v)!r}" for k, v in self._rules.items() if v)
        return f"ActionHead({self.space}, {names!r}{rules})"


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
