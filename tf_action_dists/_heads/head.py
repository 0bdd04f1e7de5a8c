"""`ActionHead`: a space with a family at each leaf."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from .. import _names, _spaces
from .._numerics.ops import untransformed
from .._spaces import one_of
from .._types import Dist, Nest, Rules, Seed, Space, TensorLike
from .arguments import as_inputs, width_of
from .choice import HeadSpec, check_options_used, frozen
from .distribution import Distribution
from .joint import JointDistribution
from .rules import OVER_ROWS, as_mapping, as_rules
from .steps import origins
from .structure import Structure


class ActionHead:
    """Turns a network's outputs into a distribution over `space`, in the env's own units.

    It holds no weights, needs no Ray, and is a plain value: it compares, hashes and pickles.

    Args:
        dist: a name, a `Family` or a distribution class; or a nest like the space with one at any
            leaf or subtree. Parts left out are "auto". `(name, {option: value})` may stand for one.
        given: `{leaf: parent}`, or a list of parents, whose values its distribution depends on.
        only_if: `{leaf: {other: values}}`, for a leaf or subtree that is active only then.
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
        self.parts, self._spec = spec.parts(self.space), spec
        given, self.conditions = spec.dependencies(self.space)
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
        if self.is_one_leaf:  # Its traversal would only give this.
            return self.parts[0].distribution(x, None, seed, validate)
        return JointDistribution(self.structure, x, None, seed, validate)

    @untransformed
    def masked(self, inputs: TensorLike, mask: Nest, *, strict: bool = True) -> tf.Tensor:
        """Write the mask into the inputs. `strict` is false for the mask in an observation."""
        x, structure = as_inputs(inputs, self.width), self.structure
        if width_of(x) - self.width not in (0, structure.masking.width):
            pairs = zip(structure.widths, self.parts, strict=True)
            shares = "; ".join(f"{width} for {part.leaf}" for width, part in pairs)
            raise ValueError(f"inputs must have width {self.width}, not {width_of(x)}: {shares}.")
        return x if mask is None else structure.masked(x, mask, is_observed=not strict)

    def columns_for(self, place: int, inputs: Sequence[int]) -> np.ndarray:
        """Find the outputs that are these inputs of a leaf's family, `[table rows, inputs]`."""
        structure = self.structure
        own = np.concatenate([origins(structure.steps[i]) for i in structure.scopes[place]])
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
        choices = [(p.name if p.name in _names.NAMES else p.cls, p.options) for p in self.parts]
        units = {k: getattr(self._spec, k) for k in ("normalized", "pins", "model_config")}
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
