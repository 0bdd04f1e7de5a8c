"""`ActionHead`: a space with a family at each leaf."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from .. import _names, _spaces
from .._families import AUTOMATIC
from .._numerics.ops import untransformed, wide_type
from .._numerics.shapes import dims
from .._spaces import one_of
from .._types import Dist, Nest, Rules, Seed, Space, TensorLike
from . import choice, limits
from .arguments import as_inputs, width_of
from .choice import HeadSpec, check_options_used
from .distribution import Distribution
from .feasibility import Check
from .joint import JointDistribution
from .limits import Limit, Limits
from .part import Part, frozen
from .rules import OVER_ROWS, Leaves, as_mapping, as_rules
from .steps import origins
from .structure import Structure


class ActionHead:
    """Turns a network's outputs into a distribution over `space`, in the env's own units.

    It holds no weights, needs no Ray, and is a plain value: it compares, hashes and pickles.

    Args:
        dist: a name, a `Family` or a distribution class; or a nest like the space with one at any
            leaf or subtree. Parts left out are "auto". `(name, {option: value})` may stand for one.
        given: `{leaf: parent}`, or a list of parents, whose values its distribution depends on.
        only_if: `{leaf: {other: values}}`, for a leaf, a subtree or an element that is active only
            then.
        options: for every leaf whose class takes them, such as `temperature`.

    Attributes:
        width: the number of outputs that the network must have.

    Examples:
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
        parents, conditions = as_rules("given", given), as_rules("only_if", only_if)
        self._build(space, HeadSpec(dist, options, given=parents, only_if=conditions))
        check_options_used(self.parts, options)
        for part in (part for part in self.parts if part.family.has_free_spread):
            raise ValueError(
                f"state_independent_std needs a variable for {part.leaf}, and a head holds no "
                "weights. Use it with configure, or feed the log-stds from a variable of your own."
            )

    def _build(self, space: Space, spec: HeadSpec) -> None:
        # The head must not change if the caller edits the space or a rule later.
        self.space = copy.deepcopy(one_of.as_tuples(space))
        self._rules = copy.deepcopy({k: getattr(spec, k) for k in ("given", "only_if", *OVER_ROWS)})
        parts, self._spec, self._bounded = spec.parts(self.space), spec, dict[Any, ActionHead]()
        given, self.conditions = spec.dependencies(self.space)
        self.parts = choice.split(parts, self.conditions)
        self.structure = Structure(self.space, self.parts, given, self.conditions)
        self.width, self.mask_sizes = self.structure.width, self.structure.mask_sizes
        self.is_one_leaf = self.structure.is_independent and _spaces.children(self.space) is None
        seeds = [part.options["seed"] for part in self.parts if "seed" in part.options]
        self.seed: Seed = seeds[-1] if seeds else None

    @untransformed
    def __call__(
        self,
        inputs: TensorLike,
        mask: Nest = None,
        *,
        bounds: Nest = None,
        total: Nest = None,
        seed: Seed = None,
        validate: bool | None = None,
    ) -> Distribution:
        """The distribution for inputs of shape `[..., width]`.

        Args:
            mask: true for the allowed values of discrete leaves. It is flat, or a nest like the
                space in which any leaf may be left out. There a leaf's mask may have an axis for
                each of its discrete parents.
            bounds: `(low, high)` or `[..., 2, *shape]` for each row, in the env's units. For a
                nest it is a mapping by leaf.
            total: `[...]`, which each row's allocation shares. Several need a mapping by leaf.
            seed: an int or a pair of ints that fixes the draw.
            validate: raise on NaN inputs and impossible actions instead of scoring them.
        """
        head, seed = self, self.seed if seed is None else seed
        if bounds is None and total is None and (mask is None or not self.checks):
            x = self.masked(inputs, mask)
        else:
            given = limits.of_caller(self.parts, self.leaves, bounds, total)
            head = self._within(given)
            x = head._limited(head.masked(inputs, None), mask, given)
        if head.is_one_leaf:  # Its traversal would only give this.
            return head.parts[0].distribution(x, None, seed, validate)
        return JointDistribution(head.structure, x, None, seed, validate)

    @functools.cached_property
    def leaves(self) -> Leaves:
        return Leaves(self.space)

    @functools.cached_property
    def checks(self) -> dict[int, Check]:
        """Each leaf that has limits has a check of them."""
        steps, scopes = self.structure.steps, self.structure.scopes
        return {
            place: Check(part, is_optional=any(steps[i].conditions for i in scopes[place]))
            for place, part in enumerate(self.parts)
            if part.is_limited
        }

    def _within(self, given: Limits) -> ActionHead:
        """Give the head whose families keep within these bounds. It takes the same inputs."""
        names = {self.parts[place].env.name for place, x in given.items() if x.low is not None}
        if (bounded := frozenset([*names, *self._spec.bounded])) == set(self._spec.bounded):
            return self
        if bounded not in self._bounded:
            head = head_for(self.space, dataclasses.replace(self._spec, bounded=bounded))
            check_options_used(head.parts, {k: 0 for part in self.parts for k in part.options})
            self._bounded[bounded] = head
        return self._bounded[bounded]

    def _limited(self, x: tf.Tensor, mask: Nest, given: Limits) -> tf.Tensor:
        structure, assertions = self.structure, []
        masks = dict(structure.read_masks(mask, dims(x)[:-1])) if tf.executing_eagerly() else {}
        for place, check in self.checks.items():
            own = [masks[i].allowed.numpy().any(-2) for i in structure.scopes[place] if i in masks]
            is_whole = len(own) == len(structure.scopes[place])
            allowed = np.concatenate(own, -1) if is_whole else None
            assertions += check(given.get(place, Limit()), allowed)
        typed = {k: limits.as_tensors(self.parts[k], v, wide_type(x)) for k, v in given.items()}
        with tf.control_dependencies(assertions):
            x = tf.identity(x) if assertions else x
        return structure.masked(x, mask, is_observed=False, limited=typed)

    @untransformed
    def masked(self, inputs: TensorLike, mask: Nest, *, strict: bool = True) -> tf.Tensor:
        """Write the mask into the inputs. `strict` is false for the mask in an observation."""
        x, structure = as_inputs(inputs, self.width), self.structure
        if width_of(x) - self.width not in structure.extras:
            pairs = zip(structure.widths, self.parts, strict=True)
            shares = "; ".join(f"{width} for {part.leaf}" for width, part in pairs)
            raise ValueError(f"inputs must have width {self.width}, not {width_of(x)}: {shares}.")
        return x if mask is None else structure.masked(x, mask, is_observed=not strict)

    def columns_for(self, place: int, inputs: Sequence[int]) -> np.ndarray:
        """Find the outputs that are these inputs of a leaf's family, `[table rows, inputs]`."""
        structure = self.structure
        scope = structure.scopes[place]
        own = np.concatenate([origins(structure.steps[i], len(scope)) for i in scope])
        found = [np.flatnonzero(own == i) + sum(structure.widths[:place]) for i in inputs]
        return np.stack(found, 1) if found else np.zeros((0, 0), int)

    def slopes_for(self, place: int, inputs: Sequence[int]) -> np.ndarray:
        """Find the outputs by which a low-rank leaf's parents move these inputs."""
        return self.columns_for(place, [i + self.parts[place].family.width for i in inputs])

    def _key(self) -> tuple[object, ...]:
        checks = [part.validates(None) for part in self.parts]
        return self.parts, *self.mask_sizes, *checks, frozen(self.seed), self.structure.signature

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ActionHead) and (
            (self.space, self._key()) == (other.space, other._key())
        )

    def __hash__(self) -> int:
        return hash(self._key())

    def __getstate__(self) -> dict[str, object]:
        """Keep its arguments, with a user's classes for names that another process may lack."""

        def name(part: Part) -> str | type:
            if part.is_automatic and part.name == AUTOMATIC["box"] == self._spec.bounded_box:
                return "auto"  # Bounds may yet call for another family.
            return part.name if part.name in _names.NAMES else part.cls

        choices = [(name(part), part.options) for part in self.parts]
        kept = "normalized", "pins", "model_config", "bounded"
        units = {k: getattr(self._spec, k) for k in kept}
        rules = {**self._rules, "is_strict": self._spec.is_strict}
        return {"space": self.space, "dist": _spaces.pack(self.space, choices), **units, **rules}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._build(state["space"], HeadSpec(**{k: v for k, v in state.items() if k != "space"}))

    def __repr__(self) -> str:
        names = _spaces.pack(self.space, (part.name for part in self.parts))
        rules = "".join(f", {k}={as_mapping(v)!r}" for k, v in self._rules.items() if v)
        return f"ActionHead({self.space}, {names!r}{rules})"


def head_for(space: Space, spec: HeadSpec) -> ActionHead:
    """Make a head for a policy, whose options need not all apply to this space."""
    head = ActionHead.__new__(ActionHead)
    head._build(space, spec)
    return head
